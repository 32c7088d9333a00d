//! Drafts the test of an ending.
//!
//! `explore` knows what must happen to a run for it to end so, but not which values lead it that way. So the runtime
//! tries draft after draft, each with other values, until one gets there.

use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::sample::{Choices, Samples};
use crate::explore::{AttemptEnd, Ending, Happening};
use crate::failure::FailureClass;
use crate::flow::{CallRole, Callee, Flow, Kind, Site, Wait};
use crate::history::{ExactRun, StepStatus};
use crate::json::Json;
use crate::machine::AttemptSpec;
use crate::policy::Policy;
use crate::text::is_name;
use crate::units::show_duration;

/// What an attempt takes that is to be still under way when others have ended.
const SLOW: Duration = Duration::from_secs(3600);
const INPUT: &str = "";

type OrderedMap<K, V> = IndexMap<K, V, BuildHasherDefault<DefaultHasher>>;

pub struct Drafter {
    flow: Arc<Flow>,
    samples: Samples,
    default_input: Option<Json>,
}

/// One draft while it is being made.
struct Draft<'a> {
    drafter: &'a Drafter,
    choices: Choices,
    /// Whether attempts take time, so that those of parallel branches end in the order of the way.
    is_timed: bool,
    runs_pure_steps: bool,
    mocks: OrderedMap<Site, Vec<Outcome>>,
    /// How long the attempts under way are to take.
    held: Vec<(Arc<AttemptSpec>, Duration)>,
    /// The steps that have ended so far.
    ended: Vec<Site>,
    signals: Vec<Json>,
    events: Vec<Json>,
    cancels: Vec<Json>,
    is_put_off: bool,
}

struct Outcome {
    fields: Vec<(&'static str, Json)>,
    is_retried: bool,
}

impl Drafter {
    pub fn new(flow: Arc<Flow>, policy: &Policy, suite: &super::Suite) -> Self {
        Self { samples: Samples::of(&flow, policy), flow, default_input: suite.defaults.input.clone() }
    }

    /// Takes the values of a test's run as examples.
    pub fn learn_from(&mut self, run: &ExactRun) {
        self.samples.note(INPUT, &run.input);
        for visit in &run.steps {
            if let Some(output) = &visit.output {
                self.samples.note(&visit.id, output);
            }
        }
    }

    /// The draft with this number, as an item of a YAML list. `run` is what it has come to, once that is known.
    pub fn draft(&self, ending: &Ending, number: u32, run: Option<&ExactRun>) -> String {
        // Each way is tried in four manners, first with the plainest values.
        let way = (number / 4) as usize;
        let mut choices = Choices::of_draft(if way < ending.ways.len() { 0 } else { number });
        let input = self.samples.value(INPUT, &self.flow.input, &mut choices);
        let mut draft = Draft {
            drafter: self,
            is_timed: number % 4 >= 2,
            runs_pure_steps: number.is_multiple_of(2),
            choices,
            mocks: OrderedMap::default(),
            held: Vec::new(),
            ended: Vec::new(),
            signals: Vec::new(),
            events: Vec::new(),
            cancels: Vec::new(),
            is_put_off: false,
        };
        for happening in &ending.ways[way % ending.ways.len()] {
            draft.bring_about(happening);
        }
        // Those that are stopped never end, but must not run either.
        while let Some((spec, _)) = draft.held.first().cloned() {
            draft.end_attempt(&spec, &AttemptEnd::Succeeds);
        }

        let mut lines = vec![format!("- name: {}", yaml(&name_of(ending).into()))];
        let is_empty = input.is_null() || input.as_object().is_some_and(|fields| fields.is_empty());
        if !is_empty && self.default_input.as_ref() != Some(&input) {
            lines.push(format!("  input: {}", yaml(&input)));
        }
        lines.extend(draft.mock_lines());
        let mut parts = Vec::new();
        if draft.is_put_off {
            parts.push(("putOff", Json::from("1h")));
        }
        for (key, mut list) in [("signals", draft.signals), ("events", draft.events), ("cancel", draft.cancels)] {
            match list.len() {
                0 => {}
                1 if key == "cancel" => parts.push((key, list.remove(0))),
                _ => parts.push((key, list.into())),
            }
        }
        parts.push(("expect", expectation(ending, run)));
        lines.extend(parts.iter().map(|(key, value)| format!("  {key}: {}", yaml(value))));
        lines.join("\n") + "\n"
    }
}

impl Draft<'_> {
    fn bring_about(&mut self, happening: &Happening) {
        match happening {
            Happening::AttemptEnds(spec, end) => self.end_attempt(spec, end),
            Happening::WaitEnds { step, is_answered } => {
                self.ended.push(Site::parse(step));
                if *is_answered {
                    self.answer_wait(step);
                }
            }
            Happening::Cancel { under_way, waiting } => {
                let site = under_way.first().map(|spec| spec.site()).or_else(|| waiting.as_deref().map(Site::parse));
                self.cancels.push(self.moment(site));
                self.hold(under_way, if self.is_timed { SLOW } else { Duration::ZERO });
            }
            Happening::NeverBegins => {
                self.is_put_off = true;
                self.cancels.push(Json::from_iter([("after", "1s".into())]));
            }
            Happening::Deadline { under_way, succeeds } => {
                let deadline = longest_deadline(&self.drafter.flow);
                self.hold(under_way, deadline + SLOW);
                if let Some(spec) = succeeds {
                    self.hold(std::slice::from_ref(spec), deadline);
                    self.end_attempt(spec, &AttemptEnd::Succeeds);
                }
            }
        }
    }

    fn hold(&mut self, attempts: &[Arc<AttemptSpec>], duration: Duration) {
        self.held.retain(|(held, _)| !attempts.iter().any(|spec| spec.id == held.id));
        self.held.extend(attempts.iter().map(|spec| (spec.clone(), duration)));
    }

    /// When the run next is at `site`.
    fn moment(&self, site: Option<Site>) -> Json {
        let Some(site) = site else { return Json::from_iter([("after", "0s".into())]) };
        let mut fields = vec![("at", site.to_string().into())];
        let earlier = self.ended.iter().filter(|ended| **ended == site).count() as u64;
        if earlier > 0 {
            fields.push(("visit", (earlier + 1).into()));
        }
        if self.is_timed {
            fields.push(("after", show_duration(SLOW / 2).into()));
        }
        Json::from_iter(fields)
    }

    fn end_attempt(&mut self, spec: &AttemptSpec, end: &AttemptEnd) {
        let site = spec.site();
        self.ended.push(site.clone());
        let held = self.held.extract_if(.., |(held, _)| held.id == spec.id).next().map(|(_, duration)| duration);
        let in_order = Duration::from_secs(if self.is_timed { self.ended.len() as u64 } else { 0 });
        let after = held.unwrap_or(in_order);

        let (result, is_retried) = match end {
            AttemptEnd::Succeeds if self.runs_pure_steps && spec.callee.widest().is_none() => {
                (("run", true.into()), false)
            }
            AttemptEnd::Succeeds => (("output", self.output(spec)), false),
            AttemptEnd::CutShort => (("inDoubt", true.into()), true),
            AttemptEnd::Fails(failure) if failure.code.is_empty() => {
                let class = Json::from_iter([("class", failure.class.as_str().into())]);
                (("fail", class), failure.class == FailureClass::Temporary)
            }
            AttemptEnd::Fails(failure) => {
                let code = Json::from_iter([("code", failure.code.as_str().into())]);
                (("fail", code), failure.class == FailureClass::Temporary)
            }
        };
        let mut fields = vec![result];
        if !after.is_zero() {
            fields.push(("after", show_duration(after).into()));
        }
        self.mocks.entry(site).or_default().push(Outcome { fields, is_retried });
    }

    fn output(&mut self, spec: &AttemptSpec) -> Json {
        let output = self.drafter.samples.value(
            &spec.site().for_any_item().to_string(),
            spec.callee.output(),
            &mut self.choices,
        );
        match &spec.callee {
            Callee::Http(call) if !call.gives_only_body => Json::from_iter([("body", output["body"].clone())]),
            _ => output,
        }
    }

    fn answer_wait(&mut self, label: &str) {
        let Drafter { flow, samples, .. } = self.drafter;
        let (list, name, ty) = match flow.find(label).map(|step| (&step.kind, &step.output)) {
            Some((Kind::Wait(Wait::Signal { name, .. }), ty)) => {
                (&mut self.signals, name, flow.signals.get(name).unwrap_or(ty))
            }
            Some((Kind::Wait(Wait::Event(wait)), _)) => (&mut self.events, &wait.name, &wait.ty),
            _ => return,
        };
        list.push(Json::from_iter([
            ("name", name.as_str().into()),
            ("payload", samples.value(label, ty, &mut self.choices)),
        ]));
    }

    fn mock_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (site, outcomes) in &self.mocks {
            let max_attempts = self.drafter.flow.find(&site.step).map_or(1, |step| step.max_attempts(site.role));
            let mut listed = Vec::new();
            for (index, outcome) in outcomes.iter().enumerate() {
                // The last is repeated anyway.
                let repeats = if outcome.is_retried && index + 1 < outcomes.len() { max_attempts } else { 1 };
                listed.extend(std::iter::repeat_n(Json::from_iter(outcome.fields.clone()), repeats));
            }
            if listed.iter().all(|outcome| *outcome == listed[0]) {
                listed.truncate(1);
            }
            let key = yaml(&site.to_string().into());
            match &listed[..] {
                [only] if *only == Json::from_iter([("run", true.into())]) => {}
                [only] => lines.push(format!("    {key}: {}", yaml(only))),
                _ => lines.push(format!("    {key}: {}", yaml(&listed.into()))),
            }
        }
        if !lines.is_empty() {
            lines.insert(0, "  mock:".into());
        }
        lines
    }
}

fn longest_deadline(flow: &Flow) -> Duration {
    flow.deadline.or_else(|| flow.children.values().filter_map(|child| child.deadline).max()).unwrap_or_default()
}

fn name_of(ending: &Ending) -> String {
    let lists = [(&ending.standing, "standing"), (&ending.undone, "undone"), (&ending.in_doubt, "in doubt")];
    let writes = lists
        .iter()
        .filter(|(steps, _)| !steps.is_empty())
        .map(|(steps, state)| format!("{} {state}", steps.join(" and ")));
    match Vec::from_iter(writes).join(" and ") {
        writes if writes.is_empty() => format!("{} with no write", ending.status),
        writes => format!("{} with {writes}", ending.status),
    }
}

/// The status and, once the run is known, what became of the steps that make the ending.
fn expectation(ending: &Ending, run: Option<&ExactRun>) -> Json {
    let mut fields = vec![("status", ending.status.as_str().into())];
    let Some(run) = run else { return Json::from_iter(fields) };
    if let Some(error) = &run.error {
        let step = error.step.as_deref().map(|step| ("step", step.into()));
        fields.push(("error", step.into_iter().chain([("code", error.code.as_str().into())]).collect()));
    }
    let mut steps = OrderedMap::<String, StepStatus>::default();
    let lists = [&ending.standing, &ending.undone, &ending.in_doubt];
    for visit in run.steps.iter().filter(|visit| lists.iter().any(|list| list.contains(&visit.id))) {
        steps.insert(Site { step: visit.id.clone(), item: visit.item, role: CallRole::Own }.to_string(), visit.status);
    }
    if !steps.is_empty() {
        let statuses = steps.into_iter().map(|(site, status)| (site, Json::from(status.as_str())));
        fields.push(("steps", statuses.collect()));
    }
    Json::from_iter(fields)
}

/// On one line. JSON is YAML too, so this only leaves out the quotes that are not needed.
pub fn yaml(value: &Json) -> String {
    match value {
        Json::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(yaml)).join(", ")),
        Json::Object(fields) if !fields.is_empty() => {
            let fields = fields.iter().map(|(name, field)| format!("{}: {}", yaml(&Json::from(&**name)), yaml(field)));
            format!("{{ {} }}", Vec::from_iter(fields).join(", "))
        }
        Json::String(text) if is_plain_text(text) => text.to_string(),
        value => value.to_string(),
    }
}

fn is_plain_text(text: &str) -> bool {
    let is_keyword = ["true", "false", "null", "yes", "no", "on", "off", "y", "n", "nan", "inf", "infinity"]
        .contains(&&*text.to_lowercase());
    let is_duration = text.ends_with(['s', 'm', 'h', 'd']) && crate::units::duration(text).is_ok();
    (is_duration || text.starts_with(|c: char| c.is_ascii_alphabetic()))
        && !is_keyword
        && text.split([' ', '.', '/', '@']).all(is_name)
}

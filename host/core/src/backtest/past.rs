//! What a stored run's history says has happened to it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;

use super::Unjudged;
use crate::flow::{CallRole, Flow, FlowEffects, Kind, Site, Wait};
use crate::history::{Action, ExactRun, ExactVisit, RunStatus, StepStatus};
use crate::json::Json;

const LINK_PATH: &str = "/v1/signals/";

/// A stored run with all of its history, and what its version of the flow could do.
pub struct Past {
    pub run: ExactRun,
    pub effects: Arc<FlowEffects>,
}

/// Something that a person or a program did to the run.
#[derive(Debug, Clone)]
pub enum Input {
    Signal { name: String, payload: Json },
    Cancel,
    Resume,
}

impl Past {
    /// Oldest first. `flow` is the new version, which says which wait takes which signal.
    pub fn inputs(&self, flow: &Flow) -> Result<VecDeque<(Timestamp, Input)>, Unjudged> {
        match self.run.status {
            RunStatus::Running => return Err(Unjudged::because("it is under way")),
            RunStatus::Completed => {}
            _ if self.run.steps.is_empty() => return Err(Unjudged::because("it has not begun")),
            _ => {}
        }
        let mut payloads = self.signal_payloads(flow);
        let mut inputs = VecDeque::new();
        for action in &self.run.actions {
            let mut words = action.action.split([' ', ',']);
            let input = match words.next().unwrap_or_default() {
                "cancel" | "replace" | "skip" => Input::Cancel,
                "resume" => Input::Resume,
                "resolve" if action.action.ends_with("settles its writes") => continue,
                "resolve" => return Err(Unjudged::at(words.next().unwrap_or_default(), "a person gave a verdict")),
                "signal" => {
                    let name = words.next().unwrap_or_default();
                    // One that no wait took has left no payload.
                    let Some(payload) = payloads.get_mut(name).and_then(VecDeque::pop_front) else { continue };
                    Input::Signal { name: name.into(), payload }
                }
                _ => continue,
            };
            inputs.push_back((action.at, input));
        }
        Ok(inputs)
    }

    /// By signal, those that waits have taken. A wait that went on at its timeout has a null too.
    fn signal_payloads<'f>(&self, flow: &'f Flow) -> BTreeMap<&'f str, VecDeque<Json>> {
        let mut payloads = BTreeMap::<_, VecDeque<_>>::new();
        for visit in self.run.steps.iter().filter(|visit| visit.status == StepStatus::Succeeded) {
            if let Some(Kind::Wait(Wait::Signal { name, .. })) = flow.find(&visit.id).map(|step| &step.kind) {
                payloads.entry(name.as_str()).or_default().push_back(visit.output.clone().unwrap_or_default());
            }
        }
        for (name, payloads) in &mut payloads {
            let is_sent = |action: &&Action| action.action.split(' ').take(2).eq(["signal", name]);
            if self.run.actions.iter().filter(is_sent).count() < payloads.len() {
                payloads.retain(|payload| !payload.is_null());
            }
        }
        payloads
    }

    /// By `NAME/KEY`, the payloads of the events that it has taken.
    pub fn events(&self, flow: &Flow) -> BTreeMap<String, VecDeque<Json>> {
        let mut events = BTreeMap::<_, VecDeque<_>>::new();
        for visit in &self.run.steps {
            let (Some(Kind::Wait(Wait::Event(wait))), Some(with)) =
                (flow.find(&visit.id).map(|step| &step.kind), &visit.with)
            else {
                continue;
            };
            let payload = match (&visit.output, &visit.error) {
                (_, Some(error)) if error.code == "invalid-event" => {
                    error.detail.as_ref().and_then(|text| text.parse().ok())
                }
                _ if visit.status != StepStatus::Succeeded => None,
                (Some(payload), _) if !payload.is_null() => Some(payload.clone()),
                _ => wait.on_timeout.is_none().then_some(Json::Null),
            };
            let [name, key] = ["event", "key"].map(|field| with[field].as_str().unwrap_or_default());
            events.entry(format!("{name}/{key}")).or_default().extend(payload);
        }
        events
    }

    /// The visits at which it stands, if it is waiting.
    pub fn open_waits(&self) -> Vec<(Site, u32)> {
        let waiting = entries(&self.run).filter(|(_, _, visit)| visit.status == StepStatus::Waiting);
        waiting.map(|(_, site, visit)| (site, visit.visit)).collect()
    }

    /// Whether a secret has been masked in its values, which are then not those that it ran with.
    pub fn shows_a_secret(&self) -> bool {
        let values = entries(&self.run).flat_map(|(_, _, visit)| visit.with.iter().chain(&visit.output));
        values.chain([&self.run.input]).any(|value| value.to_string().contains("[secret]"))
    }
}

/// The visits of a history in their order, and then the compensations in theirs. Each comes with its place.
pub(super) fn entries(run: &ExactRun) -> impl Iterator<Item = (usize, Site, &ExactVisit)> {
    let site = |visit: &ExactVisit, role| Site { step: visit.id.clone(), item: visit.item, role };
    let visits = run.steps.iter().enumerate().map(move |(place, visit)| (place, site(visit, CallRole::Own), visit));
    let compensations = run.steps.iter().enumerate().rev().filter_map(move |(place, visit)| {
        Some((place, site(visit, CallRole::Compensation), visit.compensation.as_deref()?))
    });
    visits.chain(compensations)
}

/// The entries of a past run that have no counterpart yet, as places in its history.
pub struct PastVisits(HashMap<Site, VecDeque<usize>>);

impl PastVisits {
    pub fn of(run: &ExactRun) -> Self {
        let mut places = HashMap::<_, VecDeque<_>>::new();
        for (place, site, _) in entries(run) {
            places.entry(site).or_default().push_back(place);
        }
        Self(places)
    }

    /// The first at `site`. The items of fan-outs within fan-outs share theirs, so among those it goes by `args`.
    pub fn take(&mut self, run: &ExactRun, site: &Site, args: Option<&Json>) -> Option<usize> {
        let places = self.0.get_mut(site)?;
        let has_args = |place: &usize| {
            let with = entry_at(run, *place, site.role).with.as_ref();
            with.zip(args).is_some_and(|(with, args)| is_same_value(with, args))
        };
        let position = site.item.and_then(|_| places.iter().position(has_args));
        places.remove(position.unwrap_or(0))
    }

    pub(super) fn has(&self, site: &Site, place: usize) -> bool {
        self.0.get(site).is_some_and(|places| places.contains(&place))
    }
}

/// The visit at `place`, or its compensation.
pub fn entry_at(run: &ExactRun, place: usize, role: CallRole) -> &ExactVisit {
    let visit = &run.steps[place];
    visit.compensation.as_deref().filter(|_| role == CallRole::Compensation).unwrap_or(visit)
}

/// Signal links count as the same, since each run has its own.
pub fn is_same_value(ours: &Json, theirs: &Json) -> bool {
    let without_links =
        |value: &Json| value.replace_scalars(&|scalar| text_without_links(scalar.as_str()?).map(Json::from));
    ours == theirs || without_links(ours) == without_links(theirs)
}

fn text_without_links(text: &str) -> Option<String> {
    let mut parts = text.split(LINK_PATH);
    let mut kept = String::from(parts.next().filter(|first| first.len() < text.len())?);
    for rest in parts {
        kept.truncate(kept.rfind("http://").max(kept.rfind("https://")).unwrap_or(kept.len()));
        kept += LINK_PATH;
        let (run, secret) = rest.split_once('.').unwrap_or((rest, ""));
        kept += run;
        kept += secret.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '-');
    }
    Some(kept)
}

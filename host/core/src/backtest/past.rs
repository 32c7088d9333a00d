//! What a stored run's history says has happened to it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;

use super::Unjudged;
use crate::flow::{CallRole, Flow, FlowEffects, Kind, Site, Wait};
use crate::history::{ExactRun, ExactVisit, RunStatus, StepStatus};
use crate::json::Json;
use crate::machine::{LINK_PATH, StepRef};
use crate::text::SECRET_MASK;

/// A stored run with all of its history, and what its version of the flow could do.
pub struct Past {
    pub run: ExactRun,
    pub effects: Arc<FlowEffects>,
}

/// Something that a person or a program did to the run.
#[derive(Debug, Clone)]
pub enum Input {
    /// `wait` is the one that took it.
    Signal {
        name: String,
        payload: Json,
        wait: StepRef,
    },
    Event {
        name: String,
        key: String,
        payload: Json,
    },
    Cancel,
    Resume,
}

impl Past {
    /// Oldest first. `flow` is the new version, which says which wait takes which signal or event.
    pub fn inputs(&self, flow: &Flow) -> Result<VecDeque<(Timestamp, Input)>, Unjudged> {
        match self.run.status {
            RunStatus::Running => return Err(Unjudged::because("it is under way")),
            RunStatus::Completed => {}
            _ if self.run.steps.is_empty() => return Err(Unjudged::because("it has not begun")),
            _ => {}
        }
        let mut answered = self.answered_waits(flow);
        let mut inputs = Vec::from_iter(self.run.steps.iter().filter_map(event_of));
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
                    let Some(visit) = answered.get_mut(name).and_then(VecDeque::pop_front) else { continue };
                    let mut wait = StepRef::new(&visit.id).visit(visit.visit);
                    if let Some(item) = visit.item {
                        wait = wait.item(item);
                    }
                    Input::Signal { name: name.into(), payload: visit.output.clone().unwrap_or_default(), wait }
                }
                _ => continue,
            };
            inputs.push((action.at, input));
        }
        inputs.sort_by_key(|(time, _)| *time);
        Ok(inputs.into())
    }

    /// By signal, the waits that have taken one, in the order in which they did.
    fn answered_waits<'f>(&self, flow: &'f Flow) -> BTreeMap<&'f str, VecDeque<&ExactVisit>> {
        let mut visits = Vec::from_iter(self.run.steps.iter().filter(|visit| visit.status == StepStatus::Succeeded));
        visits.sort_by_key(|visit| visit.answered_at);
        let mut answered = BTreeMap::<_, VecDeque<_>>::new();
        for visit in visits {
            let Some(Kind::Wait(Wait::Signal { name, on_timeout, .. })) = flow.find(&visit.id).map(|step| &step.kind)
            else {
                continue;
            };
            // Store format 1 kept no times of waits.
            let seems_answered =
                on_timeout.is_none() || visit.output.as_ref().is_some_and(|payload| !payload.is_null());
            if visit.answered_at.is_some() || (visit.waiting_since.is_none() && seems_answered) {
                answered.entry(name.as_str()).or_default().push_back(visit);
            }
        }
        answered
    }

    /// When it first made an attempt or began to wait.
    pub fn began_at(&self) -> Option<Timestamp> {
        let times = self
            .run
            .steps
            .iter()
            .filter_map(|visit| visit.waiting_since.or(visit.attempts.first().map(|attempt| attempt.started_at)));
        times.min()
    }

    /// Whether its input has a value which was the default then, and is not in `effects`.
    pub fn may_have_had_old_default(&self, effects: &FlowEffects) -> bool {
        self.effects.defaults.iter().any(|(path, before)| {
            let given = path.split('.').fold(&self.run.input, |value, name| &value[name]);
            given.to_string() == *before && effects.defaults.get(path) != Some(before)
        })
    }

    /// The visits at which it stands, if it is waiting.
    pub fn open_waits(&self) -> Vec<(Site, u32)> {
        let waiting = entries(&self.run).filter(|(_, _, visit)| visit.status == StepStatus::Waiting);
        waiting.map(|(_, site, visit)| (site, visit.visit)).collect()
    }

    /// Whether a secret has been masked in its values, which are then not those that it ran with.
    pub fn shows_a_secret(&self) -> bool {
        let values = entries(&self.run).flat_map(|(_, _, visit)| visit.with.iter().chain(&visit.output));
        values.chain([&self.run.input]).any(|value| value.to_string().contains(SECRET_MASK))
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

/// The event that a wait has taken, even if its payload did not fit.
fn event_of(visit: &ExactVisit) -> Option<(Timestamp, Input)> {
    let time = visit.answered_at?;
    let with = visit.with.as_ref()?;
    let misfit = || visit.error.as_ref()?.detail.as_ref()?.parse().ok();
    let payload = visit.output.clone().or_else(misfit).unwrap_or_default();
    Some((time, Input::Event { name: with["event"].as_str()?.into(), key: with["key"].as_str()?.into(), payload }))
}

//! Plays a past run again on a new version of its flow, and judges whether that changes it.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use stepbox_core::backtest::{Comparison, Input, Past, Unjudged, compare};
use stepbox_core::check;
use stepbox_core::flow::{CallRole, FlowEffects, Site};
use stepbox_core::history::RunStatus;
use stepbox_core::json::Json;
use stepbox_core::machine::{Operation, Start};
use stepbox_store::RunId;

use super::clock::VirtualClock;
use super::history::{Fuel, History, USES_BLOBS, USES_CHANCE, only_computes};
use super::play::{Lab, Play};
use crate::error::{Error, Result};

/// A difference counts only if it is the same in so many plays, where chance has a part.
const VARIANTS: u8 = 8;
/// A run whose first attempt or wait came later than this after its start was put off or queued.
const LONGEST_START: SignedDuration = SignedDuration::from_secs(1);

pub(crate) enum Judgement {
    Judged {
        comparison: Comparison,
        fuel: Fuel,
    },
    /// The new version does not take its input, for this reason.
    Refused(String),
    Unjudged(Unjudged),
}

pub(crate) struct Backtester {
    lab: Lab,
    pub effects: Arc<FlowEffects>,
}

/// What one play of a past run came to.
struct Replayed {
    comparison: Comparison,
    history: Arc<History>,
}

impl Backtester {
    pub(crate) fn new(lab: Lab) -> Self {
        Self { effects: lab.flow.flow.effects().into(), lab }
    }

    /// The component of `step`, if it has other code than `digest` and is answered from the history all the same.
    pub(crate) fn untried_component(&self, step: &str, digest: &str) -> Option<&str> {
        let callee = self.lab.flow.flow.find(step)?.callee(CallRole::Own).filter(|callee| !only_computes(callee))?;
        let export = callee.export().filter(|export| export.plugin.is_none() && export.signature.digest != digest)?;
        Some(&export.component)
    }

    pub(crate) async fn judge(&self, past: &Arc<Past>) -> Result<Judgement> {
        let flow = &self.lab.flow.flow;
        if flow.input.has_blob() {
            return Ok(Judgement::Unjudged(Unjudged::because(USES_BLOBS)));
        }
        if past.may_have_had_old_default(&self.effects) {
            return Ok(Judgement::Unjudged(Unjudged::because(
                "a value of its input may be a default that has changed",
            )));
        }
        let inputs = match past.inputs(flow) {
            Ok(inputs) => inputs,
            Err(unjudged) => return Ok(Judgement::Unjudged(unjudged)),
        };
        let input = match check::input(flow, &past.run.input) {
            Ok(input) => input,
            Err(refusal) => return Ok(Judgement::Refused(refusal.message)),
        };
        let Replayed { comparison, history } = match self.play(past, &input, inputs.clone(), 0).await {
            Err(Error::Invalid(why)) => return Ok(Judgement::Refused(why)),
            played => played?,
        };
        let (stop, used_chance, differs_by_chance, fuel) = {
            let notes = history.notes.lock();
            (notes.stop.clone(), notes.used_chance.clone(), notes.differs_by_chance.clone(), notes.fuel)
        };
        if comparison.parting.is_none() && stop.is_none() {
            return Ok(Judgement::Judged { comparison, fuel });
        }

        let unjudged = |why| Ok(Judgement::Unjudged(why));
        if let Some(site) = differs_by_chance {
            return unjudged(Unjudged::at(site, USES_CHANCE));
        }
        if past.shows_a_secret() {
            return unjudged(Unjudged::because("a secret is masked in its values"));
        }
        if let (None, Some(stop)) = (&comparison.parting, stop) {
            return unjudged(stop);
        }
        if let Some(chance) = used_chance.map(|site| Unjudged::at(site, USES_CHANCE)).or_else(|| jitter_in(past)) {
            for variant in 1..VARIANTS {
                if self.play(past, &input, inputs.clone(), variant).await?.comparison.parting != comparison.parting {
                    return unjudged(chance);
                }
            }
        }
        Ok(Judgement::Judged { comparison, fuel })
    }

    async fn play(
        &self,
        past: &Arc<Past>,
        input: &Json,
        inputs: VecDeque<(Timestamp, Input)>,
        variant: u8,
    ) -> Result<Replayed> {
        let Self { lab, effects } = self;
        let run = &past.run;
        let id = RunId::parse(&run.id).ok_or_else(|| Error::Invalid("its id is not that of a run".into()))?;
        let clock = VirtualClock::starting_at(run.started_at);
        let history = Arc::new(History::new(past.clone(), effects.clone(), clock.clone(), id, variant));
        let play = Play::new(lab, lab.policy.clone(), clock, history.clone(), id).await?;

        let begins_at = past.began_at().filter(|time| time.duration_since(run.started_at) > LONGEST_START);
        let start = Start {
            key: run.key.clone(),
            origin: run.origin.clone(),
            labels: run.labels.clone(),
            seed: [variant; 16],
            begins_at,
            ..Start::default()
        };
        play.start(&lab.flow, input.clone(), start).await?;
        self.direct(&play, past, &history, inputs).await?;

        let was_stopped = history.notes.lock().stop.is_some();
        Ok(Replayed { comparison: compare(past, &lab.flow.flow, effects, &play.run().await?, was_stopped), history })
    }

    /// Does to the run what was done to it, up to where it stands today.
    async fn direct(
        &self,
        play: &Play,
        past: &Past,
        history: &History,
        mut inputs: VecDeque<(Timestamp, Input)>,
    ) -> Result<()> {
        let open_waits: Vec<(Site, u32)> = past.open_waits();
        let today = Timestamp::now();
        loop {
            let due = play.settle().await?;
            if history.notes.lock().stop.is_some() {
                return Ok(());
            }
            if inputs.is_empty() && past.run.status == RunStatus::Waiting {
                let machine = play.machine().await?;
                let is_where_it_stands =
                    !open_waits.is_empty() && open_waits.iter().all(|(site, visit)| machine.is_at(site, Some(*visit)));
                if machine.status() == RunStatus::Waiting
                    && is_where_it_stands
                    && due.is_none_or(|due| due > play.now())
                {
                    return Ok(());
                }
            }
            if let Some((time, input)) = inputs.pop_front_if(|(time, _)| due.is_none_or(|due| *time < due)) {
                play.move_to(time);
                // A refusal means that the run stands elsewhere than it did, which the comparison shows.
                if let Err(error @ Error::Unavailable(_)) = give(play, input).await {
                    return Err(error);
                }
            } else if let Some(time) = due.filter(|time| *time <= today || past.run.status != RunStatus::Waiting) {
                play.advance(time).await?;
            } else {
                return Ok(());
            }
        }
    }
}

async fn give(play: &Play, input: Input) -> Result<()> {
    match input {
        Input::Signal { name, payload, wait } => {
            let signal = |wait| play.operate(Operation::Signal { name: name.clone(), payload: payload.clone(), wait });
            // If that wait is not open yet, the signal is kept for the next.
            if signal(Some(wait)).await.is_ok() { Ok(()) } else { signal(None).await }
        }
        Input::Event { name, key, payload } => play.publish(&name, &key, &payload).await,
        Input::Cancel => play.operate(Operation::Cancel).await,
        Input::Resume => play.operate(Operation::Resume { upgrade: None, in_bulk: false }).await,
    }
}

/// The jitter of its retries is not known, and can move it past a cancel, a deadline or another branch.
fn jitter_in(past: &Past) -> Option<Unjudged> {
    let retried = past.run.steps.iter().find(|visit| visit.attempts.iter().any(|attempt| attempt.error.is_some()))?;
    Some(Unjudged::at(&retried.id, "it depends on the jitter of its retries"))
}

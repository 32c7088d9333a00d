//! The world of a backtest. What computes runs again, and all else is answered from the past run's history.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use stepbox_core::backtest::{Past, PastVisits, Unjudged, entry_at, is_same_value};
use stepbox_core::effect::{Class, Effect, EffectKind};
use stepbox_core::failure::{Failure, class_of_status};
use stepbox_core::flow::{CallRole, Callee, FlowEffects, Site, StepEffects};
use stepbox_core::history::{Attempt, ExactVisit, MAX_LISTED_ATTEMPTS, StepStatus};
use stepbox_core::json::Json;
use stepbox_core::machine::{AttemptResult, AttemptSpec};
use stepbox_core::units::after;
use stepbox_core::value::conform;
use stepbox_sandbox::{StandIn, Unanswered};
use stepbox_store::RunId;

use super::clock::VirtualClock;
use super::executor::{Plan, World};
use crate::clock::Clock;

/// A step that only computes has failed with these because of how things stood on its host.
const CIRCUMSTANCES: &[&str] =
    &["timeout", "breaker-open", "crash", "rehearsal", "storage", "denied", "invalid-component"];
pub(super) const USES_CHANCE: &str = "it uses the clock, random values or its idempotency key";
pub(super) const USES_BLOBS: &str = "it uses blobs";

pub(super) struct History {
    past: Arc<Past>,
    /// Those of the new version.
    effects: Arc<FlowEffects>,
    clock: Arc<VirtualClock>,
    run: RunId,
    /// Guests meet other times and random values with each.
    variant: u8,
    pub notes: Mutex<Notes>,
}

/// What the attempts that were made again burned in the past run, and what they burn now.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fuel {
    pub before: u64,
    pub after: u64,
}

pub(super) struct Notes {
    /// Why the play can go no further.
    pub stop: Option<Unjudged>,
    /// The first step that used chance.
    pub used_chance: Option<Site>,
    /// The first that did, and came to something else than it had with the same code and arguments.
    pub differs_by_chance: Option<Site>,
    pub fuel: Fuel,
    attempt_uses_chance: bool,
    unmatched: PastVisits,
    /// By the place of a visit in the new run, and whether it is a compensation: its place in the past.
    counterparts: HashMap<(u64, bool), Option<usize>>,
}

/// Whether making it again reads and changes nothing, and needs no code but the flow's own.
pub(super) fn only_computes(callee: &Callee) -> bool {
    callee.export().is_some_and(|export| {
        let stays_in_run = |effect: &Effect| effect.class() == Class::Pure || effect.kind == EffectKind::Stages;
        export.plugin.is_none() && export.effects.iter().all(stays_in_run)
    })
}

fn past_attempt<'v>(visit: &'v ExactVisit, spec: &AttemptSpec) -> Option<&'v Attempt> {
    if spec.is_fallback { visit.fallback.as_ref() } else { visit.attempts.get(spec.number as usize - 1) }
}

fn has_same_args(visit: &ExactVisit, spec: &AttemptSpec) -> bool {
    // Store format 1 kept no arguments of fallbacks, which mostly have those of their steps.
    let args = visit.fallback_with.as_ref().filter(|_| spec.is_fallback).or(visit.with.as_ref());
    args.is_some_and(|args| is_same_value(args, &spec.args))
}

/// Why `attempt` may have come to something else if its step had been as it is `now`.
fn changed_setting(before: &StepEffects, now: &StepEffects, attempt: &Attempt) -> Option<&'static str> {
    let code = attempt.error.as_ref().map_or("", |error| &error.code);
    let status = attempt.calls.last().and_then(|call| call.status);
    let limit = |name| now.limits.get(name).map_or(f64::MAX, |limit| *limit as f64);
    let meets_a_limit = ["timeout", "fuel", "memory"].contains(&code)
        || attempt.ms > limit("timeoutMs")
        || attempt.fuel as f64 > limit("fuel");
    if before.uses != now.uses {
        Some("it would call something else")
    } else if before.answer_type.is_some() && before.answer_type != now.answer_type {
        Some("its `type` has changed, and the history has only what the old one kept")
    } else if status.is_some_and(|status| now.accept.contains(&status) && !before.accept.contains(&status)) {
        Some("it would accept an answer that the history has not kept")
    } else if before.classified.contains(code) && !now.classified.contains(code) {
        Some("the history has its failure only with the class that `classify` gave it")
    } else if before.limits != now.limits && meets_a_limit {
        Some("its limits have changed, and its attempt may have met one")
    } else {
        None
    }
}

fn has_same_code(visit: &ExactVisit, spec: &AttemptSpec) -> bool {
    !spec.is_fallback
        && spec.callee.export().is_some_and(|export| visit.digest.as_ref() == Some(&export.signature.digest))
}

impl History {
    pub(super) fn new(
        past: Arc<Past>,
        effects: Arc<FlowEffects>,
        clock: Arc<VirtualClock>,
        run: RunId,
        variant: u8,
    ) -> Self {
        let notes = Notes {
            stop: None,
            used_chance: None,
            differs_by_chance: None,
            fuel: Fuel::default(),
            attempt_uses_chance: false,
            unmatched: PastVisits::of(&past.run),
            counterparts: HashMap::new(),
        };
        Self { past, effects, clock, run, variant, notes: notes.into() }
    }

    fn counterpart(&self, spec: &AttemptSpec) -> Option<&ExactVisit> {
        let run = &self.past.run;
        let role = if spec.is_compensation { CallRole::Compensation } else { CallRole::Own };
        let Notes { unmatched, counterparts, .. } = &mut *self.notes.lock();
        let take = || unmatched.take(run, &Site { role, ..spec.site() }, Some(&spec.args));
        let place = *counterparts.entry((spec.id.place(), spec.is_compensation)).or_insert_with(take);
        Some(entry_at(run, place?, role))
    }

    /// An error says why the history has no answer.
    fn plan_from(&self, visit: Option<&ExactVisit>, spec: &AttemptSpec) -> Result<Plan, &'static str> {
        if spec.callee.output().has_blob() {
            return Err(USES_BLOBS);
        }
        let attempt = visit.and_then(|visit| past_attempt(visit, spec));
        if attempt.is_none() && visit.is_some_and(|visit| visit.status == StepStatus::Cancelled) {
            return Ok(Plan::Hang);
        }
        let label = spec.site().for_any_item().to_string();
        let versions = self.past.effects.steps.get(&label).zip(self.effects.steps.get(&label));
        if only_computes(&spec.callee) {
            let error = attempt.and_then(|attempt| attempt.error.as_ref());
            let was_circumstance = error.is_some_and(|error| CIRCUMSTANCES.contains(&&*error.code));
            let has_same_limits = versions.is_none_or(|(before, now)| before.limits == now.limits);
            let same = visit.filter(|visit| {
                has_same_limits && (spec.is_fallback || has_same_code(visit, spec)) && has_same_args(visit, spec)
            });
            return match same {
                Some(visit) if was_circumstance || visit.cached => answer_from(visit, spec),
                _ => Ok(Plan::Run),
            };
        }

        let visit = visit.ok_or("it was not reached, so the history has no answer for it")?;
        if let Some(why) =
            versions.zip(attempt).and_then(|((before, now), attempt)| changed_setting(before, now, attempt))
        {
            return Err(why);
        }
        if !has_same_args(visit, spec) {
            return Err("it would ask for something else, to which the history has no answer");
        }
        if spec.may_grow.is_some()
            && spec
                .callee
                .export()
                .is_some_and(|export| export.effects.iter().any(|effect| effect.kind == EffectKind::Stages))
        {
            return Err("it adds steps, and cannot run again");
        }
        let status = attempt.filter(|attempt| attempt.error.is_none()).and_then(|attempt| attempt.calls.last()?.status);
        if let (Callee::Http(request), Some(status @ 400..)) = (&spec.callee, status)
            && !request.accept.contains(&status)
        {
            let failure = Failure::new(
                class_of_status(status),
                format!("http-{status}"),
                "this status would no longer be accepted",
            );
            return Ok(Plan::Answer(Err(failure)));
        }
        answer_from(visit, spec)
    }
}

fn answer_from(visit: &ExactVisit, spec: &AttemptSpec) -> Result<Plan, &'static str> {
    let output = || {
        let output = visit.output.clone().unwrap_or_default();
        conform(&output, spec.callee.output()).map_err(|_| "its past output does not fit its new type")
    };
    if visit.attempts.len() >= MAX_LISTED_ATTEMPTS {
        return Err("it made more attempts than the history keeps");
    }
    let Some(attempt) = past_attempt(visit, spec) else {
        return if visit.cached {
            Ok(Plan::Cached(output()?))
        } else {
            Err("it would make an attempt that it did not make")
        };
    };
    let is_last = !spec.is_fallback && spec.number as usize == visit.attempts.len();
    Ok(match attempt.error.clone() {
        None => Plan::Answer(Ok(output()?)),
        Some(failure) if is_last && visit.error.as_ref().is_some_and(|error| error.in_doubt) => Plan::InDoubt(failure),
        Some(failure) => Plan::Answer(Err(failure)),
    })
}

impl World for History {
    fn plan(&self, run: RunId, spec: &AttemptSpec) -> (Plan, Timestamp) {
        let now = self.clock.now();
        // A run that this one starts has a history of its own.
        if run != self.run {
            return (Plan::Hang, now);
        }
        let visit = self.counterpart(spec);
        let plan = self.plan_from(visit, spec).unwrap_or_else(|reason| {
            self.notes.lock().stop.get_or_insert(Unjudged::at(spec.site().for_any_item(), reason));
            Plan::Hang
        });
        // Each ends when it did, so that branches, cancels and deadlines come in the order that they had.
        let ended = |attempt: &Attempt| after(attempt.started_at, Duration::from_micros((attempt.ms * 1000.0) as u64));
        (plan, visit.and_then(|visit| past_attempt(visit, spec)).map_or(now, ended))
    }

    fn before_running(&self, _spec: &AttemptSpec) {
        self.notes.lock().attempt_uses_chance = false;
    }

    fn after_running(&self, spec: &AttemptSpec, result: &AttemptResult) {
        let visit = self.counterpart(spec);
        let attempt = visit.and_then(|visit| past_attempt(visit, spec));
        let mut notes = self.notes.lock();
        notes.fuel.before += attempt.map_or(0, |attempt| attempt.fuel);
        notes.fuel.after += result.attempt.as_ref().map_or(0, |attempt| attempt.fuel);
        if !notes.attempt_uses_chance {
            return;
        }
        let site = spec.site().for_any_item();
        if let (Some(visit), Some(attempt)) = (visit, attempt)
            && has_same_code(visit, spec)
            && has_same_args(visit, spec)
        {
            let is_same = match (&result.result, &attempt.error) {
                (Ok(output), None) => is_same_value(output, visit.output.as_ref().unwrap_or(&Json::Null)),
                (Err(now), Some(before)) => now.code == before.code,
                _ => false,
            };
            if !is_same {
                notes.differs_by_chance.get_or_insert(site.clone());
            }
        }
        notes.used_chance.get_or_insert(site);
    }
}

/// Only what computes is run, so nothing but the clock and random values is ever asked for.
impl StandIn for History {
    fn now(&self) -> Timestamp {
        // A day, an hour, a minute and a second apart.
        after(self.clock.now(), Duration::from_secs(90_061) * self.variant.into())
    }

    fn seed(&self) -> [u8; 32] {
        rand::random()
    }

    fn note_chance(&self) {
        self.notes.lock().attempt_uses_chance = true;
    }

    fn answer(&self, _request: http::Request<Bytes>) -> Result<http::Response<Bytes>, Unanswered> {
        Err(Unanswered::NotSent(self.refuse("a request")))
    }

    fn take_mail(&self, _mail: Json) {}

    fn before_using_file(&self, _path: &str, _is_write: bool) -> Result<(), Failure> {
        Err(self.refuse("the use of a file"))
    }

    fn refuse(&self, call: &str) -> Failure {
        Failure::defect("denied", format!("{call} is not part of a backtest"))
    }
}

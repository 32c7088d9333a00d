//! The most time and fuel that a run can take, if every attempt uses all of its limits and all of its retries.

use std::collections::HashMap;
use std::time::Duration;

use serde::Serialize;

use crate::flow::expr::Expr;
use crate::flow::{Call, Callee, FallbackSource, Flow, Kind, Step, Target, Wait};
use crate::policy::{Narrower, Policy};
use crate::units;

/// Waits for a slot, a `Retry-After` or a person are not counted.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    /// Absent if a wait has no end that the flow states.
    pub seconds: Option<f64>,
    pub fuel: u64,
    /// Whether the flow has a loop or a fan-out of unknown length, each of which is counted once.
    pub per_round: bool,
}

impl Cost {
    const NONE: Self = Self { seconds: Some(0.0), fuel: 0, per_round: false };

    fn time(time: Option<Duration>) -> Self {
        Self { seconds: time.map(|time| time.as_secs_f64()), ..Self::NONE }
    }

    fn combine(self, other: Self, seconds: fn(f64, f64) -> f64, fuel: fn(u64, u64) -> u64) -> Self {
        Self {
            seconds: self.seconds.zip(other.seconds).map(|(a, b)| seconds(a, b)),
            fuel: fuel(self.fuel, other.fuel),
            per_round: self.per_round || other.per_round,
        }
    }

    fn then(self, other: Self) -> Self {
        self.combine(other, |a, b| a + b, u64::saturating_add)
    }

    fn or(self, other: Self) -> Self {
        self.combine(other, f64::max, u64::max)
    }

    fn beside(self, other: Self) -> Self {
        self.combine(other, f64::max, u64::saturating_add)
    }

    /// `count` of it, `at_once` at a time.
    fn times(self, count: u64, at_once: u64) -> Self {
        Self {
            seconds: self.seconds.map(|seconds| seconds * count.div_ceil(at_once) as f64),
            fuel: self.fuel.saturating_mul(count),
            ..self
        }
    }

    fn within(self, time: Option<Duration>, fuel: Option<u64>) -> Self {
        let seconds = [self.seconds, time.map(|time| time.as_secs_f64())].into_iter().flatten().reduce(f64::min);
        Self { seconds, fuel: self.fuel.min(fuel.unwrap_or(u64::MAX)), ..self }
    }
}

pub(super) fn worst(flow: &Flow, policy: &Policy) -> Cost {
    let (forward, back) = Pricer { policy, flows: HashMap::new() }.flow(flow);
    forward.then(back)
}

/// The cost of going forward, and of undoing that.
type Pair = (Cost, Cost);
const FREE: Pair = (Cost::NONE, Cost::NONE);

fn both(a: Pair, b: Pair, join: fn(Cost, Cost) -> Cost) -> Pair {
    (join(a.0, b.0), join(a.1, b.1))
}

struct Pricer<'a> {
    policy: &'a Policy,
    /// Children are shared, so each is priced once.
    flows: HashMap<*const Flow, Pair>,
}

/// By step: the cost from there to the end of its list.
type Known<'f> = HashMap<&'f str, Pair>;

impl Pricer<'_> {
    fn flow(&mut self, flow: &Flow) -> Pair {
        if let Some(known) = self.flows.get(&std::ptr::from_ref(flow)) {
            return *known;
        }
        let ((main, back), (finally, _)) = (self.list(flow, &flow.first), self.list(flow, &flow.finally));
        // An attempt that has begun an outside write finishes even after the deadline.
        let writers = flow.steps.iter().filter_map(Step::call).filter(|call| call.callee.leaves_a_write());
        let overrun = writers
            .map(|call| self.policy.ceiling(call.callee.component()).narrowed(call.limits).timeout)
            .max()
            .unwrap_or_default();
        let pair = (main.within(flow.deadline.map(|deadline| deadline + overrun), None).then(finally), back);
        self.flows.insert(flow, pair);
        pair
    }

    /// The costliest way from `first` on, depth first. A step that is met again on the way down closes a loop.
    fn list<'f>(&mut self, flow: &'f Flow, first: &'f Target) -> Pair {
        let onward = |step: &'f Step| {
            step.successors()
                .into_iter()
                .chain(step.on_timeout())
                .chain(step.on_error.as_ref().map(|route| &route.next))
                .flatten()
        };
        let (mut known, mut open) = (Known::new(), Vec::from_iter(first.as_deref().map(|id| (id, false))));
        while let Some((id, returning)) = open.pop() {
            let Some(step) = flow.step(id) else { continue };
            if returning {
                let rest = onward(step)
                    .fold(FREE, |rest, next| both(rest, known.get(&**next).copied().unwrap_or(FREE), Cost::or));
                known.insert(id, both(self.step(flow, step), rest, Cost::then));
            } else if !known.contains_key(id) {
                known.insert(id, (Cost { per_round: true, ..Cost::NONE }, Cost::NONE));
                open.push((id, true));
                open.extend(onward(step).map(|next| (&**next, false)));
            }
        }
        first.as_deref().and_then(|id| known.get(id)).copied().unwrap_or(FREE)
    }

    fn step(&mut self, flow: &Flow, step: &Step) -> Pair {
        let undo = step.compensate.as_ref().map_or(Cost::NONE, |call| self.call(call).0);
        match &step.kind {
            Kind::Call(call) => both(self.call(call), (Cost::NONE, undo), Cost::then),
            Kind::FanOut(call, fan_out) => {
                let count = if let Expr::List(items) = &fan_out.list { Some(items.len() as u64) } else { None };
                let each = Cost { per_round: count.is_none(), ..self.call(call).0 };
                (each.times(count.unwrap_or(1), fan_out.concurrency as u64), undo.times(count.unwrap_or(1), 1))
            }
            Kind::Parallel { branches, .. } => branches.iter().fold(FREE, |(forward, back), (_, first)| {
                let branch = self.list(flow, first);
                (forward.beside(branch.0), back.then(branch.1))
            }),
            Kind::Wait(Wait::For(Expr::Constant(text)) | Wait::Signal { timeout: Some(Expr::Constant(text)), .. }) => {
                (Cost::time(text.as_str().and_then(|text| units::duration(text).ok())), Cost::NONE)
            }
            Kind::Wait(_) => (Cost::time(None), Cost::NONE),
            Kind::Set(_) | Kind::Choose { .. } | Kind::Fail { .. } => FREE,
        }
    }

    fn attempt(&mut self, callee: &Callee, limits: Narrower) -> Pair {
        let limits = self.policy.ceiling(callee.component()).narrowed(limits);
        match callee {
            Callee::Flow { flow, .. } => self.flow(flow),
            Callee::Mail => (Cost::time(Some(limits.timeout)), Cost::NONE),
            Callee::Function(_) => (Cost { fuel: limits.fuel, ..Cost::time(Some(limits.timeout)) }, Cost::NONE),
        }
    }

    fn call(&mut self, call: &Call) -> Pair {
        let (mut cost, back) = self.attempt(&call.callee, call.limits);
        if let Some(retry) = call.retry {
            cost = cost
                .times(u64::from(retry.count) + 1, 1)
                .then(Cost::time(Some(retry.total_wait())))
                .within(retry.time_budget, retry.fuel_budget);
        }
        if let Some(FallbackSource::Function { callee, limits, .. }) =
            call.fallback.as_ref().map(|fallback| &fallback.source)
        {
            cost = cost.then(self.attempt(callee, *limits).0);
        }
        (cost, back)
    }
}

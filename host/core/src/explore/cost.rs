//! The most time and fuel that a run can take, if every attempt uses all of its limits and all of its retries.

use std::collections::HashMap;
use std::time::Duration;

use serde::Serialize;

use crate::flow::{Call, Callee, FallbackSource, FanOut, Flow, Kind, Step, Target};
use crate::policy::{Narrower, Policy};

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

    /// `None` is a time without a known end.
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

    /// One after the other.
    fn then(self, other: Self) -> Self {
        self.combine(other, |a, b| a + b, u64::saturating_add)
    }

    /// One or the other.
    fn or(self, other: Self) -> Self {
        self.combine(other, f64::max, u64::max)
    }

    /// Both at once.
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

    fn capped(mut self, time: Option<Duration>, fuel: Option<u64>) -> Self {
        if let Some(time) = time {
            self.seconds = Some(self.seconds.unwrap_or(f64::INFINITY).min(time.as_secs_f64()));
        }
        if let Some(fuel) = fuel {
            self.fuel = self.fuel.min(fuel);
        }
        self
    }
}

pub(super) fn worst_case(flow: &Flow, policy: &Policy) -> Cost {
    let costs = Estimator { policy, flows: HashMap::new() }.flow(flow);
    costs.forward.then(costs.undo)
}

/// The cost of doing something, and of compensating it.
#[derive(Clone, Copy)]
struct Costs {
    forward: Cost,
    undo: Cost,
}

impl Costs {
    const NONE: Self = Self::forward(Cost::NONE);

    const fn forward(forward: Cost) -> Self {
        Self { forward, undo: Cost::NONE }
    }

    fn then(self, other: Self) -> Self {
        Self { forward: self.forward.then(other.forward), undo: self.undo.then(other.undo) }
    }

    fn or(self, other: Self) -> Self {
        Self { forward: self.forward.or(other.forward), undo: self.undo.or(other.undo) }
    }

    /// Compensations run one at a time, even those of branches.
    fn beside(self, other: Self) -> Self {
        Self { forward: self.forward.beside(other.forward), undo: self.undo.then(other.undo) }
    }
}

struct Estimator<'a> {
    policy: &'a Policy,
    /// Children are shared, so each is estimated once.
    flows: HashMap<*const Flow, Costs>,
}

/// What is left to do in a depth-first search over steps.
enum Pending<'f> {
    Enter(&'f Step),
    /// All that can follow the step has been entered and left.
    Leave(&'f Step),
}

impl Estimator<'_> {
    fn flow(&mut self, flow: &Flow) -> Costs {
        if let Some(known) = self.flows.get(&std::ptr::from_ref(flow)) {
            return *known;
        }
        let main = self.costliest_path(flow, &flow.first);
        let finally = self.costliest_path(flow, &flow.finally);
        let time_limit = flow.deadline.map(|deadline| deadline + self.longest_write(flow));
        let costs = Costs { forward: main.forward.capped(time_limit, None).then(finally.forward), undo: main.undo };
        self.flows.insert(flow, costs);
        costs
    }

    /// An attempt that has begun an outside write finishes even after the deadline.
    fn longest_write(&self, flow: &Flow) -> Duration {
        let writers = flow.steps.iter().filter_map(Step::call).filter(|call| call.callee.leaves_a_write());
        let timeouts = writers.map(|call| self.policy.ceiling(call.callee.component()).narrowed(call.limits).timeout);
        timeouts.max().unwrap_or_default()
    }

    /// From `first` to the end of its list of steps.
    fn costliest_path(&mut self, flow: &Flow, first: &Target) -> Costs {
        let Some(first) = first.as_deref().and_then(|id| flow.step(id)) else { return Costs::NONE };
        // By step: the cost from there to the end.
        let mut onward = HashMap::<&str, Costs>::new();
        let mut stack = vec![Pending::Enter(first)];
        while let Some(pending) = stack.pop() {
            match pending {
                Pending::Enter(step) if onward.contains_key(step.id.as_str()) => {}
                Pending::Enter(step) => {
                    // Only a step that loops back to this one reads this before `Leave` replaces it.
                    onward.insert(&step.id, Costs::forward(Cost { per_round: true, ..Cost::NONE }));
                    stack.push(Pending::Leave(step));
                    stack.extend(next_steps(flow, step).map(Pending::Enter));
                }
                Pending::Leave(step) => {
                    let rest = next_steps(flow, step).map(|next| onward[next.id.as_str()]).fold(Costs::NONE, Costs::or);
                    onward.insert(&step.id, self.step(flow, step).then(rest));
                }
            }
        }
        onward[first.id.as_str()]
    }

    fn step(&mut self, flow: &Flow, step: &Step) -> Costs {
        let undo = step.compensate.as_ref().map_or(Cost::NONE, |call| self.call(call).forward);
        match &step.kind {
            Kind::Call(call) => self.call(call).then(Costs { forward: Cost::NONE, undo }),
            Kind::FanOut(call, fan_out) => self.fan_out(call, fan_out, undo),
            Kind::Parallel { branches, .. } => {
                branches.iter().map(|(_, first)| self.costliest_path(flow, first)).fold(Costs::NONE, Costs::beside)
            }
            Kind::Wait(wait) => Costs::forward(Cost::time(wait.stated_duration())),
            Kind::Set(_) | Kind::Choose { .. } | Kind::Fail { .. } | Kind::Emit(_) => Costs::NONE,
        }
    }

    fn fan_out(&mut self, call: &Call, fan_out: &FanOut, undo_item: Cost) -> Costs {
        let stated_length = fan_out.list.stated_length();
        let Costs { forward, undo: undo_child } = self.call(call);
        let item = Cost { per_round: forward.per_round || stated_length.is_none(), ..forward };
        let count = stated_length.unwrap_or(1) as u64;
        Costs {
            forward: item.times(count, fan_out.concurrency as u64),
            undo: undo_item.then(undo_child).times(count, 1),
        }
    }

    /// With all of its retries, and then its fallback.
    fn call(&mut self, call: &Call) -> Costs {
        let Costs { mut forward, undo } = self.attempt(&call.callee, call.limits);
        if let Some(retry) = call.retry {
            let attempts = forward.times(u64::from(retry.count) + 1, 1);
            let waits = Cost::time(Some(retry.total_wait()));
            forward = attempts.then(waits).capped(retry.time_budget, retry.fuel_budget);
        }
        if let Some(fallback) = &call.fallback
            && let FallbackSource::Call { callee, limits, .. } = &fallback.source
        {
            forward = forward.then(self.attempt(callee, *limits).forward);
        }
        Costs { forward, undo }
    }

    fn attempt(&mut self, callee: &Callee, limits: Narrower) -> Costs {
        let limits = self.policy.ceiling(callee.component()).narrowed(limits);
        let time = Cost::time(Some(limits.timeout));
        match callee {
            Callee::Flow { flow, .. } => self.flow(flow),
            Callee::Http(_) | Callee::Mail => Costs::forward(time),
            Callee::Function(_) => Costs::forward(Cost { fuel: limits.fuel, ..time }),
        }
    }
}

/// The steps that can come right after `step`, however it ends.
fn next_steps<'f>(flow: &'f Flow, step: &'f Step) -> impl Iterator<Item = &'f Step> {
    let mut targets = step.successors();
    targets.extend(step.on_timeout());
    targets.extend(step.on_skip());
    targets.extend(step.on_error.as_ref().map(|route| &route.next));
    targets.into_iter().filter_map(|target| flow.step(target.as_ref()?))
}

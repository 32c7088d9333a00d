//! The steps that call nothing: `set`, `choose`, `fail`, `wait` and `emit`.

use std::cmp::Ordering;

use jiff::Timestamp;

use super::links::LinkEnding;
use super::state::Phase;
use super::walk::{Progress, Success, Walk, WalkContext};
use crate::expression::Allowance;
use crate::failure::{EXPRESSION, Failure};
use crate::flow::expr::Expr;
use crate::flow::{Kind, Rule, Target, Test, Wait};
use crate::history::StepStatus;
use crate::json::Json;
use crate::text::cut;
use crate::units::{self, show_size};
use crate::value::{self, compare_numbers};

/// Some pages of text. Anyone who has the link can have it rendered.
const MAX_PROMPT_BYTES: usize = 16 << 10;

impl Walk<'_> {
    pub(super) fn advance_plain(&mut self, id: u64, kind: &Kind, context: &WalkContext<'_>) -> Progress {
        if self.task(id).is_settled() {
            return self.settled_progress(id);
        }
        if !context.stopping {
            return self.evaluate_plain(id, kind, context);
        }
        if let Kind::Wait(Wait::Signal { name, .. }) = kind {
            self.machine.wait_has_ended(id, name, LinkEnding::Expired);
        }
        self.cancel(id)
    }

    pub(super) fn run_plain(&mut self, id: u64, kind: &Kind, context: &WalkContext<'_>) -> Result<Progress, Failure> {
        match kind {
            Kind::Set(fields) => self.set(id, fields, context),
            Kind::Choose { rules, otherwise } => {
                let next = self.choose(rules, otherwise.as_ref(), context)?;
                Ok(self.succeed_and_jump(id, next, Some(Json::Null)))
            }
            Kind::Fail { code, message } => {
                Err(Failure::permanent(code, value::print(&self.render(message, context)?)))
            }
            Kind::Wait(Wait::Event(wait)) => {
                let progress = self.wait_for_event(id, wait, context);
                if !matches!(progress, Ok(Progress::Pending)) {
                    self.machine.reads.remove(&id);
                }
                progress
            }
            Kind::Wait(wait) => self.wait(id, wait, context),
            Kind::Emit(emit) => self.emit(id, emit, context),
            Kind::Call(_) | Kind::FanOut(..) | Kind::Parallel { .. } => {
                unreachable!("a run keeps the text of its flow")
            }
        }
    }

    /// `output` is what placeholders will read of the step. The history shows `null` either way.
    pub(super) fn succeed_and_jump(&mut self, id: u64, next: &Target, output: Option<Json>) -> Progress {
        self.succeed(id, Json::Null);
        Progress::Done(Success { output, jump: Some(next.clone()) })
    }

    fn set(&mut self, id: u64, fields: &[(String, Expr)], context: &WalkContext<'_>) -> Result<Progress, Failure> {
        let values = self.render_fields(fields, context)?;
        let record = self.record_with(&values, context);
        let size = record.size();
        let limit = self.env.policy.limits.gathered();
        self.spent.bytes.set(self.spent.bytes.get() + size);
        if size > limit {
            let message = format!("the record would be {size} bytes, above the limit of {}", show_size(limit));
            return Err(Failure::defect("output-too-large", message));
        }
        self.machine.tables.records.insert(context.frame, record);
        self.task_mut(id).visit.with = Some(values);
        Ok(self.succeed(id, Json::Null))
    }

    /// The frame's record as it would be with the fields of the object `changes`.
    pub(super) fn record_with(&self, changes: &Json, context: &WalkContext<'_>) -> Json {
        match (self.machine.tables.records.get(&context.frame), changes) {
            (Some(Json::Object(record)), Json::Object(changes)) => Json::Object(record.merged(changes)),
            _ => changes.clone(),
        }
    }

    /// Where the first rule that matches leads.
    fn choose<'f>(
        &self,
        rules: &'f [Rule],
        otherwise: Option<&'f Target>,
        context: &WalkContext<'_>,
    ) -> Result<&'f Target, Failure> {
        let handled_before = self.spent.bytes.get();
        let operations_before = self.spent.operations.get();
        let max_operations = Allowance::of(&self.env.policy.limits).operations;
        let limit = self.env.policy.limits.gathered();
        for rule in rules {
            if self.spent.bytes.get() - handled_before > limit {
                let message =
                    format!("the values that the rules test are above the limit of {} in all", show_size(limit));
                return Err(Failure::defect("output-too-large", message));
            }
            if self.spent.operations.get() - operations_before > max_operations {
                let message =
                    format!("the rules take more than the {max_operations} operations that `limits.payload` allows");
                return Err(Failure::defect(EXPRESSION, message));
            }
            if self.matches(rule, context)? {
                return Ok(&rule.next);
            }
        }
        otherwise.ok_or_else(|| Failure::defect("invalid-value", "no rule matches, and there is no `else`"))
    }

    fn matches(&self, rule: &Rule, context: &WalkContext<'_>) -> Result<bool, Failure> {
        let value = self.render(&rule.value, context)?;
        Ok(match &rule.test {
            Test::Holds => value == Json::Bool(true),
            Test::Equals(other) => {
                let other = self.render(other, context)?;
                value == other || compare_numbers(&value, &other) == Some(Ordering::Equal)
            }
            Test::Above(bound) => order(&value, &self.render(bound, context)?)? == Ordering::Greater,
            Test::Below(bound) => order(&value, &self.render(bound, context)?)? == Ordering::Less,
            Test::Case(case) => value::untag(&value).is_some_and(|(name, _)| name == case),
            Test::Present(present) => value.is_null() != *present,
        })
    }

    fn wait(&mut self, id: u64, wait: &Wait, context: &WalkContext<'_>) -> Result<Progress, Failure> {
        if let Phase::Ready = self.task(id).phase
            && let Err(failure) = self.begin_wait(id, wait, context)
        {
            if let Wait::Signal { name, .. } = wait {
                self.machine.wait_has_ended(id, name, LinkEnding::Expired);
            }
            return Err(failure);
        }
        let Wait::Signal { name, on_timeout, .. } = wait else {
            return Ok(if self.wait_is_over(id) { self.succeed(id, Json::Null) } else { Progress::Pending });
        };
        if let Some(payload) = self.machine.take_signal(id, name) {
            self.machine.wait_has_ended(id, name, LinkEnding::Answered);
            self.task_mut(id).visit.answered_at = Some(self.env.now);
            self.machine.check_blobs_of_signal(context.frame, name, &payload)?;
            return Ok(self.succeed(id, payload));
        }
        if !self.wait_is_over(id) {
            self.machine.wait_is_open(id, name);
            self.awaiting.push(name.clone());
            return Ok(Progress::Pending);
        }
        self.machine.wait_has_ended(id, name, LinkEnding::Expired);
        match on_timeout {
            Some(next) => Ok(self.succeed_and_jump(id, next, None)),
            None => Err(Failure::temporary("timeout", format!("signal `{name}` did not come in time"))),
        }
    }

    fn begin_wait(&mut self, id: u64, wait: &Wait, context: &WalkContext<'_>) -> Result<(), Failure> {
        let until = self.end_of_wait(wait, context)?;
        if let Wait::Signal { name, prompt, .. } = wait {
            if let Some(prompt) = prompt {
                let text = value::print(&self.render(prompt, context)?);
                self.task_mut(id).visit.prompt = Some(cut(text, MAX_PROMPT_BYTES).into());
            }
            self.task_mut(id).visit.signal = Some(name.clone());
        }
        self.task_mut(id).enter(Phase::Waiting, StepStatus::Waiting, until);
        self.task_mut(id).visit.waiting_since = Some(self.env.now);
        Ok(())
    }

    fn wait_is_over(&mut self, id: u64) -> bool {
        self.task(id).visit.next_attempt_at.is_some_and(|until| self.is_due(until))
    }

    /// `None` for a wait that has no timeout.
    fn end_of_wait(&self, wait: &Wait, context: &WalkContext<'_>) -> Result<Option<Timestamp>, Failure> {
        if let Wait::Until(time) = wait {
            return units::time(&value::print(&self.render(time, context)?)).map(Some).map_err(invalid_value);
        }
        wait.duration().map(|duration| self.time_after(duration, context)).transpose()
    }

    pub(super) fn time_after(&self, duration: &Expr, context: &WalkContext<'_>) -> Result<Timestamp, Failure> {
        let duration = units::duration(&value::print(&self.render(duration, context)?)).map_err(invalid_value)?;
        Ok(units::after(self.env.now, duration))
    }
}

fn invalid_value(message: String) -> Failure {
    Failure::permanent("invalid-value", message)
}

fn order(value: &Json, bound: &Json) -> Result<Ordering, Failure> {
    compare_numbers(value, bound).ok_or_else(|| {
        let message =
            format!("{} and {} cannot be compared as numbers", value::describe(value), value::describe(bound));
        Failure::permanent("type-mismatch", message)
    })
}

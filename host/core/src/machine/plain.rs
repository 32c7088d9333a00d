//! The steps that call nothing: `set`, `choose`, `fail` and `wait`.

use std::cmp::Ordering;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::state::Phase;
use super::walk::{Place, Progress, Success, Walk};
use crate::failure::Failure;
use crate::flow::expr::Expr;
use crate::flow::{Kind, Rule, Target, Test, Wait};
use crate::history::StepStatus;
use crate::{units, value};

impl Walk<'_> {
    pub(super) fn plain(&mut self, id: u64, kind: &Kind, place: &Place<'_>) -> Progress {
        match self.task(id).phase {
            Phase::Settled => self.settled(id),
            _ if place.stop => self.give_up(id, StepStatus::Cancelled),
            _ if self.is_guessing() => self.guess_plain(id, kind).unwrap_or_else(|failure| self.fail(id, failure)),
            _ => self.try_plain(id, kind, place).unwrap_or_else(|failure| self.fail(id, failure)),
        }
    }

    fn try_plain(&mut self, id: u64, kind: &Kind, place: &Place<'_>) -> Result<Progress, Failure> {
        match kind {
            Kind::Set(fields) => {
                let values = self.render(&Expr::Map(fields.clone()), place)?;
                self.write_record(
                    values.as_object().into_iter().flatten().map(|(k, v)| (k.clone(), v.clone())).collect(),
                    place,
                )?;
                self.task_mut(id).visit.with = Some(values.into());
                Ok(self.succeed(id, Arc::default(), StepStatus::Succeeded))
            }
            Kind::Choose { rules, otherwise } => {
                let (before, limit) = (self.copied.get(), self.env.policy.limits.gathered());
                for rule in rules {
                    if self.copied.get() - before > limit {
                        return Err(Failure::defect(
                            "output-too-large",
                            format!(
                                "the values that the rules test are above the limit of {} in all",
                                units::show_size(limit)
                            ),
                        ));
                    } else if self.matches(rule, place)? {
                        return Ok(self.go(id, &rule.next, Some(Arc::default())));
                    }
                }
                let next = otherwise
                    .as_ref()
                    .ok_or_else(|| Failure::defect("invalid-value", "no rule matches, and there is no `else`"))?;
                Ok(self.go(id, next, Some(Arc::default())))
            }
            Kind::Fail { code, message } => Err(Failure::permanent(code, value::print(&self.render(message, place)?))),
            Kind::Wait(wait) => self.wait(id, wait, place),
            Kind::Call(_) | Kind::FanOut(..) | Kind::Parallel { .. } => {
                unreachable!("a run keeps the text of its flow")
            }
        }
    }

    pub(super) fn go(&mut self, id: u64, next: &Target, output: Option<Arc<Value>>) -> Progress {
        self.succeed(id, Arc::default(), StepStatus::Succeeded);
        Progress::Done(Success { output, jump: Some(next.clone()) })
    }

    fn matches(&self, rule: &Rule, place: &Place<'_>) -> Result<bool, Failure> {
        let value = self.render(&rule.value, place)?;
        let order = |bound: &Expr| {
            let bound = self.render(bound, place)?;
            compare(&value, &bound).ok_or_else(|| {
                let message = format!(
                    "{} and {} cannot be compared as numbers",
                    value::describe(&value),
                    value::describe(&bound)
                );
                Failure::permanent("type-mismatch", message)
            })
        };
        Ok(match &rule.test {
            Test::Equals(other) => {
                let other = self.render(other, place)?;
                value == other || compare(&value, &other) == Some(Ordering::Equal)
            }
            Test::Above(bound) => order(bound)? == Ordering::Greater,
            Test::Below(bound) => order(bound)? == Ordering::Less,
            Test::Case(case) => value::untag(&value).is_some_and(|(name, _)| name == case),
            Test::Present(present) => value.is_null() != *present,
        })
    }

    fn wait(&mut self, id: u64, wait: &Wait, place: &Place<'_>) -> Result<Progress, Failure> {
        if let Phase::Ready = self.task(id).phase {
            let until = self.end_of(wait, place)?;
            self.task_mut(id).enter(Phase::Waiting, StepStatus::Waiting, until);
        }
        if let Wait::Signal { name, .. } = wait
            && self.run.tables.signals.get(name).is_some_and(|mailbox| !mailbox.queue.is_empty())
            && let Some(payload) = self.run.tables.signals.get_mut(name).and_then(|mailbox| mailbox.queue.pop_front())
        {
            return Ok(self.succeed(id, payload, StepStatus::Succeeded));
        }
        let due = self.task(id).visit.next_attempt_at.is_some_and(|until| self.is_due(until));
        match (wait, due) {
            (Wait::Signal { name, .. }, false) => {
                self.awaiting.push(name.clone());
                Ok(Progress::Pending)
            }
            (Wait::Signal { on_timeout: Some(next), .. }, true) => Ok(self.go(id, next, None)),
            (Wait::Signal { name, .. }, true) => {
                Err(Failure::temporary("timeout", format!("signal `{name}` did not come in time")))
            }
            (_, true) => Ok(self.succeed(id, Arc::default(), StepStatus::Succeeded)),
            (_, false) => Ok(Progress::Pending),
        }
    }

    fn end_of(&self, wait: &Wait, place: &Place<'_>) -> Result<Option<Timestamp>, Failure> {
        let text = |expr| self.render(expr, place).map(|value| value::print(&value));
        let end = match wait {
            Wait::For(expr) | Wait::Signal { timeout: Some(expr), .. } => {
                units::duration(&text(expr)?).map(|wait| units::after(self.env.now, wait))
            }
            Wait::Until(expr) => units::time(&text(expr)?),
            Wait::Signal { timeout: None, .. } => return Ok(None),
        };
        end.map(Some).map_err(|message| Failure::permanent("invalid-value", message))
    }
}

/// Whole numbers are compared exactly.
fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    let whole = |value: &Value| value.as_number()?.as_i128();
    whole(a).zip(whole(b)).map(|(a, b)| a.cmp(&b)).or_else(|| value::as_float(a)?.partial_cmp(&value::as_float(b)?))
}

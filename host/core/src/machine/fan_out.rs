//! `forEach`: one call for each item of a list, a few at a time.

use std::sync::Arc;

use serde_json::{Value, json};

use super::state::{Items, Phase, Task, Work};
use super::walk::{Fault, Place, Progress, Success, Walk};
use super::{Spawn, Urgency};
use crate::failure::Failure;
use crate::flow::{Call, Callee, FanOut, Step};
use crate::history::StepStatus;
use crate::types::Type;
use crate::units::show_size;
use crate::value;

impl Walk<'_> {
    pub(super) fn fan_out(
        &mut self,
        work: &mut Work,
        step: &Step,
        call: &Call,
        fan_out: &FanOut,
        place: &Place<'_>,
    ) -> Progress {
        if let Work::One { task: id, .. } = *work {
            match self.task(id).phase {
                Phase::Settled => return self.settled(id),
                _ if place.stop => return self.give_up(id, StepStatus::Cancelled),
                _ => {}
            }
            let list = if self.is_guessing() {
                self.guess_list(id, &fan_out.list)
            } else {
                Some(self.typed(self.render(&fan_out.list, place), &Type::List(Type::Json.into())))
            };
            let list = match list {
                Some(Ok(list)) => list,
                Some(Err(failure)) => return self.fail(id, failure),
                None => return Progress::Pending,
            };
            if *list == json!([]) {
                self.succeed(id, list, StepStatus::Succeeded);
                return self.gathered(Vec::new(), fan_out, place);
            }
            // The step's own entry becomes that of its first item.
            let visit = &mut self.task_mut(id).visit;
            visit.item = Some(0);
            *work = Work::FanOut(Items { first: id, visit: visit.visit, started: 1, active: vec![id], bytes: 0 });
            self.run.tables.lists.insert(id, list);
        }
        let Work::FanOut(items) = work else { unreachable!("a run keeps the text of its flow") };
        self.items(items, step, call, fan_out, place)
    }

    fn items(&mut self, items: &mut Items, step: &Step, call: &Call, fan_out: &FanOut, place: &Place<'_>) -> Progress {
        let list = self.run.tables.lists.get(&items.first).cloned().unwrap_or_default();
        let list = list.as_array().map_or(&[][..], Vec::as_slice);
        let (mut faults, mut pending, mut stopped) = (Vec::new(), false, false);
        let mut at = 0;
        loop {
            // Those under way come first, so that a failure among them holds new ones back.
            if at == items.active.len() {
                let room = items.started < list.len() as u64 && items.active.len() < fan_out.concurrency;
                if !room || !faults.is_empty() || place.stop {
                    break;
                } else if !self.may_visit(&step.id, place) {
                    return Progress::Pending;
                }
                self.add_item(items, step, place);
            }
            let id = items.active[at];
            let number = self.task(id).visit.item.unwrap_or(0);
            let place = Place { item: list.get(number as usize), ..*place };
            let progress = match call.callee {
                Callee::Mail => self.send_to_item(id, step, call, fan_out, &place),
                _ => self.step_call(id, step, call, &mut None, &place),
            };
            match progress {
                Progress::Done(Success { output, .. }) => {
                    let output = output.unwrap_or_default();
                    items.bytes += value::size(&output);
                    self.run.tables.results.insert((items.first, number), output);
                    self.retire(items.active.remove(at));
                    continue;
                }
                Progress::Failed(fault) => faults.push(fault),
                Progress::Pending => pending = true,
                Progress::Stopped => stopped = true,
            }
            at += 1;
        }
        if pending {
            Progress::Pending
        } else if let Some(fault) = Fault::worst(faults) {
            Progress::Failed(fault)
        } else if stopped || items.started < list.len() as u64 {
            Progress::Stopped
        } else {
            let results = self.run.tables.results.remove_range((items.first, 0)..(items.first + 1, 0));
            self.gathered(results.into_iter().map(Arc::unwrap_or_clone).collect(), fan_out, place)
        }
    }

    fn add_item(&mut self, items: &mut Items, step: &Step, place: &Place<'_>) {
        let id = self.add_task(Task::new(format!("{}{}", place.prefix, step.id), items.visit, Some(items.started)));
        items.started += 1;
        items.active.push(id);
        let limit = self.env.policy.limits.gathered();
        if items.bytes > limit {
            let message =
                format!("the results so far are {} bytes, above the limit of {}", items.bytes, show_size(limit));
            self.fail(id, Failure::defect("output-too-large", message));
        }
    }

    /// One mail of a fan-out. Its failure is its result, so that nobody gets the mail twice.
    fn send_to_item(&mut self, id: u64, step: &Step, call: &Call, fan_out: &FanOut, place: &Place<'_>) -> Progress {
        let nobody = |mail: Value| {
            [Value::Null, json!([])].contains(&mail["to"]) || mail["to"].as_str().is_some_and(|to| to.trim().is_empty())
        };
        if matches!(self.task(id).phase, Phase::Ready)
            && !self.is_guessing()
            && self.render(&call.with, place).is_ok_and(nobody)
        {
            return self.succeed(id, Arc::new("skipped".into()), StepStatus::Succeeded);
        }
        match self.step_call(id, step, call, &mut None, place) {
            Progress::Done(_) => self.succeed(id, Arc::new("sent".into()), StepStatus::Succeeded),
            Progress::Failed(Fault { failure, .. }) => {
                if let Some(child) = &fan_out.on_failed {
                    let path = [place.path, std::slice::from_ref(child)].concat();
                    self.run
                        .outbox
                        .spawns
                        .push(Spawn { path, input: json!({ "item": place.item, "error": failure.message }) });
                    self.run.outbox.hurry(Urgency::Now);
                }
                Progress::Done(Success {
                    output: Some(Arc::new(format!("failed: {}", failure.message).into())),
                    jump: None,
                })
            }
            progress => progress,
        }
    }

    fn gathered(&mut self, results: Vec<Value>, fan_out: &FanOut, place: &Place<'_>) -> Progress {
        let results = Value::Array(results);
        if let Some((field, record)) = fan_out.outcome.as_ref().zip(self.run.tables.records.get_mut(&place.frame)) {
            // The step may not fail now. The results have a limit of their own, which bounds the record.
            Arc::make_mut(record)[field] = results.clone();
        }
        Progress::Done(Success { output: Some(results.into()), jump: None })
    }
}

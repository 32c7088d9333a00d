//! `forEach`: one call for each item of a list, a few at a time.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use super::batches::Rest;
use super::call::CallSite;
use super::cursor::error_value;
use super::state::{Frame, Items, Phase, Task, Work};
use super::walk::{Progress, StepFailure, Success, Walk, WalkContext};
use super::{Spawn, Urgency};
use crate::failure::{Failure, FailureClass};
use crate::flow::rows::{Batch, Position, RowFormat};
use crate::flow::{Call, Callee, FanOut, Handling, Step, Tolerance};
use crate::history::StepStatus;
use crate::json::Json;
use crate::units::show_size;
use crate::value::tagged;

/// A mail in doubt does not keep the others from being sent, until there are so many that the relay must be at fault.
const MAX_MAILS_IN_DOUBT: usize = 100;

/// What is known of a fan-out's items before the first begins.
struct Outlook {
    is_empty: bool,
    /// How many may fail.
    tolerated: u64,
}

impl Walk<'_> {
    pub(super) fn advance_fan_out(
        &mut self,
        work: &mut Work,
        step: &Step,
        call: &Call,
        fan_out: &FanOut,
        context: &WalkContext<'_>,
    ) -> Progress {
        if let Work::One { task, .. } = *work {
            match self.begin_items(task, fan_out, context) {
                Continue(items) => *work = Work::FanOut(items),
                Break(progress) => return progress,
            }
        }
        let Work::FanOut(items) = work else { unreachable!("a run keeps the text of its flow") };
        self.advance_items(items, step, call, fan_out, context)
    }

    /// Makes the list, or reads the first batch.
    /// The step's own entry in the history, `id`, becomes that of the first item.
    fn begin_items(&mut self, id: u64, fan_out: &FanOut, context: &WalkContext<'_>) -> ControlFlow<Progress, Items> {
        if matches!(self.task(id).phase, Phase::Settled) {
            return Break(self.settled_progress(id));
        }
        if context.stopping {
            return Break(self.cancel(id));
        }
        let Outlook { is_empty, tolerated } = match &fan_out.rows {
            Some(format) if !self.is_exploring() => self.read_first_batch(id, fan_out, format, context)?,
            _ => {
                let (list, tolerated) = self.fan_out_list(id, fan_out, context)?;
                let is_empty = list.as_array().is_some_and(|items| items.is_empty());
                if !is_empty {
                    self.machine.tables.lists.insert(id, list);
                }
                Outlook { is_empty, tolerated }
            }
        };
        if is_empty {
            self.succeed(id, Vec::<Json>::new().into());
            return Break(self.finish_fan_out(Vec::new(), fan_out, context));
        }
        let task = self.task_mut(id);
        task.visit.item = Some(0);
        Continue(Items {
            first: id,
            visit: task.visit.visit,
            started: 1,
            active: vec![id],
            bytes: 0,
            tolerated,
            children: BTreeMap::new(),
            rest: task.batch.as_deref().map(Rest::after),
        })
    }

    fn read_first_batch(
        &mut self,
        id: u64,
        fan_out: &FanOut,
        format: &Arc<RowFormat>,
        context: &WalkContext<'_>,
    ) -> ControlFlow<Progress, Outlook> {
        let batch = match &self.task(id).batch {
            Some(batch) => Batch::clone(batch),
            None => {
                let batch = Batch::unread(self.fan_out_blob(id, fan_out, context)?, Position::START);
                self.task_mut(id).batch = Some(batch.clone().into());
                batch
            }
        };
        let needs_count = matches!(fan_out.tolerance, Some(share @ Tolerance::Share(1..)) if share != Tolerance::ALL);
        let rows = self.read_batch(id, batch, format, needs_count)?;
        let tolerated = match fan_out.tolerance {
            None => 0,
            Some(Tolerance::ALL) => u64::MAX,
            Some(tolerance) => tolerance.of(rows.count.unwrap_or(0) as usize),
        };
        Continue(Outlook { is_empty: rows.extent.rows == 0, tolerated })
    }

    fn advance_items(
        &mut self,
        items: &mut Items,
        step: &Step,
        call: &Call,
        fan_out: &FanOut,
        context: &WalkContext<'_>,
    ) -> Progress {
        let list = self.machine.tables.lists.get(&items.first).cloned().unwrap_or_default();
        let list = list.as_array().unwrap_or_default();
        let mut failures = Vec::new();
        let mut any_pending = false;
        let mut any_stopped = false;
        let mut position = 0;
        // What the arguments of the items under way take, where they share nothing.
        let mut built = 0;
        let limit = self.env.policy.limits.gathered();
        loop {
            // Those under way come first, so that a failure among them holds new ones back.
            if position == items.active.len() {
                let under_way = items.active.len() - failures.len();
                let has_room = items.has_next(list.len()) && under_way < fan_out.concurrency && built <= limit;
                let failures_that_hold_back = if matches!(call.callee, Callee::Mail) { MAX_MAILS_IN_DOUBT } else { 1 };
                let is_held_back = failures.len() >= failures_that_hold_back;
                if !has_room || is_held_back || context.stopping {
                    break;
                }
                if !self.admit_visit(&step.id, context) {
                    return Progress::Pending;
                }
                self.start_item(items, step, call, context);
            }
            let id = items.active[position];
            let index = self.task(id).visit.item.unwrap_or(0);
            let tolerated = Handling::of(if items.tolerated > 0 { FailureClass::ALL } else { &[] });
            let handled = context.handled.or(tolerated);
            if let Some(Rest::Unknown) = items.rest
                && index + 1 == items.started
            {
                items.rest = self.task(id).batch.as_deref().map(Rest::after);
            }
            let rows = self.machine.rows_of(id).cloned();
            let item_context = WalkContext { item: rows.as_ref().or(list.get(index as usize)), handled, ..*context };
            let site = CallSite::of_step(id, step, call, &item_context);
            let is_unread = self.task(id).batch.as_ref().is_some_and(|batch| batch.extent.is_none());
            let progress = match call.callee {
                // No later item can be found without it, so its failure is never taken as its result.
                _ if is_unread => self.advance_call(site, &mut None),
                Callee::Mail => self.advance_mail_item(site, fan_out),
                _ => self.advance_item(site, items, fan_out),
            };
            match progress {
                Progress::Done(Success { output: Some(output), .. })
                    if items.bytes + output.size() > limit && !matches!(call.callee, Callee::Mail) =>
                {
                    // The item has succeeded, and keeps its result in case the limit is raised.
                    let failure = too_many_results(items.bytes + output.size(), limit);
                    let failure = Failure { step: Some(context.label(&step.id)), ..failure };
                    failures.push(StepFailure { failure, task: None, dismissed: false });
                }
                Progress::Done(Success { output, .. }) => {
                    let output = output.unwrap_or_default();
                    items.bytes += output.size();
                    self.machine.tables.results.insert((items.first, index), output);
                    self.retire(items.active.remove(position));
                    self.discard_frame(items.children.remove(&id));
                    continue;
                }
                Progress::Failed(failed) => failures.push(failed),
                Progress::Pending => {
                    any_pending = true;
                    built += self.task(id).built + rows.as_ref().map_or(0, Json::weight);
                }
                Progress::Stopped => any_stopped = true,
            }
            position += 1;
        }
        if any_pending {
            Progress::Pending
        } else if let Some(failed) = StepFailure::worst(failures) {
            Progress::Failed(failed)
        } else if any_stopped || items.has_next(list.len()) {
            Progress::Stopped
        } else {
            let results = self.machine.tables.results.remove_range(items.result_keys());
            self.finish_fan_out(results, fan_out, context)
        }
    }

    fn start_item(&mut self, items: &mut Items, step: &Step, call: &Call, context: &WalkContext<'_>) {
        let mut task = Task::new(context.label(&step.id), items.visit, Some(items.started));
        if let Some(Rest::Next(batch)) = items.rest.take() {
            task.batch = Some(batch);
            items.rest = Some(Rest::Unknown);
        }
        let id = self.add_task(task);
        items.started += 1;
        items.active.push(id);
        let limit = self.env.policy.limits.gathered();
        // A mail's result is short, and is always taken. So for mail, the limit stops the next item.
        if items.bytes > limit && matches!(call.callee, Callee::Mail) {
            self.fail(id, too_many_results(items.bytes, limit));
        }
    }

    /// Under `tolerate`, an item's result says whether it has failed. Doubt is never tolerated.
    fn advance_item(&mut self, site: CallSite<'_>, items: &mut Items, fan_out: &FanOut) -> Progress {
        let mut child = items.children.remove(&site.task);
        let progress = self.advance_call(site, &mut child);
        let has_unwound = child.as_deref().is_some_and(Frame::is_irreversible);
        items.children.extend(child.map(|frame| (site.task, frame)));
        match progress {
            Progress::Done(success) if fan_out.tolerance.is_some() => {
                Progress::done(Some(tagged("ok", success.output.unwrap_or_default())))
            }
            Progress::Failed(failed) if items.tolerated > 0 && !failed.failure.in_doubt && !site.context.stopping => {
                let result = tagged("err", error_value(&failed.failure));
                // A result that is too large is not taken, and comes again with the next walk.
                if items.bytes + result.size() <= self.env.policy.limits.gathered() {
                    items.tolerated -= 1;
                    self.set_status(&failed, StepStatus::Failed);
                }
                Progress::done(Some(result))
            }
            Progress::Failed(mut failed) if !failed.failure.in_doubt => {
                // An item whose child flow has unwound could only begin again and repeat its writes.
                // So it is dismissed: it does not park, and a resume of another item leaves it alone.
                if has_unwound && !self.task(site.task).dismissed {
                    self.task_mut(site.task).dismissed = true;
                }
                failed.dismissed |= has_unwound;
                if fan_out.tolerance.is_some() && items.tolerated == 0 {
                    failed.failure.message += " (`tolerate` allows no more items to fail)";
                }
                Progress::Failed(failed)
            }
            progress => progress,
        }
    }

    /// One mail of a fan-out. Its failure is its result, so that nobody gets the mail twice. Only doubt parks it.
    fn advance_mail_item(&mut self, site: CallSite<'_>, fan_out: &FanOut) -> Progress {
        let CallSite { task: id, call, context, .. } = site;
        if matches!(self.task(id).phase, Phase::Ready)
            && context.item.is_some()
            && self.render(&call.with, context).is_ok_and(|mail| has_empty_recipients(&mail))
        {
            return self.succeed(id, "skipped".into());
        }
        match self.advance_call(site, &mut None) {
            Progress::Done(_) => self.succeed(id, "sent".into()),
            Progress::Failed(StepFailure { failure, .. }) if !failure.in_doubt => {
                if let Some(child) = &fan_out.on_failed {
                    // A batch with a bad row, or one from before a restart, is given by its place.
                    let item =
                        context.item.cloned().or_else(|| self.task(id).batch.as_deref()?.summary()).unwrap_or_default();
                    let input = Json::from_iter([("item", item), ("error", failure.message.as_str().into())]);
                    self.machine.outbox.spawns.push(Spawn::Child { path: context.path_to(child), input });
                    self.machine.outbox.raise_urgency(Urgency::Now);
                }
                Progress::done(Some(format!("failed: {}", failure.message).into()))
            }
            progress => progress,
        }
    }

    fn finish_fan_out(&mut self, results: Vec<Json>, fan_out: &FanOut, context: &WalkContext<'_>) -> Progress {
        let results = Json::from(results);
        if let Some(field) = &fan_out.outcome {
            // The step may not fail now. The results have a limit of their own, which bounds the record.
            let record = self.record_with(&Json::from_iter([(field.as_str(), results.clone())]), context);
            self.machine.tables.records.insert(context.frame, record);
        }
        Progress::done(Some(results))
    }
}

fn too_many_results(bytes: u64, limit: u64) -> Failure {
    let message = format!("the results so far are {bytes} bytes, above the limit of {}", show_size(limit));
    Failure::defect("output-too-large", message)
}

/// Whether the mail's `to` is there, and names nobody.
fn has_empty_recipients(mail: &Json) -> bool {
    match mail.get("to") {
        Some(Json::Null) => true,
        Some(Json::Array(recipients)) => recipients.is_empty(),
        Some(Json::String(recipient)) => recipient.trim().is_empty(),
        _ => false,
    }
}

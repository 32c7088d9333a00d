//! `emit`, and waits for events.
//!
//! Nothing is delivered to a run. A wait asks the store for the next event that it may take, and the run keeps the
//! sequence of the last one taken. So whatever wakes a run, and however often, no event is lost or taken twice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::reads::Read;
use super::state::Phase;
use super::walk::{Progress, Walk, WalkContext};
use super::{AttemptId, Command, Machine, Urgency};
use crate::coordination::{AwaitedEvent, Event, MAX_CHAIN, check_event_payload, key_from};
use crate::failure::Failure;
use crate::flow::expr::Expr;
use crate::flow::{Emit, EventWait};
use crate::history::{RunStatus, StepStatus};
use crate::json::Json;
use crate::text::quote;
use crate::units::after;
use crate::value;

/// The store wakes only a run that is at rest. One that has other work under way looks again after this long.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// One look for an event.
#[derive(Debug, Clone)]
pub(super) struct Look {
    serial: u64,
    after: i64,
    began_at: Timestamp,
    answer: Option<Answer>,
}

#[derive(Debug, Clone)]
struct Answer {
    at: Timestamp,
    found: Result<Option<Arc<Event>>, Failure>,
}

impl Look {
    pub(super) fn is_under_way(&self) -> bool {
        self.answer.is_none()
    }

    /// Whether a wait that ends at `until` can go by it.
    fn is_current(&self, awaited: &AwaitedEvent, until: Option<Timestamp>, now: Timestamp) -> bool {
        let Some(answer) = &self.answer else { return true };
        let may_have_missed_one =
            now >= after(answer.at, LOOK_EVERY) || until.is_some_and(|until| self.began_at < until && until <= now);
        self.after == awaited.after && !(matches!(answer.found, Ok(None)) && may_have_missed_one)
    }
}

fn path_of(name: &str, key: &str) -> String {
    format!("{name}/{key}")
}

impl Machine {
    /// Takes the answer to a [`Command::ReadEvent`], unless that is no longer wanted.
    pub fn event_was_read(&mut self, id: AttemptId, found: Result<Option<Event>, Failure>, now: Timestamp) {
        if let Some(Read::Event(look)) = self.reads.get_mut(&id.task)
            && look.serial == id.serial
        {
            look.answer = Some(Answer { at: now, found: found.map(|event| event.map(Arc::new)) });
        }
    }

    pub(super) fn poll_for_events(&mut self) {
        if self.head.awaiting_events.is_empty() {
            return;
        }
        let next_looks = self.reads.values().filter_map(|read| match read {
            Read::Event(look) => Some(after(look.answer.as_ref()?.at, LOOK_EVERY)),
            Read::UnderWay(_) | Read::Done(_) => None,
        });
        self.wake = next_looks.chain(self.wake).min();
    }

    /// What the store is to wake the run for.
    pub(super) fn awaited_events(&self) -> Option<Vec<AwaitedEvent>> {
        let is_at_rest = matches!(self.head.status, RunStatus::Waiting | RunStatus::Parked);
        let mut widest = BTreeMap::new();
        for awaited in self.head.awaiting_events.iter().filter(|_| is_at_rest) {
            let known = widest.entry((&awaited.name, &awaited.key)).or_insert_with(|| awaited.clone());
            known.after = known.after.min(awaited.after);
        }
        self.head.has_awaited_events.then(|| widest.into_values().collect())
    }

    /// As `NAME/KEY`.
    pub(super) fn shown_awaited_events(&self) -> Vec<String> {
        self.head.awaiting_events.iter().map(|awaited| path_of(&awaited.name, &awaited.key)).collect()
    }
}

impl Walk<'_> {
    fn event_key(&self, key: &Expr, context: &WalkContext<'_>) -> Result<String, Failure> {
        key_from(&self.render(key, context)?).map_err(|why| Failure::permanent("invalid-value", why))
    }

    pub(super) fn emit(&mut self, id: u64, emit: &Emit, context: &WalkContext<'_>) -> Result<Progress, Failure> {
        let key = self.event_key(&emit.key, context)?;
        let payload = self.render(&emit.payload, context)?;
        check_event_payload(&payload, self.env.policy.limits.payload)
            .map_err(|why| Failure::defect("output-too-large", why))?;
        let chain = self.machine.head.chain + 1;
        if chain > MAX_CHAIN {
            let message =
                format!("{MAX_CHAIN} events have each started the run that emitted the next, which is the limit");
            return Err(Failure::defect("event-chain", message));
        }

        let sequence = self.env.now.as_microsecond();
        let event = Event { name: emit.name.clone(), key: key.clone(), payload: payload.to_string(), sequence, chain };
        let outbox = &mut self.machine.outbox;
        outbox.grow(event.payload.len() as u64);
        outbox.emitted.push(event);
        outbox.raise_urgency(Urgency::Soon);
        let shown = [("event", emit.name.as_str().into()), ("key", key.into()), ("payload", payload)];
        self.task_mut(id).visit.with = Some(Json::from_iter(shown));
        Ok(self.succeed(id, Json::Null))
    }

    pub(super) fn wait_for_event(
        &mut self,
        id: u64,
        wait: &EventWait,
        context: &WalkContext<'_>,
    ) -> Result<Progress, Failure> {
        if let Phase::Ready = self.task(id).phase {
            let key = self.event_key(&wait.key, context)?;
            let until = wait.timeout.as_ref().map(|timeout| self.time_after(timeout, context)).transpose()?;
            let task = self.task_mut(id);
            task.visit.with = Some(Json::from_iter([("event", wait.name.as_str().into()), ("key", key.into())]));
            task.enter(Phase::Waiting, StepStatus::Waiting, until);
            self.task_mut(id).visit.waiting_since = Some(self.env.now);
        }

        let awaited = self.awaited_by(id, wait);
        let until = self.task(id).visit.next_attempt_at;
        let Some(found) = self.look_for_event(id, &awaited, until) else {
            self.busy = true;
            self.awaiting_events.push(awaited);
            return Ok(Progress::Pending);
        };
        match found? {
            // It counts by when it was published, and not by when a host got round to the run.
            Some(event) if until.is_none_or(|until| event.published_at() <= until) => {
                self.task_mut(id).visit.answered_at = Some(event.published_at());
                self.take_event(id, wait, &event)
            }
            None if !until.is_some_and(|until| self.is_due(until)) => {
                self.machine.head.has_awaited_events = true;
                self.awaiting_events.push(awaited);
                Ok(Progress::Pending)
            }
            Some(_) | None => match &wait.on_timeout {
                Some(next) => Ok(self.succeed_and_jump(id, next, None)),
                None => Err(Failure::temporary("timeout", format!("event `{}` did not come in time", wait.name))),
            },
        }
    }

    fn awaited_by(&self, id: u64, wait: &EventWait) -> AwaitedEvent {
        let key = self.task(id).visit.with.as_ref().and_then(|with| with["key"].as_str()).unwrap_or_default();
        let earliest = self.machine.head.started_at.as_microsecond() - wait.since.as_micros() as i64;
        let last_taken = self.machine.tables.taken_events.get(&path_of(&wait.name, key)).copied();
        AwaitedEvent {
            name: wait.name.clone(),
            key: key.into(),
            after: last_taken.unwrap_or(i64::MIN).max(earliest - 1),
        }
    }

    /// `None` until the store has answered.
    fn look_for_event(
        &mut self,
        id: u64,
        awaited: &AwaitedEvent,
        until: Option<Timestamp>,
    ) -> Option<Result<Option<Arc<Event>>, Failure>> {
        if let Some(Read::Event(look)) = self.machine.reads.get(&id)
            && look.is_current(awaited, until, self.env.now)
        {
            return look.answer.as_ref().map(|answer| answer.found.clone());
        }
        let serial = self.machine.head.next_serial();
        self.machine
            .reads
            .insert(id, Read::Event(Look { serial, after: awaited.after, began_at: self.env.now, answer: None }));
        self.advance.commands.push(Command::ReadEvent(AttemptId { task: id, serial }, Box::new(awaited.clone())));
        None
    }

    /// One that does not fit is taken too, so that a resume waits for the next.
    fn take_event(&mut self, id: u64, wait: &EventWait, event: &Event) -> Result<Progress, Failure> {
        self.machine.tables.taken_events.insert(path_of(&event.name, &event.key), event.sequence);
        self.machine.outbox.grow(event.payload.len() as u64);

        let payload = event.payload.parse::<Json>().map_err(|why| why.to_string());
        match payload.and_then(|payload| value::conform_known_fields(&payload, &wait.ty).map_err(|why| why.to_string()))
        {
            Ok(payload) => Ok(self.succeed(id, payload)),
            Err(why) => {
                let message =
                    format!("event `{}` with the key {} does not fit `type`: {why}", event.name, quote(&event.key));
                Err(Failure::defect("invalid-event", message).with_detail(&*event.payload))
            }
        }
    }
}

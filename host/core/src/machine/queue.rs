//! A run that has not begun: it is put off, debounced, of a paused flow, or in a queue for a place.

use jiff::Timestamp;

use super::operations::{Rejection, conflict};
use super::state::{Phase, Place, ROOT_FRAME, Standing};
use super::{Machine, Start, Urgency};
use crate::blob::handles_in;
use crate::coordination::{Alias, PlaceChange, PlaceLimits, PlaceRule, WhenFull};
use crate::history::{RunStatus, StepStatus};
use crate::json::Json;
use crate::label::{Labels, Tag};
use crate::units::after;

/// The parts of a [`Start`] that decide when its run begins.
pub(super) struct Arrival {
    is_queued: bool,
    concurrency_key: Option<String>,
    debounce_key: Option<String>,
    begins_at: Option<Timestamp>,
    alias: Option<Alias>,
}

impl Arrival {
    pub(super) fn take_from(start: &mut Start) -> Self {
        Self {
            is_queued: start.is_queued,
            concurrency_key: start.concurrency_key.take(),
            debounce_key: start.debounce_key.take(),
            begins_at: start.begins_at,
            alias: start.alias.take(),
        }
    }
}

/// A start that joins a debounced run of the same version of its flow.
#[derive(Debug, Clone)]
pub struct LaterStart {
    pub input: Json,
    pub labels: Labels,
    pub concurrency_key: Option<String>,
    pub alias: Option<Alias>,
}

fn outside(key: String) -> Box<Place> {
    Box::new(Place { key, standing: Standing::Outside })
}

impl Machine {
    pub(super) fn arrive(&mut self, arrival: Arrival, now: Timestamp) {
        self.head.place = arrival.concurrency_key.map(outside);
        self.outbox.aliases.extend(arrival.alias);
        self.head.begins_at = arrival.begins_at.filter(|time| *time > now);
        if let (Some(key), Some(debounce)) =
            (arrival.debounce_key, self.flow.as_ref().and_then(|flow| flow.debounce.as_ref()))
        {
            self.head.begins_at = Some(after(now, debounce.quiet));
            self.head.begins_by = Some(after(now, debounce.at_most));
            self.outbox.place = Some(PlaceChange::Debounce { key });
        }

        if self.head.begins_at.is_some() {
            self.head.status = RunStatus::Queued;
            return;
        }
        match self.place_rule() {
            Some(rule) if arrival.is_queued => self.join_queue(rule),
            Some(rule) => self.take_place(Some(rule.limits)),
            None if arrival.is_queued => self.head.status = RunStatus::Queued,
            None => {}
        }
    }

    /// `None` for a run that needs no place.
    fn place_rule(&self) -> Option<PlaceRule> {
        self.head.place.as_ref()?;
        Some(self.flow.as_ref()?.concurrency.as_ref()?.rule)
    }

    fn standing(&self) -> Option<Standing> {
        self.head.place.as_ref().map(|place| place.standing)
    }

    /// Whether only [`super::Operation::Admit`] lets it begin.
    pub fn waits_for_place(&self) -> bool {
        self.standing() == Some(Standing::InQueue)
    }

    fn join_queue(&mut self, rule: PlaceRule) {
        let Some(place) = &mut self.head.place else { return };
        place.standing = Standing::InQueue;
        self.outbox.place = Some(PlaceChange::Queue { key: place.key.clone(), rule });
        self.head.status = RunStatus::Queued;
        self.head.error = None;
        self.head.awaiting.clear();
        self.head.awaiting_events.clear();
        self.wake = None;
        self.outbox.raise_urgency(Urgency::Now);
    }

    fn take_place(&mut self, limits: Option<PlaceLimits>) {
        let Some(place) = &mut self.head.place else { return };
        place.standing = Standing::Holding;
        self.outbox.place = Some(PlaceChange::Take { key: place.key.clone(), limits });
        self.outbox.raise_urgency(Urgency::Now);
    }

    pub(super) fn leave_place(&mut self) {
        self.head.begins_at = None;
        if self.head.begins_by.take().is_some() {
            self.outbox.place = Some(PlaceChange::Leave { key: None });
        }
        let Some(place) = self.head.place.as_mut().filter(|place| place.standing != Standing::Outside) else { return };
        place.standing = Standing::Outside;
        // A run that ends in the commit that takes its place must still have had its turn.
        if !matches!(self.outbox.place, Some(PlaceChange::Take { .. })) {
            self.outbox.place = Some(PlaceChange::Leave { key: Some(place.key.clone()) });
        }
    }

    /// Whether it may not be walked. A run that needs a place and has none, as after a resume, goes into the queue.
    pub(super) fn must_stay_queued(&mut self) -> bool {
        if self.head.status == RunStatus::Queued {
            // Any other may have a time to wake at in the store, which only a commit takes away.
            if !self.waits_for_place() {
                self.outbox.raise_urgency(Urgency::Now);
            }
        } else if self.standing() == Some(Standing::Outside)
            && let Some(rule) = self.place_rule()
        {
            // It is older than the runs that have the key now, so it neither replaces them nor gives way.
            self.join_queue(PlaceRule { when_full: WhenFull::Queue, ..rule });
        }
        self.head.status == RunStatus::Queued
    }

    /// Moves a queued run on as far as the time and its flow's pause allow. It must have its flow.
    pub fn dequeue(&mut self, is_paused: bool, now: Timestamp) {
        let is_put_off = self.head.begins_at.is_some_and(|time| time > now);
        if self.head.status != RunStatus::Queued || self.waits_for_place() || is_put_off {
            return;
        }
        self.leave_place();
        match self.place_rule() {
            Some(rule) => self.join_queue(rule),
            None if is_paused => {}
            None => {
                self.begin(now);
                // So that taking it up is not counted as a crash.
                self.head.suspended = true;
            }
        }
    }

    /// Time in a queue does not count against the deadline.
    fn begin(&mut self, now: Timestamp) {
        self.head.status = RunStatus::Running;
        if let (Some(root), Some(flow)) = (&mut self.head.root, &self.flow) {
            root.deadline = flow.deadline.map(|deadline| after(now, deadline));
        }
        self.outbox.raise_urgency(Urgency::Now);
    }

    pub(super) fn admit(&mut self, limits: Option<PlaceLimits>, now: Timestamp) -> Result<(), Rejection> {
        if !self.waits_for_place() {
            return Err(conflict("the run does not wait for a place"));
        }
        self.take_place(limits);
        self.begin(now);
        Ok(())
    }

    pub(super) fn debounce(&mut self, start: LaterStart, now: Timestamp) -> Result<(), Rejection> {
        let flow = self.bound_flow()?;
        let (Some(begins_by), Some(debounce)) = (self.head.begins_by, &flow.debounce) else {
            return Err(conflict("the run is no longer debounced"));
        };
        self.head.begins_at = Some(after(now, debounce.quiet).min(begins_by));
        // It begins once it is let go and taken up again, which starts that kept joining it would prevent.
        if begins_by <= now {
            self.head.begins_by = None;
            self.outbox.place = Some(PlaceChange::Leave { key: None });
        }
        self.head.place = start.concurrency_key.map(outside);
        self.outbox.aliases.extend(start.alias);
        self.outbox.tags.extend(start.labels.iter().map(|(name, value)| Tag::label(name, value)));
        self.head.labels = start.labels;
        self.outbox.grow(start.input.weight());
        self.outbox.hold(handles_in(&start.input, &flow.input));
        self.tables.inputs.insert(ROOT_FRAME, start.input);
        Ok(())
    }

    /// Cancels a run for the sake of another. A run that waits for a person is that person's to decide on.
    pub(super) fn displace(&mut self, now: Timestamp) -> Result<(), Rejection> {
        if self.head.status == RunStatus::Parked || !self.parked.is_empty() {
            return Err(conflict("the run is parked"));
        }
        if self.head.cancel || self.can_cancel().is_err() {
            return Err(Rejection::NotFound("the run is ending already".into()));
        }
        if self.head.status == RunStatus::Queued {
            self.cancel_queued(now);
        } else {
            self.head.cancel = true;
        }
        Ok(())
    }

    /// Nothing has run that could be undone, so there is nothing to unwind and no `finally`.
    pub(crate) fn cancel_queued(&mut self, now: Timestamp) {
        // Those that a resume has reopened.
        let tasks = &mut self.tables.tasks;
        tasks.change_where(|task| !task.is_settled(), |task| task.enter(Phase::Settled, StepStatus::Cancelled, None));
        self.head.status = RunStatus::Cancelled;
        self.end(now);
    }
}

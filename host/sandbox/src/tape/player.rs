//! Answers a guest from a recording.
//!
//! The code that was recorded is given exactly what it was then. Other code may read the clock more often, and poll in
//! its own way, so only its calls are held against the recording.

use std::collections::VecDeque;
use std::time::Instant;

use stepbox_core::failure::Failure;
use stepbox_core::recording::{HostCall, Message, Track};

use super::{Clock, Place, Stopped};

/// Why a replay ended before its guest did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The guest made a call that the recording has no answer to.
    NoAnswer,
    /// The recording goes no further: the attempt timed out here, or the recording reached its limit.
    End,
}

/// The first call that is not the same in a replay as in its recording.
#[derive(Debug, Clone)]
pub struct Difference {
    /// From 0.
    pub place: usize,
    pub recorded: Option<HostCall>,
    pub made: Option<HostCall>,
}

pub(crate) struct Player {
    /// Each is taken out when it is used.
    recorded: Vec<Option<HostCall>>,
    made: Vec<HostCall>,
    seed: [u8; 32],
    wall_clock: Readings,
    monotonic_clock: Readings,
    polls: VecDeque<u32>,
    is_exact: bool,
    /// Whether the guest went on, or would have, after the last that was recorded.
    is_unfinished: bool,
    is_cut: bool,
    difference: Option<Difference>,
    stop: Option<Stop>,
}

struct Readings {
    recorded: VecDeque<u64>,
    /// The clock goes on from here once those have run out.
    last: (u64, Instant),
}

impl Readings {
    fn new(recorded: Vec<u64>, first: u64) -> Self {
        Self { recorded: recorded.into(), last: (first, Instant::now()) }
    }

    fn next(&mut self) -> u64 {
        if let Some(reading) = self.recorded.pop_front() {
            self.last = (reading, Instant::now());
            return reading;
        }
        self.last.0.saturating_add(self.last.1.elapsed().as_nanos() as u64)
    }
}

impl Player {
    /// `began_at` is what the wall clock shows if the recording has no reading of it.
    pub(crate) fn new(track: Track, began_at: u64, is_exact: bool, timed_out: bool) -> Self {
        Self {
            recorded: track.calls.into_iter().map(Some).collect(),
            made: Vec::new(),
            seed: track.seed,
            wall_clock: Readings::new(track.wall_clock, began_at),
            monotonic_clock: Readings::new(track.monotonic_clock, 0),
            polls: track.polls.into(),
            is_exact,
            is_unfinished: timed_out || track.is_cut,
            is_cut: track.is_cut,
            difference: None,
            stop: None,
        }
    }

    pub(super) fn seed(&self) -> [u8; 32] {
        self.seed
    }

    pub(super) fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// Whether the recorded code has done just what it did then.
    pub(super) fn is_on_track(&self) -> bool {
        self.is_exact && self.difference.is_none()
    }

    pub(crate) fn is_cut(&self) -> bool {
        self.is_cut
    }

    pub(crate) fn stopped(&self) -> Option<Stop> {
        self.stop
    }

    pub(super) fn stop(&mut self, why: Stop) {
        let is_at_end = self.is_unfinished && self.difference.is_none();
        self.stop.get_or_insert(if is_at_end { Stop::End } else { why });
    }

    pub(super) fn next_place(&mut self) -> Place {
        self.made.push(HostCall::default());
        Place(self.made.len() - 1)
    }

    /// A call that is out of order still gets the answer that it had.
    pub(super) fn answer(&mut self, Place(place): Place, mut call: HostCall) -> Option<Result<Message, Failure>> {
        let is_same = |recorded: &Option<HostCall>| recorded.as_ref().is_some_and(|recorded| recorded.asks_as(&call));
        let in_its_place = self.recorded.get(place);
        let found = if in_its_place.is_some_and(is_same) {
            Some(place)
        } else {
            let recorded = in_its_place.cloned().flatten().filter(|recorded| !recorded.name.is_empty());
            // Nothing is known of what came after the cut. A request may also have been given up before it was whole.
            let is_unknown = recorded.is_none() && (self.is_cut || self.is_exact);
            if !is_unknown && self.difference.as_ref().is_none_or(|first| place < first.place) {
                self.difference = Some(Difference { place, recorded, made: Some(call.clone()) });
            }
            self.recorded.iter().position(is_same)
        };
        call.answer = found.and_then(|found| self.recorded[found].take()?.answer);
        let answer = call.answer.clone();
        self.made[place] = call;
        answer
    }

    pub(super) fn read_clock(&mut self, clock: Clock) -> u64 {
        let readings = match clock {
            Clock::Wall => &mut self.wall_clock,
            Clock::Monotonic => &mut self.monotonic_clock,
        };
        let has_run_out = readings.recorded.is_empty();
        let reading = readings.next();
        if has_run_out && self.is_exact && self.is_unfinished {
            self.stop(Stop::End);
        }
        reading
    }

    pub(super) fn next_poll(&mut self) -> Result<Option<Vec<u32>>, Stopped> {
        if !self.is_on_track() {
            return Ok(None);
        }
        match self.polls.pop_front() {
            Some(count) => Ok(Some(self.polls.drain(..self.polls.len().min(count as usize)).collect())),
            None if self.is_unfinished => {
                self.stop(Stop::End);
                Err(Stopped)
            }
            None => Ok(None),
        }
    }

    /// The calls that were made, and where they first differ. Leaving one out is a difference too.
    pub(crate) fn finish(&mut self) -> (Vec<HostCall>, Option<Difference>) {
        let mut made = std::mem::take(&mut self.made);
        let left_out = self.recorded.get_mut(made.len()).and_then(Option::take).filter(|_| self.stop.is_none());
        let left_out = left_out.map(|call| Difference { place: made.len(), recorded: Some(call), made: None });
        made.retain(|call| !call.name.is_empty());
        (made, self.difference.take().or(left_out))
    }
}

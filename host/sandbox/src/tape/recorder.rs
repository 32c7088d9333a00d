//! Notes what a guest is told, up to a limit.

use stepbox_core::failure::Failure;
use stepbox_core::recording::{HostCall, Message, Track, size_of_answer};

use super::{Clock, Place};

/// What a number takes as JSON.
const READING_BYTES: u64 = 20;
const POLL_BYTES: u64 = 4;

pub(crate) struct Recorder {
    track: Track,
    /// How many more bytes it may note.
    room: u64,
    pub(super) has_read_secret: bool,
}

impl Recorder {
    pub(super) fn new(limit: u64) -> Self {
        Self { track: Track::default(), room: limit, has_read_secret: false }
    }

    /// Once one thing has not fitted, nothing does, so that what is noted has no gaps.
    fn take_room(&mut self, bytes: u64) -> bool {
        self.track.is_cut |= bytes > self.room;
        self.room = self.room.saturating_sub(bytes);
        !self.track.is_cut
    }

    pub(super) fn next_place(&mut self) -> Option<Place> {
        if !self.take_room(HostCall::default().size()) {
            return None;
        }
        self.track.calls.push(HostCall::default());
        Some(Place(self.track.calls.len() - 1))
    }

    pub(super) fn note_request(&mut self, place: Place, call: HostCall) {
        let size = call.size() - HostCall::default().size();
        if self.take_room(size)
            && let Some(placeholder) = self.track.calls.get_mut(place.0)
        {
            *placeholder = call;
        }
    }

    pub(super) fn note_answer(&mut self, place: Place, answer: Result<Message, Failure>) {
        if self.take_room(size_of_answer(&answer))
            && let Some(call) = self.track.calls.get_mut(place.0)
        {
            call.answer = Some(answer);
        }
    }

    pub(super) fn note_reading(&mut self, clock: Clock, reading: u64) -> u64 {
        if self.take_room(READING_BYTES) {
            match clock {
                Clock::Wall => self.track.wall_clock.push(reading),
                Clock::Monotonic => self.track.monotonic_clock.push(reading),
            }
        }
        reading
    }

    pub(super) fn note_poll(&mut self, ready: &[u32]) {
        if self.take_room(POLL_BYTES * (1 + ready.len() as u64)) {
            self.track.polls.push(ready.len() as u32);
            self.track.polls.extend(ready);
        }
    }

    pub(super) fn note_line(&mut self, offset: u64, line: String) {
        if self.take_room(READING_BYTES + line.len() as u64) {
            self.track.notes.push((offset, line));
        }
    }

    pub(super) fn take_track(&mut self) -> Track {
        std::mem::take(&mut self.track)
    }
}

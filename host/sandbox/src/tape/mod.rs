//! The one way by which a guest learns anything from the host, besides its arguments.
//!
//! A [`Tape`] passes each call, reading of a clock and poll on to the real thing, and notes the answer. In a replay it
//! answers from those notes instead. Whatever goes round it must follow from the attempt's own code and arguments.

mod answer;
mod player;
mod recorder;
pub(crate) mod wasi;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, UNIX_EPOCH};

use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::ChaCha12Rng;
use stepbox_core::failure::Failure;
use stepbox_core::recording::{HostCall, Keep, Message, Track};

pub(crate) use self::answer::{Answer, headers_to_json};
pub(crate) use self::player::Player;
pub use self::player::{Difference, Stop};
use self::recorder::Recorder;
use crate::access::Access;
use crate::log::Log;
use crate::stand_in::StandIn;

/// How far a stand-in's clock moves with each reading, in nanoseconds.
const STAND_IN_TICK: u64 = 10_000;

pub(crate) struct Tape {
    mode: Mode,
    /// These two are made on first use.
    seed: OnceLock<[u8; 32]>,
    random: Mutex<Option<Box<ChaCha12Rng>>>,
    began: Instant,
    stand_in: Option<Arc<dyn StandIn>>,
    wall_readings: AtomicU64,
}

enum Mode {
    Off,
    Recording(Mutex<Recorder>),
    Replaying(Box<Mutex<Player>>),
}

#[derive(Clone, Copy)]
pub(crate) enum Clock {
    Wall,
    Monotonic,
}

/// The position of a call among those of its attempt.
#[derive(Clone, Copy)]
pub(crate) struct Place(usize);

/// A call that the guest has made.
pub(crate) enum Begun<'a> {
    NotRecorded,
    Recorded(&'a Mutex<Recorder>, Place),
    /// `None` if the recording has no answer.
    Replayed(&'a Mutex<Player>, Option<Result<Message, Failure>>),
}

/// What a replay fails with once it can go no further.
#[derive(Debug, thiserror::Error)]
#[error("the replay has stopped")]
pub(crate) struct Stopped;

impl Tape {
    pub(crate) fn new(access: &Access, is_guest: bool) -> Self {
        let rules = access.policy().recording;
        let is_on = is_guest && rules.attempts != Keep::None;
        let mode = if is_on { Mode::Recording(Recorder::new(rules.limit).into()) } else { Mode::Off };
        Self::in_mode(mode, OnceLock::new(), access.stand_in.clone())
    }

    pub(crate) fn replaying(player: Player) -> Self {
        let seed = player.seed().into();
        Self::in_mode(Mode::Replaying(Box::new(player.into())), seed, None)
    }

    fn in_mode(mode: Mode, seed: OnceLock<[u8; 32]>, stand_in: Option<Arc<dyn StandIn>>) -> Self {
        Self { mode, seed, random: Mutex::default(), began: Instant::now(), stand_in, wall_readings: AtomicU64::new(0) }
    }

    /// `request` is all that the guest has given besides `target`.
    pub(crate) fn begin(&self, name: &str, target: &str, request: impl FnOnce() -> Message) -> Begun<'_> {
        self.begin_at(self.next_place(), name, target, request)
    }

    /// For a call that goes on in the background, and so must take its place while the guest still waits.
    pub(crate) fn next_place(&self) -> Option<Place> {
        match &self.mode {
            Mode::Off => None,
            Mode::Recording(recorder) => recorder.lock().next_place(),
            Mode::Replaying(player) => Some(player.lock().next_place()),
        }
    }

    pub(crate) fn begin_at(
        &self,
        place: Option<Place>,
        name: &str,
        target: &str,
        request: impl FnOnce() -> Message,
    ) -> Begun<'_> {
        let call = || HostCall { name: name.into(), target: target.into(), request: request(), answer: None };
        match (&self.mode, place) {
            (Mode::Recording(recorder), Some(place)) => {
                let call = call();
                recorder.lock().note_request(place, call);
                Begun::Recorded(recorder, place)
            }
            (Mode::Replaying(player), Some(place)) => Begun::Replayed(player, player.lock().answer(place, call())),
            _ => Begun::NotRecorded,
        }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// In nanoseconds.
    pub(crate) fn read_clock(&self, clock: Clock) -> u64 {
        self.note_chance();
        let elapsed = || self.elapsed().as_nanos() as u64;
        let read = || match (clock, &self.stand_in) {
            (Clock::Monotonic, _) => elapsed(),
            (Clock::Wall, Some(stand_in)) => {
                // It is the same in each play, unless the attempt takes seconds.
                let passed = self.wall_readings.fetch_add(1, Ordering::Relaxed) * STAND_IN_TICK
                    + self.elapsed().as_secs() * 1_000_000_000;
                (stand_in.now().as_nanosecond().max(0) as u64).saturating_add(passed)
            }
            (Clock::Wall, None) => UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        };
        match &self.mode {
            Mode::Off => read(),
            Mode::Recording(recorder) => recorder.lock().note_reading(clock, read()),
            Mode::Replaying(player) => player.lock().read_clock(clock),
        }
    }

    pub(crate) fn seed(&self) -> [u8; 32] {
        *self.seed.get_or_init(|| self.stand_in.as_ref().map_or_else(rand::random, |stand_in| stand_in.seed()))
    }

    pub(crate) fn draw<T>(&self, draw: impl FnOnce(&mut ChaCha12Rng) -> T) -> T {
        self.note_chance();
        draw(self.random.lock().get_or_insert_with(|| ChaCha12Rng::from_seed(self.seed()).into()))
    }

    /// Says that the guest has read something that another run of it would find different.
    pub(crate) fn note_chance(&self) {
        if let Some(stand_in) = &self.stand_in {
            stand_in.note_chance();
        }
    }

    /// In an exact replay, what was ready at the guest's next poll.
    pub(crate) fn replayed_poll(&self) -> Result<Option<Vec<u32>>, Stopped> {
        self.player().map_or(Ok(None), |player| player.lock().next_poll())
    }

    pub(crate) fn note_poll(&self, ready: &[u32]) {
        if let Mode::Recording(recorder) = &self.mode {
            recorder.lock().note_poll(ready);
        }
    }

    /// Adds a line to the log from the background. An exact replay has put it in its place already.
    pub(crate) fn log_from_background(&self, log: &Log, line: String) {
        match &self.mode {
            Mode::Replaying(player) if player.lock().is_exact() => {}
            Mode::Recording(recorder) => recorder.lock().note_line(log.line(&line), line),
            Mode::Replaying(_) | Mode::Off => {
                log.line(&line);
            }
        }
    }

    pub(crate) fn note_secret_read(&self) {
        if let Mode::Recording(recorder) = &self.mode {
            recorder.lock().has_read_secret = true;
        }
    }

    pub(crate) fn player(&self) -> Option<&Mutex<Player>> {
        match &self.mode {
            Mode::Replaying(player) => Some(player),
            Mode::Off | Mode::Recording(_) => None,
        }
    }

    /// What has been noted, unless the guest has read a secret and that is not allowed.
    pub(crate) fn take_track(&self, secrets_are_allowed: bool) -> Option<Track> {
        let Mode::Recording(recorder) = &self.mode else { return None };
        let mut recorder = recorder.lock();
        if recorder.has_read_secret && !secrets_are_allowed {
            return None;
        }
        Some(Track { seed: self.seed(), ..recorder.take_track() })
    }
}

impl Begun<'_> {
    /// The call's answer: that of `real`, which a replay never polls.
    pub(crate) async fn answer<T: Answer>(self, real: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let recorded = match self {
            Self::NotRecorded => None,
            Self::Recorded(recorder, place) => Some((recorder, place)),
            Self::Replayed(player, answer) => {
                let answer = answer.and_then(|answer| answer.map(T::from_message).transpose());
                return answer.unwrap_or_else(|| {
                    player.lock().stop(Stop::NoAnswer);
                    Err(Failure::defect("unreachable", "the recording has no answer to this call"))
                });
            }
        };
        let result = real.await;
        if let Some((recorder, place)) = recorded {
            recorder.lock().note_answer(place, result.as_ref().map(T::to_message).map_err(Failure::clone));
        }
        result
    }

    /// Whether this is an exact replay of a call that the attempt ended without waiting for.
    pub(crate) fn was_left_unanswered(&self) -> bool {
        matches!(self, Self::Replayed(player, None) if player.lock().is_on_track())
    }
}

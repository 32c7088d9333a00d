//! An attempt's time limit. Its clock stands still while the attempt waits for its turn at an origin.

use std::pin::Pin;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// For all of one attempt's waits. It bounds how long a guest can keep its slot.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// Between two looks at a clock that stands still just short of the limit.
const SHORTEST_LOOK: Duration = Duration::from_millis(10);

pub(crate) struct Deadline {
    without_pauses: Instant,
    pauses: Mutex<Pauses>,
}

#[derive(Default)]
struct Pauses {
    past: Duration,
    /// When the one under way began, and how many requests keep it up.
    current: Option<(Instant, u32)>,
}

/// The clock stands still for as long as there is one.
pub(crate) struct Pause<'a>(&'a Deadline);

pub(crate) struct TimedOut;

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        Self { without_pauses: Instant::now() + timeout, pauses: Mutex::default() }
    }

    /// As it stands now.
    pub(crate) fn instant(&self) -> Instant {
        let pauses = self.pauses.lock();
        let current = pauses.current.map_or(Duration::ZERO, |(since, _)| since.elapsed());
        self.without_pauses + (pauses.past + current).min(LONGEST_PAUSE)
    }

    pub(crate) fn pause(&self) -> Pause<'_> {
        self.pauses.lock().current.get_or_insert((Instant::now(), 0)).1 += 1;
        Pause(self)
    }

    /// The caller pins `work`, since this future would otherwise have room for it twice.
    pub(crate) async fn limit<T>(&self, mut work: Pin<&mut impl Future<Output = T>>) -> Result<T, TimedOut> {
        let mut next_look = self.without_pauses;
        loop {
            if let Ok(output) = tokio::time::timeout_at(next_look.into(), &mut work).await {
                return Ok(output);
            }
            let now = Instant::now();
            if self.instant() <= now {
                return Err(TimedOut);
            }
            next_look = self.instant().max(now + SHORTEST_LOOK);
        }
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        let mut pauses = self.0.pauses.lock();
        match pauses.current.take() {
            Some((since, 1)) => pauses.past += since.elapsed(),
            current => pauses.current = current.map(|(since, requests)| (since, requests - 1)),
        }
    }
}

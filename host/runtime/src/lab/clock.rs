//! A clock that moves only when it is told to, and knows who waits for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use stepbox_core::machine::AttemptId;
use stepbox_core::units::until;
use stepbox_store::RunId;
use tokio::sync::{Notify, oneshot};

use crate::clock::{Clock, IdleRun};

pub(super) struct VirtualClock {
    began: (Timestamp, Instant),
    state: Mutex<State>,
    /// Notified when a driver or an attempt has come to wait.
    pub changed: Notify,
}

struct State {
    now: Timestamp,
    /// It follows `now`, and runs ahead of it to bring commits about.
    instant: Instant,
    idle: BTreeMap<RunId, IdleDriver>,
    held: BTreeMap<(RunId, AttemptId), HeldAttempt>,
}

struct IdleDriver {
    /// `None` while it waits for a read.
    attempts: Option<Vec<AttemptId>>,
    timer: Option<Timestamp>,
    /// It is closed once the driver has gone on.
    wake: oneshot::Sender<()>,
}

struct HeldAttempt {
    /// `None` for ever.
    until: Option<Timestamp>,
    release: oneshot::Sender<()>,
}

impl State {
    fn idle_drivers(&self) -> impl Iterator<Item = (RunId, &IdleDriver)> {
        self.idle.iter().filter(|(_, driver)| !driver.wake.is_closed()).map(|(run, driver)| (*run, driver))
    }

    fn holds_all(&self, run: RunId, attempts: Option<&Vec<AttemptId>>) -> bool {
        attempts.is_some_and(|attempts| attempts.iter().all(|attempt| self.held.contains_key(&(run, *attempt))))
    }

    /// Those that have been aborted are left out.
    fn next_attempt(&self) -> Option<(Timestamp, RunId, AttemptId)> {
        let awaited =
            self.idle_drivers().flat_map(|(run, driver)| driver.attempts.iter().flatten().map(move |id| (run, *id)));
        awaited.filter_map(|(run, id)| Some((self.held.get(&(run, id))?.until?, run, id))).min()
    }
}

impl VirtualClock {
    pub(super) fn starting_at(now: Timestamp) -> Arc<Self> {
        let instant = Instant::now();
        let state = State { now, instant, idle: BTreeMap::new(), held: BTreeMap::new() };
        Arc::new(Self { began: (now, instant), state: state.into(), changed: Notify::new() })
    }

    /// The attempt counts as held from this call on. The receiver gives an error if the play ends first.
    pub(super) fn hold(&self, run: RunId, attempt: AttemptId, until: Option<Timestamp>) -> oneshot::Receiver<()> {
        let (release, released) = oneshot::channel();
        self.state.lock().held.insert((run, attempt), HeldAttempt { until, release });
        self.changed.notify_one();
        released
    }

    /// How many drivers wait for nothing but the play.
    pub(super) fn standing_drivers(&self) -> usize {
        let state = self.state.lock();
        state.idle_drivers().filter(|(run, driver)| state.holds_all(*run, driver.attempts.as_ref())).count()
    }

    /// When an attempt is next to be released, or a driver's timer is due.
    pub(super) fn next_due(&self) -> Option<Timestamp> {
        let state = self.state.lock();
        let timers = state.idle_drivers().filter_map(|(_, driver)| driver.timer);
        timers.chain(state.next_attempt().map(|(time, ..)| time)).min()
    }

    pub(super) fn move_to(&self, time: Timestamp) {
        let mut state = self.state.lock();
        state.now = state.now.max(time);
        state.instant = state.instant.max(self.began.1 + until(self.began.0, state.now));
    }

    /// Lets one attempt or driver go on whose time has come, and says whether there was one.
    pub(super) fn release_one(&self) -> bool {
        let mut state = self.state.lock();
        let now = state.now;
        let release = match state.next_attempt() {
            Some((time, run, id)) if time <= now => state.held.remove(&(run, id)).map(|attempt| attempt.release),
            _ => {
                let due = state.idle_drivers().find(|(_, driver)| driver.timer.is_some_and(|timer| timer <= now));
                let run = due.map(|(run, _)| run);
                run.and_then(|run| state.idle.remove(&run)).map(|driver| driver.wake)
            }
        };
        release.is_some_and(|release| release.send(()).is_ok())
    }

    pub(super) fn drop_held_attempts(&self) {
        self.state.lock().held.clear();
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Timestamp {
        self.state.lock().now
    }

    fn instant(&self) -> Instant {
        self.state.lock().instant
    }

    /// Only a host that is in trouble sleeps, as for a full disk, and that takes real time to mend.
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        tokio::time::sleep(duration).boxed()
    }

    fn idle(&self, _limit: Option<Duration>, describe: &dyn Fn() -> IdleRun) -> BoxFuture<'static, ()> {
        let IdleRun { id: run, attempts, timer, next_commit_in } = describe();
        let mut state = self.state.lock();

        // The play reads its run from the store, so a driver commits all that it has before it stands still.
        if let Some(wait) = next_commit_in
            && state.holds_all(run, attempts.as_ref())
        {
            state.instant += wait;
            return std::future::ready(()).boxed();
        }
        let (wake, woken) = oneshot::channel();
        state.idle.insert(run, IdleDriver { attempts, timer, wake });
        self.changed.notify_one();
        woken.map(drop).boxed()
    }
}

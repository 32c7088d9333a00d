//! Shares the host's threads between tenants.
//!
//! Tokio is fair between tasks, and cannot interrupt one. So a tenant with a hundred busy guests would get a hundred
//! shares, and one `memory.fill` would hold up all that waits behind it. Here a tenant's work runs in slices, and
//! where a slice runs depends on what the tenant's recent ones have cost:
//!
//! | the work | runs |
//! | --- | --- |
//! | has been short | on the runtime's threads, at once |
//! | has had its first slice, or its tenant has had a long one | there too, but in the tenant's turn |
//! | its tenant has had a very long slice, or has large values | in the tenant's turn, on a background thread |
//!
//! The operating system does interrupt background threads, so short work gets through however long theirs is. All
//! this measures the threads' real time, so it does not use the host's clock.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use rustix::time::{ClockId, clock_gettime};
use stepbox_core::flow::expr::LongWork;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio_util::task::AbortOnDropHandle;

use super::fair::{FairSemaphore, TenantId};
use crate::error::{Error, Result};

/// Work on up to this many bytes takes no turn and waits for no memory. A connection can hold as much anyway.
pub(crate) const SMALL: u64 = 32 << 10;
pub(crate) const SLICE: Duration = Duration::from_micros(500);
/// Longer, since moving to another thread and back costs more.
const BACKGROUND_SLICE: Duration = Duration::from_millis(4);
/// A slice ends only when its work yields, so it can take this long and more.
const LONG: Duration = Duration::from_micros(1500);
const VERY_LONG: Duration = Duration::from_millis(8);
/// Work on a value of this size may take very long.
const VERY_LARGE: u64 = 256 << 10;
/// How long one such slice or value counts against its tenant.
const REMEMBERED: Duration = Duration::from_secs(1);

/// Runs `work` where it may block. This is for waiting on files, and takes no turn.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|why| Error::Unavailable(why.to_string()))
}

#[derive(Clone)]
pub(super) struct Threads {
    of_runtime: FairSemaphore,
    background: FairSemaphore,
}

impl Threads {
    pub(super) fn new() -> Self {
        let count = Handle::current().metrics().num_workers() as u32;
        // One more is kept for tenants that have none, since a turn there can take a second.
        Self { of_runtime: FairSemaphore::new(count, 0), background: FairSemaphore::new(count.max(2) + 1, 1) }
    }
}

#[derive(Clone)]
pub(crate) struct CpuAccount(Arc<Usage>);

struct Usage {
    threads: Threads,
    tenant: TenantId,
    opened: Instant,
    /// In microseconds since `opened`.
    takes_turns_until: AtomicU64,
    in_background_until: AtomicU64,
}

impl CpuAccount {
    pub(super) fn new(threads: Threads, tenant: TenantId) -> Self {
        let opened = Instant::now();
        Self(Arc::new(Usage { threads, tenant, opened, takes_turns_until: 0.into(), in_background_until: 0.into() }))
    }

    /// Drives `work`, which has already had `used` of its free slice.
    pub(crate) async fn pace<F>(&self, mut used: Duration, work: Pin<Box<F>>) -> F::Output
    where
        F: Future<Output: Send> + Send + ?Sized + 'static,
    {
        let usage = &*self.0;
        let flag = Arc::new(WakeFlag { is_set: AtomicBool::new(true), task: AtomicWaker::new() });
        let mut paced = Paced { work, waker: Waker::from(flag.clone()), flag };
        loop {
            let now = Instant::now();
            let poll = if usage.is_in_background(now) {
                let (returned, poll) = self.background_slice(paced).await;
                paced = returned;
                poll
            } else if used >= SLICE || usage.holds(&usage.takes_turns_until, now) {
                let mut permit = usage.threads.of_runtime.acquire(usage.tenant, 1, u32::MAX).await;
                // One of the tenant's slices may have been very long meanwhile.
                if usage.is_in_background(Instant::now()) {
                    continue;
                }
                let (poll, took) = paced.slice(usage, Instant::now());
                permit.cost = took;
                if took >= SLICE {
                    // With the permit still held, the thread is left to short work, timers and sockets.
                    tokio::task::yield_now().await;
                }
                poll
            } else {
                let (poll, took) = paced.slice(usage, now);
                used += took;
                poll
            };
            if let Poll::Ready(output) = poll {
                return output;
            }
            paced.flag.until_set().await;
        }
    }

    async fn background_slice<F>(&self, mut paced: Paced<F>) -> (Paced<F>, Poll<F::Output>)
    where
        F: Future<Output: Send> + Send + ?Sized + 'static,
    {
        let usage = self.0.clone();
        let slice = move || {
            let timer = CpuTimer::start(Instant::now());
            let poll = paced.poll_while(|now| now - timer.began < BACKGROUND_SLICE);
            usage.note_slice(&timer);
            (paced, poll)
        };
        match self.in_background(slice).await {
            Ok(done) => done,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is ending, and drops this task next.
            Err(_) => std::future::pending().await,
        }
    }

    async fn in_background<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, tokio::task::JoinError> {
        let permit = self.0.threads.background.acquire(self.0.tenant, 1, u32::MAX).await;
        tokio::task::spawn_blocking(move || {
            // The work goes on even if its caller leaves, so the permit goes with the work.
            let mut permit = permit;
            let began = Instant::now();
            let done = work();
            permit.cost = began.elapsed();
            done
        })
        .await
    }

    /// Runs `work` on a background thread, in the tenant's turn. If the caller leaves before that, it never runs.
    pub(crate) async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        // In a task of its own, since the caller may be paced. It would then need a second turn to take up the first.
        let account = self.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move { account.in_background(work).await }));
        task.await.flatten().map_err(|why| Error::Unavailable(why.to_string()))
    }

    /// As [`Self::run`] for work on `bytes`, but on this thread if those are few.
    pub(crate) async fn run_on<T: Send + 'static>(
        &self,
        bytes: u64,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        if bytes <= SMALL {
            return Ok(work());
        }
        self.note_value(bytes);
        self.run(work).await
    }

    /// Moves paced work to a background thread, if handling `bytes` calls for that.
    pub(crate) async fn before_handling(&self, bytes: u64) {
        if bytes > SMALL {
            self.note_value(bytes);
            pause().await;
        }
    }

    /// Says that the tenant's work is about to handle `bytes`. Paced work moves at its next [`pause`].
    pub(crate) fn note_value(&self, bytes: u64) {
        if bytes >= VERY_LARGE {
            self.0.extend(&self.0.in_background_until);
        }
    }
}

/// For work that turns out to be long in the middle of a slice, which cannot move to another thread.
impl LongWork for CpuAccount {
    fn run(&self, work: &mut dyn FnMut()) {
        // The tenant's other work goes to the background from now on, so only what has begun comes here meanwhile.
        self.0.extend(&self.0.in_background_until);
        match Handle::current().runtime_flavor() {
            // The runtime gives this thread's other tasks to another.
            RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
            _ => work(),
        }
    }
}

impl std::fmt::Debug for CpuAccount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CpuAccount").finish_non_exhaustive()
    }
}

impl Usage {
    fn holds(&self, until: &AtomicU64, now: Instant) -> bool {
        let until = until.load(Ordering::Relaxed);
        until != 0 && now < self.opened + Duration::from_micros(until)
    }

    fn extend(&self, until: &AtomicU64) {
        until.store((self.opened.elapsed() + REMEMBERED).as_micros() as u64, Ordering::Relaxed);
    }

    fn is_in_background(&self, now: Instant) -> bool {
        self.holds(&self.in_background_until, now)
    }

    /// Returns how long the slice took.
    fn note_slice(&self, timer: &CpuTimer) -> Duration {
        let took = timer.began.elapsed();
        if took >= LONG {
            // On a busy machine the thread may have been waiting for a core, which is not the tenant's doing.
            let worked = timer.least_worked();
            if worked >= LONG {
                self.extend(&self.takes_turns_until);
            }
            if worked >= VERY_LONG {
                self.extend(&self.in_background_until);
            }
        }
        took
    }
}

/// Work, and the waker that it is polled with.
struct Paced<F: ?Sized> {
    work: Pin<Box<F>>,
    flag: Arc<WakeFlag>,
    waker: Waker,
}

impl<F: Future + ?Sized> Paced<F> {
    /// One slice on the runtime's thread, and how long it took.
    fn slice(&mut self, usage: &Usage, began: Instant) -> (Poll<F::Output>, Duration) {
        let timer = CpuTimer::start(began);
        let poll = self.poll_while(|now| now - began < SLICE && !usage.is_in_background(now));
        (poll, usage.note_slice(&timer))
    }

    /// Work that wakes itself is only yielding, and goes on for as long as it `may_go_on`.
    fn poll_while(&mut self, may_go_on: impl Fn(Instant) -> bool) -> Poll<F::Output> {
        while self.flag.is_set.swap(false, Ordering::SeqCst) {
            let poll = self.work.as_mut().poll(&mut Context::from_waker(&self.waker));
            if poll.is_ready() || !self.flag.is_set.load(Ordering::SeqCst) || !may_go_on(Instant::now()) {
                return poll;
            }
        }
        Poll::Pending
    }
}

/// Notes that paced work was woken.
struct WakeFlag {
    is_set: AtomicBool,
    task: AtomicWaker,
}

impl WakeFlag {
    async fn until_set(&self) {
        poll_fn(|cx| {
            self.task.register(cx.waker());
            if self.is_set.load(Ordering::SeqCst) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        self.task.take();
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_set.store(true, Ordering::SeqCst);
        self.task.wake();
    }
}

/// Measures how much CPU this thread uses. Asking takes a system call, so slices share a reading for a while.
struct CpuTimer {
    began: Instant,
    /// The most that the thread can have used by `began`.
    used_before: Duration,
}

impl CpuTimer {
    fn start(began: Instant) -> Self {
        thread_local! {
            static READING: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
        }
        let recent = READING.get().filter(|(at, _)| began.saturating_duration_since(*at) < SLICE);
        let (at, used) = recent.unwrap_or_else(|| (began, used_by_thread()));
        READING.set(Some((at, used)));
        Self { began, used_before: used + began.saturating_duration_since(at) }
    }

    fn least_worked(&self) -> Duration {
        used_by_thread().saturating_sub(self.used_before)
    }
}

fn used_by_thread() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Lets [`CpuAccount::pace`] end the slice here.
pub(crate) async fn pause() {
    stepbox_sandbox::yield_once().await;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The threads on which work ran before and after `between`.
    async fn threads_around(between: fn(&CpuAccount)) -> (std::thread::ThreadId, std::thread::ThreadId) {
        let cpu = CpuAccount::new(Threads::new(), TenantId::unique());
        let account = cpu.clone();
        let work = async move {
            let before = std::thread::current().id();
            between(&account);
            pause().await;
            (before, std::thread::current().id())
        };
        cpu.pace(Duration::ZERO, Box::pin(work)).await
    }

    #[tokio::test]
    async fn paced_work_in_the_background_can_wait_for_further_turns_there() {
        let cpu = CpuAccount::new(Threads::new(), TenantId::unique());
        let paced = |_| {
            let account = cpu.clone();
            let work = async move {
                account.note_value(VERY_LARGE);
                account.run(|| std::thread::sleep(SLICE)).await
            };
            cpu.pace(Duration::ZERO, Box::pin(work))
        };
        let all = futures_util::future::try_join_all((0..20).map(paced));
        assert_eq!(tokio::time::timeout(Duration::from_secs(60), all).await.unwrap().unwrap().len(), 20);
    }

    #[tokio::test]
    async fn work_leaves_the_runtime_after_a_very_long_slice_or_for_a_large_value_but_not_for_having_waited() {
        let spin = |_: &CpuAccount| {
            let until = used_by_thread() + 2 * VERY_LONG;
            while used_by_thread() < until {}
        };
        let (before, after) = threads_around(spin).await;
        assert_ne!(before, after);
        let (before, after) = threads_around(|cpu| cpu.note_value(VERY_LARGE)).await;
        assert_ne!(before, after);
        let (before, after) = threads_around(|_| std::thread::sleep(2 * VERY_LONG)).await;
        assert_eq!(before, after);
    }
}

//! Shares the runtime's threads between tenants.
//!
//! Tokio is fair between tasks, so a tenant with a hundred busy guests would get a hundred shares. Here
//! work runs freely for one slice. After that it needs one of as many turns as there are threads, and
//! the turns go round the tenants.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;

use crate::fair::Fair;

pub(crate) const SLICE: Duration = Duration::from_micros(500);

struct Bell {
    rung: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.rung.store(true, Ordering::SeqCst);
        self.task.wake();
    }
}

/// Drives `work`, which has already had `used` of its free slice.
pub(crate) async fn paced<F: Future>(cpu: &Fair, lane: u64, mut used: Duration, work: F) -> F::Output {
    let mut work = pin!(work);
    let bell = Arc::new(Bell { rung: AtomicBool::new(true), task: AtomicWaker::new() });
    let waker = Waker::from(bell.clone());
    loop {
        let turn = if used >= SLICE { Some(cpu.acquire(lane, 1, u32::MAX).await) } else { None };
        let began = Instant::now();
        // Work that rings its own bell is only yielding, and goes on until its slice is over.
        while began.elapsed() < SLICE && bell.rung.swap(false, Ordering::SeqCst) {
            if let Poll::Ready(output) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
        }
        used += began.elapsed();
        if bell.rung.load(Ordering::SeqCst) {
            // With the turn still held, the thread is left to short work, timers and sockets.
            tokio::task::yield_now().await;
            continue;
        }
        drop(turn);
        poll_fn(|cx| {
            bell.task.register(cx.waker());
            if bell.rung.load(Ordering::SeqCst) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        bell.task.take();
    }
}

/// Lets [`paced`] end the slice here, if it is over.
pub(crate) async fn pause() {
    let mut paused = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut paused, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

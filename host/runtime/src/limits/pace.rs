//! Shares the runtime's threads between tenants.
//!
//! Tokio is fair between tasks, so a tenant with a hundred busy guests would get a hundred shares. Here
//! work runs freely for one slice. After that it needs one of as many permits as there are threads, and
//! the permits go round the tenants. This measures the threads' real time, so it does not use the host's clock.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;

use super::fair::FairSemaphore;
use crate::env::TenantId;

pub(crate) const SLICE: Duration = Duration::from_micros(500);

/// The waker that paced work is polled with, which notes that it was woken.
struct WakeFlag {
    is_set: AtomicBool,
    task: AtomicWaker,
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

/// Drives `work`, which has already had `used` of its free slice.
pub(crate) async fn paced<F: Future>(cpu: &FairSemaphore, tenant: TenantId, mut used: Duration, work: F) -> F::Output {
    let mut work = pin!(work);
    let flag = Arc::new(WakeFlag { is_set: AtomicBool::new(true), task: AtomicWaker::new() });
    let waker = Waker::from(flag.clone());
    loop {
        let permit = if used >= SLICE { Some(cpu.acquire(tenant, 1, u32::MAX).await) } else { None };
        let began = Instant::now();
        // Work that wakes itself is only yielding, and goes on until its slice is over.
        while began.elapsed() < SLICE && flag.is_set.swap(false, Ordering::SeqCst) {
            if let Poll::Ready(output) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
        }
        used += began.elapsed();
        if flag.is_set.load(Ordering::SeqCst) {
            // With the permit still held, the thread is left to short work, timers and sockets.
            tokio::task::yield_now().await;
            continue;
        }
        drop(permit);
        poll_fn(|cx| {
            flag.task.register(cx.waker());
            if flag.is_set.load(Ordering::SeqCst) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        flag.task.take();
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

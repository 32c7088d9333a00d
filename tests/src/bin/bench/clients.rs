//! Load that wrk cannot make: runs of several requests, and requests at a fixed rate.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::load::Figures;
use crate::report::milliseconds;

/// A run that is due while all are in use waits for one, and that counts as its time.
const MAX_CONNECTIONS: usize = 256;

/// Each of `clients` begins its next run as soon as its last has ended.
pub(crate) async fn closed_loop(clients: u32, seconds: u32, run: impl AsyncFn()) -> Figures {
    let began = Instant::now();
    let client = async |_| {
        let mut latencies = Vec::new();
        while began.elapsed() < Duration::from_secs(seconds.into()) {
            let sent = Instant::now();
            run().await;
            latencies.push(sent.elapsed());
        }
        latencies
    };
    let latencies = join_all((0..clients).map(client)).await.concat();
    figures(latencies, began.elapsed())
}

/// Begins `rate` runs a second, whether or not earlier ones have ended. A run's time counts from when it was due.
pub(crate) async fn open_loop<F>(rate: f64, seconds: u32, run: impl Fn() -> F + Send + 'static) -> Figures
where
    F: Future<Output = ()> + Send + 'static,
{
    let began = Instant::now();
    let runtime = Handle::current();
    // On a thread, since tokio's timers are a millisecond coarse.
    let begin_all = move || {
        let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let mut runs = Vec::new();
        for number in 0..(rate * f64::from(seconds)) as u32 {
            let due = began + Duration::from_secs_f64(f64::from(number) / rate);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let run = run();
            let connections = connections.clone();
            runs.push(runtime.spawn(async move {
                let _connection = connections.acquire().await;
                run.await;
                due.elapsed()
            }));
        }
        runs
    };
    let runs = tokio::task::spawn_blocking(begin_all).await.expect("all runs begin");
    let latencies = join_all(runs).await.into_iter().map(|latency| latency.expect("a run succeeds")).collect();
    figures(latencies, began.elapsed())
}

fn figures(mut latencies: Vec<Duration>, elapsed: Duration) -> Figures {
    latencies.sort();
    let percentile = |percent: usize| milliseconds(latencies[latencies.len() * percent / 100]);
    Figures { rate: latencies.len() as f64 / elapsed.as_secs_f64(), p50: percentile(50), p99: percentile(99) }
}

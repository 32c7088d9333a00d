//! What one tenant can make a host cost the others, on both stores.
//!
//! `STEPBOX_ROWS` keeps only the rows whose store and name contain it, such as `SQLite: 100 set loops`.

mod costs;
mod noise;
mod quiet;
mod site;

use std::time::Duration;

use rustix::process::Signal;
use stepbox::Policy;

use self::noise::{Noise, Noisy};
use self::quiet::QuietTenant;
use self::site::{Site, StoreKind};
use crate::Plan;
use crate::builds::Build;

const MIB: f64 = 1_048_576.0;

fn is_wanted(store: StoreKind, row: &str) -> bool {
    std::env::var("STEPBOX_ROWS").map_or(true, |wanted| format!("{}: {row}", store.name()).contains(&wanted))
}

pub(crate) async fn run(plan: &Plan) {
    // No row here is compared with a baseline: each has a target of its own.
    let build = &plan.builds.all()[0];
    let longest = Duration::from_secs(plan.full_or_short(15, 5));
    for store in [StoreKind::Sqlite, StoreKind::Postgres] {
        println!(
            "\n{:44} {:>6} {:>6} {:>6} {:>6} {:>6} {:>7} {:>7}",
            format!("{}, beside", store.name()),
            "runs",
            "p99 ms",
            "worst",
            "MiB",
            "bound",
            "counted",
            "true"
        );
        for noise in Noise::ALL.into_iter().filter(|noise| is_wanted(store, noise.name())) {
            measure(build, store, noise, longest).await;
        }
        costs::run(build, store).await.print();
    }
}

/// The formula of `docs/operations.md`, for the noisy tenant. The quiet one's share is within the host's own.
fn memory_bound(policy: &str) -> f64 {
    let policy = Policy::from_toml(policy).expect("the policy");
    let limits = &policy.rules().limits;
    let instances = u64::from(limits.concurrency) * limits.attempt.memory;
    200.0 + (instances + 2 * limits.working_memory + 100 * limits.payload) as f64 / MIB
}

async fn measure(build: &Build, store: StoreKind, noise: Noise, longest: Duration) {
    let quiet = QuietTenant::new().await;
    let mut site = Site::start(build, store, &quiet.policy(), noise.policy()).await;
    quiet.deploy(&site.server).await;
    let noisy = Noisy::new(&site.server).await;
    let stored_before = site.storage().await;

    let watch = quiet.watch(&site.server);
    // What has not ended by then has shown what it costs.
    let _ = tokio::time::timeout(longest, noisy.make(noise)).await;
    let latencies = watch.end();
    let peak = site.server.process.memory("VmHWM");
    assert!(site.server.runs("status=running,waiting,parked,failed").await.is_empty(), "a quiet run did not complete");
    assert_eq!(site.server.process.stop(Signal::TERM).await, Some(0));
    let stored = site.storage().await;

    let (p99, worst) = (latencies[(latencies.len() - 1) * 99 / 100], latencies[latencies.len() - 1]);
    let bound = memory_bound(noise.policy());
    let counted = (stored.counted - stored_before.counted) as f64 / MIB;
    let taken = (stored.taken - stored_before.taken) as f64 / MIB;
    let misses = [
        (p99 >= 50.0, " p99!"),
        (worst >= 250.0, " worst!"),
        (peak > bound, " memory!"),
        // Below that, the rounding of each table to whole pages is most of the difference.
        (taken > 2.0 && (counted / taken - 1.0).abs() > 0.2, " storage!"),
    ];
    let misses: String = misses.into_iter().filter(|(is_missed, _)| *is_missed).map(|(_, target)| target).collect();
    let (name, runs) = (noise.name(), latencies.len());
    println!("{name:44} {runs:6} {p99:6.1} {worst:6.1} {peak:6.0} {bound:6.0} {counted:7.1} {taken:7.1}{misses}");
}

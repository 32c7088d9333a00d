//! `bench [--short] [--without-pagemap-scan] [PART…]`: the figures of `docs/performance.md`. Without a part it runs them all.
//!
//! If `STEPBOX_BASELINE` names the `target/release` folder of another build, each row is measured on both builds in turn.

mod attempt;
mod blobs;
mod builds;
mod bytes;
mod clients;
mod compiling;
mod coordination;
mod customers;
mod embedder;
mod fairness;
mod growth;
mod load;
mod neighbours;
mod old_kernel;
mod recording;
mod report;
mod restate;
mod scale;
mod scripts;
mod testing;
mod throughput;
mod work;

use self::builds::Builds;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The parts that can measure a baseline too. A comparison runs only these, unless others are asked for.
const COMPARED_PARTS: &[&str] =
    &["attempt", "growth", "fairness", "stepbox", "postgres", "waiting", "stored", "endurance"];
const OTHER_PARTS: &[&str] = &[
    "neighbours",
    "expressions",
    "languages",
    "restate",
    "peers",
    "work",
    "bytes",
    "compiling",
    "scripts",
    "blobs",
    "plugins",
    "labels",
    "keyed",
    "queues",
    "events",
    "schedules",
    "tests",
    "backtest",
    "recording",
];

/// What to measure, and for how long.
struct Plan {
    builds: Builds,
    /// Fewer seconds and smaller sizes, but more turns. It is for comparing builds, and not for the published figures.
    is_short: bool,
}

impl Plan {
    fn full_or_short<T>(&self, full: T, short: T) -> T {
        if self.is_short { short } else { full }
    }
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn print_machine() {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = info.lines().find_map(|line| line.strip_prefix("model name\t: ")).unwrap_or("an unnamed processor");
    println!("{} cores of {model}", std::thread::available_parallelism().unwrap());
}

#[tokio::main]
async fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    // The benchmark starts itself with the arguments of `stepbox serve`, as a service that embeds Stepbox.
    if let ["serve", "--policies", _, "--listen", address] = args[..] {
        return embedder::serve(address).await;
    }
    let plan = Plan { builds: Builds::from_environment(), is_short: args.contains(&"--short") };
    if args.contains(&"--without-pagemap-scan") {
        old_kernel::refuse_pagemap_scan();
    }
    let mut parts: Vec<&str> =
        args.into_iter().filter(|arg| !["--short", "--without-pagemap-scan"].contains(arg)).collect();
    let all_parts = [COMPARED_PARTS, OTHER_PARTS].concat();
    assert!(parts.iter().all(|part| all_parts.contains(part)), "the parts are {all_parts:?}");
    if parts.is_empty() {
        parts = if plan.builds.has_baseline() { COMPARED_PARTS.to_vec() } else { all_parts };
    }

    print_machine();
    if parts.contains(&"attempt") {
        if plan.builds.has_baseline() { attempt::compare(&plan).print() } else { attempt::run().await }
    }
    if parts.contains(&"growth") {
        growth::run(&plan).await.print();
    }
    if parts.contains(&"fairness") {
        fairness::run(&plan).await.print();
    }
    if parts.contains(&"neighbours") {
        neighbours::run(&plan).await;
    }
    throughput::run(&plan, &parts).await;
    if parts.contains(&"work") {
        work::run(&plan).await.print();
    }
    if parts.contains(&"bytes") {
        bytes::run(&plan).await.print();
    }
    if parts.contains(&"compiling") {
        compiling::run(&plan).await.print();
    }
    if parts.contains(&"scripts") {
        scripts::run(&plan).await.print();
    }
    if parts.contains(&"blobs") {
        blobs::run(&plan).await.print();
    }
    if parts.contains(&"plugins") {
        customers::plugins(&plan).await.print();
    }
    if parts.contains(&"labels") {
        customers::labels(&plan).await.print();
    }
    if parts.contains(&"keyed") {
        coordination::keyed(&plan).await.print();
    }
    if parts.contains(&"queues") {
        coordination::queues(&plan).await.print();
    }
    if parts.contains(&"events") {
        coordination::events(&plan).await.print();
    }
    if parts.contains(&"schedules") {
        coordination::schedules(&plan).await.print();
    }
    if parts.contains(&"tests") {
        testing::tests(&plan).print();
    }
    if parts.contains(&"backtest") {
        testing::backtest(&plan).await.print();
    }
    if parts.contains(&"recording") {
        recording::recording(&plan).await.print();
    }
    if parts.contains(&"waiting") {
        scale::waiting(&plan).await.print();
    }
    if parts.contains(&"stored") {
        scale::stored(&plan).await.print();
    }
    if parts.contains(&"endurance") {
        scale::endurance(&plan).await.print();
    }
}

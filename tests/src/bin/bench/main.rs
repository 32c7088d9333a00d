//! `bench [--short] [PART…]`: the figures of `docs/performance.md`. Without a part it runs them all.
//!
//! If `STEPBOX_BASELINE` names the `target/release` folder of another build, each row is measured on both builds in turn.

mod attempt;
mod blobs;
mod builds;
mod coordination;
mod customers;
mod embedder;
mod fairness;
mod growth;
mod load;
mod neighbours;
mod recording;
mod report;
mod scale;
mod scripts;
mod testing;
mod throughput;

use self::builds::Builds;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PARTS: [&str; 22] = [
    "attempt",
    "growth",
    "fairness",
    "neighbours",
    "stepbox",
    "expressions",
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
    "postgres",
    "peers",
    "waiting",
    "stored",
    "endurance",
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
    let mut parts: Vec<&str> = args.into_iter().filter(|arg| *arg != "--short").collect();
    assert!(parts.iter().all(|part| PARTS.contains(part)), "the parts are {PARTS:?}");
    if parts.is_empty() {
        // Some parts do not measure the baseline, so a comparison leaves them out unless they are asked for.
        let is_compared = |part: &&str| {
            ![
                "peers",
                "neighbours",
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
            ]
            .contains(part)
        };
        parts = PARTS.into_iter().filter(|part| is_compared(part) || !plan.builds.has_baseline()).collect();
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

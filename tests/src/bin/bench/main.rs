//! `bench [PART…]`: the figures of `docs/performance.md`. Without a part it runs them all.

mod attempt;
mod embedder;
mod fairness;
mod growth;
mod load;
mod scale;
mod throughput;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PARTS: [&str; 9] =
    ["attempt", "growth", "fairness", "stepbox", "postgres", "peers", "waiting", "stored", "endurance"];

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
    let asked: Vec<String> = std::env::args().skip(1).collect();
    if asked.first().is_some_and(|first| first == "serve") {
        return embedder::serve(&asked[4]).await;
    }
    assert!(asked.iter().all(|part| PARTS.contains(&&**part)), "the parts are {PARTS:?}");
    let wanted = |part: &str| asked.is_empty() || asked.iter().any(|asked| asked == part);
    print_machine();
    if wanted("attempt") {
        attempt::run().await;
    }
    if wanted("growth") {
        growth::run().await;
    }
    if wanted("fairness") {
        fairness::run().await;
    }
    throughput::run(wanted("stepbox"), wanted("postgres"), wanted("peers")).await;
    if wanted("waiting") {
        scale::waiting().await;
    }
    if wanted("stored") {
        scale::stored().await;
    }
    if wanted("endurance") {
        scale::endurance().await;
    }
}

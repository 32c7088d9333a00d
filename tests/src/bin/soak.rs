//! The long forms of the simulation and the crash test, on seeds that are new each time.
//!
//! `soak simulation [SCHEDULES [FIRST-SEED]]` and `soak kills [KILLS [SEED]]` run one of them, and `soak SEED`
//! repeats one seed of the simulation.

use std::time::Instant;

use stepbox_tests::{crash, simulation};

const SCHEDULES: u64 = 10_000_000;
const KILLS: u64 = 1000;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let number = |position: usize| args.get(position).map(|text| text.parse::<u64>().expect("a number"));
    let new_seed = || u64::from(fastrand::u32(..)) << 20;
    match args.first().map(String::as_str) {
        None => {
            simulate(SCHEDULES, new_seed());
            kill(KILLS, new_seed()).await;
        }
        Some("simulation") => simulate(number(1).unwrap_or(SCHEDULES), number(2).unwrap_or_else(new_seed)),
        Some("kills") => kill(number(1).unwrap_or(KILLS), number(2).unwrap_or_else(new_seed)).await,
        Some(_) => println!("{:?}", simulation::soak(number(0), 1)),
    }
}

fn simulate(schedules: u64, first_seed: u64) {
    println!("simulating {schedules} schedules, with the seeds from {first_seed} on");
    let began = Instant::now();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for thread in 0..threads {
            let seeds = (first_seed + thread as u64..).step_by(threads);
            scope.spawn(move || println!("{:?}", simulation::soak(seeds, schedules.div_ceil(threads as u64))));
        }
    });
    println!("{schedules} schedules held, in {:.0?}", began.elapsed());
}

async fn kill(kills: u64, seed: u64) {
    println!("killing a server {kills} times, with the seed {seed}");
    println!("every run held: {:?}", crash::kill_repeatedly(kills.try_into().expect("a count"), seed).await);
}

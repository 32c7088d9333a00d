//! The long forms of the simulation and the crash test. `soak SEED` repeats one seed of the simulation.

use std::time::Instant;

use stepbox_tests::{crash, simulation};

const SCHEDULES: u64 = 1_000_000;
const KILLS: u32 = 200;

#[tokio::main]
async fn main() {
    if let Some(seed) = std::env::args().nth(1) {
        return println!("{:?}", simulation::run([seed.parse().expect("a seed")], 1));
    }
    let (began, threads) = (Instant::now(), std::thread::available_parallelism().map_or(1, usize::from));
    std::thread::scope(|scope| {
        for thread in 0..threads {
            scope.spawn(move || {
                println!(
                    "{:?}",
                    simulation::run((thread as u64..).step_by(threads), SCHEDULES.div_ceil(threads as u64))
                )
            });
        }
    });
    println!("{SCHEDULES} schedules held, in {:.0?}", began.elapsed());
    let seed = fastrand::u64(..);
    println!("killing a server {KILLS} times, with the seed {seed}");
    println!("every run held: {:?}", crash::kill_repeatedly(KILLS, seed).await);
}

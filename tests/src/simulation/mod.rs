//! A seeded, deterministic simulation of the code that ships: the checker, the state machine, the commit protocol,
//! the key ledger and the store's judge. It plays only the network, the guests, the people and the faults.
//!
//! Each seed makes a flow and some schedules, in which several runs of it share up to three hosts. At the moments
//! before and after a schedule's commits, it is copied, and the copy goes on after a crash of the committing host.

mod attempts;
mod blobs;
mod coordination;
mod flows;
mod hosts;
mod people;
mod rules;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use stepbox_core::policy::Policy;

use self::world::{Setup, World};

/// Most flows here are explored whole within this, and the others would take most of the time.
const EXPLORE_BUDGET: usize = 30_000;
/// How many schedules a flow gets, before their copies that crash. Making and exploring a flow takes as long as many.
const QUICK_ROUNDS: u64 = 3;
const SOAK_ROUNDS: u64 = 40;
const MAX_VISITS: u64 = 12;

#[derive(Debug, Default)]
pub struct Tally {
    pub flows: u64,
    pub schedules: u64,
    /// How often each thing happened, which shows that the schedules reach it.
    pub met: BTreeMap<&'static str, u64>,
}

/// Goes through `seeds` until it has run `schedules`. A broken rule panics with its seed.
pub fn run(seeds: impl IntoIterator<Item = u64>, schedules: u64) -> Tally {
    play(seeds, schedules, QUICK_ROUNDS)
}

/// As [`run`], with more schedules for each seed. The first of them are the same.
pub fn soak(seeds: impl IntoIterator<Item = u64>, schedules: u64) -> Tally {
    play(seeds, schedules, SOAK_ROUNDS)
}

fn play(seeds: impl IntoIterator<Item = u64>, schedules: u64, rounds: u64) -> Tally {
    let mut tally = Tally::default();
    for seed in seeds {
        let flow = flows::generate(seed);
        let mut policy = Policy::default();
        policy.limits.visits = MAX_VISITS;
        let predicted = stepbox_core::explore::explore(&flow, &Policy::default(), EXPLORE_BUDGET);
        let setup = Setup::new(flow, predicted, policy);
        for round in (0..rounds).take_while(|_| setup.has_moves_left()) {
            let world = World::new(&setup, seed.wrapping_mul(SOAK_ROUNDS).wrapping_add(round));
            if catch_unwind(AssertUnwindSafe(|| world.play_with_crashes())).is_err() {
                panic!("seed {seed} fails:\n{}\n{}", setup.flow.source, setup.flow.children["child"].source);
            }
        }
        for (thing, count) in setup.met.take() {
            *tally.met.entry(thing).or_default() += count;
        }
        tally.schedules += setup.schedules.get();
        tally.flows += 1;
        if tally.schedules >= schedules {
            break;
        }
    }
    tally
}

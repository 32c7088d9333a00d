//! A seeded, deterministic simulation of the real checker, state machine and recovery code.
//!
//! Each seed makes a flow and a schedule. That schedule is then run again with a crash before, and
//! after, each of its commits.

mod flows;
mod host;
mod rules;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use self::host::Schedule;

/// Most flows here are explored whole within this, and the others would take most of the time.
const EXPLORE_BUDGET: usize = 30_000;

#[derive(Debug, Default)]
pub struct Tally {
    pub flows: u64,
    pub schedules: u64,
    /// How often each thing happened, which shows that the schedules reach it.
    pub met: BTreeMap<&'static str, u64>,
}

/// Goes through `seeds` until it has run `schedules`. A broken rule panics with its seed.
pub fn run(seeds: impl IntoIterator<Item = u64>, schedules: u64) -> Tally {
    let mut tally = Tally::default();
    for seed in seeds {
        let flow = flows::generate(seed);
        let predicted = stepbox_core::explore::explore(&flow, &Default::default(), EXPLORE_BUDGET);
        let (mut crash_at, mut boundaries) = (0, 0);
        while crash_at <= boundaries {
            let passed =
                catch_unwind(AssertUnwindSafe(|| Schedule::new(&flow, &predicted, seed, crash_at, &mut tally).play()));
            let passed = passed.unwrap_or_else(|_| {
                let (parent, child) = (&flow.source, &flow.children["child"].source);
                panic!("seed {seed} fails with a crash at boundary {crash_at}:\n{parent}\n{child}")
            });
            boundaries = if crash_at == 0 { passed } else { boundaries };
            crash_at += 1;
            tally.schedules += 1;
        }
        tally.flows += 1;
        if tally.schedules >= schedules {
            break;
        }
    }
    tally
}

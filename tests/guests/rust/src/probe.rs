wit_bindgen::generate!({ path: ["../../../wit", "wit"], world: "test:guests/probe", generate_all });

use std::hint::black_box;

use stepbox::host::context;
use stepbox::host::types::FailureKind;
use wasi::clocks::monotonic_clock::subscribe_duration;

struct Step;

impl Guest for Step {
    fn mirror(value: Everything) -> Everything {
        value
    }

    fn echo(value: String) -> String {
        value
    }

    fn flaky(until: u32) -> Result<u32, Failure> {
        let (attempt, kind) = (context::attempt(), FailureKind::Temporary);
        let message = format!("attempt {attempt} failed");
        if attempt < until {
            Err(Failure { kind, code: "flaky".into(), message, detail: None, retry_after_ms: None })
        } else {
            Ok(attempt)
        }
    }

    fn foreign(declined: bool) -> Result<(), Trouble> {
        Err(if declined { Trouble::Declined("no funds".into()) } else { Trouble::Busy })
    }

    fn spin() -> u32 {
        while black_box(true) {}
        0
    }

    fn crunch(rounds: u32, then_trap: bool) -> u64 {
        let mut table = [0u64; 256];
        let mut state = 0x2545_f491_4f6c_dd1d_u64;
        for round in 0..rounds {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            let slot = &mut table[usize::from(state as u8)];
            *slot = slot.wrapping_mul(31).wrapping_add(state ^ u64::from(round));
        }
        if then_trap {
            // Out of bounds: a fault, where a panic would be a call that writes the fuel count back.
            unsafe { (u32::MAX as usize as *mut u8).write_volatile(1) };
        }
        table.iter().fold(0, |sum, slot| sum ^ slot)
    }

    fn sleep(ms: u32) {
        subscribe_duration(u64::from(ms) * 1_000_000).block();
    }

    fn noise(bytes: u64, times: u32) {
        (0..times).for_each(|_| drop(wasi::random::random::get_random_bytes(bytes)));
    }

    fn hoard_handles() {
        loop {
            std::mem::forget(subscribe_duration(1));
        }
    }

    fn print(mebibytes: u32) {
        let out = wasi::cli::stdout::get_stdout();
        (0..mebibytes * 256).for_each(|_| out.blocking_write_and_flush(&[b'x'; 4096]).unwrap());
    }

    fn text(bytes: u32) -> String {
        "a".repeat(bytes as usize)
    }

    fn complain(bytes: u32) -> Result<(), String> {
        Err("€".repeat(bytes as usize / 3))
    }

    fn not_json() -> String {
        "{ oops".into()
    }
}

export!(Step);

//! Says why the host ended an attempt.

use std::time::Duration;

use stepbox_core::failure::Failure;
use stepbox_core::units::show_duration;
use wasmtime::Trap;

use crate::guest::{Attempt, OutOfMemory};

pub(crate) fn timeout(limit: Duration) -> Failure {
    Failure::temporary("timeout", format!("the attempt was stopped at its time limit of {}", show_duration(limit)))
}

pub(crate) fn explain(error: &wasmtime::Error, attempt: &Attempt) -> Failure {
    let cause = error.root_cause().to_string();
    if let Some(failure) = error.downcast_ref::<Failure>() {
        return failure.clone();
    } else if let Some(memory) = error.downcast_ref::<OutOfMemory>() {
        return Failure::defect("memory", memory.to_string());
    } else if error.downcast_ref::<Trap>() == Some(&Trap::OutOfFuel) {
        return Failure::temporary(
            "fuel",
            format!("the attempt used up its fuel of {}", attempt.context.spec.limits.fuel),
        );
    } else if cause.contains("too much data") {
        // wasmtime gives this error no type of its own.
        let message = format!(
            "the guest passed a value far above the {} bytes that `limits.payload` allows",
            attempt.payload_limit()
        );
        return Failure::defect("output-too-large", message);
    }
    let tail = attempt.log.tail();
    // A runtime that gives up prints why and then executes `unreachable`, which alone says nothing.
    let gave_up =
        error.downcast_ref::<Trap>() == Some(&Trap::UnreachableCodeReached) || error.is::<wasmtime_wasi::I32Exit>();
    let message = match last_words(&tail).filter(|_| gave_up) {
        Some(words) => format!("the guest crashed: {words}"),
        None => format!("the guest crashed: {}", cause.trim_start_matches("wasm trap: ")),
    };
    Failure::defect("trap", message).with_detail(format!("{tail}{error:#}"))
}

/// The text of the panic or exception at the end of a log.
fn last_words(log: &str) -> Option<String> {
    let from = |marker: &str| log.rfind(marker).map(|at| &log[at + marker.len()..]);
    let said: Vec<&str> = if let Some(trace) = from("Traceback (most recent call last):") {
        // Python: the exception follows the indented frames, and the runtime's own panic follows that.
        let lines = trace.lines().skip_while(|line| line.is_empty() || line.starts_with(' '));
        lines.take_while(|line| !line.is_empty() && !line.starts_with("thread '")).collect()
    } else if let Some(panic) = from("panicked at ") {
        panic.lines().skip(1).take_while(|line| !line.starts_with("note: ")).collect()
    } else {
        // JavaScript and C: the last line before any stack.
        let is_noise = |line: &str| {
            line.is_empty()
                || line.starts_with([' ', '\t', '@'])
                || line.starts_with("Stack")
                || line.starts_with("Redirecting call")
        };
        let mut lines = log.lines().rev().filter(|line| !is_noise(line)).peekable();
        // The JavaScript glue takes whatever is thrown for a `failure`, and then says only that it is none.
        match lines.next_if(|line| line.ends_with("cases of failure-kind")) {
            Some(_) => vec![
                lines
                    .next()
                    .filter(|line| line.starts_with("Uncaught "))
                    .unwrap_or("it threw something that is no failure; wrap the export in `step` to see what"),
            ],
            None => lines.take(1).collect(),
        }
    };
    Some(said.join(" ")).filter(|words| !words.is_empty())
}

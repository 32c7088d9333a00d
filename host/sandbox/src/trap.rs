//! Says why the host ended an attempt.

use std::time::Duration;

use stepbox_core::failure::Failure;
use stepbox_core::units::show_duration;
use wasmtime::Trap;

use crate::context::Attempt;
use crate::guest::OutOfMemory;

pub(crate) fn timeout(limit: Duration) -> Failure {
    Failure::temporary("timeout", format!("the attempt was stopped at its time limit of {}", show_duration(limit)))
}

/// The failure of an attempt whose call ended with `error`.
pub(crate) fn explain(error: &wasmtime::Error, attempt: &Attempt) -> Failure {
    if let Some(failure) = error.downcast_ref::<Failure>() {
        return failure.clone();
    }
    if let Some(out_of_memory) = error.downcast_ref::<OutOfMemory>() {
        return Failure::defect("memory", out_of_memory.to_string());
    }
    let trap = error.downcast_ref::<Trap>();
    if trap == Some(&Trap::OutOfFuel) {
        let fuel = attempt.context.spec.limits.fuel;
        return Failure::temporary("fuel", format!("the attempt used up its fuel of {fuel}"));
    }
    let cause = error.root_cause().to_string();
    // wasmtime gives this error no type of its own.
    if cause.contains("too much data") {
        let limit = attempt.payload_limit();
        let message = format!("the guest passed a value far above the {limit} bytes that `limits.payload` allows");
        return Failure::defect("output-too-large", message);
    }

    let log = attempt.log.tail();
    // A language runtime that aborts prints why and then executes `unreachable`, which alone says nothing.
    let aborted = trap == Some(&Trap::UnreachableCodeReached) || error.is::<wasmtime_wasi::I32Exit>();
    let printed = if aborted {
        // Go's stacks follow its message, and may push it out of the log's tail.
        go_panic(&log).or_else(|| go_panic(&attempt.log.text())).or_else(|| abort_message(&log))
    } else {
        None
    };
    let reason = printed.as_deref().unwrap_or(cause.trim_start_matches("wasm trap: "));
    Failure::defect("trap", format!("the guest crashed: {reason}")).with_detail(format!("{log}{error:#}"))
}

/// The text of the panic or exception at the end of a log.
fn abort_message(log: &str) -> Option<String> {
    let message = if let Some((_, traceback)) = log.rsplit_once("Traceback (most recent call last):") {
        python_exception(traceback)
    } else if let Some((_, panic)) = log.rsplit_once("panicked at ") {
        rust_panic(panic)
    } else {
        last_line_before_stack(log)?.to_owned()
    };
    if message.is_empty() { None } else { Some(message) }
}

/// The exception follows the indented frames, and the runtime's own panic follows that.
fn python_exception(traceback: &str) -> String {
    let lines: Vec<&str> = traceback
        .lines()
        .skip_while(|line| line.is_empty() || line.starts_with(' '))
        .take_while(|line| !line.is_empty() && !line.starts_with("thread '"))
        .collect();
    lines.join(" ")
}

/// The message stands between the line with its location and a note on backtraces.
fn rust_panic(panic: &str) -> String {
    let lines: Vec<&str> = panic.lines().skip(1).take_while(|line| !line.starts_with("note: ")).collect();
    lines.join(" ")
}

/// The message is the paragraph that begins the report, and the stacks of the goroutines follow it.
pub(crate) fn go_panic(log: &str) -> Option<String> {
    let (_, report) = log.rsplit_once("panic: ").or_else(|| log.rsplit_once("fatal error: "))?;
    if !report.contains("\n\ngoroutine ") {
        return None;
    }
    let lines: Vec<&str> = report.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
    Some(lines.join(" "))
}

/// Where JavaScript and C say why they abort.
fn last_line_before_stack(log: &str) -> Option<&str> {
    let is_noise = |line: &str| {
        line.is_empty()
            || line.starts_with([' ', '\t', '@'])
            || line.starts_with("Stack")
            || line.starts_with("Redirecting call")
    };
    let mut lines = log.lines().rev().filter(|line| !is_noise(line));
    let last = lines.next()?;
    if !last.ends_with("cases of failure-kind") {
        return Some(last);
    }
    // The JavaScript glue takes whatever is thrown for a `failure`, and then says only that it is none.
    match lines.next() {
        Some(line) if line.starts_with("Uncaught ") => Some(line),
        _ => Some("it threw something that is no failure; wrap the export in `step` to see what"),
    }
}

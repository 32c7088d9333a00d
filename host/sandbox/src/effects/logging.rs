//! `wasi:logging`: lines of the attempt's log.

use wasmtime::component::{ComponentType, Lift, Linker};

use crate::guest::Guest;

#[derive(Debug, Clone, Copy, ComponentType, Lift)]
#[component(enum)]
#[repr(u8)]
#[expect(dead_code, reason = "wasmtime makes the cases from their numbers")]
enum Level {
    #[component(name = "trace")]
    Trace,
    #[component(name = "debug")]
    Debug,
    #[component(name = "info")]
    Info,
    #[component(name = "warn")]
    Warn,
    #[component(name = "error")]
    Error,
    #[component(name = "critical")]
    Critical,
}

pub(super) fn link(linker: &mut Linker<Guest>, name: &str) -> wasmtime::Result<()> {
    linker.instance(name)?.func_wrap("log", |store, (level, context, message): (Level, String, String)| {
        let level = format!("{level:?}").to_lowercase();
        let line =
            if context.is_empty() { format!("{level}: {message}") } else { format!("{level}: {context}: {message}") };
        store.data().attempt.log.line(&line);
        Ok(())
    })
}

//! Compiles components to native artifacts. Time and memory are unbounded, so a server does this in a child process.

use std::sync::Arc;

use stepbox_core::diagnostic::Diagnostic;
use wasmtime::{Config, Engine};

use crate::binary::{as_component, invalid_component};
use crate::byte_lists;
use crate::engine::engine_config;
use crate::function_cache::FunctionCache;
use crate::merge::{Layout, merge_table_users};

/// A component of up to this many bytes compiles in moments.
pub const SMALL_COMPONENT: u64 = 1 << 20;

/// What [`compile_with_cache`] makes.
pub struct Compiled {
    pub artifact: Vec<u8>,
    /// The function cache for the next compilation. Empty if the one that was given will do.
    pub functions: Vec<u8>,
}

impl Compiled {
    /// The form in which it leaves the compiler's process: the artifact, the cache, and the artifact's length.
    pub fn into_bytes(self) -> Vec<u8> {
        let length = self.artifact.len() as u64;
        let mut bytes = self.artifact;
        bytes.extend(self.functions);
        bytes.extend(length.to_le_bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (parts, length) = bytes.split_last_chunk()?;
        let (artifact, functions) = parts.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        Some(Self { artifact: artifact.into(), functions: functions.into() })
    }
}

pub fn compile(bytes: &[u8]) -> Result<Vec<u8>, Diagnostic> {
    compile_step(bytes, &engine_config(None))
}

/// As [`compile`], but takes what it can from `functions`, which is empty or an earlier [`Compiled::functions`].
pub fn compile_with_cache(bytes: &[u8], functions: Vec<u8>) -> Result<Compiled, Diagnostic> {
    let cache = Arc::new(FunctionCache::new(functions));
    let mut config = engine_config(None);
    config.enable_incremental_compilation(cache.clone()).map_err(|why| does_not_compile(&why))?;
    Ok(Compiled { artifact: compile_step(bytes, &config)?, functions: cache.updated().unwrap_or_default() })
}

fn compile_step(bytes: &[u8], config: &Config) -> Result<Vec<u8>, Diagnostic> {
    // The layout shows in backtraces, so it must be the same with a cache and without, as in a replay.
    let layout = if bytes.len() as u64 > SMALL_COMPONENT { Layout::Uniform } else { Layout::Compact };
    let component = as_component(bytes)?;
    compile_component(&byte_lists::rewrite(&component).map_or(component, Into::into), config, layout)
}

pub(crate) fn compile_component(component: &[u8], config: &Config, layout: Layout) -> Result<Vec<u8>, Diagnostic> {
    let compiled = Engine::new(config).and_then(|engine| {
        // If the merged form does not compile, the original says why.
        match merge_table_users(component, layout).map(|merged| engine.precompile_component(&merged)) {
            Some(Ok(artifact)) => Ok(artifact),
            Some(Err(_)) | None => engine.precompile_component(component),
        }
    });
    compiled.map_err(|why| crate::features::check(component).err().unwrap_or_else(|| does_not_compile(&why)))
}

fn does_not_compile(why: &wasmtime::Error) -> Diagnostic {
    invalid_component(format!("it does not compile: {why:#}"), "build it again")
}

//! An engine as native code: a component of the world in `engine.wit`, with two functions added for snapshots.

use std::path::{Path, PathBuf};

use stepbox_core::diagnostic::Diagnostic;
use wasmtime::Engine;
use wasmtime::component::{Component, ComponentExportIndex, InstancePre, Linker};
use wasmtime_wasi::WasiView;

use super::{dispatch, snapshot};
use crate::binary::{as_component, invalid_component};
use crate::compile::compile_component;
use crate::engine::{Sandbox, engine_config, map_artifact};
use crate::guest::Guest;
use crate::merge::Layout;
use crate::pool::slots_needed;
use crate::tape::Clock;
use crate::tape::wasi::Chance;

pub(super) const HOST_INTERFACE: &str = "stepbox:engine/host@1.0.0";

/// The arguments of `perform`: the operation, its arguments as JSON, and bytes.
pub(super) type Request = (String, String, Vec<u8>);
/// The result of `perform`: JSON and bytes, or else a failure as JSON.
pub(super) type Reply = Result<(String, Vec<u8>), String>;

/// As [`crate::compile()`], for an engine.
pub fn compile_engine(bytes: &[u8]) -> Result<Vec<u8>, Diagnostic> {
    let engine = snapshot::add_memory_access(as_component(bytes)?.into_owned()).map_err(unusable_engine)?;
    compile_component(&engine, &engine_config(None), Layout::Compact)
}

pub(super) fn unusable_engine(why: impl std::fmt::Display) -> Diagnostic {
    invalid_component(format!("its engine cannot be used: {why:#}"), "run `stepbox engines install`")
}

/// All that an engine imports but `perform`.
pub(super) fn pure_linker<T: WasiView + 'static>(engine: &Engine) -> wasmtime::Result<Linker<T>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    Ok(linker)
}

pub(super) fn export(component: &Component, name: &str) -> wasmtime::Result<ComponentExportIndex> {
    component.get_export_index(None, name).ok_or_else(|| wasmtime::format_err!("it has no function `{name}`"))
}

/// An engine that is ready to be instantiated for attempts.
pub struct LinkedEngine {
    pub(super) instances: InstancePre<Guest>,
    pub(super) restore: ComponentExportIndex,
    pub(super) call: ComponentExportIndex,
    pub(crate) weight: u32,
    artifact: PathBuf,
}

impl LinkedEngine {
    /// Maps and links the artifact at `path`, which [`crate::Artifacts`] has verified.
    pub(crate) fn new(sandbox: &Sandbox, path: &Path) -> Result<Self, Diagnostic> {
        let component = map_artifact(&sandbox.engine, path)?;
        let link = || -> wasmtime::Result<Self> {
            let mut linker = pure_linker::<Guest>(&sandbox.engine)?;
            crate::tape::wasi::link(&mut linker)?;
            let mut host = linker.instance(HOST_INTERFACE)?;
            host.func_wrap("now", |store, (): ()| Ok((store.data().attempt.read_clock(Clock::Wall),)))?;
            host.func_wrap("random", |store, (): ()| Ok((store.data().attempt.random(),)))?;
            host.func_wrap_async("perform", |mut store, request: Request| {
                Box::new(async move { Ok((dispatch::perform(store.data_mut(), request).await,)) })
            })?;
            Ok(Self {
                instances: linker.instantiate_pre(&component)?,
                restore: export(&component, snapshot::RESTORE)?,
                call: export(&component, "call")?,
                weight: slots_needed(&component),
                artifact: path.into(),
            })
        };
        link().map_err(unusable_engine)
    }

    /// The file of its native code, for a [`super::Loader`].
    pub fn artifact(&self) -> &Path {
        &self.artifact
    }
}

//! The wasmtime engine, and components made ready to instantiate.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::effect::Class;
use stepbox_core::recording::TopLevel;
use stepbox_core::signature::{Function, Signature};
use wasmtime::component::{Component, ComponentExportIndex, InstancePre};
use wasmtime::{Config, Engine};

use crate::binary::invalid_component;
use crate::byte_lists::ByteCopier;
use crate::convert::ByteForm;
use crate::effects::Interfaces;
use crate::guest::Guest;
use crate::pool::{SMALLER_HELP, pool_config, slots_needed};
use crate::script::{LinkedEngine, LinkedScript, LoadedScript};

/// An interpreter takes most of a kilobyte for each call of its own language.
const GUEST_STACK_BYTES: usize = 2 << 20;
/// What is left for the host's functions when a guest calls them from its deepest.
const HOST_STACK_BYTES: usize = 1536 << 10;

/// The settings that decide what native code looks like, and with `slots` also the pool.
pub fn engine_config(slots: Option<u32>) -> Config {
    let mut config = Config::new();
    config.consume_fuel(true);
    config.max_wasm_stack(GUEST_STACK_BYTES).async_stack_size(GUEST_STACK_BYTES + HOST_STACK_BYTES);
    if let Some(slots) = slots {
        config.allocation_strategy(pool_config(slots));
    }
    config
}

/// Runs attempts. The caller keeps the summed [`LinkedComponent::weight`] of those under way within the slots.
pub struct Sandbox {
    pub(crate) engine: Engine,
    interfaces: Interfaces,
}

/// A component or a script that is ready to be instantiated.
pub struct LinkedComponent {
    pub(crate) code: Runnable,
    weight: u32,
    size: u64,
}

pub(crate) enum Runnable {
    Compiled(CompiledComponent),
    Script(LinkedScript),
}

/// Native code whose imports are resolved.
pub(crate) struct CompiledComponent {
    pub as_step: InstancePre<Guest>,
    /// Linked without any writing interface, which fails for a component that imports one.
    pub as_fallback: Result<InstancePre<Guest>, String>,
    /// `None` if it takes and gives each byte of a list as a value.
    pub copier: Option<ByteCopier>,
    /// By function name. Several interfaces may export a function of one name.
    exports: HashMap<String, Vec<Export>>,
}

struct Export {
    interface: Option<String>,
    index: ComponentExportIndex,
}

impl CompiledComponent {
    pub(crate) fn byte_form(&self) -> ByteForm {
        if self.copier.is_some() { ByteForm::Base64 } else { ByteForm::Values }
    }

    pub(crate) fn export_index(&self, function: &Function) -> Option<&ComponentExportIndex> {
        let exports = self.exports.get(&function.name)?;
        let export = exports.iter().find(|export| export.interface == function.interface)?;
        Some(&export.index)
    }
}

impl LinkedComponent {
    pub fn of_script(engine: Arc<LinkedEngine>, script: LoadedScript) -> Self {
        let weight = engine.weight;
        let script = LinkedScript::new(engine, script);
        Self { weight, size: script.size(), code: Runnable::Script(script) }
    }

    /// For a script, what its top level was given.
    pub(crate) fn top_level(&self) -> Option<TopLevel> {
        match &self.code {
            Runnable::Compiled(_) => None,
            Runnable::Script(script) => Some(script.top_level),
        }
    }

    /// How many slots an instance takes.
    pub fn weight(&self) -> u32 {
        self.weight
    }

    /// The size of its native code and data, or of a script's snapshot.
    pub fn size(&self) -> u64 {
        self.size
    }
}

impl Sandbox {
    pub fn new(slots: u32, interfaces: Interfaces) -> anyhow::Result<Self> {
        Ok(Self { engine: Engine::new(&engine_config(Some(slots)))?, interfaces })
    }

    pub fn interfaces(&self) -> &Interfaces {
        &self.interfaces
    }

    /// Maps and links the artifact at `path`, which [`crate::Artifacts`] has verified.
    pub(crate) fn link(&self, path: &Path, signature: &Signature) -> Result<LinkedComponent, Diagnostic> {
        let component = map_artifact(&self.engine, path)?;
        let link =
            |widest_class| self.interfaces.linker(&self.engine, signature, widest_class)?.instantiate_pre(&component);
        let as_step = link(Class::Writes).map_err(|why| crate::imports::mismatch(&why))?;
        let as_fallback = link(Class::Reads).map_err(|why| format!("{why:#}"));

        let image = component.image_range();
        let exports = index_exports(&component, signature);
        Ok(LinkedComponent {
            code: Runnable::Compiled(CompiledComponent {
                as_step,
                as_fallback,
                copier: ByteCopier::of(&component, signature),
                exports,
            }),
            weight: slots_needed(&component),
            size: (image.end.addr() - image.start.addr()) as u64,
        })
    }
}

/// Maps the native code at `path`, which [`crate::Artifacts`] has verified.
pub(crate) fn map_artifact(engine: &Engine, path: &Path) -> Result<Component, Diagnostic> {
    // SAFETY: the file is this host's own compiler output, in a folder that only the host writes, and
    // its checksum has been verified. It is replaced by renaming, never changed in place.
    #[expect(unsafe_code, reason = "wasmtime has no safe way to load native code")]
    let mapped = unsafe { Component::deserialize_file(engine, path) };
    mapped.map_err(|why| invalid_component(format!("it cannot be loaded: {why:#}"), SMALLER_HELP))
}

/// Looks up each exported function once, so that no attempt has to.
fn index_exports(component: &Component, signature: &Signature) -> HashMap<String, Vec<Export>> {
    let mut exports: HashMap<String, Vec<Export>> = HashMap::new();
    for function in &signature.functions {
        let interface = function.interface.as_deref().and_then(|name| component.get_export_index(None, name));
        if let Some(index) = component.get_export_index(interface.as_ref(), crate::command::exported_name(function)) {
            let export = Export { interface: function.interface.clone(), index };
            exports.entry(function.name.clone()).or_default().push(export);
        }
    }
    exports
}

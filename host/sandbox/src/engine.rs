//! The wasmtime engine, and components made ready to instantiate.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use stepbox_core::diagnostic::{Code, Diagnostic, diagnostic};
use stepbox_core::effect::Class;
use stepbox_core::recording::TopLevel;
use stepbox_core::signature::{Function, Signature};
use wasmtime::component::{Component, ComponentExportIndex, InstancePre};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use crate::binary::{as_component, invalid_component};
use crate::effects::Interfaces;
use crate::guest::Guest;
use crate::merge::merge_table_users;
use crate::script::{LinkedEngine, LinkedScript, LoadedScript};

/// One slot of the pool holds a memory and this many tables.
const TABLES_PER_SLOT: u32 = 4;
/// The most slots that one component may take.
const MAX_WEIGHT: u32 = 8;
const MAX_TABLE_ELEMENTS: usize = 200_000;
const MAX_CORE_INSTANCES: u32 = 200;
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
        // Even the smallest pool must hold the heaviest component.
        config.allocation_strategy(pool_config(slots.max(MAX_WEIGHT)));
    }
    config
}

fn pool_config(slots: u32) -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(slots)
        .total_stacks(slots)
        .total_memories(slots)
        .total_tables(slots * TABLES_PER_SLOT)
        .total_core_instances(slots.saturating_mul(MAX_CORE_INSTANCES))
        .max_core_instances_per_component(MAX_CORE_INSTANCES)
        .max_memories_per_component(MAX_WEIGHT)
        .max_memories_per_module(MAX_WEIGHT)
        .max_tables_per_component(MAX_WEIGHT * TABLES_PER_SLOT)
        .max_tables_per_module(MAX_WEIGHT * TABLES_PER_SLOT)
        .table_elements(MAX_TABLE_ELEMENTS)
        .max_component_instance_size(16 << 20)
        .max_core_instance_size(8 << 20)
        // Zeroing the pages that were touched costs less than giving them back and faulting them in again.
        .linear_memory_keep_resident(4 << 20)
        .table_keep_resident(1 << 20)
        .pagemap_scan(Enabled::Auto);
    pool
}

/// Compiles a component to a native artifact. Time and memory are unbounded, so a server does this in a child process.
pub fn compile(bytes: &[u8]) -> Result<Vec<u8>, Diagnostic> {
    let component = as_component(bytes)?;
    let compiled = Engine::new(&engine_config(None)).and_then(|engine| {
        // If the merged form does not compile, the original says why.
        match merge_table_users(&component).map(|merged| engine.precompile_component(&merged)) {
            Some(Ok(artifact)) => Ok(artifact),
            Some(Err(_)) | None => engine.precompile_component(&component),
        }
    });
    compiled.map_err(|why| match crate::features::check(&component) {
        Err(refusal) => refusal,
        Ok(()) => invalid_component(format!("it does not compile: {why:#}"), "build it again"),
    })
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
    /// By function name. Several interfaces may export a function of one name.
    exports: HashMap<String, Vec<Export>>,
}

struct Export {
    interface: Option<String>,
    index: ComponentExportIndex,
}

impl CompiledComponent {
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
        let as_step = link(Class::Writes).map_err(|why| {
            diagnostic(
                Code::UnknownImport,
                format!("its imports do not match the host's: {why:#}"),
                "build it against `wit/host.wit`",
            )
        })?;
        let as_fallback = link(Class::Reads).map_err(|why| format!("{why:#}"));

        let image = component.image_range();
        let exports = index_exports(&component, signature);
        Ok(LinkedComponent {
            code: Runnable::Compiled(CompiledComponent { as_step, as_fallback, exports }),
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
    mapped.map_err(|why| {
        invalid_component(format!("it cannot be loaded: {why:#}"), "use fewer or smaller memories, tables and modules")
    })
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

pub(crate) fn slots_needed(component: &Component) -> u32 {
    let Some(required) = component.resources_required() else { return MAX_WEIGHT };
    let slots_for_tables = required.num_tables.div_ceil(TABLES_PER_SLOT);
    required.num_memories.max(slots_for_tables).max(1)
}

//! The pool of instances, and what a component may take of it.

use std::collections::HashMap;

use stepbox_core::diagnostic::Diagnostic;
use wasmparser::{ComponentInstance, Instance, Parser, Payload, Validator, WasmFeatures};
use wasmtime::component::Component;
use wasmtime::{Enabled, PoolingAllocationConfig};

use crate::binary::invalid_component;
use crate::merge::{Layout, merge_table_users};

/// One slot of the pool holds a memory and this many tables.
const TABLES_PER_SLOT: u32 = 4;
/// The most slots that one component may take.
const MAX_WEIGHT: u32 = 8;
const MAX_TABLE_ELEMENTS: u32 = 200_000;
const MAX_CORE_INSTANCES: u32 = 200;
const MAX_MEMORY_PAGES: u32 = 1 << 16;

pub(crate) const SMALLER_HELP: &str = "use fewer or smaller memories, tables and modules";

pub(crate) fn pool_config(slots: u32) -> PoolingAllocationConfig {
    // Even the smallest pool must hold the heaviest component.
    let slots = slots.max(MAX_WEIGHT);
    // The host may add one, to copy bytes.
    let core_instances = MAX_CORE_INSTANCES + 1;
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(slots)
        .total_stacks(slots)
        .total_memories(slots)
        .total_tables(slots * TABLES_PER_SLOT)
        .total_core_instances(slots.saturating_mul(core_instances))
        .max_core_instances_per_component(core_instances)
        .max_memories_per_component(MAX_WEIGHT)
        .max_memories_per_module(MAX_WEIGHT)
        .max_tables_per_component(MAX_WEIGHT * TABLES_PER_SLOT)
        .max_tables_per_module(MAX_WEIGHT * TABLES_PER_SLOT)
        .table_elements(MAX_TABLE_ELEMENTS as usize)
        .max_component_instance_size(16 << 20)
        .max_core_instance_size(8 << 20)
        .linear_memory_keep_resident(memory_kept_resident())
        .table_keep_resident(1 << 20)
        .pagemap_scan(Enabled::Auto);
    pool
}

/// How much of a memory is reset in place, which costs less than giving its pages back and faulting them in again.
///
/// That holds only if the kernel can tell which pages were written (Linux 6.7 and later). Otherwise all of them would be reset.
fn memory_kept_resident() -> usize {
    if PoolingAllocationConfig::is_pagemap_scan_available() { 4 << 20 } else { 0 }
}

pub(crate) fn slots_needed(component: &Component) -> u32 {
    let Some(required) = component.resources_required() else { return MAX_WEIGHT };
    let slots_for_tables = required.num_tables.div_ceil(TABLES_PER_SLOT);
    required.num_memories.max(slots_for_tables).max(1)
}

/// Refuses a valid component that the pool could not hold, without compiling it.
pub(crate) fn check(component: &[u8]) -> Result<(), Diagnostic> {
    check_as_it_is(component).or_else(|refusal| match merge_table_users(component, Layout::Compact) {
        Some(merged) => check_as_it_is(&merged),
        None => Err(refusal),
    })
}

fn check_as_it_is(component: &[u8]) -> Result<(), Diagnostic> {
    let needs = needs_of(component).unwrap_or_default();
    for (needed, limit, what) in [
        (needs.core_instances, MAX_CORE_INSTANCES, "core instances"),
        (needs.memories, MAX_WEIGHT, "memories"),
        (needs.tables, MAX_WEIGHT * TABLES_PER_SLOT, "tables"),
        (needs.largest_memory, MAX_MEMORY_PAGES, "pages in one memory"),
        (needs.largest_table, MAX_TABLE_ELEMENTS, "elements in one table"),
    ] {
        if needed > u64::from(limit) {
            return Err(invalid_component(format!("it has {needed} {what}, and the limit is {limit}"), SMALLER_HELP));
        }
    }
    Ok(())
}

/// What one instance of a module or a component takes.
#[derive(Clone, Copy, Default)]
struct Needs {
    core_instances: u64,
    memories: u64,
    tables: u64,
    /// In pages.
    largest_memory: u64,
    /// In elements.
    largest_table: u64,
}

impl Needs {
    const EMPTY_MODULE: Self = Self { core_instances: 1, memories: 0, tables: 0, largest_memory: 0, largest_table: 0 };

    fn add(&mut self, part: Self) {
        self.core_instances = self.core_instances.saturating_add(part.core_instances);
        self.memories = self.memories.saturating_add(part.memories);
        self.tables = self.tables.saturating_add(part.tables);
        self.largest_memory = self.largest_memory.max(part.largest_memory);
        self.largest_table = self.largest_table.max(part.largest_table);
    }
}

/// A module or a component that is being read.
#[derive(Default)]
struct Definition {
    /// `None` for the outermost.
    place: Option<Place>,
    needs: Needs,
    /// Of those that it defines.
    parts: HashMap<Place, Needs>,
}

/// An index in the enclosing component.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Module(u32),
    Component(u32),
}

/// Code that one component passes to another is not followed, so this is the least that it needs.
fn needs_of(component: &[u8]) -> Option<Needs> {
    let mut validator = Validator::new_with_features(WasmFeatures::all());
    let mut open = vec![Definition::default()];
    for payload in Parser::new(0).parse_all(component) {
        let payload = payload.ok()?;
        let current = open.last_mut()?;
        match &payload {
            Payload::ModuleSection { .. } => {
                let place = Some(Place::Module(validator.types(0)?.module_count()));
                open.push(Definition { place, needs: Needs::EMPTY_MODULE, ..Definition::default() });
            }
            Payload::ComponentSection { .. } => {
                let place = Some(Place::Component(validator.types(0)?.component_count()));
                open.push(Definition { place, ..Definition::default() });
            }
            Payload::End(_) => {
                let ended = open.pop()?;
                let Some(place) = ended.place else { return Some(ended.needs) };
                open.last_mut()?.parts.insert(place, ended.needs);
            }
            section => current.read(section).ok()?,
        }
        validator.payload(&payload).ok()?;
    }
    None
}

impl Definition {
    fn read(&mut self, section: &Payload<'_>) -> wasmparser::Result<()> {
        match section {
            Payload::MemorySection(memories) => {
                for memory in memories.clone() {
                    self.needs.add(Needs { memories: 1, largest_memory: memory?.initial, ..Needs::default() });
                }
            }
            Payload::TableSection(tables) => {
                for table in tables.clone() {
                    self.needs.add(Needs { tables: 1, largest_table: table?.ty.initial, ..Needs::default() });
                }
            }
            Payload::InstanceSection(instances) => {
                for instance in instances.clone() {
                    if let Instance::Instantiate { module_index, .. } = instance? {
                        let module = self.parts.get(&Place::Module(module_index));
                        self.needs.add(module.copied().unwrap_or(Needs::EMPTY_MODULE));
                    }
                }
            }
            Payload::ComponentInstanceSection(instances) => {
                for instance in instances.clone() {
                    if let ComponentInstance::Instantiate { component_index, .. } = instance? {
                        let component = self.parts.get(&Place::Component(component_index));
                        self.needs.add(component.copied().unwrap_or_default());
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

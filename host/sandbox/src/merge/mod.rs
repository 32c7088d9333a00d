//! Merges the core modules of a component that share a table, before it is compiled.
//!
//! Dynamic linking, as componentize-py does it, makes many modules that write their functions into one imported table.
//! wasmtime fills a table lazily only for the module that defines it, and so would build thousands of entries in each
//! instance. Once they are one module, an instance builds only the entries that it uses.

mod component;
mod graph;
mod module;

use anyhow::ensure;
use wasmparser::{ExternalKind, Validator};

use self::graph::{Graph, Source};

/// Filling fewer entries takes less time than the rest of an instantiation. The glue of any component has some dozens.
const MIN_TABLE_ENTRIES: u64 = 1000;

/// A component that behaves as `binary` does. `None` if it has no such table, or a shape that this does not handle.
pub(crate) fn merge_table_users(binary: &[u8]) -> Option<Vec<u8>> {
    merge(binary).ok()
}

fn merge(binary: &[u8]) -> anyhow::Result<Vec<u8>> {
    let graph = Graph::read(binary)?;
    let members = choose_members(&graph)?;
    // Or merging could give a meaning to code that has none.
    Validator::new().validate_all(binary)?;
    component::rewrite(&graph, &members)
}

/// The instances to merge, in order: all that use no table but the large shared one. The others are glue, which breaks
/// cycles between the component's imports and its memory.
fn choose_members(graph: &Graph<'_>) -> anyhow::Result<Vec<u32>> {
    let has_large_table = |instance: &u32| {
        let module = graph.module_of(*instance);
        module.is_ok_and(|module| matches!(&module.tables[..], [table] if table.ty.initial >= MIN_TABLE_ENTRIES))
    };
    let Some(owner) = graph.instantiations().find(has_large_table) else { anyhow::bail!("it has no large table") };

    let mut members = Vec::new();
    let mut is_shared = false;
    for instance in graph.instantiations() {
        let module = graph.module_of(instance)?;
        // Merging changes the order of instantiation, which only these could tell.
        ensure!(!module.has_start, "a module has a start function");
        let mut tables = vec![instance; module.tables.len()];
        for import in module.imports_of(ExternalKind::Table) {
            let Source::Export { instance: exporter, .. } = graph.source_of_import(instance, import)? else {
                anyhow::bail!("a table comes from no module");
            };
            tables.push(exporter);
        }
        if tables.iter().all(|table| *table == owner) {
            is_shared |= instance != owner && !tables.is_empty();
            members.push(instance);
        } else {
            ensure!(module.data.is_empty() && !tables.contains(&owner), "glue writes to the merged memory or table");
        }
    }
    ensure!(is_shared, "its table is not shared");
    Ok(members)
}

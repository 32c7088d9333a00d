//! Merges the core modules of a component that share a table, before it is compiled.
//!
//! Dynamic linking, as componentize-py does it, makes many modules that write their functions into one imported table.
//! wasmtime fills a table lazily only for the module that defines it, and so would build thousands of entries in each
//! instance. Once they are one module, an instance builds only the entries that it uses.
//!
//! The merged module can also be given a [`Layout`] that makes its code the same as in other components.

mod component;
mod graph;
mod module;

use std::collections::HashSet;

use anyhow::ensure;
use wasmparser::{ExternalKind, Validator};

use self::graph::{Graph, Source};

/// Filling fewer entries takes less time than the rest of an instantiation. The glue of any component has some dozens.
const MIN_TABLE_ENTRIES: u64 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    Compact,
    /// For the function cache. Native code has the positions of the table and the globals built in, which depend on the
    /// number of imports, and the size of a table that cannot grow. This makes them alike wherever the interpreter is.
    Uniform,
}

/// A component that behaves as `binary` does. `None` if it has no such table, or a shape that this does not handle.
pub(crate) fn merge_table_users(binary: &[u8], layout: Layout) -> Option<Vec<u8>> {
    merge(binary, layout).ok()
}

fn merge(binary: &[u8], layout: Layout) -> anyhow::Result<Vec<u8>> {
    let graph = Graph::read(binary)?;
    let members = choose_members(&graph, layout)?;
    // Or merging could give a meaning to code that has none.
    Validator::new().validate_all(binary)?;
    component::rewrite(&graph, &members, layout)
}

/// The instances to merge, in order: all that use no table but the large shared one. The others are glue, which breaks
/// cycles between the component's imports and its memory.
fn choose_members(graph: &Graph<'_>, layout: Layout) -> anyhow::Result<Vec<u32>> {
    let has_large_table = |instance: &u32| {
        let module = graph.module_of(*instance);
        module.is_ok_and(|module| matches!(&module.tables[..], [table] if table.ty.initial >= MIN_TABLE_ENTRIES))
    };
    let Some(owner) = graph.instantiations().find(has_large_table) else { anyhow::bail!("it has no large table") };

    let mut members = Vec::new();
    let mut is_shared = false;
    let mut filled_by_glue = HashSet::new();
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
            for table in tables.into_iter().filter(|table| *table != instance) {
                ensure!(filled_by_glue.insert(table), "the order of two modules may decide what a table holds");
            }
        }
    }
    ensure!(is_shared || layout == Layout::Uniform, "its table is not shared");
    Ok(members)
}

#[cfg(test)]
mod tests {
    use wasmtime::component::{Component, Linker};
    use wasmtime::{Engine, Store};

    use super::*;

    /// `library` writes its function into the table of `main`, at an offset that it imports, and data over that of `main`.
    const LINKED: &str = r#"(component
      (import "outside" (func $outside (result u32)))
      (core module $main
        (table (export "table") 1000 funcref)
        (memory (export "memory") 1)
        (global (export "base") i32 (i32.const 7))
        (data (i32.const 0) "\01\02")
        (func (export "run") (result i32) (call_indirect (result i32) (i32.const 8))))
      (core module $library
        (import "main" "table" (table 1000 funcref))
        (import "main" "memory" (memory 1))
        (import "main" "base" (global $base i32))
        (import "host" "outside" (func $outside (result i32)))
        (func $sum (result i32) (i32.add (call $outside) (i32.load16_u (i32.const 0))))
        (elem (offset (i32.add (global.get $base) (i32.const 1))) func $sum)
        (data (i32.const 1) "\03")
        MORE)
      (core instance $main (instantiate $main))
      (alias core export $main "run" (core func $run))
      (core func $outside (canon lower (func $outside)))
      (core instance (instantiate $library
        (with "main" (instance $main))
        (with "host" (instance (export "outside" (func $outside))))))
      (func (export "run") (result u32) (canon lift (core func $run))))"#;

    fn run(binary: &[u8]) -> u32 {
        let engine = Engine::default();
        let mut linker = Linker::new(&engine);
        linker.root().func_wrap("outside", |_, ()| Ok((1000_u32,))).unwrap();
        let mut store = Store::new(&engine, ());
        let instance = linker.instantiate(&mut store, &Component::new(&engine, binary).unwrap()).unwrap();
        instance.get_typed_func::<(), (u32,)>(&mut store, "run").unwrap().call(&mut store, ()).unwrap().0
    }

    #[test]
    fn modules_that_share_a_table_become_one_that_does_the_same() {
        let original = wat::parse_str(LINKED.replace("MORE", "")).unwrap();
        for layout in [Layout::Compact, Layout::Uniform] {
            let merged = merge(&original, layout).unwrap();
            assert_eq!(Graph::read(&merged).unwrap().instantiations().count(), 1);
            assert_eq!([run(&original), run(&merged)], [1000 + 0x0301; 2]);
        }
    }

    #[test]
    fn a_table_keeps_its_maximum_if_code_could_tell() {
        let bounded = LINKED.replace(r#"(export "table") 1000"#, r#"(export "table") 1000 1000"#);
        let maximum = |more| {
            let merged = merge(&wat::parse_str(bounded.replace("MORE", more)).unwrap(), Layout::Uniform).unwrap();
            let graph = Graph::read(&merged).unwrap();
            graph.module_of(graph.instantiations().next().unwrap()).unwrap().tables[0].ty.maximum
        };
        assert_eq!(maximum(""), None);
        assert_eq!(maximum("(func (drop (table.grow (ref.null func) (i32.const 1))))"), Some(1000));
    }

    #[test]
    fn glue_whose_order_matters_is_not_reordered() {
        let shim = r#"(core module $shim (table (export "t") 1 funcref)) (core instance $shim (instantiate $shim))"#;
        let fixup = |name| {
            format!(
                r#"(core module {name} (import "" "t" (table 1 funcref))) (core instance (instantiate {name} (with "" (instance $shim))))"#
            )
        };
        let merges = |glue: String| {
            let text =
                LINKED.replace("MORE", "").replace("(core instance $main", &format!("{glue} (core instance $main"));
            merge(&wat::parse_str(text).unwrap(), Layout::Compact).is_ok()
        };
        assert!(merges(format!("{shim} {}", fixup("$a"))));
        assert!(!merges(format!("{shim} {} {}", fixup("$a"), fixup("$b"))));
    }

    #[test]
    fn a_component_stays_as_it_is_if_merging_could_change_its_meaning() {
        for more in ["(func $start) (start $start)", "(func (data.drop 1))", "(func (type 9))"] {
            assert_eq!(
                merge_table_users(&wat::parse_str(LINKED.replace("MORE", more)).unwrap(), Layout::Compact),
                None,
                "{more}"
            );
        }
    }
}

//! Writes the component anew around its merged module.
//!
//! Its types, imports, exports and lifted functions keep their order and so their indices. Each core item is written when
//! it is first needed, after what it needs itself.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use wasm_encoder::reencode::{self, Reencode, ReencodeComponent};
use wasm_encoder::{
    Alias, CanonicalFunctionSection, Component, ComponentAliasSection, ComponentSectionId, ComponentTypeSection,
    InstanceSection, ModuleArg, RawSection,
};
use wasmparser::{CanonicalFunction, ComponentAlias, ExternalKind, Payload};

use super::Layout;
use super::graph::{ByKind, Graph, Source, kind_of};
use super::module::{IMPORTS, MergedModule, Reencoded, export_name, failure, take};

/// How many instances may wait for one another. It also ends a cycle.
const MAX_DEPTH: u32 = 20;
/// It comes first, so that the numbers of its types in native code do not depend on the glue.
const MERGED_MODULE: u32 = 0;

pub(super) fn rewrite(graph: &Graph<'_>, members: &[u32], layout: Layout) -> Result<Vec<u8>> {
    let merged = MergedModule::new(graph, members, layout)?;
    // The module stands before its uses, so a first writing finds out which exports it needs.
    let mut trial = Writer::new(graph, members, &merged, &[]);
    trial.write_all()?;
    let module = merged.encode(&trial.used_exports)?;
    let mut writer = Writer::new(graph, members, &merged, &module);
    writer.write_all()?;
    Ok(writer.output.finish())
}

/// An instantiation's arguments: by module and name, each item's kind and its source.
type Imports<'a> = BTreeMap<&'a str, BTreeMap<String, (ExternalKind, Source<'a>)>>;

struct Writer<'w, 'a> {
    graph: &'w Graph<'a>,
    members: &'w [u32],
    merged: &'w MergedModule<'w, 'a>,
    output: Component,
    /// The new index of each item that has been written.
    items: HashMap<Source<'a>, u32>,
    /// The same for instances. The first member stands for all.
    instances: HashMap<u32, u32>,
    next_item: ByKind<u32>,
    next_instance: u32,
    next_module: u32,
    depth: u32,
    used_exports: Vec<(ExternalKind, u32, &'a str)>,
}

impl<'w, 'a> Writer<'w, 'a> {
    fn new(graph: &'w Graph<'a>, members: &'w [u32], merged: &'w MergedModule<'w, 'a>, merged_bytes: &[u8]) -> Self {
        let mut output = Component::new();
        output.section(&RawSection { id: ComponentSectionId::CoreModule.into(), data: merged_bytes });
        Self {
            graph,
            members,
            merged,
            output,
            items: HashMap::new(),
            instances: HashMap::new(),
            next_item: ByKind::default(),
            next_instance: 0,
            next_module: MERGED_MODULE + 1,
            depth: 0,
            used_exports: Vec::new(),
        }
    }

    fn write_all(&mut self) -> Result<()> {
        for section in &self.graph.sections {
            self.write_section(section).map_err(failure)?;
        }
        // Nothing refers to the glue that fills tables.
        for instance in self.graph.instantiations() {
            self.instance(instance)?;
        }
        Ok(())
    }

    fn write_section(&mut self, section: &Payload<'a>) -> Reencoded<()> {
        match section {
            Payload::ModuleSection { .. } | Payload::InstanceSection(_) | Payload::CustomSection(_) => {}
            Payload::ComponentAliasSection(aliases) => {
                let mut kept = ComponentAliasSection::new();
                for alias in aliases.clone() {
                    let alias = alias?;
                    if !matches!(alias, ComponentAlias::CoreInstanceExport { .. }) {
                        kept.alias(self.component_alias(alias)?);
                    }
                }
                self.output.section(&kept);
            }
            Payload::ComponentCanonicalSection(functions) => {
                for function in functions.clone() {
                    if let lift @ CanonicalFunction::Lift { .. } = function? {
                        self.write_canonical(lift)?;
                    }
                }
            }
            // A resource's type names its destructor, a core function.
            Payload::ComponentTypeSection(types) => {
                for ty in types.clone() {
                    let mut section = ComponentTypeSection::new();
                    self.parse_component_type(section.ty(), ty?)?;
                    self.output.section(&section);
                }
            }
            other => {
                if let Some((id, range)) = other.as_section() {
                    let data = self.graph.bytes(range).map_err(reencode::Error::UserError)?;
                    self.output.section(&RawSection { id, data });
                }
            }
        }
        Ok(())
    }

    fn write_canonical(&mut self, function: CanonicalFunction) -> Reencoded<()> {
        let mut section = CanonicalFunctionSection::new();
        self.parse_component_canonical(&mut section, function)?;
        self.output.section(&section);
        Ok(())
    }

    fn item(&mut self, kind: ExternalKind, source: Source<'a>) -> Result<u32> {
        if let Some(index) = self.items.get(&source) {
            return Ok(*index);
        }
        self.depth += 1;
        ensure!(self.depth <= MAX_DEPTH, "the merged module would need itself");
        match source {
            Source::BuiltIn(position) => {
                self.write_canonical(self.graph.built_ins[position].clone()).map_err(failure)?
            }
            Source::Export { instance, name } => {
                let mut new_name = name.to_owned();
                if self.members.contains(&instance) {
                    new_name = export_name(instance, name);
                    self.used_exports.push((kind, instance, name));
                }
                let instance = self.instance(instance)?;
                let alias = Alias::CoreInstanceExport { instance, kind: kind.into(), name: &new_name };
                self.output.section(ComponentAliasSection::new().alias(alias));
            }
        }
        self.depth -= 1;
        let index = take(self.next_item.of_mut(kind)?);
        self.items.insert(source, index);
        Ok(index)
    }

    fn instance(&mut self, original: u32) -> Result<u32> {
        let is_member = self.members.contains(&original);
        let key = if is_member { *self.members.first().context("there is no member")? } else { original };
        if let Some(index) = self.instances.get(&key) {
            return Ok(*index);
        }
        let mut imports = Imports::new();
        let module = if is_member {
            let numbered = self.merged.imports.iter().enumerate().map(|(position, item)| (position.to_string(), *item));
            imports.insert(IMPORTS, numbered.collect());
            MERGED_MODULE
        } else {
            let module = self.graph.module_of(original)?;
            for import in &module.imports {
                let item = (kind_of(import), self.graph.source_of_import(original, import)?);
                imports.entry(import.module).or_default().insert(import.name.into(), item);
            }
            self.output.section(&RawSection { id: ComponentSectionId::CoreModule.into(), data: module.bytes });
            take(&mut self.next_module)
        };
        let index = self.instantiate(module, &imports)?;
        self.instances.insert(key, index);
        Ok(index)
    }

    fn instantiate(&mut self, module: u32, imports: &Imports<'a>) -> Result<u32> {
        let mut arguments = Vec::new();
        for (module_name, items) in imports {
            let mut exports = Vec::new();
            for (name, (kind, source)) in items {
                exports.push((name.as_str(), (*kind).into(), self.item(*kind, *source)?));
            }
            self.output.section(InstanceSection::new().export_items(exports));
            arguments.push((*module_name, ModuleArg::Instance(take(&mut self.next_instance))));
        }
        self.output.section(InstanceSection::new().instantiate(module, arguments));
        Ok(take(&mut self.next_instance))
    }

    fn new_index(&mut self, kind: ExternalKind, original: u32) -> Reencoded<u32> {
        let source = self.graph.source_of(kind, original);
        source.and_then(|source| self.item(kind, source)).map_err(reencode::Error::UserError)
    }
}

impl Reencode for Writer<'_, '_> {
    type Error = anyhow::Error;

    fn function_index(&mut self, function: u32) -> Reencoded<u32> {
        self.new_index(ExternalKind::Func, function)
    }

    fn memory_index(&mut self, memory: u32) -> Reencoded<u32> {
        self.new_index(ExternalKind::Memory, memory)
    }

    fn table_index(&mut self, table: u32) -> Reencoded<u32> {
        self.new_index(ExternalKind::Table, table)
    }
}

impl ReencodeComponent for Writer<'_, '_> {}

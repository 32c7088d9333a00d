//! Makes one module of several instances. What one of them imported from another, it then uses directly.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use wasm_encoder::reencode::{self, Reencode};
use wasm_encoder::{
    CodeSection, ConstExpr, DataCountSection, DataSection, ElementSection, EntityType, ExportSection, FunctionSection,
    GlobalSection, ImportSection, MemorySection, NameMap, NameSection, TableSection, TypeSection,
};
use wasmparser::{ExternalKind, Operator};

use super::Layout;
use super::graph::{ByKind, Graph, Module, Source, kind_of};

pub(super) type Reencoded<T> = Result<T, reencode::Error<anyhow::Error>>;

pub(super) fn failure(error: reencode::Error<anyhow::Error>) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}

/// The module from which the merged one imports everything. Each item's name there is its position.
pub(super) const IMPORTS: &str = "outside";
/// In a uniform layout, it imports a multiple of this many functions. Python needs about half as many.
const UNIFORM_IMPORTS: u32 = 256;

/// The merged module's name for an export of one of its members.
pub(super) fn export_name(instance: u32, name: &str) -> String {
    format!("{instance}.{name}")
}

/// The merged module, all but its exports.
pub(super) struct MergedModule<'g, 'a> {
    members: Vec<Member<'g, 'a>>,
    /// What it imports, in order.
    pub imports: Vec<(ExternalKind, Source<'a>)>,
    sections: Sections,
    /// The function that is imported again to pad the imports. One that the component defines is cheapest to look up.
    padding: Option<(EntityType, Source<'a>)>,
}

#[derive(Default)]
struct Sections {
    types: TypeSection,
    imports: ImportSection,
    functions: FunctionSection,
    tables: TableSection,
    memories: MemorySection,
    globals: GlobalSection,
    elements: ElementSection,
    code: CodeSection,
    data: DataSection,
    function_names: BTreeMap<u32, String>,
}

/// One instance, and the numbers that its items have in the merged module.
struct Member<'g, 'a> {
    instance: u32,
    module: &'g Module<'a>,
    first_type: u32,
    first_element: u32,
    first_data: u32,
    /// By the member's own indices.
    indices: ByKind<Vec<u32>>,
    /// The values of its immutable `i32` globals, by its own indices.
    constants: BTreeMap<u32, i32>,
    /// Known once its code has been copied.
    grows_table: bool,
}

impl<'g, 'a> MergedModule<'g, 'a> {
    pub(super) fn new(graph: &'g Graph<'a>, instances: &[u32], layout: Layout) -> Result<Self> {
        let mut merged =
            Self { members: Vec::new(), imports: Vec::new(), sections: Sections::default(), padding: None };
        // Imports come first in each index space, so they are counted before anything is numbered.
        let mut next_defined = ByKind::<u32>::default();
        for instance in instances {
            for import in &graph.module_of(*instance)?.imports {
                if !is_member(graph.source_of_import(*instance, import)?, instances) {
                    *next_defined.of_mut(kind_of(import))? += 1;
                }
            }
        }
        let needed_functions = *next_defined.of(ExternalKind::Func)?;
        let imported_functions = match layout {
            Layout::Compact => needed_functions,
            Layout::Uniform => needed_functions.next_multiple_of(UNIFORM_IMPORTS),
        };
        *next_defined.of_mut(ExternalKind::Func)? = imported_functions;

        let mut next_imported = ByKind::<u32>::default();
        for instance in instances {
            let mut member = merged.begin_member(graph, *instance)?;
            merged.resolve_imports(graph, instances, &mut member, &mut next_imported)?;
            member.number_definitions(&mut next_defined)?;
            member.copy_definitions(&mut merged.sections).map_err(failure)?;
            merged.members.push(member);
        }
        for _ in needed_functions..imported_functions {
            let (ty, source) = merged.padding.context("it imports no function")?;
            merged.add_import(ExternalKind::Func, ty, source);
        }
        let drops_maximum = layout == Layout::Uniform && !merged.members.iter().any(|member| member.grows_table);
        for member in &mut merged.members {
            member.copy_tables(&mut merged.sections.tables, drops_maximum).map_err(failure)?;
        }
        Ok(merged)
    }

    fn add_import(&mut self, kind: ExternalKind, ty: EntityType, source: Source<'a>) {
        self.sections.imports.import(IMPORTS, &self.imports.len().to_string(), ty);
        self.imports.push((kind, source));
        if kind == ExternalKind::Func && (self.padding.is_none() || matches!(source, Source::BuiltIn(_))) {
            self.padding = Some((ty, source));
        }
    }

    fn begin_member(&mut self, graph: &'g Graph<'a>, instance: u32) -> Result<Member<'g, 'a>> {
        let mut member = Member {
            instance,
            module: graph.module_of(instance)?,
            first_type: self.sections.types.len(),
            first_element: self.sections.elements.len(),
            first_data: self.sections.data.len(),
            indices: ByKind::default(),
            constants: BTreeMap::new(),
            grows_table: false,
        };
        for group in member.module.types.clone().into_iter().flatten() {
            let group = group?;
            anyhow::ensure!(group.types().len() == 1, "a module has recursive types");
            member.parse_recursive_type_group(self.sections.types.ty(), group).map_err(failure)?;
        }
        Ok(member)
    }

    fn resolve_imports(
        &mut self,
        graph: &Graph<'a>,
        instances: &[u32],
        member: &mut Member<'g, 'a>,
        next_imported: &mut ByKind<u32>,
    ) -> Result<()> {
        for import in &member.module.imports {
            let kind = kind_of(import);
            let own_index = member.indices.of(kind)?.len() as u32;
            let index = match graph.source_of_import(member.instance, import)? {
                Source::Export { instance, name } if instances.contains(&instance) => {
                    let (exporter, index_there) = self.find_export(instance, name)?;
                    if kind == ExternalKind::Global
                        && let Some(value) = exporter.constants.get(&index_there)
                    {
                        member.constants.insert(own_index, *value);
                    }
                    exporter.index(kind, index_there)?
                }
                outside => {
                    let ty = member.entity_type(import.ty).map_err(failure)?;
                    self.add_import(kind, ty, outside);
                    take(next_imported.of_mut(kind)?)
                }
            };
            member.indices.of_mut(kind)?.push(index);
        }
        Ok(())
    }

    /// The member that has the export, and its own index of it.
    fn find_export(&self, instance: u32, name: &str) -> Result<(&Member<'g, 'a>, u32)> {
        let member = self.members.iter().find(|member| member.instance == instance).context("a member is missing")?;
        Ok((member, member.module.exports.get(name).context("an export is missing")?.index))
    }

    /// The module, exporting these items of its members. It has no others, since each would be compiled a second way in.
    pub(super) fn encode(&self, exported: &[(ExternalKind, u32, &str)]) -> Result<Vec<u8>> {
        let mut exports = ExportSection::new();
        for (kind, instance, name) in exported {
            let (member, index) = self.find_export(*instance, name)?;
            exports.export(&export_name(*instance, name), (*kind).into(), member.index(*kind, index)?);
        }
        let sections = &self.sections;
        let mut function_names = NameMap::new();
        for (index, name) in &sections.function_names {
            function_names.append(*index, name);
        }
        let mut names = NameSection::new();
        names.functions(&function_names);

        let mut module = wasm_encoder::Module::new();
        module.section(&sections.types).section(&sections.imports).section(&sections.functions);
        module.section(&sections.tables).section(&sections.memories).section(&sections.globals).section(&exports);
        module.section(&sections.elements).section(&DataCountSection { count: sections.data.len() });
        module.section(&sections.code).section(&sections.data).section(&names);
        Ok(module.finish())
    }
}

fn is_member(source: Source<'_>, instances: &[u32]) -> bool {
    matches!(source, Source::Export { instance, .. } if instances.contains(&instance))
}

pub(super) fn take(next: &mut u32) -> u32 {
    *next += 1;
    *next - 1
}

impl Member<'_, '_> {
    fn index(&self, kind: ExternalKind, own: u32) -> Result<u32> {
        self.indices.of(kind)?.get(own as usize).copied().context("an index is out of range")
    }

    fn number_definitions(&mut self, next: &mut ByKind<u32>) -> Result<()> {
        let module = self.module;
        let imported_globals = self.indices.of(ExternalKind::Global)?.len() as u32;
        for (index, global) in (imported_globals..).zip(&module.globals) {
            if !global.ty.mutable
                && let Ok(value) = self.evaluate(&global.init_expr)
            {
                self.constants.insert(index, value);
            }
        }
        for (kind, count) in [
            (ExternalKind::Func, module.functions.len()),
            (ExternalKind::Table, module.tables.len()),
            (ExternalKind::Memory, module.memories.len()),
            (ExternalKind::Global, module.globals.len()),
        ] {
            for _ in 0..count {
                self.indices.of_mut(kind)?.push(take(next.of_mut(kind)?));
            }
        }
        Ok(())
    }

    fn copy_tables(&mut self, tables: &mut TableSection, drops_maximum: bool) -> Reencoded<()> {
        for mut table in self.module.tables.iter().cloned() {
            if drops_maximum {
                table.ty.maximum = None;
            }
            self.parse_table(tables, table)?;
        }
        Ok(())
    }

    /// Copies all but its tables.
    fn copy_definitions(&mut self, merged: &mut Sections) -> Reencoded<()> {
        let module = self.module;
        for ty in &module.functions {
            merged.functions.function(self.type_index(*ty)?);
        }
        for memory in &module.memories {
            merged.memories.memory(self.memory_type(*memory)?);
        }
        for global in &module.globals {
            self.parse_global(&mut merged.globals, global.clone())?;
        }
        for element in &module.elements {
            self.parse_element(&mut merged.elements, element.clone())?;
        }
        for body in &module.bodies {
            self.parse_function_body(&mut merged.code, body.clone())?;
        }
        for data in &module.data {
            self.parse_data(&mut merged.data, data.clone())?;
        }
        for (index, name) in &module.function_names {
            merged.function_names.entry(self.function_index(*index)?).or_insert_with(|| (*name).into());
        }
        Ok(())
    }

    /// The value of a constant expression that adds `i32`s.
    fn evaluate(&self, expression: &wasmparser::ConstExpr<'_>) -> Result<i32> {
        let mut sum = 0_i32;
        for operator in expression.get_operators_reader() {
            sum = sum.wrapping_add(match operator? {
                Operator::I32Const { value } => value,
                Operator::GlobalGet { global_index } => *self.constants.get(&global_index).context("it is unknown")?,
                Operator::I32Add | Operator::End => 0,
                _ => bail!("it is no sum"),
            });
        }
        Ok(sum)
    }
}

impl Reencode for Member<'_, '_> {
    type Error = anyhow::Error;

    fn type_index(&mut self, ty: u32) -> Reencoded<u32> {
        Ok(self.first_type + ty)
    }

    fn element_index(&mut self, element: u32) -> Reencoded<u32> {
        Ok(self.first_element + element)
    }

    fn data_index(&mut self, data: u32) -> Reencoded<u32> {
        Ok(self.first_data + data)
    }

    fn function_index(&mut self, function: u32) -> Reencoded<u32> {
        self.index(ExternalKind::Func, function).map_err(reencode::Error::UserError)
    }

    fn table_index(&mut self, table: u32) -> Reencoded<u32> {
        self.index(ExternalKind::Table, table).map_err(reencode::Error::UserError)
    }

    fn memory_index(&mut self, memory: u32) -> Reencoded<u32> {
        self.index(ExternalKind::Memory, memory).map_err(reencode::Error::UserError)
    }

    fn global_index(&mut self, global: u32) -> Reencoded<u32> {
        self.index(ExternalKind::Global, global).map_err(reencode::Error::UserError)
    }

    fn instruction<'a>(&mut self, operator: Operator<'a>) -> Reencoded<wasm_encoder::Instruction<'a>> {
        self.grows_table |= matches!(operator, Operator::TableGrow { .. });
        reencode::utils::instruction(self, operator)
    }

    /// A table is filled lazily only from segments whose offset is a plain number.
    fn const_expr(&mut self, expression: wasmparser::ConstExpr<'_>) -> Reencoded<ConstExpr> {
        match self.evaluate(&expression) {
            Ok(value) => Ok(ConstExpr::i32_const(value)),
            Err(_) => reencode::utils::const_expr(self, expression),
        }
    }
}

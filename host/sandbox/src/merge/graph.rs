//! The core modules of a component, their instances, and which item of one another's each imports.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use wasmparser::{
    CanonicalFunction, ComponentAlias, ComponentExternalKind, ComponentOuterAliasKind, ComponentTypeRef, Data, Element,
    Export, ExternalKind, FunctionBody, Global, Import, Instance, KnownCustom, MemoryType, Name, Parser, Payload,
    Table, TypeRef, TypeSectionReader,
};

use crate::binary::own_sections;

#[derive(Default)]
pub(super) struct Module<'a> {
    pub bytes: &'a [u8],
    pub types: Option<TypeSectionReader<'a>>,
    pub imports: Vec<Import<'a>>,
    /// The type of each function that it defines.
    pub functions: Vec<u32>,
    pub tables: Vec<Table<'a>>,
    pub memories: Vec<MemoryType>,
    pub globals: Vec<Global<'a>>,
    pub exports: HashMap<&'a str, Export<'a>>,
    pub has_start: bool,
    pub elements: Vec<Element<'a>>,
    pub bodies: Vec<FunctionBody<'a>>,
    pub data: Vec<Data<'a>>,
    /// For backtraces.
    pub function_names: Vec<(u32, &'a str)>,
}

impl<'a> Module<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut module = Self { bytes, ..Self::default() };
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::TypeSection(types) => module.types = Some(types),
                Payload::ImportSection(section) => module.imports = all(section.into_imports())?,
                Payload::FunctionSection(section) => module.functions = all(section)?,
                Payload::TableSection(section) => module.tables = all(section)?,
                Payload::MemorySection(section) => module.memories = all(section)?,
                Payload::GlobalSection(section) => module.globals = all(section)?,
                Payload::ExportSection(section) => {
                    module.exports = all(section)?.into_iter().map(|export| (export.name, export)).collect();
                }
                Payload::StartSection { .. } => module.has_start = true,
                Payload::ElementSection(section) => module.elements = all(section)?,
                Payload::CodeSectionEntry(body) => module.bodies.push(body),
                Payload::DataSection(section) => module.data = all(section)?,
                Payload::TagSection(_) => bail!("a module has tags"),
                Payload::CustomSection(section) => {
                    if let KnownCustom::Name(subsections) = section.as_known() {
                        module.read_function_names(subsections)?;
                    }
                }
                _ => {}
            }
        }
        Ok(module)
    }

    fn read_function_names(&mut self, subsections: wasmparser::NameSectionReader<'a>) -> Result<()> {
        for subsection in subsections {
            if let Name::Function(names) = subsection? {
                self.function_names.extend(all(names)?.into_iter().map(|naming| (naming.index, naming.name)));
            }
        }
        Ok(())
    }

    pub(super) fn imports_of(&self, kind: ExternalKind) -> impl Iterator<Item = &Import<'a>> {
        self.imports.iter().filter(move |import| kind_of(import) == kind)
    }
}

pub(super) fn kind_of(import: &Import<'_>) -> ExternalKind {
    match import.ty {
        TypeRef::Func(_) | TypeRef::FuncExact(_) => ExternalKind::Func,
        TypeRef::Table(_) => ExternalKind::Table,
        TypeRef::Memory(_) => ExternalKind::Memory,
        TypeRef::Global(_) => ExternalKind::Global,
        TypeRef::Tag(_) => ExternalKind::Tag,
    }
}

fn all<T>(items: impl IntoIterator<Item = wasmparser::Result<T>>) -> wasmparser::Result<Vec<T>> {
    items.into_iter().collect()
}

/// One value for each kind of core item.
#[derive(Default)]
pub(super) struct ByKind<T> {
    functions: T,
    tables: T,
    memories: T,
    globals: T,
}

impl<T> ByKind<T> {
    pub(super) fn of(&self, kind: ExternalKind) -> Result<&T> {
        Ok(match kind {
            ExternalKind::Func => &self.functions,
            ExternalKind::Table => &self.tables,
            ExternalKind::Memory => &self.memories,
            ExternalKind::Global => &self.globals,
            other => bail!("it has a {other:?}"),
        })
    }

    pub(super) fn of_mut(&mut self, kind: ExternalKind) -> Result<&mut T> {
        Ok(match kind {
            ExternalKind::Func => &mut self.functions,
            ExternalKind::Table => &mut self.tables,
            ExternalKind::Memory => &mut self.memories,
            ExternalKind::Global => &mut self.globals,
            other => bail!("it has a {other:?}"),
        })
    }
}

/// Where a core item is defined.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source<'a> {
    /// In an instance of a module.
    Export { instance: u32, name: &'a str },
    /// By this entry of [`Graph::built_ins`].
    BuiltIn(usize),
}

enum CoreInstance<'a> {
    OfModule { module: u32, arguments: HashMap<&'a str, u32> },
    OfItems(HashMap<&'a str, Source<'a>>),
}

#[derive(Default)]
pub(super) struct Graph<'a> {
    pub binary: &'a [u8],
    /// The component's own sections, without the contents of its modules and components.
    pub sections: Vec<Payload<'a>>,
    modules: Vec<Module<'a>>,
    instances: Vec<CoreInstance<'a>>,
    /// By index.
    items: ByKind<Vec<Source<'a>>>,
    /// The core functions that the component defines itself, such as its lowered imports.
    pub built_ins: Vec<CanonicalFunction>,
}

impl<'a> Graph<'a> {
    pub(super) fn read(binary: &'a [u8]) -> Result<Self> {
        for payload in Parser::new(0).parse_all(binary) {
            ensure!(!refers_to_a_module(&payload?)?, "a module is imported, exported or passed on");
        }
        let mut graph = Self { binary, ..Self::default() };
        for section in own_sections(binary) {
            graph.read_section(&section)?;
            graph.sections.push(section);
        }
        Ok(graph)
    }

    pub(super) fn bytes(&self, range: Range<usize>) -> Result<&'a [u8]> {
        self.binary.get(range).context("it is truncated")
    }

    fn read_section(&mut self, section: &Payload<'a>) -> Result<()> {
        match section {
            Payload::ModuleSection { unchecked_range, .. } => {
                self.modules.push(Module::read(self.bytes(unchecked_range.clone())?)?);
            }
            Payload::InstanceSection(instances) => {
                for instance in instances.clone() {
                    let instance = self.read_instance(instance?)?;
                    self.instances.push(instance);
                }
            }
            Payload::ComponentAliasSection(aliases) => {
                for alias in aliases.clone() {
                    if let ComponentAlias::CoreInstanceExport { kind, instance_index, name } = alias? {
                        let source = self.source_of_export(instance_index, name)?;
                        self.items.of_mut(kind)?.push(source);
                    }
                }
            }
            Payload::ComponentCanonicalSection(functions) => {
                for function in all(functions.clone())? {
                    if !matches!(function, CanonicalFunction::Lift { .. }) {
                        self.items.functions.push(Source::BuiltIn(self.built_ins.len()));
                        self.built_ins.push(function);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn read_instance(&self, instance: Instance<'a>) -> Result<CoreInstance<'a>> {
        Ok(match instance {
            Instance::Instantiate { module_index, args } => {
                // Each copy would be compiled.
                ensure!(!self.is_instantiated(module_index), "a module is instantiated twice");
                let arguments = args.iter().map(|argument| (argument.name, argument.index)).collect();
                CoreInstance::OfModule { module: module_index, arguments }
            }
            Instance::FromExports(exports) => {
                let items = exports.iter().map(|export| Ok((export.name, self.source_of(export.kind, export.index)?)));
                CoreInstance::OfItems(items.collect::<Result<_>>()?)
            }
        })
    }

    fn is_instantiated(&self, wanted: u32) -> bool {
        self.instances.iter().any(|instance| match instance {
            CoreInstance::OfModule { module, .. } => *module == wanted,
            CoreInstance::OfItems(_) => false,
        })
    }

    /// The instances of modules, in order.
    pub(super) fn instantiations(&self) -> impl Iterator<Item = u32> {
        let numbered = (0..).zip(&self.instances);
        numbered.filter(|(_, instance)| matches!(instance, CoreInstance::OfModule { .. })).map(|(index, _)| index)
    }

    pub(super) fn module_of(&self, instance: u32) -> Result<&Module<'a>> {
        let Some(CoreInstance::OfModule { module, .. }) = self.instances.get(instance as usize) else {
            bail!("instance {instance} is of no module");
        };
        self.modules.get(*module as usize).context("a module is missing")
    }

    pub(super) fn source_of(&self, kind: ExternalKind, index: u32) -> Result<Source<'a>> {
        self.items.of(kind)?.get(index as usize).copied().context("an item is missing")
    }

    pub(super) fn source_of_import(&self, instance: u32, import: &Import<'a>) -> Result<Source<'a>> {
        let Some(CoreInstance::OfModule { arguments, .. }) = self.instances.get(instance as usize) else {
            bail!("instance {instance} is of no module");
        };
        self.source_of_export(*arguments.get(import.module).context("an argument is missing")?, import.name)
    }

    fn source_of_export(&self, instance: u32, name: &'a str) -> Result<Source<'a>> {
        match self.instances.get(instance as usize).context("an instance is missing")? {
            CoreInstance::OfModule { .. } => Ok(Source::Export { instance, name }),
            CoreInstance::OfItems(items) => items.get(name).copied().context("an export is missing"),
        }
    }
}

/// Whether anything but a core instance names a module, which the new numbers of modules would break.
fn refers_to_a_module(payload: &Payload<'_>) -> Result<bool> {
    let module = ComponentExternalKind::Module;
    Ok(match payload {
        Payload::ComponentImportSection(imports) => {
            all(imports.clone())?.iter().any(|import| matches!(import.ty, ComponentTypeRef::Module(_)))
        }
        Payload::ComponentExportSection(exports) => all(exports.clone())?.iter().any(|export| export.kind == module),
        Payload::ComponentInstanceSection(instances) => all(instances.clone())?.iter().any(|instance| match instance {
            wasmparser::ComponentInstance::Instantiate { args, .. } => args.iter().any(|given| given.kind == module),
            wasmparser::ComponentInstance::FromExports(exports) => exports.iter().any(|export| export.kind == module),
        }),
        Payload::ComponentAliasSection(aliases) => all(aliases.clone())?.iter().any(|alias| match alias {
            ComponentAlias::InstanceExport { kind, .. } => *kind == module,
            ComponentAlias::Outer { kind, .. } => *kind == ComponentOuterAliasKind::CoreModule,
            ComponentAlias::CoreInstanceExport { .. } => false,
        }),
        _ => false,
    })
}

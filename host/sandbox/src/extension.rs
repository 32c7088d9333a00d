//! Adds functions to a component through which the host reaches one of its memories, as it otherwise cannot.

use wasm_encoder::{
    Alias, CanonicalFunctionSection, CanonicalOption, ComponentAliasSection, ComponentExportKind,
    ComponentExportSection, ComponentSection, ComponentSectionId, ComponentTypeSection, ComponentValType, ExportKind,
    InstanceSection, ModuleArg, PrimitiveValType, RawSection,
};
use wasmparser::types::Types;

/// A component, with an instance of a module of ours at its end.
pub(crate) struct Extension {
    binary: Vec<u8>,
    memory: u32,
    instance: u32,
    /// The type `list<u8>`.
    pub bytes: ComponentValType,
    next_core_function: u32,
    next_function: u32,
    next_type: u32,
}

impl Extension {
    /// `types` are those of `binary`.
    ///
    /// `module` is WebAssembly text, and gets the component's core memory number `memory` as `"guest" "memory"`.
    pub(crate) fn new(mut binary: Vec<u8>, types: &Types, module: &str, memory: u32) -> anyhow::Result<Self> {
        // Each count is the index that the next item of its kind will have.
        let counts = types.as_ref();

        let module = wat::parse_str(module)?;
        RawSection { id: ComponentSectionId::CoreModule.into(), data: &module }.append_to_component(&mut binary);
        let memory_instance = counts.core_instance_count();
        let mut instances = InstanceSection::new();
        instances.export_items([("memory", ExportKind::Memory, memory)]);
        instances.instantiate(counts.module_count(), [("guest", ModuleArg::Instance(memory_instance))]);
        instances.append_to_component(&mut binary);

        let mut bytes = ComponentTypeSection::new();
        bytes.defined_type().list(PrimitiveValType::U8);
        bytes.append_to_component(&mut binary);
        Ok(Self {
            binary,
            memory,
            instance: memory_instance + 1,
            bytes: ComponentValType::Type(counts.component_type_count()),
            next_core_function: counts.function_count(),
            next_function: counts.component_function_count(),
            next_type: counts.component_type_count() + 1,
        })
    }

    /// Gives the module's export `name` an index in the component.
    pub(crate) fn core_function(&mut self, name: &str) -> u32 {
        let alias = Alias::CoreInstanceExport { instance: self.instance, kind: ExportKind::Func, name };
        ComponentAliasSection::new().alias(alias).append_to_component(&mut self.binary);
        self.next_core_function += 1;
        self.next_core_function - 1
    }

    /// Makes the module's export `name` an export of the component.
    pub(crate) fn export(
        &mut self,
        name: &str,
        params: &[(&str, ComponentValType)],
        result: ComponentValType,
        option: Option<CanonicalOption>,
    ) {
        let core_function = self.core_function(name);
        let mut types = ComponentTypeSection::new();
        types.function().params(params.iter().copied()).result(Some(result));
        types.append_to_component(&mut self.binary);

        let mut options = vec![CanonicalOption::Memory(self.memory)];
        options.extend(option);
        let mut functions = CanonicalFunctionSection::new();
        functions.lift(core_function, self.next_type, options).append_to_component(&mut self.binary);
        let mut exports = ComponentExportSection::new();
        exports.export(name, ComponentExportKind::Func, self.next_function, None).append_to_component(&mut self.binary);

        self.next_type += 1;
        // The export takes an index too.
        self.next_function += 2;
    }

    pub(crate) fn finish(self) -> Vec<u8> {
        self.binary
    }
}

//! Makes a component's exports take and give addresses in place of lists of bytes.

use std::convert::Infallible;

use anyhow::{Context, Result, ensure};
use wasm_encoder::reencode::{self, Reencode, ReencodeComponent, component_utils};
use wasm_encoder::{CanonicalFunctionSection, ComponentDefinedTypeEncoder, ComponentSectionId, RawSection};
use wasmparser::component_types::{ComponentDefinedType, ComponentEntityType, ComponentFuncType, ComponentValType};
use wasmparser::types::Types;
use wasmparser::{CanonicalFunction, CanonicalOption, Parser, Payload, PrimitiveValType};

use super::{COPY_IN, COPY_OUT};
use crate::binary::{own_imports, own_sections, sections, validate_structure};
use crate::extension::Extension;

/// A list is returned through eight bytes of its memory. These are borrowed from outside the list, and then put back.
const COPIER: &str = r#"(module
  (import "guest" "memory" (memory 0))
  (global $borrowed (mut i64) (i64.const 0))
  (func (export "stepbox-copy-in") (param $address i32) (param $length i32) (result i32) (local.get $address))
  (func (export "stepbox-copy-out") (param $address i32) (param $length i32) (result i32)
    (local $place i32)
    (if (i32.lt_u (local.get $address) (i32.const 8)) (then (local.set $place (i32.const 8))))
    (global.set $borrowed (i64.load (local.get $place)))
    (i32.store (local.get $place) (local.get $address))
    (i32.store offset=4 (local.get $place) (local.get $length))
    (local.get $place))
  (func (export "put-back") (param $place i32) (i64.store (local.get $place) (global.get $borrowed))))"#;

/// `None` if no export has a list of bytes, or if the component has a shape that this does not handle.
pub(crate) fn rewrite(component: &[u8]) -> Option<Vec<u8>> {
    try_rewrite(component).ok()
}

fn try_rewrite(original: &[u8]) -> Result<Vec<u8>> {
    let original_types = validate_structure(original)?;
    ensure!(original_types.component_item_for_export(COPY_IN).is_none(), "it has an export of the copier's name");
    let options = options_of_lifts_with_bytes(original, &original_types);
    let memory = common_index(options.iter().filter_map(|option| match option {
        CanonicalOption::Memory(memory) => Some(*memory),
        _ => None,
    }))?;
    let memory = memory.context("no export has a list of bytes")?;
    let allocator = common_index(options.iter().filter_map(|option| match option {
        CanonicalOption::Realloc(function) => Some(*function),
        _ => None,
    }))?;
    ensure!(
        count_canonical_sections(sections(original)) == count_canonical_sections(own_sections(original)),
        "components within it pass lists to one another"
    );

    let mut rewritten = wasm_encoder::Component::new();
    Rewriter { types: &original_types }.parse_component(&mut rewritten, Parser::new(0), original)?;
    let rewritten = rewritten.finish();
    let types = validate_structure(&rewritten)?;
    ensure!(options_of_lifts_with_bytes(&rewritten, &types).is_empty(), "an export still has a list of bytes");
    ensure!(
        lists_in_imports(&rewritten, &types) == lists_in_imports(original, &original_types),
        "an export shares such a type with an imported function"
    );

    let extended = add_copier(rewritten, &types, memory, allocator)?;
    // If the guest's allocator or one of its names does not suit the copier, the original is compiled instead.
    validate_structure(&extended)?;
    Ok(extended)
}

fn add_copier(component: Vec<u8>, types: &Types, memory: u32, allocator: Option<u32>) -> Result<Vec<u8>> {
    let mut extension = Extension::new(component, types, COPIER, memory)?;
    let number = wasm_encoder::PrimitiveValType::U32.into();
    let bytes = extension.bytes;
    if let Some(allocator) = allocator {
        extension.export(COPY_IN, &[("bytes", bytes)], number, Some(wasm_encoder::CanonicalOption::Realloc(allocator)));
    }
    let put_back = wasm_encoder::CanonicalOption::PostReturn(extension.core_function("put-back"));
    extension.export(COPY_OUT, &[("address", number), ("length", number)], bytes, Some(put_back));
    Ok(extension.finish())
}

fn count_canonical_sections<'a>(sections: impl Iterator<Item = Payload<'a>>) -> usize {
    sections.filter(|section| matches!(section, Payload::ComponentCanonicalSection(_))).count()
}

/// The index that all of `indices` are, if there are any.
fn common_index(mut indices: impl Iterator<Item = u32>) -> Result<Option<u32>> {
    let first = indices.next();
    ensure!(indices.all(|index| Some(index) == first), "its exports differ in their memory or allocator");
    Ok(first)
}

fn options_of_lifts_with_bytes(component: &[u8], types: &Types) -> Vec<CanonicalOption> {
    let mut found = Vec::new();
    for section in own_sections(component) {
        let Payload::ComponentCanonicalSection(functions) = section else { continue };
        for function in functions.into_iter().map_while(Result::ok) {
            if let CanonicalFunction::Lift { type_index, options, .. } = function
                && lists_in_function(function_type(type_index, types), types) > 0
            {
                found.extend(options);
            }
        }
    }
    found
}

fn function_type(index: u32, types: &Types) -> &ComponentFuncType {
    &types[types.component_any_type_at(index).unwrap_func()]
}

fn lists_in_imports(component: &[u8], types: &Types) -> u64 {
    let imports = own_imports(component).filter_map(|import| types.component_item_for_import(import.name.name));
    imports.map(|import| lists_in_item(import.ty, types)).sum()
}

fn lists_in_item(item: ComponentEntityType, types: &Types) -> u64 {
    match item {
        ComponentEntityType::Func(id) => lists_in_function(&types[id], types),
        ComponentEntityType::Instance(id) => types[id].exports.values().map(|item| lists_in_item(item.ty, types)).sum(),
        _ => 0,
    }
}

fn lists_in_function(function: &ComponentFuncType, types: &Types) -> u64 {
    function.params.iter().map(|(_, ty)| ty).chain(&function.result).map(|ty| lists_in(ty, types)).sum()
}

/// How often `list<u8>` occurs in `ty`. The validator has bounded its size and depth.
fn lists_in(ty: &ComponentValType, types: &Types) -> u64 {
    let ComponentValType::Type(id) = ty else { return 0 };
    let in_part = |part: &ComponentValType| lists_in(part, types);
    match &types[*id] {
        ComponentDefinedType::List { element, .. } if is_byte(element, types) => 1,
        ComponentDefinedType::List { element: part, .. } | ComponentDefinedType::Option { ty: part, .. } => {
            in_part(part)
        }
        ComponentDefinedType::Record(record) => record.fields.values().map(in_part).sum(),
        ComponentDefinedType::Variant(variant) => variant.cases.values().flat_map(|case| &case.ty).map(in_part).sum(),
        ComponentDefinedType::Tuple(tuple) => tuple.types.iter().map(in_part).sum(),
        ComponentDefinedType::Result { ok, err, .. } => ok.iter().chain(err).map(in_part).sum(),
        _ => 0,
    }
}

fn is_byte(ty: &ComponentValType, types: &Types) -> bool {
    match ty {
        ComponentValType::Primitive(primitive) => *primitive == PrimitiveValType::U8,
        ComponentValType::Type(id) => matches!(types[*id], ComponentDefinedType::Primitive(PrimitiveValType::U8)),
    }
}

/// Every item keeps its index.
struct Rewriter<'a> {
    /// Of the outermost component, which has all the lifts.
    types: &'a Types,
}

type Reencoded = Result<(), reencode::Error<Infallible>>;

impl Reencode for Rewriter<'_> {
    type Error = Infallible;
}

impl ReencodeComponent for Rewriter<'_> {
    fn parse_component_defined_type(
        &mut self,
        encoder: ComponentDefinedTypeEncoder<'_>,
        ty: wasmparser::ComponentDefinedType<'_>,
    ) -> Reencoded {
        if let wasmparser::ComponentDefinedType::List(wasmparser::ComponentValType::Primitive(PrimitiveValType::U8)) =
            ty
        {
            encoder.tuple([wasm_encoder::PrimitiveValType::U32; 2]);
            return Ok(());
        }
        component_utils::parse_component_defined_type(self, encoder, ty)
    }

    /// An imported interface with functions must keep the types that the host gives it.
    fn component_instance_type(
        &mut self,
        declarations: Box<[wasmparser::InstanceTypeDeclaration<'_>]>,
    ) -> Result<wasm_encoder::InstanceType, reencode::Error<Infallible>> {
        let is_function = |declaration: &wasmparser::InstanceTypeDeclaration<'_>| {
            matches!(declaration, wasmparser::InstanceTypeDeclaration::Type(wasmparser::ComponentType::Func(_)))
        };
        if declarations.iter().any(is_function) {
            return reencode::RoundtripReencoder.component_instance_type(declarations);
        }
        component_utils::component_instance_type(self, declarations)
    }

    /// The guest must not free the bytes of its result before the host has copied them. Its instance is dropped right after.
    fn parse_component_canonical(
        &mut self,
        section: &mut CanonicalFunctionSection,
        mut function: CanonicalFunction,
    ) -> Reencoded {
        if let CanonicalFunction::Lift { type_index, options, .. } = &mut function
            && let Some(result) = &function_type(*type_index, self.types).result
            && lists_in(result, self.types) > 0
        {
            *options =
                options.iter().filter(|option| !matches!(option, CanonicalOption::PostReturn(_))).copied().collect();
        }
        component_utils::parse_component_canonical(self, section, function)
    }

    fn parse_component_submodule(
        &mut self,
        component: &mut wasm_encoder::Component,
        _: Parser,
        module: &[u8],
    ) -> Reencoded {
        component.section(&RawSection { id: ComponentSectionId::CoreModule.into(), data: module });
        Ok(())
    }
}

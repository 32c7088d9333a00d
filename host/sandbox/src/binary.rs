//! Checks an upload, and turns it into a binary component.

use std::borrow::Cow;

use stepbox_core::diagnostic::{Code, Diagnostic, diagnostic};
use stepbox_core::text::cut;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wasmparser::types::Types;
use wasmparser::{ComponentImport, CustomSectionReader, Parser, Payload, ValidPayload, Validator, WasmFeatures};

use crate::go_heap::make_room_for_adapter;

/// Parsing text takes many times its size in memory.
const MAX_TEXT_BYTES: usize = 4 << 20;
/// The parser recurses into types within types with no limit of its own.
const MAX_NESTED_TYPES: usize = 1000;
const MAX_MESSAGE_BYTES: usize = 1000;

pub(crate) fn invalid_component(message: impl Into<String>, help: &str) -> Diagnostic {
    diagnostic(Code::InvalidComponent, cut(message.into(), MAX_MESSAGE_BYTES), help)
}

/// `bytes` as a binary component: text is assembled, and a core module is wrapped.
pub(crate) fn as_component(bytes: &[u8]) -> Result<Cow<'_, [u8]>, Diagnostic> {
    let binary = assemble(bytes)?;
    let may_nest_too_deep =
        has_too_many_nested_types(&binary) || wit_sections(&binary).any(|wit| has_too_many_nested_types(wit.data()));
    if may_nest_too_deep {
        return Err(invalid_component("its types nest too deep", "build it from a WIT world"));
    }
    validate_structure(&binary)
        .map_err(|why| invalid_component(format!("it is damaged or truncated: {why}"), "build or copy it again"))?;
    if Parser::is_component(&binary) {
        return Ok(binary);
    }
    wrap_core_module(&binary).map(Cow::Owned)
}

/// Assembles WebAssembly text, and leaves a binary as it is.
fn assemble(bytes: &[u8]) -> Result<Cow<'_, [u8]>, Diagnostic> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    match wat::Detect::from_bytes(bytes) {
        wat::Detect::Unknown => Err(invalid_component(
            "this is not WebAssembly",
            "give a `.wasm` or `.wat` file, or a script whose name ends in `.js`, `.ts` or `.py`",
        )),
        wat::Detect::WasmText if bytes.len() > MAX_TEXT_BYTES => {
            Err(invalid_component("WebAssembly text is limited to 4 MiB", "give the binary form"))
        }
        wat::Detect::WasmText | wat::Detect::WasmBinary => wat::parse_bytes(bytes)
            .map_err(|why| invalid_component(format!("this is not valid WebAssembly text: {why}"), "fix the text")),
    }
}

/// Validates all but the bodies of functions, which are left to the compiler.
pub(crate) fn validate_structure(binary: &[u8]) -> anyhow::Result<Types> {
    let mut validator = Validator::new_with_features(WasmFeatures::all());
    let mut outermost = None;
    for payload in Parser::new(0).parse_all(binary) {
        if let ValidPayload::End(types) = validator.payload(&payload?)? {
            outermost = Some(types);
        }
    }
    outermost.ok_or_else(|| anyhow::anyhow!("it has no end"))
}

/// A module that imports WASI preview 1 gets the adapter. One with no WIT must be a command.
fn wrap_core_module(module: &[u8]) -> Result<Vec<u8>, Diagnostic> {
    let is_command = has_start(module) && !has_wit_exports(module);
    let adapter = if is_command {
        WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER
    } else if wit_sections(module).next().is_some() {
        WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER
    } else {
        let help = "build it as a WASI command, or generate its bindings from a WIT world with wit-bindgen; `stepbox new` sets that up";
        return Err(invalid_component("this is a core module that carries no WIT, and has no `_start`", help));
    };
    let module = if is_command { make_room_for_adapter(module) } else { Cow::Borrowed(module) };
    let encode = || {
        let mut encoder = wit_component::ComponentEncoder::default().module(&module)?;
        if is_command || imports_preview_1(&module) {
            encoder = encoder.adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, adapter)?;
        }
        encoder.encode()
    };
    encode().map_err(|why| {
        let help = "it may import only WASI preview 1, and what its WIT world declares";
        invalid_component(format!("the core module cannot be made a component: {why:#}"), help)
    })
}

/// A command may carry WIT too, for what it imports besides WASI.
fn has_wit_exports(module: &[u8]) -> bool {
    wit_component::metadata::decode(module).is_ok_and(|(_, wit)| !wit.resolve.worlds[wit.world].exports.is_empty())
}

fn has_start(module: &[u8]) -> bool {
    sections(module).any(|payload| {
        let Payload::ExportSection(exports) = payload else { return false };
        exports.into_iter().map_while(Result::ok).any(|export| export.name == "_start")
    })
}

fn imports_preview_1(module: &[u8]) -> bool {
    sections(module).any(|payload| {
        let Payload::ImportSection(imports) = payload else { return false };
        imports.into_imports().map_while(Result::ok).any(|import| import.module == WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME)
    })
}

/// The sections up to the first damaged one, which [`validate_structure`] reports.
pub(crate) fn sections(binary: &[u8]) -> impl Iterator<Item = Payload<'_>> {
    Parser::new(0).parse_all(binary).map_while(Result::ok)
}

/// A component's sections, without those of the modules and components within it.
pub(crate) fn own_sections(component: &[u8]) -> impl Iterator<Item = Payload<'_>> {
    let mut depth = 0;
    sections(component).filter(move |payload| {
        match payload {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            _ => return depth == 1,
        }
        false
    })
}

/// What a component imports from the host.
pub(crate) fn own_imports(component: &[u8]) -> impl Iterator<Item = ComponentImport<'_>> {
    let imports = own_sections(component).filter_map(|payload| match payload {
        Payload::ComponentImportSection(imports) => Some(imports.into_iter().map_while(Result::ok)),
        _ => None,
    });
    imports.flatten()
}

/// The custom sections in which a core module carries its WIT, each encoded as a component.
fn wit_sections(binary: &[u8]) -> impl Iterator<Item = CustomSectionReader<'_>> {
    sections(binary).filter_map(|payload| match payload {
        Payload::CustomSection(section) if section.name().starts_with("component-type") => Some(section),
        _ => None,
    })
}

/// Each level of nesting is a declaration (1) of a component or instance type (0x41, 0x42), so counting those pairs
/// of bytes bounds the depth without parsing.
fn has_too_many_nested_types(binary: &[u8]) -> bool {
    sections(binary).any(|payload| {
        let Payload::ComponentTypeSection(section) = payload else { return false };
        let declarations = binary[section.range()].windows(2).filter(|pair| matches!(pair, [1, 0x41 | 0x42]));
        declarations.count() > MAX_NESTED_TYPES
    })
}

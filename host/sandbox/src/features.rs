//! Refuses code that the engine would not compile, without compiling it, and names the feature that is to blame.

use stepbox_core::diagnostic::Diagnostic;
use wasmparser::component_types::{ComponentAnyTypeId, ComponentEntityType, ComponentItem};
use wasmparser::{ComponentTypeRef, Validator, WasmFeatures};

use crate::binary::{invalid_component, own_imports, validate_structure};

/// What wasmtime enables as Stepbox builds it. A test holds the two against each other.
const OFFERED: WasmFeatures = WasmFeatures::WASM3
    .union(WasmFeatures::COMPONENT_MODEL)
    .difference(WasmFeatures::GC_TYPES.union(WasmFeatures::EXCEPTIONS).union(WasmFeatures::THREADS));

const ASYNC_ABI: WasmFeatures = WasmFeatures::CM_ASYNC
    .union(WasmFeatures::CM_ASYNC_STACKFUL)
    .union(WasmFeatures::CM_THREADING)
    .union(WasmFeatures::CM_ERROR_CONTEXT);

/// Each with its name, and how to build without it.
const NOT_OFFERED: [(WasmFeatures, &str, &str); 4] = [
    (
        ASYNC_ABI,
        "the async ABI of components",
        "export plain functions, with no `async func`, `stream` or `future`; with jco's qjs backend, pass `--backend-qjs-disable-async`",
    ),
    (
        WasmFeatures::THREADS,
        "threads",
        "build it without atomics and shared memory, as for `wasm32-wasip1` and not `wasm32-wasip1-threads`",
    ),
    (
        WasmFeatures::EXCEPTIONS.union(WasmFeatures::LEGACY_EXCEPTIONS),
        "exceptions",
        "build it without them, as with `-fno-exceptions`",
    ),
    (WasmFeatures::GC_TYPES, "GC or reference types", "use a compiler that keeps its objects in linear memory"),
];

pub(crate) fn check(component: &[u8]) -> Result<(), Diagnostic> {
    if let Some(import) = import_of_wasi_3(component) {
        let help = "build it for WASI 0.2 or preview 1, as with the target `wasm32-wasip2`";
        return Err(invalid_component(format!("it imports `{import}`, and WASI 0.3 is not offered"), help));
    }
    if let Some(import) = import_of_code(component) {
        let help = "compose it with what it needs, so that it imports only interfaces";
        return Err(invalid_component(format!("it imports the module or component `{import}`"), help));
    }
    let validate = |features| Validator::new_with_features(features).validate_all(component).map(drop);
    let Err(why) = validate(OFFERED) else { return Ok(()) };
    if let Err(why) = validate(WasmFeatures::all()) {
        return Err(invalid_component(format!("its code is not valid: {why}"), "build it again"));
    }
    Err(match NOT_OFFERED.iter().find(|(features, ..)| validate(WasmFeatures::all().difference(*features)).is_err()) {
        Some((_, name, help)) => {
            invalid_component(format!("it uses {name}, which the host does not offer: {why}"), help)
        }
        None => invalid_component(
            format!("it uses a feature that the host does not offer: {why}"),
            "build it without that feature",
        ),
    })
}

/// An interface that has only plain types needs nothing from the host, whatever its name.
fn import_of_wasi_3(component: &[u8]) -> Option<&str> {
    let names = own_imports(component).map(|import| import.name.name);
    let mut names = names.filter(|name| name.starts_with("wasi:") && name.contains("@0.3.")).peekable();
    names.peek()?;
    let types = validate_structure(component).ok()?;
    let is_plain_type = |item: &ComponentItem| {
        matches!(item.ty, ComponentEntityType::Type { created: ComponentAnyTypeId::Defined(_), .. })
    };
    names.find(|name| match types.component_item_for_import(name).map(|import| import.ty) {
        Some(ComponentEntityType::Instance(id)) => !types[id].exports.values().all(is_plain_type),
        _ => true,
    })
}

/// Components within it may import code, which it then gives them.
fn import_of_code(component: &[u8]) -> Option<&str> {
    let is_code = |ty: ComponentTypeRef| matches!(ty, ComponentTypeRef::Module(_) | ComponentTypeRef::Component(_));
    own_imports(component).find(|import| is_code(import.ty)).map(|import| import.name.name)
}

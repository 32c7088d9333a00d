//! Refuses a component whose imports the host could not link, without compiling its code.

use stepbox_core::diagnostic::{Code, Diagnostic, diagnostic};
use stepbox_core::effect::Class;
use stepbox_core::signature::Signature;
use wasm_encoder::RawSection;
use wasmparser::Payload;
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::binary::own_sections;
use crate::effects::Interfaces;
use crate::engine::engine_config;

pub(crate) fn mismatch(why: &wasmtime::Error) -> Diagnostic {
    let message = format!("its imports do not match the host's: {why:#}");
    diagnostic(Code::UnknownImport, message, "build it against `wit/host.wit`")
}

/// For a component that imports only built-in interfaces.
pub(crate) fn check(component: &[u8]) -> Result<(), Diagnostic> {
    let Ok(engine) = Engine::new(engine_config(None).parallel_compilation(false)) else { return Ok(()) };
    // If its imports depend on its other parts, only an upload can tell.
    let Ok(imports) = Component::new(&engine, only_imports(component)) else { return Ok(()) };
    let linker = Interfaces::default().linker(&engine, &Signature::default(), Class::Writes);
    linker.and_then(|linker| linker.instantiate_pre(&imports)).map(drop).map_err(|why| mismatch(&why))
}

/// A component with no code, and the imports that `component` declares before it makes any instance.
fn only_imports(component: &[u8]) -> Vec<u8> {
    let mut declarations = wasm_encoder::Component::new();
    for section in own_sections(component) {
        match (&section, section.as_section()) {
            (Payload::ModuleSection { .. } | Payload::CustomSection(_), _) => {}
            (
                Payload::ComponentTypeSection(_)
                | Payload::ComponentImportSection(_)
                | Payload::ComponentAliasSection(_),
                Some((id, range)),
            ) => {
                declarations.section(&RawSection { id, data: &component[range] });
            }
            _ => break,
        }
    }
    declarations.finish()
}

//! Stubs in TypeScript.

use heck::ToLowerCamelCase;
use stepbox_core::signature::Function;
use stepbox_core::types::{Int, Type};

use super::unreserved;
use crate::output::string_literal;

/// The reserved words that a parameter or a function is likely to be called. A `_` after one is dropped from its name in a flow.
const RESERVED: &[&str] = &[
    "case", "class", "default", "delete", "export", "for", "function", "import", "in", "new", "package", "return",
    "this", "var", "with",
];

pub(crate) fn source(functions: &[&Function]) -> String {
    let mut text = String::from(
        "// A plug-in. Its effects are the `stepbox:` modules that it imports, and the flow says which it may have.\n",
    );
    text += "import { permanent } from \"stepbox\";\n";
    for function in functions {
        let params: Vec<_> =
            function.params().iter().map(|(name, ty)| format!("{}: {}", identifier(name), annotation(ty))).collect();
        let output = if function.output == Type::Unit { "void".into() } else { annotation(&function.output) };
        text += &format!("\n// {}\n", function.shape().replace(char::is_control, " "));
        text += &format!("export function {}({}): {output} {{\n", identifier(&function.name), params.join(", "));
        text += "  throw permanent(\"not-written\", \"this function has no body yet\");\n}\n";
    }
    text
}

fn identifier(name: &str) -> String {
    unreserved(name.to_lower_camel_case(), RESERVED)
}

fn annotation(ty: &Type) -> String {
    let all = |types: &mut dyn Iterator<Item = String>, separator| types.collect::<Vec<_>>().join(separator);
    match ty {
        Type::Bool => "boolean".into(),
        Type::Int(Int::U64 | Int::S64) => "bigint".into(),
        Type::Int(_) | Type::Integer | Type::F32 | Type::F64 => "number".into(),
        Type::String | Type::Char | Type::Time | Type::Duration => "string".into(),
        Type::Bytes => "Uint8Array".into(),
        Type::Blob => "Blob".into(),
        Type::List(item) => format!("Array<{}>", annotation(item)),
        Type::Flags(_) => "string[]".into(),
        Type::Option(inner) if !inner.is_option() => format!("{} | null", annotation(inner)),
        Type::Tuple(items) => format!("[{}]", all(&mut items.iter().map(annotation), ", ")),
        Type::Enum(cases) => all(&mut cases.iter().map(|case| string_literal(case)), " | "),
        Type::Record(fields) => {
            let key = |name: &str| {
                if name.bytes().all(|byte| byte.is_ascii_alphabetic()) { name.into() } else { string_literal(name) }
            };
            format!(
                "{{ {} }}",
                all(&mut fields.iter().map(|(name, ty)| format!("{}: {}", key(name), annotation(ty))), "; ")
            )
        }
        // These come as their JSON.
        Type::Json | Type::Unit | Type::Option(_) | Type::Variant(_) | Type::Result(_) => "unknown".into(),
    }
}

//! A flow's types in TypeScript.

use stepbox_core::types::{Int, Type};

use super::{Root, blob_handle, some};
use crate::output::string_literal;

pub(super) fn source(flow: &str, roots: &[Root<'_>]) -> String {
    let mut text = format!("// The types of flow `{flow}`, as `stepbox types` writes them.\n");
    for root in roots {
        let spelt = match root.ty {
            Type::Record(fields) => spell_fields(fields, root.is_partial, root.is_sent, 0),
            ty => spell(ty, root.is_sent, 0),
        };
        text += &format!("\nexport type {} = {spelt};\n", root.name);
    }
    text
}

fn union(cases: impl Iterator<Item = String>) -> String {
    cases.reduce(|earlier, case| format!("{earlier} | {case}")).unwrap_or("never".into())
}

fn spell(ty: &Type, is_sent: bool, depth: usize) -> String {
    let part = |ty: &Type| spell(ty, is_sent, depth);
    let spell_case = |case: &(String, Type)| match case {
        (name, Type::Unit) => string_literal(name),
        _ => spell_fields(std::slice::from_ref(case), false, is_sent, depth),
    };
    match ty {
        Type::Json => "unknown".into(),
        Type::Unit => "null".into(),
        Type::Bool => "boolean".into(),
        Type::Int(Int::U64 | Int::S64) | Type::Integer => "number | bigint".into(),
        Type::Int(_) | Type::F32 | Type::F64 => "number".into(),
        Type::Char | Type::String | Type::Bytes | Type::Time | Type::Duration => "string".into(),
        Type::Blob => part(&blob_handle()),
        Type::List(item) => format!("Array<{}>", part(item)),
        Type::Option(inner) if inner.is_option() => format!("{} | null", spell_case(&some(inner))),
        Type::Option(inner) => format!("{} | null", part(inner)),
        Type::Tuple(items) => format!("[{}]", Vec::from_iter(items.iter().map(part)).join(", ")),
        Type::Variant(cases) | Type::Result(cases) => union(cases.iter().map(spell_case)),
        Type::Enum(names) => union(names.iter().map(|name| string_literal(name))),
        Type::Flags(names) => format!("Array<{}>", part(&Type::Enum(names.clone()))),
        Type::Record(fields) => spell_fields(fields, is_sent, is_sent, depth),
    }
}

fn spell_fields(fields: &[(String, Type)], is_partial: bool, is_sent: bool, depth: usize) -> String {
    let indent = "  ".repeat(depth);
    let mut text = String::from("{\n");
    for (name, ty) in fields {
        let is_plain =
            name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(|c| c.is_ascii_alphanumeric());
        let key = if is_plain { name.clone() } else { string_literal(name) };
        let mark = if is_partial && ty.is_option() { "?" } else { "" };
        text += &format!("{indent}  {key}{mark}: {};\n", spell(ty, is_sent, depth + 1));
    }
    text + &indent + "}"
}

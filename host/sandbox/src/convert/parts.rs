//! Finds the parts of a value that have a certain type.

use stepbox_core::types::Type;
use wasmtime::component::Val;

/// Adds to `found` each part of `val` that has the type `list<u8>`, in whatever form.
pub(crate) fn find_byte_lists<'a>(val: &'a mut Val, ty: &Type, found: &mut Vec<&'a mut Val>) {
    match (val, ty) {
        (val, Type::Bytes) => found.push(val),
        (Val::List(items), Type::List(item_type)) => {
            for item in items {
                find_byte_lists(item, item_type, found);
            }
        }
        (Val::Tuple(items), Type::Tuple(types)) => {
            for (item, item_type) in items.iter_mut().zip(types.iter()) {
                find_byte_lists(item, item_type, found);
            }
        }
        (Val::Record(fields), Type::Record(types)) => {
            for ((_, field), (_, field_type)) in fields.iter_mut().zip(types.iter()) {
                find_byte_lists(field, field_type, found);
            }
        }
        (Val::Option(Some(payload)), _) => find_byte_lists(payload, type_of_case("some", ty), found),
        (Val::Variant(case, Some(payload)), _) => find_byte_lists(payload, type_of_case(case, ty), found),
        (Val::Result(Ok(Some(payload))), _) => find_byte_lists(payload, type_of_case("ok", ty), found),
        (Val::Result(Err(Some(payload))), _) => find_byte_lists(payload, type_of_case("err", ty), found),
        _ => {}
    }
}

/// The length of all the text in `val` that has the type `json`.
pub(super) fn json_bytes(val: &Val, ty: &Type) -> u64 {
    match (val, ty) {
        (Val::String(text), Type::Json) => text.len() as u64,
        (Val::List(items), Type::List(item_type)) => items.iter().map(|item| json_bytes(item, item_type)).sum(),
        (Val::Tuple(items), Type::Tuple(types)) => {
            items.iter().zip(types.iter()).map(|(item, item_type)| json_bytes(item, item_type)).sum()
        }
        (Val::Record(fields), Type::Record(types)) => {
            fields.iter().zip(types.iter()).map(|((_, field), (_, field_type))| json_bytes(field, field_type)).sum()
        }
        (Val::Option(Some(payload)), _) => json_bytes(payload, type_of_case("some", ty)),
        (Val::Variant(case, Some(payload)), _) => json_bytes(payload, type_of_case(case, ty)),
        (Val::Result(Ok(Some(payload))), _) => json_bytes(payload, type_of_case("ok", ty)),
        (Val::Result(Err(Some(payload))), _) => json_bytes(payload, type_of_case("err", ty)),
        _ => 0,
    }
}

/// The type of the payload that `case` has in `ty`.
pub(super) fn type_of_case<'t>(case: &str, ty: &'t Type) -> &'t Type {
    ty.find_part(case).unwrap_or(&Type::Unit)
}

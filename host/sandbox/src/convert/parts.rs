//! Finds the parts of a value that have a certain type.

use stepbox_core::types::Type;
use wasmtime::component::Val;

/// Adds to `found` each part of `val` that has the type `list<u8>`, in whatever form.
pub(crate) fn find_byte_lists<'a>(val: &'a mut Val, ty: &Type, found: &mut Vec<&'a mut Val>) {
    visit_parts(val, ty, &Type::Bytes, &mut |list| found.push(list));
}

/// The length of all the text in `val` that has the type `json`.
pub(super) fn json_bytes(val: &mut Val, ty: &Type) -> u64 {
    let mut total = 0;
    visit_parts(val, ty, &Type::Json, &mut |part| {
        if let Val::String(text) = part {
            total += text.len() as u64;
        }
    });
    total
}

/// Calls `visit` with each part of `val` whose type is `wanted`.
fn visit_parts<'a>(val: &'a mut Val, ty: &Type, wanted: &Type, visit: &mut impl FnMut(&'a mut Val)) {
    if ty == wanted {
        visit(val);
        return;
    }
    let type_of = |case: &str| ty.find_part(case).unwrap_or(&Type::Unit);
    match (val, ty) {
        (Val::List(items), Type::List(item_type)) => {
            for item in items {
                visit_parts(item, item_type, wanted, visit);
            }
        }
        (Val::Tuple(items), Type::Tuple(types)) => {
            for (item, item_type) in items.iter_mut().zip(types.iter()) {
                visit_parts(item, item_type, wanted, visit);
            }
        }
        (Val::Record(fields), Type::Record(types)) => {
            for ((_, field), (_, field_type)) in fields.iter_mut().zip(types.iter()) {
                visit_parts(field, field_type, wanted, visit);
            }
        }
        (Val::Option(Some(payload)), _) => visit_parts(payload, type_of("some"), wanted, visit),
        (Val::Variant(case, Some(payload)), _) => visit_parts(payload, type_of(case), wanted, visit),
        (Val::Result(Ok(Some(payload))), _) => visit_parts(payload, type_of("ok"), wanted, visit),
        (Val::Result(Err(Some(payload))), _) => visit_parts(payload, type_of("err"), wanted, visit),
        _ => {}
    }
}

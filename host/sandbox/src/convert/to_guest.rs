//! Canonical JSON as the values that a guest is given.

use base64::prelude::{BASE64_STANDARD, Engine};
use stepbox_core::blob::Blob;
use stepbox_core::failure::Failure;
use stepbox_core::json::Json;
use stepbox_core::types::{Int, Type};
use stepbox_core::value::{self, untag};
use wasmtime::component::Val;

use super::Payload;

/// What a `list<u8>` becomes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ByteForm {
    /// A value for each byte.
    Values,
    /// It stays the text that it is in JSON, and is copied into the guest later.
    Base64,
}

pub(crate) fn decode_bytes(base64: &Val) -> Option<Vec<u8>> {
    let Val::String(text) = base64 else { return None };
    BASE64_STANDARD.decode(text).ok()
}

pub(crate) fn arguments_do_not_fit() -> Failure {
    Failure::defect("type-mismatch", "the arguments do not fit the function")
}

/// `None` if `value` is not in the canonical form of `ty`.
pub(crate) fn to_val(value: &Json, ty: &Type, bytes: ByteForm) -> Option<Val> {
    Some(match ty {
        Type::Json => Val::String(value.to_string()),
        Type::Unit => return None,
        Type::Bool => Val::Bool(value.as_bool()?),
        Type::Int(int) => to_integer(value, *int)?,
        Type::F32 => Val::Float32(value::to_f32(value::as_float(value)?)),
        Type::F64 => Val::Float64(value::as_float(value)?),
        Type::Char => Val::Char(value.as_str()?.chars().next()?),
        Type::Bytes if bytes == ByteForm::Values => {
            Val::List(BASE64_STANDARD.decode(value.as_str()?).ok()?.into_iter().map(Val::U8).collect())
        }
        Type::String | Type::Bytes => Val::String(value.as_str()?.into()),
        Type::Blob => blob_val(&Blob::from_json(value).ok()?),
        Type::List(item) => Val::List(to_vals(value, std::iter::repeat(&**item), bytes)?),
        Type::Tuple(types) => Val::Tuple(to_vals(value, types.iter(), bytes)?),
        Type::Record(fields) => {
            let fields = fields.iter().map(|(name, ty)| Some((name.clone(), to_val(value.get(name)?, ty, bytes)?)));
            Val::Record(fields.collect::<Option<_>>()?)
        }
        Type::Option(_) if value.is_null() => Val::Option(None),
        Type::Option(inner) if inner.is_option() => Val::Option(to_payload(value.get("some")?, inner, bytes)?),
        Type::Option(inner) => Val::Option(to_payload(value, inner, bytes)?),
        Type::Variant(_) => {
            let (case, payload) = untag(value)?;
            Val::Variant(case.into(), to_payload(payload, ty.find_part(case)?, bytes)?)
        }
        Type::Result(_) => {
            let (case, payload) = untag(value)?;
            let payload = to_payload(payload, ty.find_part(case)?, bytes)?;
            Val::Result(if case == "ok" { Ok(payload) } else { Err(payload) })
        }
        Type::Integer | Type::Time | Type::Duration => return None,
        Type::Enum(_) => Val::Enum(value.as_str()?.into()),
        Type::Flags(_) => {
            let names = value.as_array()?.iter().map(|name| name.as_str().map(String::from));
            Val::Flags(names.collect::<Option<_>>()?)
        }
    })
}

fn blob_val(blob: &Blob) -> Val {
    Val::Record(vec![
        ("digest".into(), Val::String(blob.digest())),
        ("size".into(), Val::U64(blob.size())),
        ("media-type".into(), Val::String(blob.media_type().into())),
    ])
}

fn to_integer(value: &Json, int: Int) -> Option<Val> {
    let integer = value.as_number()?.as_integer()?;
    let val = match int {
        Int::U8 => integer.try_into().map(Val::U8),
        Int::U16 => integer.try_into().map(Val::U16),
        Int::U32 => integer.try_into().map(Val::U32),
        Int::U64 => integer.try_into().map(Val::U64),
        Int::S8 => integer.try_into().map(Val::S8),
        Int::S16 => integer.try_into().map(Val::S16),
        Int::S32 => integer.try_into().map(Val::S32),
        Int::S64 => integer.try_into().map(Val::S64),
    };
    val.ok()
}

fn to_vals<'a>(array: &Json, types: impl Iterator<Item = &'a Type>, bytes: ByteForm) -> Option<Vec<Val>> {
    array.as_array()?.iter().zip(types).map(|(item, ty)| to_val(item, ty, bytes)).collect()
}

fn to_payload(value: &Json, ty: &Type, bytes: ByteForm) -> Option<Payload> {
    if *ty == Type::Unit {
        return Some(None);
    }
    Some(Some(Box::new(to_val(value, ty, bytes)?)))
}

/// How many `Val`s `value` becomes.
pub(crate) fn elements(value: &Json, ty: &Type, bytes: ByteForm) -> u64 {
    let elements = |part: &Json, ty: &Type| elements(part, ty, bytes);
    let in_parts = match (ty, value) {
        // An address and a length.
        (Type::Bytes, _) if bytes == ByteForm::Base64 => 2,
        (Type::Bytes, Json::String(text)) => text.trim_end_matches('=').len() as u64 * 3 / 4,
        (Type::List(ty), Json::Array(items)) => items.iter().map(|item| elements(item, ty)).sum(),
        (Type::Tuple(types), Json::Array(items)) => {
            items.iter().zip(types.iter()).map(|(item, ty)| elements(item, ty)).sum()
        }
        (Type::Record(parts) | Type::Variant(parts) | Type::Result(parts), _) => {
            parts.iter().filter_map(|(name, ty)| Some(elements(value.get(name)?, ty))).sum()
        }
        (Type::Option(inner), _) if inner.is_option() => elements(value.get("some").unwrap_or(value), inner),
        (Type::Option(inner), _) => elements(value, inner),
        _ => 0,
    };
    1 + in_parts
}

//! The values that a guest gives, as canonical JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use stepbox_core::blob::Blob;
use stepbox_core::failure::Failure;
use stepbox_core::json::Json;
use stepbox_core::types::Type;
use stepbox_core::value::{self, tagged};
use wasmtime::component::Val;

use super::Payload;
use super::parts::{json_bytes, type_of_case};

/// `limits.payload` counts compact JSON, so a guest's text may be this many times larger, for its indentation.
const INDENTATION_ALLOWANCE: u64 = 4;

/// wasmtime has checked `val` against the WIT. `ty` adds what that does not say: which text is JSON.
pub(crate) fn from_val(val: Val, ty: &Type, payload_limit: u64) -> Result<Json, Failure> {
    check_json_size(json_bytes(&val, ty), payload_limit)?;
    to_json(val, ty)
}

/// As [`from_val`]. A value that is too large is refused before it is copied.
pub(crate) fn from_borrowed_val(val: &Val, ty: &Type, payload_limit: u64) -> Result<Json, Failure> {
    check_json_size(json_bytes(val, ty), payload_limit)?;
    to_json(val.clone(), ty)
}

/// Refuses JSON text that is far above `limit`, since parsing it takes many times its size.
pub(crate) fn check_json_size(size: u64, limit: u64) -> Result<(), Failure> {
    if size / INDENTATION_ALLOWANCE > limit {
        let message = format!("the guest gave {size} bytes of JSON, and `limits.payload` allows {limit}");
        return Err(Failure::defect("output-too-large", message));
    }
    Ok(())
}

fn to_json(val: Val, ty: &Type) -> Result<Json, Failure> {
    Ok(match (val, ty) {
        (Val::String(text), Type::Json) => Json::parse_lazily(&text).map_err(|why| {
            Failure::defect("invalid-output", format!("the guest gave a `json` value that is not JSON: {why}"))
        })?,
        (Val::String(text) | Val::Enum(text), _) => text.into(),
        (Val::Bool(flag), _) => flag.into(),
        (Val::U8(integer), _) => u64::from(integer).into(),
        (Val::U16(integer), _) => u64::from(integer).into(),
        (Val::U32(integer), _) => u64::from(integer).into(),
        (Val::U64(integer), _) => integer.into(),
        (Val::S8(integer), _) => i64::from(integer).into(),
        (Val::S16(integer), _) => i64::from(integer).into(),
        (Val::S32(integer), _) => i64::from(integer).into(),
        (Val::S64(integer), _) => integer.into(),
        (Val::Float32(float), _) => value::from_f32(float),
        (Val::Float64(float), _) => value::from_f64(float),
        (Val::Char(character), _) => character.to_string().into(),
        (Val::List(items), Type::List(item)) => from_vals(items, std::iter::repeat(&**item))?,
        (Val::List(bytes), _) => from_bytes(&bytes),
        (Val::Tuple(items), Type::Tuple(types)) => from_vals(items, types.iter())?,
        (Val::Record(fields), Type::Blob) => from_blob_val(&fields)?.to_json(),
        (Val::Record(fields), Type::Record(types)) => {
            let fields = fields.into_iter().zip(types.iter());
            fields.map(|((name, val), (_, ty))| Ok((name, to_json(val, ty)?))).collect::<Result<_, Failure>>()?
        }
        (Val::Option(Some(val)), _) if matches!(*val, Val::Option(_)) => from_case("some", Some(val), ty)?,
        (Val::Option(payload), _) => from_payload("some", payload, ty)?,
        (Val::Variant(case, None), _) => case.into(),
        (Val::Variant(case, payload), _) => from_case(&case, payload, ty)?,
        (Val::Result(Ok(payload)), _) => from_case("ok", payload, ty)?,
        (Val::Result(Err(payload)), _) => from_case("err", payload, ty)?,
        (Val::Flags(names), _) => names.into_iter().map(Json::from).collect(),
        _ => return Err(Failure::defect("invalid-output", "the guest gave a value that has no JSON form")),
    })
}

fn from_vals<'a>(items: Vec<Val>, types: impl Iterator<Item = &'a Type>) -> Result<Json, Failure> {
    items.into_iter().zip(types).map(|(val, ty)| to_json(val, ty)).collect()
}

fn from_bytes(items: &[Val]) -> Json {
    let byte = |val: &Val| match val {
        Val::U8(byte) => Some(*byte),
        _ => None,
    };
    let bytes: Vec<u8> = items.iter().filter_map(byte).collect();
    BASE64_STANDARD.encode(bytes).into()
}

/// `{"case": payload}`, for a case of the type `ty`.
fn from_case(case: &str, payload: Payload, ty: &Type) -> Result<Json, Failure> {
    Ok(tagged(case, from_payload(case, payload, ty)?))
}

fn from_payload(case: &str, payload: Payload, ty: &Type) -> Result<Json, Failure> {
    match payload {
        Some(val) => to_json(*val, type_of_case(case, ty)),
        None => Ok(Json::Null),
    }
}

fn from_blob_val(fields: &[(String, Val)]) -> Result<Blob, Failure> {
    let blob = match fields {
        [(_, Val::String(digest)), (_, Val::U64(size)), (_, Val::String(media_type))] => {
            Blob::parse(digest, *size, media_type)
        }
        _ => Err("its type is not the one of `stepbox:host/types`".into()),
    };
    blob.map_err(|why| Failure::defect("invalid-output", format!("the guest gave a `blob` that is none: {why}")))
}

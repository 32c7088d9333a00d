//! Canonical JSON to and from wasmtime's values.

use base64::prelude::{BASE64_STANDARD, Engine};
use stepbox_core::blob::Blob;
use stepbox_core::failure::Failure;
use stepbox_core::json::Json;
use stepbox_core::signature::{Fails, Function};
use stepbox_core::types::{Int, Type};
use stepbox_core::value::{self, tagged, untag};
use wasmtime::component::Val;

/// The payload of a case, an option or a result, as wasmtime holds it.
type Payload = Option<Box<Val>>;

/// `limits.payload` counts compact JSON, so a guest's text may be this many times larger, for its indentation.
const INDENTATION_ALLOWANCE: u64 = 4;

/// `None` if `value` is not in the canonical form of `ty`.
pub(crate) fn to_val(value: &Json, ty: &Type) -> Option<Val> {
    let mut val = to_val_with_base64(value, ty)?;
    let mut lists = Vec::new();
    find_byte_lists(&mut val, ty, &mut lists);
    for list in lists {
        *list = Val::List(decode_bytes(list)?.into_iter().map(Val::U8).collect());
    }
    Some(val)
}

pub(crate) fn decode_bytes(base64: &Val) -> Option<Vec<u8>> {
    let Val::String(text) = base64 else { return None };
    BASE64_STANDARD.decode(text).ok()
}

pub(crate) fn arguments_do_not_fit() -> Failure {
    Failure::defect("type-mismatch", "the arguments do not fit the function")
}

/// As [`to_val`], but each `list<u8>` stays the text that it is in JSON.
pub(crate) fn to_val_with_base64(value: &Json, ty: &Type) -> Option<Val> {
    Some(match ty {
        Type::Json => Val::String(value.to_string()),
        Type::Unit => return None,
        Type::Bool => Val::Bool(value.as_bool()?),
        Type::Int(int) => to_integer(value, *int)?,
        Type::F32 => Val::Float32(value::to_f32(value::as_float(value)?)),
        Type::F64 => Val::Float64(value::as_float(value)?),
        Type::Char => Val::Char(value.as_str()?.chars().next()?),
        Type::String | Type::Bytes => Val::String(value.as_str()?.into()),
        Type::Blob => blob_val(&Blob::from_json(value).ok()?),
        Type::List(item) => Val::List(to_vals(value, std::iter::repeat(&**item))?),
        Type::Tuple(types) => Val::Tuple(to_vals(value, types.iter())?),
        Type::Record(fields) => {
            let fields =
                fields.iter().map(|(name, ty)| Some((name.clone(), to_val_with_base64(value.get(name)?, ty)?)));
            Val::Record(fields.collect::<Option<_>>()?)
        }
        Type::Option(_) if value.is_null() => Val::Option(None),
        Type::Option(inner) if inner.is_option() => Val::Option(to_payload(value.get("some")?, inner)?),
        Type::Option(inner) => Val::Option(to_payload(value, inner)?),
        Type::Variant(_) => {
            let (case, payload) = untag(value)?;
            Val::Variant(case.into(), to_payload(payload, ty.find_part(case)?)?)
        }
        Type::Result(_) => {
            let (case, payload) = untag(value)?;
            let payload = to_payload(payload, ty.find_part(case)?)?;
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

fn from_blob_val(fields: &[(String, Val)]) -> Result<Blob, Failure> {
    let blob = match fields {
        [(_, Val::String(digest)), (_, Val::U64(size)), (_, Val::String(media_type))] => {
            Blob::parse(digest, *size, media_type)
        }
        _ => Err("its type is not the one of `stepbox:host/types`".into()),
    };
    blob.map_err(|why| Failure::defect("invalid-output", format!("the guest gave a `blob` that is none: {why}")))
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

fn to_vals<'a>(array: &Json, types: impl Iterator<Item = &'a Type>) -> Option<Vec<Val>> {
    array.as_array()?.iter().zip(types).map(|(item, ty)| to_val_with_base64(item, ty)).collect()
}

fn to_payload(value: &Json, ty: &Type) -> Option<Payload> {
    if *ty == Type::Unit {
        return Some(None);
    }
    Some(Some(Box::new(to_val_with_base64(value, ty)?)))
}

/// wasmtime has checked `val` against the WIT. `ty` adds what that does not say: which text is JSON.
pub(crate) fn from_val(val: Val, ty: &Type) -> Result<Json, Failure> {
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
            fields.map(|((name, val), (_, ty))| Ok((name, from_val(val, ty)?))).collect::<Result<_, Failure>>()?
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
    items.into_iter().zip(types).map(|(val, ty)| from_val(val, ty)).collect()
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
        Some(val) => from_val(*val, ty.find_part(case).unwrap_or(&Type::Unit)),
        None => Ok(Json::Null),
    }
}

/// What a function's return value means: its output, or its own failure. The outer error is the host's.
pub(crate) fn returned(val: Option<Val>, function: &Function, limit: u64) -> Result<Result<Json, Failure>, Failure> {
    let to_json = |val: Option<Val>, ty: &Type| {
        let Some(val) = val else { return Ok(Json::Null) };
        check_json(&val, ty, limit)?;
        from_val(val, ty)
    };
    match (val, &function.fails) {
        (Some(Val::Result(Ok(output))), _) => Ok(Ok(to_json(output.map(|val| *val), &function.output)?)),
        (Some(Val::Result(Err(error))), Fails::With(ty)) => {
            Ok(Err(unclassified_failure(&to_json(error.map(|val| *val), ty)?, ty)))
        }
        (Some(Val::Result(Err(error))), _) => match error.and_then(|val| classified_failure(*val)) {
            Some(failure) => Ok(Err(failure)),
            None => Err(Failure::defect(
                "invalid-output",
                "the guest's `failure` type is not the one of `stepbox:host/types`",
            )),
        },
        (output, _) => Ok(Ok(to_json(output, &function.output)?)),
    }
}

/// `None` if `val` is no value of `stepbox:host/types.failure`.
fn classified_failure(val: Val) -> Option<Failure> {
    let Val::Record(fields) = val else { return None };
    let [Val::Enum(class), Val::String(code), Val::String(message), Val::Option(detail), Val::Option(wait)] =
        <[(String, Val); 5]>::try_from(fields).ok()?.map(|(_, val)| val)
    else {
        return None;
    };
    let mut failure = Failure::new(class.parse().ok()?, code, message);
    if let Some(Val::String(detail)) = detail.map(|val| *val) {
        failure = failure.with_detail(detail);
    }
    if let Some(Val::U32(ms)) = wait.as_deref() {
        failure.retry_after_ms = Some(*ms);
    }
    Some(failure)
}

/// `failure` as a value of `stepbox:host/types.failure`.
pub(crate) fn failure_val(failure: Failure) -> Val {
    let fields = [
        ("kind", Val::Enum(failure.class.to_string())),
        ("code", Val::String(failure.code)),
        ("message", Val::String(failure.message)),
        ("detail", Val::Option(failure.detail.map(|detail| Val::String(detail).into()))),
        ("retry-after-ms", Val::Option(failure.retry_after_ms.map(|ms| Val::U32(ms).into()))),
    ];
    Val::Record(fields.map(|(name, val)| (name.into(), val)).into())
}

/// An error of a type that someone else owns. If it has cases, the case is the failure's code.
fn unclassified_failure(error: &Json, ty: &Type) -> Failure {
    let has_cases = matches!(ty, Type::Enum(_) | Type::Variant(_));
    match untag(error) {
        Some((case, Json::Null)) if has_cases => Failure::temporary(case, case),
        Some((case, payload)) if has_cases => Failure::temporary(case, format!("{case}: {}", message_of(payload))),
        _ if error.is_null() => Failure::temporary("error", "the function returned an error"),
        _ => Failure::temporary("error", message_of(error)),
    }
}

/// The error's own `message` if it has one, or else all of it.
fn message_of(error: &Json) -> String {
    error["message"].as_str().map_or_else(|| value::print(error), String::from)
}

/// Adds to `found` each part of `val` that has the type `list<u8>`, in whatever form.
pub(crate) fn find_byte_lists<'a>(val: &'a mut Val, ty: &Type, found: &mut Vec<&'a mut Val>) {
    if *ty == Type::Bytes {
        found.push(val);
        return;
    }
    let mut in_part = |part: &'a mut Val, ty: &Type| find_byte_lists(part, ty, found);
    let type_of = |case: &str| ty.find_part(case).unwrap_or(&Type::Unit);
    match (val, ty) {
        (Val::List(items), Type::List(item)) => items.iter_mut().for_each(|val| in_part(val, item)),
        (Val::Tuple(items), Type::Tuple(types)) => {
            items.iter_mut().zip(types.iter()).for_each(|(val, ty)| in_part(val, ty))
        }
        (Val::Record(fields), Type::Record(types)) => {
            fields.iter_mut().zip(types.iter()).for_each(|((_, val), (_, ty))| in_part(val, ty));
        }
        (Val::Option(Some(payload)), _) => in_part(payload, type_of("some")),
        (Val::Variant(case, Some(payload)), _) => in_part(payload, type_of(case)),
        (Val::Result(Ok(Some(payload))), _) => in_part(payload, type_of("ok")),
        (Val::Result(Err(Some(payload))), _) => in_part(payload, type_of("err")),
        _ => {}
    }
}

/// The lists of bytes in what `function` has returned.
pub(crate) fn returned_byte_lists<'a>(val: Option<&'a mut Val>, function: &Function) -> Vec<&'a mut Val> {
    let mut found = Vec::new();
    match (val, &function.fails) {
        (Some(Val::Result(Ok(Some(output)))), _) => find_byte_lists(output, &function.output, &mut found),
        (Some(Val::Result(Err(Some(error)))), Fails::With(ty)) => find_byte_lists(error, ty, &mut found),
        (Some(Val::Result(_)) | None, _) => {}
        (Some(output), _) => find_byte_lists(output, &function.output, &mut found),
    }
    found
}

/// How many `Val`s `value` becomes, for a component that `copies_bytes` or else takes each as a value.
pub(crate) fn elements(value: &Json, ty: &Type, copies_bytes: bool) -> u64 {
    let elements = |part: &Json, ty: &Type| elements(part, ty, copies_bytes);
    let in_parts = match (ty, value) {
        (Type::Bytes, _) if copies_bytes => 2,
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

/// Refuses a value whose `json` parts are far above `limit`, since parsing them takes many times their size.
pub(crate) fn check_json(val: &Val, ty: &Type, limit: u64) -> Result<(), Failure> {
    check_json_size(json_bytes(val, ty) as u64, limit)
}

pub(crate) fn check_json_size(size: u64, limit: u64) -> Result<(), Failure> {
    if size / INDENTATION_ALLOWANCE > limit {
        let message = format!("the guest gave {size} bytes of JSON, and `limits.payload` allows {limit}");
        return Err(Failure::defect("output-too-large", message));
    }
    Ok(())
}

/// The length of all the text in `val` that has the type `json`.
fn json_bytes(val: &Val, ty: &Type) -> usize {
    let in_case = |case: &str, payload: &Val| ty.find_part(case).map_or(0, |ty| json_bytes(payload, ty));
    match (val, ty) {
        (Val::String(text), Type::Json) => text.len(),
        (Val::List(items), Type::List(item)) => items.iter().map(|val| json_bytes(val, item)).sum(),
        (Val::Tuple(items), Type::Tuple(types)) => {
            items.iter().zip(types.iter()).map(|(val, ty)| json_bytes(val, ty)).sum()
        }
        (Val::Record(fields), Type::Record(types)) => {
            fields.iter().zip(types.iter()).map(|((_, val), (_, ty))| json_bytes(val, ty)).sum()
        }
        (Val::Option(Some(payload)), _) => in_case("some", payload),
        (Val::Variant(case, Some(payload)), _) => in_case(case, payload),
        (Val::Result(Ok(Some(payload))), _) => in_case("ok", payload),
        (Val::Result(Err(Some(payload))), _) => in_case("err", payload),
        _ => 0,
    }
}

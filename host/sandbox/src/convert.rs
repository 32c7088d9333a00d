//! Canonical JSON to and from wasmtime's values.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use stepbox_core::failure::Failure;
use stepbox_core::signature::{Fails, Function};
use stepbox_core::types::{Int, Type};
use stepbox_core::value::{self, tagged, untag};
use wasmtime::component::Val;

/// `None` if `value` is not in the canonical form of `ty`.
pub(crate) fn to_val(value: &Value, ty: &Type) -> Option<Val> {
    let payload = |value: &Value, ty: &Type| {
        if *ty == Type::Unit { Some(None) } else { to_val(value, ty).map(|val| Some(Box::new(val))) }
    };
    let case = |cases: &[(String, Type)]| {
        let (name, value) = untag(value)?;
        Some((name, payload(value, &cases.iter().find(|(case, _)| case == name)?.1)?))
    };
    Some(match ty {
        Type::Json => Val::String(value.to_string()),
        Type::Unit => return None,
        Type::Bool => Val::Bool(value.as_bool()?),
        Type::Int(Int::U8) => Val::U8(value.as_u64()?.try_into().ok()?),
        Type::Int(Int::U16) => Val::U16(value.as_u64()?.try_into().ok()?),
        Type::Int(Int::U32) => Val::U32(value.as_u64()?.try_into().ok()?),
        Type::Int(Int::U64) => Val::U64(value.as_u64()?),
        Type::Int(Int::S8) => Val::S8(value.as_i64()?.try_into().ok()?),
        Type::Int(Int::S16) => Val::S16(value.as_i64()?.try_into().ok()?),
        Type::Int(Int::S32) => Val::S32(value.as_i64()?.try_into().ok()?),
        Type::Int(Int::S64) => Val::S64(value.as_i64()?),
        Type::F32 => Val::Float32(value::to_f32(value::as_float(value)?)),
        Type::F64 => Val::Float64(value::as_float(value)?),
        Type::Char => Val::Char(value.as_str()?.chars().next()?),
        Type::String => Val::String(value.as_str()?.into()),
        Type::Bytes => Val::List(BASE64_STANDARD.decode(value.as_str()?).ok()?.into_iter().map(Val::U8).collect()),
        Type::List(item) => {
            Val::List(value.as_array()?.iter().map(|value| to_val(value, item)).collect::<Option<_>>()?)
        }
        Type::Tuple(types) => {
            Val::Tuple(value.as_array()?.iter().zip(types.iter()).map(|(v, ty)| to_val(v, ty)).collect::<Option<_>>()?)
        }
        Type::Record(fields) => Val::Record(
            fields
                .iter()
                .map(|(name, ty)| Some((name.clone(), to_val(value.get(name)?, ty)?)))
                .collect::<Option<_>>()?,
        ),
        Type::Option(_) if value.is_null() => Val::Option(None),
        Type::Option(inner) if matches!(**inner, Type::Option(_)) => Val::Option(payload(value.get("some")?, inner)?),
        Type::Option(inner) => Val::Option(payload(value, inner)?),
        Type::Variant(cases) => case(cases).map(|(name, payload)| Val::Variant(name.into(), payload))?,
        Type::Result(cases) => {
            case(cases).map(|(name, payload)| Val::Result(if name == "ok" { Ok(payload) } else { Err(payload) }))?
        }
        Type::Enum(_) => Val::Enum(value.as_str()?.into()),
        Type::Flags(_) => {
            Val::Flags(value.as_array()?.iter().map(|name| name.as_str().map(String::from)).collect::<Option<_>>()?)
        }
    })
}

/// wasmtime has checked `val` against the WIT. `ty` adds what that does not say: which text is JSON.
pub(crate) fn from_val(val: Val, ty: &Type) -> Result<Value, Failure> {
    let part = |name: &str| ty.part(name).unwrap_or(Type::Unit);
    let payload = |val: Option<Box<Val>>, name: &str| val.map_or(Ok(Value::Null), |val| from_val(*val, &part(name)));
    Ok(match (val, ty) {
        (Val::String(text), Type::Json) => serde_json::from_str(&text).map_err(|why| {
            Failure::defect("invalid-output", format!("the guest gave a `json` value that is not JSON: {why}"))
        })?,
        (Val::String(text) | Val::Enum(text), _) => text.into(),
        (Val::Bool(flag), _) => flag.into(),
        (Val::U8(n), _) => n.into(),
        (Val::U16(n), _) => n.into(),
        (Val::U32(n), _) => n.into(),
        (Val::U64(n), _) => n.into(),
        (Val::S8(n), _) => n.into(),
        (Val::S16(n), _) => n.into(),
        (Val::S32(n), _) => n.into(),
        (Val::S64(n), _) => n.into(),
        (Val::Float32(n), _) => value::from_f32(n),
        (Val::Float64(n), _) => value::from_f64(n),
        (Val::Char(c), _) => c.to_string().into(),
        (Val::List(items), Type::List(item)) => {
            items.into_iter().map(|val| from_val(val, item)).collect::<Result<_, _>>()?
        }
        (Val::List(items), _) => {
            let bytes: Vec<u8> =
                items.iter().filter_map(|val| if let Val::U8(byte) = val { Some(*byte) } else { None }).collect();
            BASE64_STANDARD.encode(bytes).into()
        }
        (Val::Tuple(items), Type::Tuple(types)) => {
            items.into_iter().zip(types.iter()).map(|(val, ty)| from_val(val, ty)).collect::<Result<_, _>>()?
        }
        (Val::Record(fields), Type::Record(types)) => fields
            .into_iter()
            .zip(types.iter())
            .map(|((name, val), (_, ty))| Ok((name, from_val(val, ty)?)))
            .collect::<Result<_, _>>()?,
        (Val::Option(Some(val)), _) if matches!(*val, Val::Option(_)) => {
            tagged("some".into(), payload(Some(val), "some")?)
        }
        (Val::Option(val), _) => payload(val, "some")?,
        (Val::Variant(case, None), _) => case.into(),
        (Val::Variant(case, val), _) => payload(val, &case).map(|payload| tagged(case, payload))?,
        (Val::Result(Ok(val)), _) => tagged("ok".into(), payload(val, "ok")?),
        (Val::Result(Err(val)), _) => tagged("err".into(), payload(val, "err")?),
        (Val::Flags(names), _) => names.into(),
        _ => return Err(Failure::defect("invalid-output", "the guest gave a value that has no JSON form")),
    })
}

/// What a function's return value means: its output, or its own failure. The outer error is the host's.
pub(crate) fn returned(val: Option<Val>, function: &Function, limit: u64) -> Result<Result<Value, Failure>, Failure> {
    let json = |val: Option<Box<Val>>, ty| {
        val.map_or(Ok(Value::Null), |val| check_json(&val, ty, limit).and_then(|()| from_val(*val, ty)))
    };
    Ok(match (val, &function.fails) {
        (Some(Val::Result(Ok(val))), _) => Ok(json(val, &function.output)?),
        (Some(Val::Result(Err(val))), Fails::With(ty)) => Err(unclassified(&json(val, ty)?, ty)),
        (Some(Val::Result(Err(val))), _) => Err(val.and_then(|val| classified(*val)).ok_or_else(|| {
            Failure::defect("invalid-output", "the guest's `failure` type is not the one of `stepbox:host/types`")
        })?),
        (val, _) => Ok(json(val.map(Box::new), &function.output)?),
    })
}

fn classified(val: Val) -> Option<Failure> {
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

/// An error of a type that someone else owns.
fn unclassified(error: &Value, ty: &Type) -> Failure {
    let words =
        |value: &Value| value::print(value.get("message").filter(|message| message.is_string()).unwrap_or(value));
    match untag(error).filter(|_| matches!(ty, Type::Enum(_) | Type::Variant(_))) {
        Some((case, Value::Null)) => Failure::temporary(case, case),
        Some((case, payload)) => Failure::temporary(case, format!("{case}: {}", words(payload))),
        None if error.is_null() => Failure::temporary("error", "the function returned an error"),
        None => Failure::temporary("error", words(error)),
    }
}

/// How many `Val`s `value` becomes.
pub(crate) fn elements(value: &Value, ty: &Type) -> u64 {
    let parts = |parts: &mut dyn Iterator<Item = (Option<&Value>, &Type)>| {
        parts.filter_map(|(value, ty)| Some(elements(value?, ty))).sum()
    };
    1 + match (ty, value) {
        (Type::Bytes, Value::String(text)) => text.trim_end_matches('=').len() as u64 * 3 / 4,
        (Type::List(item), Value::Array(items)) => parts(&mut items.iter().map(|value| (Some(value), &**item))),
        (Type::Tuple(types), Value::Array(items)) => parts(&mut items.iter().map(Some).zip(types.iter())),
        (Type::Record(fields) | Type::Variant(fields) | Type::Result(fields), _) => {
            parts(&mut fields.iter().map(|(name, ty)| (value.get(name), ty)))
        }
        (Type::Option(inner), _) => {
            elements(value.get("some").filter(|_| matches!(**inner, Type::Option(_))).unwrap_or(value), inner)
        }
        _ => 0,
    }
}

/// Refuses a value whose `json` parts are far above `limit`, since parsing them takes many times their size.
pub(crate) fn check_json(val: &Val, ty: &Type, limit: u64) -> Result<(), Failure> {
    fn bytes(val: &Val, ty: &Type) -> usize {
        let part = |val: &Val, name: &str| ty.part(name).map_or(0, |ty| bytes(val, &ty));
        match (val, ty) {
            (Val::String(text), Type::Json) => text.len(),
            (Val::List(items), Type::List(item)) => items.iter().map(|val| bytes(val, item)).sum(),
            (Val::Tuple(items), Type::Tuple(types)) => {
                items.iter().zip(types.iter()).map(|(val, ty)| bytes(val, ty)).sum()
            }
            (Val::Record(fields), Type::Record(types)) => {
                fields.iter().zip(types.iter()).map(|((_, val), (_, ty))| bytes(val, ty)).sum()
            }
            (Val::Option(Some(val)), _) => part(val, "some"),
            (Val::Variant(case, Some(val)), _) => part(val, case),
            (Val::Result(Ok(Some(val))), _) => part(val, "ok"),
            (Val::Result(Err(Some(val))), _) => part(val, "err"),
            _ => 0,
        }
    }
    // The limit counts compact JSON, so there is room here for indentation.
    match bytes(val, ty) as u64 {
        size if size / 4 > limit => Err(Failure::defect(
            "output-too-large",
            format!("the guest gave {size} bytes of JSON, and `limits.payload` allows {limit}"),
        )),
        _ => Ok(()),
    }
}

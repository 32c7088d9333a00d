//! What a function has returned, as its output or its failure.

use stepbox_core::failure::Failure;
use stepbox_core::json::Json;
use stepbox_core::signature::{Fails, Function};
use stepbox_core::types::Type;
use stepbox_core::value::{self, untag};
use wasmtime::component::Val;

use super::{find_byte_lists, from_val};

/// What a function's return value means: its output, or its own failure. The outer error is the host's.
pub(crate) fn returned(val: Option<Val>, function: &Function, limit: u64) -> Result<Result<Json, Failure>, Failure> {
    let to_json = |val: Option<Val>, ty: &Type| val.map_or(Ok(Json::Null), |val| from_val(val, ty, limit));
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

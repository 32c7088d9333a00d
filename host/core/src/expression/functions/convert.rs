//! Conversions between types, and encodings.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

use super::numbers::{float, integer, to_integer};
use super::{Args, Function, Param, gives};
use crate::expression::fault::{Fault, Outcome};
use crate::json::Json;
use crate::text::quote;
use crate::types::Type;
use crate::value::{self, describe};

/// The most memory that a value takes for each bracket, comma or colon in its JSON.
const BYTES_PER_JSON_PART: u64 = 128;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("int", &[Param::Number], gives::integer, int).fallible(),
    Function::new("int", &[Param::Text], gives::integer, int).fallible(),
    Function::new("int", &[Param::KnownTime], gives::integer, |args| Ok(args.time(0)?.as_second().into())),
    Function::new("uint", &[Param::Number], gives::integer, uint).fallible(),
    Function::new("uint", &[Param::Text], gives::integer, uint).fallible(),
    Function::new("double", &[Param::Number], gives::float, double),
    Function::new("double", &[Param::Text], gives::float, double).fallible(),
    Function::new("bool", &[Param::Bool], gives::bool, boolean),
    Function::new("bool", &[Param::Text], gives::bool, boolean).fallible(),
    Function::new("string", &[Param::KnownBytes], gives::text, decode_utf8).fallible(),
    Function::new("string", &[Param::Any], gives::text, |args| print(args, value::print)),
    Function::new("bytes", &[Param::Text], gives::bytes, encode_text),
    Function::new("bytes", &[Param::KnownBytes], gives::bytes, unchanged),
    Function::new("+", &[Param::KnownBytes, Param::KnownBytes], gives::bytes, concatenate_bytes),
    Function::new("dyn", &[Param::Any], gives::json, unchanged),
    Function::new("case", &[Param::Cases], type_of_case, case),
    Function::new("json.encode", &[Param::Any], gives::text, |args| print(args, Json::to_string)),
    Function::new("json.decode", &[Param::Text], gives::json, decode_json).fallible(),
    Function::new("base64.encode", &[Param::Text], gives::text, encode_text),
    // Bytes are held as base64 text.
    Function::new("base64.encode", &[Param::KnownBytes], gives::text, unchanged),
    Function::new("base64.decode", &[Param::Text], gives::bytes, decode_base64).fallible(),
    Function::new("sha256", &[Param::Text], gives::text, |args| sha256(args, args.text(0)?.as_bytes())),
    Function::new("sha256", &[Param::KnownBytes], gives::text, |args| sha256(args, &args.bytes(0)?)),
];

fn unchanged(args: Args<'_>) -> Outcome {
    Ok(args.values[0].clone())
}

fn int(args: Args<'_>) -> Outcome {
    if args.values[0].as_str().is_none() {
        return to_integer(args, f64::trunc);
    }
    let text = args.text(0)?;
    text.parse().map_or_else(|_| Fault::bad_value(format!("{} is not an integer", quote(text))), integer)
}

fn uint(args: Args<'_>) -> Outcome {
    let whole = int(args)?;
    if whole.as_u64().is_none() {
        return Fault::bad_value(format!("{} is negative", describe(&args.values[0])));
    }
    Ok(whole)
}

fn double(args: Args<'_>) -> Outcome {
    if args.values[0].as_str().is_none() {
        return float(args.number(0)?.to_f64());
    }
    let text = args.text(0)?;
    text.parse().map_or_else(|_| Fault::bad_value(format!("{} is not a number", quote(text))), float)
}

fn boolean(args: Args<'_>) -> Outcome {
    match args.values[0].as_str() {
        None => args.bool(0).map(Json::from),
        Some("1" | "t" | "true" | "TRUE" | "True") => Ok(true.into()),
        Some("0" | "f" | "false" | "FALSE" | "False") => Ok(false.into()),
        Some(text) => Fault::bad_value(format!("{} is neither `true` nor `false`", quote(text))),
    }
}

fn print(args: Args<'_>, print: fn(&Json) -> String) -> Outcome {
    let value = &args.values[0];
    args.budget.walk(value)?;
    args.budget.build(value.size())?;
    Ok(print(value).into())
}

fn decode_utf8(args: Args<'_>) -> Outcome {
    match String::from_utf8(args.bytes(0)?) {
        Ok(text) => args.budget.text(text),
        Err(why) => Fault::bad_value(format!("the bytes are not UTF-8: {why}")),
    }
}

fn encode_text(args: Args<'_>) -> Outcome {
    args.budget.text(BASE64_STANDARD.encode(args.text(0)?))
}

fn concatenate_bytes(args: Args<'_>) -> Outcome {
    args.budget.text(BASE64_STANDARD.encode([args.bytes(0)?, args.bytes(1)?].concat()))
}

/// It takes the standard and the URL-safe alphabet, with or without padding.
fn decode_base64(args: Args<'_>) -> Outcome {
    let text = args.text(0)?;
    let alphabet = if text.contains(['-', '_']) { &base64::alphabet::URL_SAFE } else { &base64::alphabet::STANDARD };
    let config = GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    match GeneralPurpose::new(alphabet, config).decode(text) {
        Ok(bytes) => args.budget.text(BASE64_STANDARD.encode(bytes)),
        Err(error) => {
            Fault::bad_value(format!("{} is not base64: {}", quote(text), value::base64_problem(text, &error)))
        }
    }
}

fn decode_json(args: Args<'_>) -> Outcome {
    let text = args.text(0)?;
    let parts = text.bytes().filter(|byte| b"[{,:".contains(byte)).count() as u64;
    args.budget.build(text.len() as u64 + parts * BYTES_PER_JSON_PART)?;
    match text.parse::<Json>() {
        Ok(value) => Ok(value),
        Err(why) => Fault::bad_value(format!("{} is not JSON: {why}", quote(text))),
    }
}

fn sha256(args: Args<'_>, bytes: &[u8]) -> Outcome {
    args.budget.work(10 + bytes.len() as u64 / 8)?;
    args.budget.text(hex::encode(Sha256::digest(bytes)))
}

fn type_of_case(args: &[Type]) -> Type {
    args[0].cases().map_or(Type::String, |cases| Type::Enum(cases.into_iter().map(String::from).collect()))
}

fn case(args: Args<'_>) -> Outcome {
    match value::untag(&args.values[0]) {
        Some((case, _)) => args.budget.text(case),
        None => Fault::wrong_type("a variant", &args.values[0]),
    }
}

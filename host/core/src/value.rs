//! JSON values: checking them against a type, and measuring them.

use std::{fmt, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use crate::text::{quote, suggest};
use crate::types::{Int, Type};

/// How deep a value may nest. It leaves room for the documents that carry values, which are read up to 128 deep.
pub const MAX_DEPTH: usize = 100;
/// Each becomes a `null`, so without a limit a small value could grow vast.
const MAX_ABSENT: usize = 250_000;

/// Where and why a value does not fit a type.
#[derive(Debug, Clone, PartialEq)]
pub struct Mismatch {
    path: Vec<String>,
    problem: String,
}

impl Mismatch {
    fn new(problem: String) -> Self {
        Self { path: Vec::new(), problem }
    }

    fn under(mut self, part: impl ToString) -> Self {
        self.path.insert(0, part.to_string());
        self
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "at {}: ", quote(&self.path.join(".")))?;
        }
        f.write_str(&self.problem)
    }
}

/// Checks `value` against `ty`, and returns its one canonical form, which is also what a guest's output has.
pub fn conform(value: Value, ty: &Type) -> Result<Value, Mismatch> {
    if !nests_within(&value, MAX_DEPTH) {
        return Err(Mismatch::new(format!("values nest at most {MAX_DEPTH} deep")));
    }
    fit(value, ty, &mut 0)
}

/// `nulls` counts the absent fields that have been filled in.
fn fit(value: Value, ty: &Type, nulls: &mut usize) -> Result<Value, Mismatch> {
    match (ty, value) {
        (Type::Json, value) => Ok(value),
        (Type::Unit | Type::Option(_), Value::Null) => Ok(Value::Null),
        (Type::Bool, value @ Value::Bool(_)) | (Type::String, value @ Value::String(_)) => Ok(value),
        (Type::Char, Value::String(text)) if text.chars().count() == 1 => Ok(text.into()),
        (Type::Int(int), value) => integer(&value, *int),
        (Type::F32 | Type::F64, value) => float(&value, ty),
        (Type::Bytes, Value::String(text)) => match BASE64_STANDARD.decode(&text) {
            Ok(_) => Ok(text.into()),
            Err(_) => Err(Mismatch::new(format!("expected bytes as base64 text, found {}", quote(&text)))),
        },
        (Type::Bytes, Value::Array(items)) => {
            let bytes = each(items, std::iter::repeat(&Type::Int(Int::U8)), nulls)?;
            Ok(BASE64_STANDARD
                .encode(bytes.iter().filter_map(Value::as_u64).map(|b| b as u8).collect::<Vec<_>>())
                .into())
        }
        (Type::List(item), Value::Array(items)) => each(items, std::iter::repeat(&**item), nulls).map(Value::Array),
        (Type::Tuple(types), Value::Array(items)) if types.len() == items.len() => {
            each(items, types.iter(), nulls).map(Value::Array)
        }
        (Type::Option(inner), value) if matches!(**inner, Type::Option(_)) => {
            variant(value, &[("some".into(), (**inner).clone())], nulls)
        }
        (Type::Option(inner), value) => fit(value, inner, nulls),
        (Type::Record(fields), Value::Object(given)) => record(given, fields, nulls),
        (Type::Variant(cases), value) => variant(value, cases, nulls),
        (Type::Result(cases), value) => variant(value, cases, nulls).map(|value| match value {
            Value::String(case) => tagged(case, Value::Null),
            value => value,
        }),
        (Type::Enum(names), Value::String(name)) => known(&name, names.iter()).map(|()| name.into()),
        (Type::Flags(names), Value::Array(items)) if items.iter().all(Value::is_string) => {
            items.iter().filter_map(Value::as_str).try_for_each(|name| known(name, names.iter()))?;
            Ok(names.iter().filter(|name| items.iter().any(|item| item == *name)).cloned().collect())
        }
        (ty, value) => Err(expected(ty, &value)),
    }
}

fn expected(ty: &Type, found: &Value) -> Mismatch {
    Mismatch::new(format!("expected {}, found {}", quote(&ty.to_string()), describe(found)))
}

/// A few words on a value, for a message.
pub fn describe(value: &Value) -> String {
    match value {
        Value::Null => "null".into(),
        Value::Bool(flag) => format!("`{flag}`"),
        Value::Number(number) => format!("the number `{number}`"),
        Value::String(text) => format!("the text {}", quote(text)),
        Value::Array(items) => format!("a list of {}", items.len()),
        Value::Object(_) => "a map".into(),
    }
}

fn known<'a>(name: &str, names: impl Iterator<Item = &'a String> + Clone) -> Result<(), Mismatch> {
    if names.clone().any(|known| known == name) {
        return Ok(());
    }
    Err(Mismatch::new(format!("{} is not known; {}", quote(name), suggest(name, names))))
}

fn each<'a>(
    items: Vec<Value>,
    types: impl Iterator<Item = &'a Type>,
    nulls: &mut usize,
) -> Result<Vec<Value>, Mismatch> {
    let pairs = items.into_iter().zip(types).enumerate();
    pairs.map(|(index, (item, ty))| fit(item, ty, nulls).map_err(|e| e.under(index))).collect()
}

fn integer(value: &Value, int: Int) -> Result<Value, Mismatch> {
    // Past 2^53 a float may already have lost digits.
    let exact = |float: &f64| float.fract() == 0.0 && float.abs() < 2f64.powi(53);
    let whole = match value {
        Value::Number(number) => number.as_i128().or_else(|| number.as_f64().filter(exact).map(|float| float as i128)),
        Value::String(text) if matches!(int, Int::U64 | Int::S64) => text.parse().ok(),
        _ => None,
    };
    match whole {
        Some(whole) if int.range().contains(&whole) => {
            Ok(u64::try_from(whole).map_or((whole as i64).into(), Value::from))
        }
        Some(whole) => {
            let (low, high) = int.range().into_inner();
            Err(Mismatch::new(format!("`{whole}` is out of range for `{int}`, which holds {low} to {high}")))
        }
        None => Err(expected(&Type::Int(int), value)),
    }
}

fn float(value: &Value, ty: &Type) -> Result<Value, Mismatch> {
    let number = as_float(value).ok_or_else(|| expected(ty, value))?;
    match ty {
        Type::F32 if number.is_finite() && (number as f32).is_infinite() => {
            Err(Mismatch::new(format!("`{value}` is out of range for `f32`")))
        }
        Type::F32 => Ok(from_f32(to_f32(number))),
        _ => Ok(from_f64(number)),
    }
}

/// A number, or the text for NaN or an infinity.
pub fn as_float(value: &Value) -> Option<f64> {
    let special = |text: &str| text.parse().ok().filter(|n: &f64| !n.is_finite() && !text.contains(char::is_numeric));
    value.as_f64().or_else(|| special(value.as_str()?))
}

pub fn from_f64(number: f64) -> Value {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        number if number.is_nan() => "NaN".into(),
        number => number.into(),
    }
}

/// Rounds the digits once, so that it undoes [`from_f32`] exactly.
pub fn to_f32(number: f64) -> f32 {
    number.to_string().parse().unwrap_or(number as f32)
}

/// Keeps the shortest digits of the `f32`, so that 0.1 does not show as 0.10000000149.
pub fn from_f32(number: f32) -> Value {
    from_f64(number.to_string().parse().unwrap_or(number.into()))
}

fn record(mut given: Map<String, Value>, fields: &[(String, Type)], nulls: &mut usize) -> Result<Value, Mismatch> {
    let values: Vec<_> = fields.iter().map(|(name, _)| given.swap_remove_entry(name)).collect();
    if let Some(extra) = given.keys().next() {
        known(extra, fields.iter().map(|(name, _)| name))?;
    }
    for ((name, ty), value) in fields.iter().zip(values) {
        match value {
            Some((key, value)) => given.insert(key, fit(value, ty, nulls).map_err(|e| e.under(name))?),
            None if *nulls == MAX_ABSENT => {
                return Err(Mismatch::new(format!("a value may leave out at most {MAX_ABSENT} optional fields")));
            }
            None if matches!(ty, Type::Option(_)) => {
                *nulls += 1;
                given.insert(name.clone(), Value::Null)
            }
            None => return Err(Mismatch::new(format!("`{name}` is missing; expected {}", quote(&ty.to_string())))),
        };
    }
    Ok(given.into())
}

fn variant(value: Value, cases: &[(String, Type)], nulls: &mut usize) -> Result<Value, Mismatch> {
    let Some((name, payload)) = untag(&value) else {
        return Err(expected(&Type::Variant(cases.into()), &value));
    };
    known(name, cases.iter().map(|(name, _)| name))?;
    let ty = cases.iter().find(|(case, _)| case == name).map_or(&Type::Unit, |(_, ty)| ty);
    let payload = fit(payload.clone(), ty, nulls).map_err(|e| e.under(name))?;
    Ok(if *ty == Type::Unit { name.into() } else { tagged(name.into(), payload) })
}

/// `{"case": payload}`.
pub fn tagged(case: String, payload: Value) -> Value {
    Value::Object(Map::from_iter([(case, payload)]))
}

/// The case and payload of `"case"` or `{"case": payload}`.
pub fn untag(value: &Value) -> Option<(&str, &Value)> {
    match value {
        Value::String(case) => Some((case, &Value::Null)),
        Value::Object(map) if map.len() == 1 => map.iter().next().map(|(case, payload)| (case.as_str(), payload)),
        _ => None,
    }
}

/// Whether `value` has at most `depth` levels of lists and maps.
pub fn nests_within(value: &Value, depth: usize) -> bool {
    match value {
        Value::Array(items) => depth > 0 && items.iter().all(|item| nests_within(item, depth - 1)),
        Value::Object(map) => depth > 0 && map.values().all(|item| nests_within(item, depth - 1)),
        _ => true,
    }
}

/// The length of `value` as compact JSON, which is what size limits count.
pub fn size(value: &Value) -> u64 {
    struct Counter(u64);
    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len() as u64;
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).map_or(u64::MAX, |()| counter.0)
}

/// A value as it appears inside text: text as it is, and anything else as JSON.
pub fn print(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

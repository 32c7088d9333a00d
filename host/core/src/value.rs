//! Checks JSON values against WIT types.

use std::cmp::Ordering;
use std::fmt;

use base64::DecodeError;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::blob::Blob;
use crate::json::{Array, Json, Number, Object};
use crate::text::{quote, suggest};
use crate::types::{Int, Type};
use crate::units;

/// How deep a value may nest. It leaves room for the documents that carry values, which are read up to 128 deep.
pub const MAX_DEPTH: usize = 100;
/// How many optional fields a value may leave out. Each becomes a `null`, so a small value could otherwise grow vast.
const MAX_ABSENT: usize = 250_000;
/// From here on, floats skip whole numbers.
const MAX_EXACT_FLOAT: f64 = (1u64 << 53) as f64;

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

    fn expected(ty: &Type, found: &Json) -> Self {
        Self::new(format!("expected {}, found {}", ty.quoted(), describe(found)))
    }

    /// The same mismatch, seen from the value that holds this one as `part`.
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
/// The parts that are in that form already are shared with `value`.
pub fn conform(value: &Json, ty: &Type) -> Result<Json, Mismatch> {
    Conformer { absent_fields: 0, drops_unknown_fields: false }.whole(value, ty)
}

/// As [`conform`], for what another service sends, which may gain fields at any time.
/// Those that `ty` lacks are dropped.
pub fn conform_known_fields(value: &Json, ty: &Type) -> Result<Json, Mismatch> {
    Conformer { absent_fields: 0, drops_unknown_fields: true }.whole(value, ty)
}

struct Conformer {
    /// How many optional fields have been filled in with `null`.
    absent_fields: usize,
    drops_unknown_fields: bool,
}

impl Conformer {
    fn whole(mut self, value: &Json, ty: &Type) -> Result<Json, Mismatch> {
        if value.depth() > MAX_DEPTH {
            return Err(Mismatch::new(format!("values nest at most {MAX_DEPTH} deep")));
        }
        self.conform(value, ty)
    }

    fn conform(&mut self, value: &Json, ty: &Type) -> Result<Json, Mismatch> {
        match (ty, value) {
            (Type::Json, _)
            | (Type::Unit | Type::Option(_), Json::Null)
            | (Type::Bool, Json::Bool(_))
            | (Type::String, Json::String(_)) => Ok(value.clone()),
            (Type::Char, Json::String(text)) if text.chars().count() == 1 => Ok(value.clone()),
            (Type::Int(int), _) => conform_integer(value, *int),
            (Type::Integer, Json::Number(number)) if number.as_integer().is_some() => Ok(value.clone()),
            (Type::Time, Json::String(text)) => units::time(text).map(|_| value.clone()).map_err(Mismatch::new),
            (Type::Duration, Json::String(text)) => {
                units::signed_duration(text).map(|_| value.clone()).map_err(Mismatch::new)
            }
            (Type::F32 | Type::F64, _) => conform_float(value, ty),
            (Type::Bytes, Json::String(text)) => match BASE64_STANDARD.decode(text.as_bytes()) {
                Ok(_) => Ok(value.clone()),
                Err(error) => {
                    let problem = base64_problem(text, &error);
                    Err(Mismatch::new(format!("expected bytes as base64 text, found {}: {problem}", quote(text))))
                }
            },
            (Type::Bytes, Json::Array(items)) => encode_bytes(items),
            (Type::Blob, Json::Object(_)) => Blob::from_json(value).map(|blob| blob.to_json()).map_err(Mismatch::new),
            (Type::List(item), Json::Array(items)) => self.items(items, std::iter::repeat(&**item)),
            (Type::Tuple(types), Json::Array(items)) if types.len() == items.len() => self.items(items, types.iter()),
            (Type::Option(inner), _) if inner.is_option() => self.variant(value, &[("some".into(), (**inner).clone())]),
            (Type::Option(inner), _) => self.conform(value, inner),
            (Type::Record(fields), Json::Object(given)) => self.record(given, fields),
            (Type::Variant(cases), _) => self.variant(value, cases),
            // A result is always an object, even if its case has no payload.
            (Type::Result(cases), _) => Ok(match self.variant(value, cases)? {
                Json::String(case) => tagged(&case, Json::Null),
                object => object,
            }),
            (Type::Enum(names), Json::String(name)) if names.iter().any(|known| *known == **name) => Ok(value.clone()),
            (Type::Enum(names), Json::String(name)) => Err(unknown_name(name, names.iter())),
            (Type::Flags(names), Json::Array(items)) if items.iter().all(|item| item.as_str().is_some()) => {
                conform_flags(items, names)
            }
            _ => Err(Mismatch::expected(ty, value)),
        }
    }

    fn items<'a>(&mut self, items: &Array, types: impl Iterator<Item = &'a Type>) -> Result<Json, Mismatch> {
        let mut conformed = Vec::with_capacity(items.len());
        for (index, (item, ty)) in items.iter().zip(types).enumerate() {
            conformed.push(self.conform(item, ty).map_err(|mismatch| mismatch.under(index))?);
        }
        Ok(items.with_items(conformed))
    }

    fn record(&mut self, given: &Object, fields: &[(String, Type)]) -> Result<Json, Mismatch> {
        let names = || fields.iter().map(|(name, _)| name);
        let known_keys = names().filter(|name| given.get(name).is_some()).count();
        if known_keys < given.len()
            && !self.drops_unknown_fields
            && let Some(extra) = given.keys().find(|key| !names().any(|name| name == key))
        {
            return Err(unknown_name(extra, names()));
        }
        let mut entries = Vec::with_capacity(fields.len());
        for (name, ty) in fields {
            entries.push(match given.entry(name) {
                Some((key, value)) => (key.clone(), self.conform(value, ty).map_err(|mismatch| mismatch.under(name))?),
                None => (name.as_str().into(), self.absent_field(name, ty)?),
            });
        }
        Ok(given.with_entries(entries))
    }

    fn absent_field(&mut self, name: &str, ty: &Type) -> Result<Json, Mismatch> {
        if self.absent_fields == MAX_ABSENT {
            return Err(Mismatch::new(format!("a value may leave out at most {MAX_ABSENT} optional fields")));
        }
        if !ty.is_option() {
            return Err(Mismatch::new(format!("`{name}` is missing; expected {}", ty.quoted())));
        }
        self.absent_fields += 1;
        Ok(Json::Null)
    }

    fn variant(&mut self, value: &Json, cases: &[(String, Type)]) -> Result<Json, Mismatch> {
        let Some((name, payload)) = untag(value) else {
            return Err(Mismatch::expected(&Type::Variant(cases.into()), value));
        };
        let Some((_, ty)) = cases.iter().find(|(case, _)| case == name) else {
            return Err(unknown_name(name, cases.iter().map(|(case, _)| case)));
        };
        let payload = self.conform(payload, ty).map_err(|mismatch| mismatch.under(name))?;
        Ok(if *ty == Type::Unit { name.into() } else { tagged(name, payload) })
    }
}

fn unknown_name<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Mismatch {
    Mismatch::new(format!("{} is not known; {}", quote(name), suggest(name, known)))
}

/// The canonical form has each flag once, in the order of the type.
fn conform_flags(items: &[Json], names: &[String]) -> Result<Json, Mismatch> {
    let given = || items.iter().filter_map(Json::as_str);
    if let Some(unknown) = given().find(|flag| !names.iter().any(|name| name == flag)) {
        return Err(unknown_name(unknown, names.iter()));
    }
    Ok(names.iter().filter(|name| given().any(|flag| flag == *name)).map(|name| Json::from(name.as_str())).collect())
}

/// Where and why `text` is not base64. Characters count from 1.
pub(crate) fn base64_problem(text: &str, error: &DecodeError) -> String {
    let character_at = |offset: usize| {
        let (before, rest) = text.split_at(text.floor_char_boundary(offset));
        let character = rest.chars().next().unwrap_or_default();
        format!("character {} (`{}`)", before.chars().count() + 1, character.escape_debug())
    };
    match *error {
        DecodeError::InvalidByte(offset, _) => format!("{} is not allowed there", character_at(offset)),
        DecodeError::InvalidLastSymbol(offset, _) => format!("it cannot end with {}", character_at(offset)),
        DecodeError::InvalidLength(length) => format!("it ends in the middle of a byte, after character {length}"),
        DecodeError::InvalidPadding => {
            format!("it has the wrong number of `=` after character {}", text.trim_end_matches('=').len())
        }
    }
}

/// Bytes that are given as a list of numbers, as base64 text.
fn encode_bytes(items: &[Json]) -> Result<Json, Mismatch> {
    let mut bytes = Vec::with_capacity(items.len());
    for (index, item) in items.iter().enumerate() {
        bytes.push(integer_in_range(item, Int::U8).map_err(|mismatch| mismatch.under(index))? as u8);
    }
    Ok(BASE64_STANDARD.encode(bytes).into())
}

fn conform_integer(value: &Json, int: Int) -> Result<Json, Mismatch> {
    let whole = integer_in_range(value, int)?;
    Ok(if whole < 0 { Json::from(whole as i64) } else { Json::from(whole as u64) })
}

fn integer_in_range(value: &Json, int: Int) -> Result<i128, Mismatch> {
    let whole = match value {
        Json::Number(number) => whole_number(number),
        Json::String(text) if matches!(int, Int::U64 | Int::S64) => text.parse().ok(),
        _ => None,
    };
    let whole = whole.ok_or_else(|| Mismatch::expected(&Type::Int(int), value))?;
    if !int.range().contains(&whole) {
        let (low, high) = int.range().into_inner();
        return Err(Mismatch::new(format!("`{whole}` is out of range for `{int}`, which holds {low} to {high}")));
    }
    Ok(whole)
}

/// `3.0` and `3e2` are whole too, but only below 2^53: past that, whoever wrote a float may have lost digits.
pub(crate) fn whole_number(number: &Number) -> Option<i128> {
    if let Some(integer) = number.as_integer() {
        return Some(integer);
    }
    let float = number.to_f64();
    let nearest = float as i64;
    (float.abs() < MAX_EXACT_FLOAT && *number == Number::from(nearest)).then_some(nearest.into())
}

fn conform_float(value: &Json, ty: &Type) -> Result<Json, Mismatch> {
    let float = as_float(value).ok_or_else(|| Mismatch::expected(ty, value))?;
    let is_infinite = if *ty == Type::F32 { (float as f32).is_infinite() } else { float.is_infinite() };
    if is_infinite && let Json::Number(number) = value {
        return Err(Mismatch::new(format!("{} is out of range for `{ty}`", quote(&number.to_string()))));
    }
    Ok(if *ty == Type::F32 { from_f32(to_f32(float)) } else { from_f64(float) })
}

/// The nearest float to a number, or the float that text such as `NaN` or `-Infinity` names.
pub fn as_float(value: &Json) -> Option<f64> {
    match value {
        Json::Number(number) => Some(number.to_f64()),
        // Without digits, only the names of NaN and the infinities parse.
        Json::String(text) if !text.contains(char::is_numeric) => text.parse().ok(),
        _ => None,
    }
}

/// JSON has no numbers for NaN and the infinities, so they become text.
pub fn from_f64(float: f64) -> Json {
    match Number::from_f64(float) {
        Some(number) => Json::Number(number),
        None if float.is_nan() => "NaN".into(),
        None if float > 0.0 => "Infinity".into(),
        None => "-Infinity".into(),
    }
}

/// Rounds the digits once, so that it undoes [`from_f32`] exactly.
pub fn to_f32(float: f64) -> f32 {
    float.to_string().parse().unwrap_or(float as f32)
}

/// Keeps the shortest digits of the `f32`, so that 0.1 does not show as 0.10000000149.
pub fn from_f32(float: f32) -> Json {
    from_f64(float.to_string().parse().unwrap_or(float.into()))
}

/// The exact order of two numbers, either of which may be the text for an infinity. `None` for anything else.
pub fn compare_numbers(a: &Json, b: &Json) -> Option<Ordering> {
    // Beside an infinity, all numbers are alike, even those that round to one.
    let extreme = |value: &Json| if value.as_number().is_some() { Some(0.0) } else { as_float(value) };
    match (a, b) {
        (Json::Number(a), Json::Number(b)) => Some(a.cmp(b)),
        _ => extreme(a)?.partial_cmp(&extreme(b)?),
    }
}

/// `{"case": payload}`.
pub fn tagged(case: &str, payload: Json) -> Json {
    Json::from_iter([(case, payload)])
}

/// The case and payload of `"case"` or `{"case": payload}`.
pub fn untag(value: &Json) -> Option<(&str, &Json)> {
    match value {
        Json::String(case) => Some((case, &Json::Null)),
        Json::Object(object) if object.len() == 1 => object.iter().next().map(|(case, payload)| (&**case, payload)),
        _ => None,
    }
}

/// A few words on a value, for a message.
pub fn describe(value: &Json) -> String {
    match value {
        Json::Null => "null".into(),
        Json::Bool(flag) => format!("`{flag}`"),
        Json::Number(number) => format!("the number {}", quote(&number.to_string())),
        Json::String(text) => format!("the text {}", quote(text)),
        Json::Array(items) => format!("a list of {}", items.len()),
        Json::Object(_) => "a map".into(),
    }
}

/// A value as it appears inside text: text as it is, and anything else as JSON.
pub fn print(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_base64_is_refused_with_the_place_of_the_mistake() {
        let long = format!("{}!AAA", "A".repeat(400));
        for (text, problem) in [
            (long.as_str(), "character 401 (`!`) is not allowed there"),
            ("AAAA\nAAA", "character 5 (`\\n`) is not allowed there"),
            ("AAAAéAA", "character 5 (`é`) is not allowed there"),
            ("AAAé", "character 4 (`é`) is not allowed there"),
            ("AB==", "it cannot end with character 2 (`B`)"),
            ("AAAAA", "it ends in the middle of a byte, after character 5"),
            ("AAAAAQ", "it has the wrong number of `=` after character 6"),
        ] {
            let message = conform(&text.into(), &Type::Bytes).unwrap_err().to_string();
            assert!(message.ends_with(problem), "{message}");
        }
    }
}

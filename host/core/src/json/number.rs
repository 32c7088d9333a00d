//! JSON numbers of any size and precision.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// A JSON number, which prints as it was written. Numbers compare by their exact decimal values.
#[derive(Clone)]
pub struct Number(Repr);

#[derive(Clone)]
enum Repr {
    Unsigned(u64),
    Negative(i64),
    /// A finite float, which stands for the shortest digits that give it.
    Float(f64),
    /// Text that none of the others would print, such as `1.10`, `1E3` or thirty digits.
    Verbatim(Arc<Box<RawValue>>),
}

impl Number {
    /// `None` for NaN and the infinities.
    pub fn from_f64(float: f64) -> Option<Self> {
        float.is_finite().then_some(Self(Repr::Float(float)))
    }

    /// `None` unless it is a signed or an unsigned integer of 64 bits.
    pub(crate) fn from_integer(integer: i128) -> Option<Self> {
        u64::try_from(integer).map(Self::from).or_else(|_| i64::try_from(integer).map(Self::from)).ok()
    }

    /// `text` is known to be a JSON number.
    pub(super) fn from_token(text: &str) -> serde_json::Result<Self> {
        if let Ok(unsigned) = text.parse::<u64>() {
            return Ok(unsigned.into());
        }
        // `-0` is no integer of Rust's.
        if let Ok(negative @ ..0) = text.parse::<i64>() {
            return Ok(negative.into());
        }
        if let Ok(float) = text.parse::<f64>()
            && float.is_finite()
            && zmij::Buffer::new().format_finite(float) == text
        {
            return Ok(Self(Repr::Float(float)));
        }
        Ok(Self(Repr::Verbatim(Arc::new(RawValue::from_string(text.to_owned())?))))
    }

    /// Its value, if it is written without a point or an exponent, and fits.
    pub fn as_integer(&self) -> Option<i128> {
        match &self.0 {
            Repr::Unsigned(integer) => Some((*integer).into()),
            Repr::Negative(integer) => Some((*integer).into()),
            Repr::Float(_) => None,
            Repr::Verbatim(text) => text.get().parse().ok(),
        }
    }

    /// The nearest float, which is infinite if the number is beyond the range of floats.
    pub fn to_f64(&self) -> f64 {
        match &self.0 {
            Repr::Unsigned(integer) => *integer as f64,
            Repr::Negative(integer) => *integer as f64,
            Repr::Float(float) => *float,
            Repr::Verbatim(text) => text.get().parse().expect("every JSON number is a Rust float"),
        }
    }

    /// Its digits as they are written, rounded to so many `decimals` with halves away from zero. `None` beyond the
    /// range of floats.
    pub(crate) fn to_fixed(&self, decimals: usize) -> Option<String> {
        if self.to_f64().is_infinite() {
            return None;
        }
        let decimal = Decimal::read(&self.to_string());
        let digits = decimal.rounded_digits(decimals);
        let sign = if decimal.sign < 0 && !digits.is_empty() { "-" } else { "" };
        let padded = format!("{digits:0>width$}", width = decimals + 1);
        let (whole, fraction) = padded.split_at(padded.len() - decimals);
        Some(format!("{sign}{whole}{}{fraction}", if decimals == 0 { "" } else { "." }))
    }

    /// Its whole part, and a float that rounds as its fraction does. `None` if it is far beyond 64 bits.
    pub(crate) fn whole_and_fraction(&self) -> Option<(i128, f64)> {
        let float = self.to_f64();
        if float.abs() > 1e30 {
            return None;
        }
        let Some(text) = self.verbatim() else { return Some((float as i128, float.fract())) };
        let Decimal { sign, exponent, digits } = Decimal::read(text);
        if sign == 0 {
            return Some((0, 0.0));
        }
        let whole_digits = usize::try_from(exponent).unwrap_or(0);
        let whole: String = digits.chars().chain(std::iter::repeat('0')).take(whole_digits).collect();
        let fraction = match digits.as_bytes().get(whole_digits) {
            None => 0.0,
            Some(b'5'..) if exponent >= 0 => 0.75,
            Some(_) => 0.25,
        };
        Some((i128::from(sign) * whole.parse().unwrap_or(0), f64::from(sign) * fraction))
    }

    /// The nearest number that `serde_json` can hold.
    pub fn rounded(&self) -> serde_json::Number {
        match self.0 {
            Repr::Unsigned(integer) => integer.into(),
            Repr::Negative(integer) => integer.into(),
            _ => serde_json::Number::from_f64(self.to_f64().clamp(f64::MIN, f64::MAX)).expect("it is finite"),
        }
    }

    /// Its text, if [`Number::rounded`] would print otherwise.
    pub fn verbatim(&self) -> Option<&str> {
        match &self.0 {
            Repr::Verbatim(text) => Some(text.get()),
            _ => None,
        }
    }

    pub(super) fn size(&self) -> u64 {
        let digits = |integer: u64| u64::from(integer.checked_ilog10().unwrap_or(0)) + 1;
        match &self.0 {
            Repr::Unsigned(integer) => digits(*integer),
            Repr::Negative(integer) => 1 + digits(integer.unsigned_abs()),
            Repr::Float(float) => zmij::Buffer::new().format_finite(*float).len() as u64,
            Repr::Verbatim(text) => text.get().len() as u64,
        }
    }

    pub(super) fn is_written_as(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Repr::Unsigned(a), Repr::Unsigned(b)) => a == b,
            (Repr::Negative(a), Repr::Negative(b)) => a == b,
            (Repr::Float(a), Repr::Float(b)) => a.to_bits() == b.to_bits(),
            (Repr::Verbatim(a), Repr::Verbatim(b)) => a.get() == b.get(),
            _ => false,
        }
    }
}

impl From<u64> for Number {
    fn from(integer: u64) -> Self {
        Self(Repr::Unsigned(integer))
    }
}

impl From<i64> for Number {
    fn from(integer: i64) -> Self {
        Self(u64::try_from(integer).map_or(Repr::Negative(integer), Repr::Unsigned))
    }
}

impl From<&serde_json::Number> for Number {
    fn from(number: &serde_json::Number) -> Self {
        if let Some(unsigned) = number.as_u64() {
            unsigned.into()
        } else if let Some(negative) = number.as_i64() {
            negative.into()
        } else {
            // By way of its text, since a program that embeds the host may have turned on `arbitrary_precision`.
            Self::from_token(&number.to_string()).expect("serde_json prints a JSON number")
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.verbatim() {
            Some(text) => f.write_str(text),
            None => self.rounded().fmt(f),
        }
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Repr::Verbatim(text) if writes_json_text::<S>() => text.serialize(serializer),
            _ => self.rounded().serialize(serializer),
        }
    }
}

/// Only `serde_json`'s writer of text can take a number's digits. Another format would show a `RawValue` as a map
/// with a private key, and `to_value` would fail on a number beyond the range of floats, so they get the nearest
/// float. Serde has no way to ask a serializer for its format but its name.
pub(super) fn writes_json_text<S>() -> bool {
    std::any::type_name::<S>().contains("serde_json::ser::Serializer")
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        if let (Some(a), Some(b)) = (self.as_integer(), other.as_integer()) {
            return a.cmp(&b);
        }
        // Rounding keeps the order, so the digits matter only for numbers that round to one float.
        match self.to_f64().partial_cmp(&other.to_f64()) {
            Some(Ordering::Less) => Ordering::Less,
            Some(Ordering::Greater) => Ordering::Greater,
            _ if self.is_written_as(other) => Ordering::Equal,
            _ => Decimal::read(&self.to_string()).compare(&Decimal::read(&other.to_string())),
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other) == Ordering::Equal
    }
}

impl Eq for Number {}

/// A number as `sign × 0.digits × 10^exponent`. It never expands the exponent, so `1e999999999` costs nothing.
struct Decimal {
    /// -1, 0 or 1.
    sign: i8,
    /// Exponents past 38 digits are not told apart.
    exponent: i128,
    /// With no zero at either end.
    digits: String,
}

impl Decimal {
    fn read(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent = exponent.parse().unwrap_or(if exponent.starts_with('-') { i128::MIN } else { i128::MAX });
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all_digits = format!("{whole}{fraction}");
        let significant = all_digits.trim_start_matches('0');
        let sign = if significant.is_empty() {
            0
        } else if text.starts_with('-') {
            -1
        } else {
            1
        };
        let digits_before_point = significant.len() as i128 - fraction.len() as i128;
        Self {
            sign,
            exponent: exponent.saturating_add(digits_before_point),
            digits: significant.trim_end_matches('0').to_owned(),
        }
    }

    /// The digits of the integer that is nearest to its magnitude times 10 to the power of `decimals`. Zero has none.
    fn rounded_digits(&self, decimals: usize) -> String {
        let Ok(count) = usize::try_from(self.exponent.saturating_add(decimals as i128)) else { return String::new() };
        if self.sign == 0 {
            return String::new();
        }
        let kept: String = self.digits.chars().chain(std::iter::repeat('0')).take(count).collect();
        if self.digits.as_bytes().get(count).is_none_or(|next| *next < b'5') {
            return kept;
        }
        let zeros = "0".repeat(kept.len() - kept.trim_end_matches('9').len());
        let mut front = kept.trim_end_matches('9').to_owned();
        let raised = front.pop().map_or('1', |digit| char::from(digit as u8 + 1));
        format!("{front}{raised}{zeros}")
    }

    fn compare(&self, other: &Self) -> Ordering {
        if self.sign != other.sign || self.sign == 0 {
            return self.sign.cmp(&other.sign);
        }
        let magnitude = self.exponent.cmp(&other.exponent).then_with(|| self.digits.cmp(&other.digits));
        if self.sign < 0 { magnitude.reverse() } else { magnitude }
    }
}

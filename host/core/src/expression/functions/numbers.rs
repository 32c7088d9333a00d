//! Arithmetic. Two integers give an exact integer or fail. With a float on either side, the result is a finite float.

use super::{Args, Function, Param, gives, item_type};
use crate::expression::fault::{Fault, Outcome};
use crate::json::{Json, Number};
use crate::text::quote;
use crate::types::Type;

const MAX_DECIMALS: usize = 30;
const TWO_NUMBERS: &[Param] = &[Param::Number, Param::Number];

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("!", &[Param::Bool], gives::bool, |args| Ok((!args.bool(0)?).into())),
    Function::new("+", &[Param::KnownJson, Param::KnownJson], gives::json, add_any).fallible(),
    Function::new("+", TWO_NUMBERS, numeric_type, |args| binary(args, ADD)).fallible(),
    Function::new("-", TWO_NUMBERS, numeric_type, |args| binary(args, SUBTRACT)).fallible(),
    Function::new("-", &[Param::Number], numeric_type, |args| unary(args, |n| -n, |x| -x)).fallible(),
    Function::new("*", TWO_NUMBERS, numeric_type, |args| binary(args, MULTIPLY)).fallible(),
    Function::new("/", TWO_NUMBERS, numeric_type, |args| binary(args, DIVIDE)).fallible(),
    Function::new("%", &[Param::Integer, Param::Integer], gives::integer, remainder).fallible(),
    Function::new("abs", &[Param::Number], numeric_type, |args| unary(args, i128::abs, f64::abs)),
    Function::new("round", &[Param::Number], gives::integer, |args| to_integer(args, f64::round)).fallible(),
    Function::new("floor", &[Param::Number], gives::integer, |args| to_integer(args, f64::floor)).fallible(),
    Function::new("ceil", &[Param::Number], gives::integer, |args| to_integer(args, f64::ceil)).fallible(),
    Function::new("fixed", &[Param::Number, Param::Integer], gives::text, fixed).fallible(),
    Function::new("sum", &[Param::List(&Param::Number)], type_of_sum, sum).fallible(),
];

fn numeric_type(operands: &[Type]) -> Type {
    if operands.iter().all(Type::is_integer) {
        Type::Integer
    } else if operands.iter().any(|ty| matches!(ty, Type::F32 | Type::F64)) {
        Type::F64
    } else {
        Type::Json
    }
}

/// The sum of no floats is the integer 0, so only that of integers has a known type.
fn type_of_sum(args: &[Type]) -> Type {
    if item_type(&args[0]).is_some_and(|item| item.is_integer()) { Type::Integer } else { Type::Json }
}

#[derive(Clone, Copy)]
struct Operator {
    symbol: &'static str,
    on_integers: fn(i128, i128) -> Option<i128>,
    on_floats: fn(f64, f64) -> f64,
}

const ADD: Operator = Operator { symbol: "+", on_integers: i128::checked_add, on_floats: |a, b| a + b };
const SUBTRACT: Operator = Operator { symbol: "-", on_integers: i128::checked_sub, on_floats: |a, b| a - b };
const MULTIPLY: Operator = Operator { symbol: "*", on_integers: i128::checked_mul, on_floats: |a, b| a * b };
const DIVIDE: Operator = Operator { symbol: "/", on_integers: i128::checked_div, on_floats: |a, b| a / b };

impl Operator {
    fn apply(self, a: &Number, b: &Number) -> Outcome<Number> {
        let (result, range) = match (exact(a)?, exact(b)?) {
            (Some(a), Some(b)) => ((self.on_integers)(a, b).and_then(Number::from_integer), "64-bit integers"),
            _ => (Number::from_f64((self.on_floats)(a.to_f64(), b.to_f64())), "floats"),
        };
        result.map_or_else(|| self.explain(a, b, range), Ok)
    }

    fn explain(self, a: &Number, b: &Number, range: &str) -> Outcome<Number> {
        let calculation = quote(&format!("{a} {} {b}", self.symbol));
        if self.symbol == "/" && b.to_f64() == 0.0 {
            return Fault::bad_value(format!("{calculation} divides by zero"));
        }
        Fault::bad_value(format!("{calculation} is beyond the range of {range}"))
    }
}

/// `None` for a float. An integer is never rounded, so one that is too long fails.
fn exact(number: &Number) -> Outcome<Option<i128>> {
    let is_written_as_integer = number.verbatim().is_some_and(|digits| !digits.contains(['.', 'e', 'E']));
    match number.as_integer() {
        Some(integer) if Number::from_integer(integer).is_some() => Ok(Some(integer)),
        _ if is_written_as_integer => beyond_integers(number),
        _ => Ok(None),
    }
}

fn beyond_integers<T>(number: impl ToString) -> Outcome<T> {
    Fault::bad_value(format!("{} is beyond the range of 64-bit integers", quote(&number.to_string())))
}

pub(super) fn integer(value: i128) -> Outcome {
    Number::from_integer(value).map_or_else(|| beyond_integers(value), |number| Ok(Json::Number(number)))
}

pub(super) fn float(value: f64) -> Outcome {
    match Number::from_f64(value) {
        Some(number) => Ok(Json::Number(number)),
        None => Fault::bad_value(format!("`{value}` is no finite number")),
    }
}

fn binary(args: Args<'_>, operator: Operator) -> Outcome {
    operator.apply(args.number(0)?, args.number(1)?).map(Json::Number)
}

fn add_any(args: Args<'_>) -> Outcome {
    match args.values {
        [Json::String(_), _] => super::text::concatenate(args),
        [Json::Array(_), _] => super::lists::concatenate(args),
        _ => binary(args, ADD),
    }
}

fn unary(args: Args<'_>, on_integer: fn(i128) -> i128, on_float: fn(f64) -> f64) -> Outcome {
    let number = args.number(0)?;
    match exact(number)? {
        Some(whole) => integer(on_integer(whole)),
        None => float(on_float(number.to_f64())),
    }
}

fn remainder(args: Args<'_>) -> Outcome {
    let dividend = args.integer(0)?;
    match dividend.checked_rem(args.integer(1)?) {
        Some(rest) => integer(rest),
        None => Fault::bad_value(format!("`{dividend} % 0` divides by zero")),
    }
}

pub(super) fn to_integer(args: Args<'_>, round: fn(f64) -> f64) -> Outcome {
    let number = args.number(0)?;
    match exact(number)? {
        Some(whole) => integer(whole),
        None => match number.whole_and_fraction() {
            Some((whole, fraction)) => integer(whole + round(fraction) as i128).or_else(|_| beyond_integers(number)),
            None => beyond_integers(number),
        },
    }
}

fn fixed(args: Args<'_>) -> Outcome {
    let number = args.number(0)?;
    match number.to_fixed(args.position(1, MAX_DECIMALS)?) {
        Some(text) => args.budget.text(text),
        None => Fault::bad_value(format!("{} is beyond the range of floats", quote(&number.to_string()))),
    }
}

fn sum(args: Args<'_>) -> Outcome {
    let items = args.of_items(args.list(0)?);
    args.budget.work(items.values.len() as u64)?;
    let mut total = Number::from(0u64);
    for position in 0..items.values.len() {
        total = ADD.apply(&total, items.number(position)?)?;
    }
    Ok(Json::Number(total))
}

//! Equality and order.

use std::cmp::Ordering;
use std::mem::discriminant;

use jiff::{SignedDuration, Timestamp};

use super::{Args, Function, Param, gives, item_type};
use crate::expression::budget::Budget;
use crate::expression::fault::{Fault, Outcome};
use crate::json::{Json, Number};
use crate::types::Type;
use crate::value::describe;

/// How values are put in order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::expression) enum Order {
    /// As what they are in JSON: numbers, text or booleans.
    Natural,
    Numbers,
    Times,
    Durations,
    Bytes,
}

impl Order {
    /// `None` if values of this type have no order.
    pub(in crate::expression) fn of(ty: &Type) -> Option<Self> {
        match ty {
            Type::Json | Type::Bool | Type::String | Type::Char | Type::Enum(_) => Some(Self::Natural),
            Type::Int(_) | Type::Integer | Type::F32 | Type::F64 => Some(Self::Numbers),
            Type::Time => Some(Self::Times),
            Type::Duration => Some(Self::Durations),
            Type::Bytes => Some(Self::Bytes),
            _ => None,
        }
    }
}

macro_rules! ordered_functions {
    ($($item:expr, $operand:expr => $order:expr;)*) => {
        &[
            Function::new("==", &[Param::Any, Param::Any], gives::bool, |args| Ok(are_equal(args)?.into())),
            Function::new("!=", &[Param::Any, Param::Any], gives::bool, |args| Ok((!are_equal(args)?).into())),
            $(
                Function::new("<", &[$operand, $operand], gives::bool, |args| holds(args, $order, Ordering::is_lt)),
                Function::new("<=", &[$operand, $operand], gives::bool, |args| holds(args, $order, Ordering::is_le)),
                Function::new(">", &[$operand, $operand], gives::bool, |args| holds(args, $order, Ordering::is_gt)),
                Function::new(">=", &[$operand, $operand], gives::bool, |args| holds(args, $order, Ordering::is_ge)),
                Function::new("min", &[Param::List(&$item)], type_of_item, |args| least(args, $order)).fallible(),
                Function::new("max", &[Param::List(&$item)], type_of_item, |args| greatest(args, $order)).fallible(),
                Function::new("sort", &[Param::List(&$item)], super::lists::same_list, |args| sort(args, $order)),
            )*
        ]
    };
}

/// For each order: the items of a list that have it, and the operands that are compared by it.
pub(super) static FUNCTIONS: &[Function] = ordered_functions! {
    Param::Text, Param::Text => Order::Natural;
    Param::Number, Param::Number => Order::Numbers;
    Param::Bool, Param::Bool => Order::Natural;
    Param::KnownTime, Param::Time => Order::Times;
    Param::KnownDuration, Param::Duration => Order::Durations;
    Param::KnownBytes, Param::KnownBytes => Order::Bytes;
};

fn type_of_item(args: &[Type]) -> Type {
    item_type(&args[0]).unwrap_or(Type::Json)
}

fn are_equal(args: Args<'_>) -> Outcome<bool> {
    is_equal(&args.values[0], &args.values[1], args.budget)
}

pub(super) fn is_equal(a: &Json, b: &Json, budget: &Budget) -> Outcome<bool> {
    match (a, b) {
        (Json::String(_), Json::String(_)) => budget.read(a.size().min(b.size()))?,
        // Numbers that are written differently can be equal, so the longer value may be read to its end.
        _ if discriminant(a) == discriminant(b) => budget.walk(std::cmp::max_by_key(a, b, |value| value.size()))?,
        _ => {}
    }
    Ok(a == b)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Number(&'a Number),
    Text(&'a str),
    Bool(bool),
    Time(Timestamp),
    Duration(SignedDuration),
    Bytes(Vec<u8>),
}

/// What each of the values is compared by. All must be of one kind.
fn keys_of(args: Args<'_>, order: Order) -> Outcome<Vec<Key<'_>>> {
    args.budget.work(args.values.len() as u64)?;
    let mut keys = Vec::<Key<'_>>::with_capacity(args.values.len());
    for (at, value) in args.values.iter().enumerate() {
        let key = match (order, value) {
            (Order::Numbers, _) | (Order::Natural, Json::Number(_)) => Key::Number(args.number(at)?),
            (Order::Natural, Json::String(_)) => Key::Text(args.text(at)?),
            (Order::Natural, Json::Bool(flag)) => Key::Bool(*flag),
            (Order::Natural, _) => return Fault::wrong_type("a number or text", value),
            (Order::Times, _) => Key::Time(args.time(at)?),
            (Order::Durations, _) => Key::Duration(args.duration(at)?),
            (Order::Bytes, _) => Key::Bytes(args.bytes(at)?),
        };
        if keys.first().is_some_and(|first| discriminant(first) != discriminant(&key)) {
            return Fault::bad_value(format!("{} and {} have no order", describe(&args.values[0]), describe(value)));
        }
        keys.push(key);
    }
    Ok(keys)
}

fn holds(args: Args<'_>, order: Order, test: fn(Ordering) -> bool) -> Outcome {
    let keys = keys_of(args, order)?;
    Ok(test(keys[0].cmp(&keys[1])).into())
}

fn least(args: Args<'_>, order: Order) -> Outcome {
    extreme(args, order, Ordering::Less)
}

fn greatest(args: Args<'_>, order: Order) -> Outcome {
    extreme(args, order, Ordering::Greater)
}

/// The first item that no other is `beyond`.
fn extreme(args: Args<'_>, order: Order, beyond: Ordering) -> Outcome {
    let items = args.list(0)?;
    let keys = keys_of(args.of_items(items), order)?;
    if items.is_empty() {
        return Fault::bad_value("the list is empty");
    }
    let mut best = 0;
    for position in 1..items.len() {
        args.budget.walk(&items[best])?;
        if keys[position].cmp(&keys[best]) == beyond {
            best = position;
        }
    }
    Ok(items[best].clone())
}

fn sort(args: Args<'_>, order: Order) -> Outcome {
    let items = args.list(0)?;
    sorted_by_keys(items, items, order, args.budget)
}

/// `items` in the order of their `keys`. Those with equal keys keep their order.
pub(in crate::expression) fn sorted_by_keys(items: &[Json], keys: &[Json], order: Order, budget: &Budget) -> Outcome {
    budget.build((items.len() * (size_of::<Key<'_>>() + size_of::<usize>())) as u64)?;
    let done_before = budget.operations_done();
    let keys = keys_of(Args { values: keys, budget }, order)?;
    // Each key is read again at each level of the sort.
    let levels = u64::from(keys.len().checked_ilog2().unwrap_or(0));
    budget.work((budget.operations_done() - done_before) * levels)?;
    let mut positions: Vec<usize> = (0..items.len()).collect();
    positions.sort_by(|a, b| keys[*a].cmp(&keys[*b]));
    budget.build_list(items.len())?;
    Ok(positions.into_iter().map(|position| items[position].clone()).collect())
}

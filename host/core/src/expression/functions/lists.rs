//! Lists, and what they have in common with maps and text.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::order::is_equal;
use super::{Args, Function, Param, gives, item_type};
use crate::expression::fault::{Fault, Outcome};
use crate::json::Json;
use crate::types::Type;

const LIST: Param = Param::List(&Param::Any);

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("+", &[LIST, LIST], type_of_both, concatenate),
    Function::new("in", &[Param::Any, LIST], gives::bool, contains),
    Function::new("in", &[Param::Text, Param::Map], gives::bool, contains),
    Function::new("size", &[LIST], gives::integer, size),
    Function::new("size", &[Param::Text], gives::integer, size),
    Function::new("size", &[Param::Map], gives::integer, size),
    Function::new("size", &[Param::KnownBytes], gives::integer, |args| Ok((args.bytes(0)?.len() as u64).into())),
    Function::new("slice", &[LIST, Param::Integer, Param::Integer], same_list, slice).with_optional(1).fallible(),
    Function::new("chunk", &[LIST, Param::Integer], |args| Type::List(same_list(args).into()), chunk).fallible(),
    Function::new("flatten", &[Param::List(&LIST)], type_of_flattened, flatten),
    Function::new("distinct", &[LIST], same_list, distinct),
    Function::new("reverse", &[LIST], same_list, reverse),
];

fn item_of(list: &Type) -> Type {
    item_type(list).unwrap_or(Type::Json)
}

pub(super) fn same_list(args: &[Type]) -> Type {
    Type::List(item_of(&args[0]).into())
}

fn type_of_both(lists: &[Type]) -> Type {
    Type::List(item_of(&lists[0]).unify(&item_of(&lists[1])).into())
}

fn type_of_flattened(args: &[Type]) -> Type {
    Type::List(item_of(&item_of(&args[0])).into())
}

fn list_of(args: Args<'_>, items: &[Json]) -> Outcome {
    args.budget.build_list(items.len())?;
    Ok(items.to_vec().into())
}

pub(super) fn concatenate(args: Args<'_>) -> Outcome {
    let lists = [args.list(0)?, args.list(1)?];
    args.budget.build_list(lists[0].len() + lists[1].len())?;
    Ok(lists.concat().into())
}

fn contains(args: Args<'_>) -> Outcome {
    let wanted = &args.values[0];
    match &args.values[1] {
        Json::Object(map) => Ok(map.get(args.text(0)?).is_some().into()),
        Json::Array(items) => {
            for item in items.iter() {
                args.budget.work(1)?;
                if is_equal(item, wanted, args.budget)? {
                    return Ok(true.into());
                }
            }
            Ok(false.into())
        }
        other => Fault::wrong_type("a list or a map", other),
    }
}

fn size(args: Args<'_>) -> Outcome {
    let size = match &args.values[0] {
        Json::String(_) => args.text(0)?.chars().count(),
        Json::Array(items) => items.len(),
        Json::Object(map) => map.len(),
        other => return Fault::wrong_type("text, a list or a map", other),
    };
    Ok((size as u64).into())
}

fn slice(args: Args<'_>) -> Outcome {
    let items = args.list(0)?;
    list_of(args, &items[args.range(items.len())?])
}

fn chunk(args: Args<'_>) -> Outcome {
    let items = args.list(0)?;
    let length = args.integer(1)?;
    if length < 1 {
        return Fault::bad_value(format!("a chunk cannot have `{length}` items"));
    }
    items.chunks(usize::try_from(length).unwrap_or(usize::MAX)).map(|chunk| list_of(args, chunk)).collect()
}

/// By one level. In `json`, an item that is no list stays as it is.
fn flatten(args: Args<'_>) -> Outcome {
    let items = args.list(0)?;
    args.budget.work(items.len() as u64)?;
    let parts = || items.iter().map(|item| item.as_array().unwrap_or(std::slice::from_ref(item)));
    args.budget.build_list(parts().map(<[Json]>::len).sum())?;
    Ok(parts().flatten().cloned().collect())
}

fn reverse(args: Args<'_>) -> Outcome {
    let items = args.list(0)?;
    args.budget.build_list(items.len())?;
    Ok(items.iter().rev().cloned().collect())
}

/// The first of each set of equal items.
fn distinct(args: Args<'_>) -> Outcome {
    let mut by_hash = HashMap::<u64, Vec<&Json>>::new();
    let mut kept = Vec::new();
    'items: for item in args.list(0)? {
        args.budget.walk(item)?;
        let alike = by_hash.entry(hash_of(item)).or_default();
        for earlier in alike.iter() {
            args.budget.work(1)?;
            if is_equal(earlier, item, args.budget)? {
                continue 'items;
            }
        }
        args.budget.build_list(1)?;
        alike.push(item);
        kept.push(item.clone());
    }
    Ok(kept.into())
}

/// The same for values that are equal, whatever the spelling of their numbers and the order of their keys.
fn hash_of(value: &Json) -> u64 {
    let mut hasher = DefaultHasher::new();
    match value {
        Json::Null => {}
        Json::Bool(flag) => flag.hash(&mut hasher),
        // Adding zero turns -0 into 0.
        Json::Number(number) => (number.to_f64() + 0.0).to_bits().hash(&mut hasher),
        Json::String(text) => text.hash(&mut hasher),
        Json::Array(items) => {
            for item in items.iter() {
                hash_of(item).hash(&mut hasher);
            }
        }
        Json::Object(map) => {
            let entries = map.iter().map(|(key, item)| hash_of_entry(key, item));
            entries.fold(0, u64::wrapping_add).hash(&mut hasher);
        }
    }
    hasher.finish()
}

fn hash_of_entry(key: &str, value: &Json) -> u64 {
    let mut hasher = DefaultHasher::new();
    (key, hash_of(value)).hash(&mut hasher);
    hasher.finish()
}

//! Text. Positions and lengths count characters.

use super::{Args, Function, Param, gives};
use crate::expression::fault::Outcome;
use crate::json::Json;
use crate::types::Type;

const TEXT: Param = Param::Text;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("+", &[TEXT, TEXT], gives::text, concatenate),
    Function::new("contains", &[TEXT, TEXT], gives::bool, |args| Ok(args.text(0)?.contains(args.text(1)?).into())),
    Function::new("startsWith", &[TEXT, TEXT], gives::bool, |args| Ok(args.text(0)?.starts_with(args.text(1)?).into())),
    Function::new("endsWith", &[TEXT, TEXT], gives::bool, |args| Ok(args.text(0)?.ends_with(args.text(1)?).into())),
    Function::new("indexOf", &[TEXT, TEXT, Param::Integer], gives::integer, index_of).with_optional(1).fallible(),
    Function::new("substring", &[TEXT, Param::Integer, Param::Integer], gives::text, substring)
        .with_optional(1)
        .fallible(),
    Function::new("split", &[TEXT, TEXT, Param::Integer], |_| Type::List(Type::String.into()), split).with_optional(1),
    Function::new("join", &[Param::List(&TEXT), TEXT], gives::text, join).with_optional(1),
    Function::new("replace", &[TEXT, TEXT, TEXT, Param::Integer], gives::text, replace).with_optional(1),
    Function::new("trim", &[TEXT], gives::text, |args| args.budget.text(args.text(0)?.trim())),
    Function::new("lowerAscii", &[TEXT], gives::text, |args| args.budget.text(args.text(0)?.to_ascii_lowercase())),
    Function::new("upperAscii", &[TEXT], gives::text, |args| args.budget.text(args.text(0)?.to_ascii_uppercase())),
    Function::new("lower", &[TEXT], gives::text, |args| change_case(args, str::to_lowercase)),
    Function::new("upper", &[TEXT], gives::text, |args| change_case(args, str::to_uppercase)),
];

pub(super) fn concatenate(args: Args<'_>) -> Outcome {
    let parts = [args.text(0)?, args.text(1)?];
    args.budget.build((parts[0].len() + parts[1].len()) as u64)?;
    Ok(parts.concat().into())
}

fn change_case(args: Args<'_>, change: fn(&str) -> String) -> Outcome {
    let text = args.text(0)?;
    // Each character beyond ASCII is looked up in a table.
    args.budget.work(if text.is_ascii() { 0 } else { text.len() as u64 / 2 })?;
    args.budget.text(change(text))
}

/// Where the character at `position` begins.
fn byte_offset(text: &str, position: usize) -> usize {
    text.char_indices().nth(position).map_or(text.len(), |(offset, _)| offset)
}

fn index_of(args: Args<'_>) -> Outcome {
    let text = args.text(0)?;
    let from = if args.values.len() > 2 { args.position(2, text.chars().count())? } else { 0 };
    let rest = &text[byte_offset(text, from)..];
    let found = rest.find(args.text(1)?).map(|offset| from + rest[..offset].chars().count());
    Ok(found.map_or(-1, |position| position as i64).into())
}

fn substring(args: Args<'_>) -> Outcome {
    let text = args.text(0)?;
    let range = args.range(text.chars().count())?;
    args.budget.text(&text[byte_offset(text, range.start)..byte_offset(text, range.end)])
}

/// The optional argument that says how many times at most. Below zero, it sets no limit.
fn most_times(args: Args<'_>, at: usize) -> Outcome<usize> {
    let limit = args.optional(at, Args::integer)?;
    Ok(limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX))
}

fn split(args: Args<'_>) -> Outcome {
    let text = args.text(0)?;
    let limit = most_times(args, 2)?;
    let piece = |piece: &str| args.budget.text(piece);
    match args.text(1)? {
        // Rust would give an empty piece first, and another last.
        "" => {
            text.splitn(limit.saturating_add(1), "").filter(|piece| !piece.is_empty()).take(limit).map(piece).collect()
        }
        separator => text.splitn(limit, separator).map(piece).collect(),
    }
}

fn join(args: Args<'_>) -> Outcome {
    let items = args.of_items(args.list(0)?);
    let separator = args.optional(1, Args::text)?.unwrap_or_default();
    args.budget.work(items.values.len() as u64)?;
    let pieces = (0..items.values.len()).map(|at| items.text(at)).collect::<Outcome<Vec<_>>>()?;
    args.budget.build(pieces.iter().map(|piece| (piece.len() + separator.len()) as u64).sum())?;
    Ok(Json::from(pieces.join(separator)))
}

fn replace(args: Args<'_>) -> Outcome {
    let (text, old, new) = (args.text(0)?, args.text(1)?, args.text(2)?);
    args.budget.work(text.len() as u64 / 8)?;
    let count = text.matches(old).take(most_times(args, 3)?).count();
    args.budget.work(count as u64)?;
    args.budget.build(text.len() as u64 + count as u64 * new.len() as u64)?;
    Ok(text.replacen(old, new, count).into())
}

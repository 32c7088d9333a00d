//! Every operator and function: its parameters, the type of its result, and what it does.
//!
//! `f(x, y)` and `x.f(y)` are the same call. Of the overloads of a name, the first that takes the arguments' types is
//! chosen. `json` fits every parameter, so the overload that looks at the value itself comes first.

mod args;
mod convert;
mod lists;
mod numbers;
mod order;
mod text;
mod time;

pub(super) use self::args::Args;
pub(super) use self::order::{Order, sorted_by_keys};
pub(super) use self::time::time_zone;
use super::fault::Outcome;
use crate::types::Type;

#[derive(Debug)]
pub(super) struct Function {
    pub name: &'static str,
    pub params: &'static [Param],
    /// How many of the last parameters may be left out.
    pub optional: usize,
    /// From the types of the arguments.
    pub result: fn(&[Type]) -> Type,
    /// Whether it can fail although its arguments have the right types.
    pub can_fail: bool,
    pub call: fn(Args<'_>) -> Outcome,
}

impl Function {
    const fn new(
        name: &'static str,
        params: &'static [Param],
        result: fn(&[Type]) -> Type,
        call: fn(Args<'_>) -> Outcome,
    ) -> Self {
        Self { name, params, optional: 0, result, can_fail: false, call }
    }

    const fn fallible(self) -> Self {
        Self { can_fail: true, ..self }
    }

    const fn with_optional(self, optional: usize) -> Self {
        Self { optional, ..self }
    }

    pub(super) fn takes(&self, args: &[Type]) -> bool {
        (self.params.len() - self.optional..=self.params.len()).contains(&args.len())
            && self.params.iter().zip(args).all(|(param, ty)| param.takes(ty))
    }

    /// Its parameters, for a message.
    pub(super) fn describe_params(&self) -> String {
        let required = self.params.len() - self.optional;
        let describe = |(position, param): (usize, &Param)| {
            format!("{}{}", if position < required { "" } else { "optional " }, param.describe())
        };
        format!("({})", self.params.iter().enumerate().map(describe).collect::<Vec<_>>().join(", "))
    }
}

/// The types that a parameter takes. A `Known` one takes just its own. The others take `json` too, which is then
/// checked when it is used.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Param {
    Any,
    Bool,
    Integer,
    Number,
    Text,
    /// Text that names a time zone.
    Zone,
    Time,
    Duration,
    KnownJson,
    KnownBytes,
    KnownTime,
    KnownDuration,
    Map,
    /// An enum, a variant or a result.
    Cases,
    List(&'static Param),
}

impl Param {
    pub(super) fn takes(self, ty: &Type) -> bool {
        match (self, ty) {
            (Self::KnownJson, _) => *ty == Type::Json,
            (Self::KnownBytes, _) => *ty == Type::Bytes,
            (Self::KnownTime, _) => *ty == Type::Time,
            (Self::KnownDuration, _) => *ty == Type::Duration,
            (Self::List(item), Type::Json) => item.takes(ty),
            (Self::List(item), _) => item_type(ty).is_some_and(|ty| item.takes(&ty)),
            (Self::Any, _)
            | (_, Type::Json)
            | (Self::Bool, Type::Bool)
            | (Self::Integer | Self::Number, Type::Int(_) | Type::Integer)
            | (Self::Number, Type::F32 | Type::F64)
            | (Self::Text | Self::Zone, Type::String | Type::Char | Type::Enum(_))
            | (Self::Time, Type::Time)
            | (Self::Duration, Type::Duration)
            | (Self::Map, Type::Record(_))
            | (Self::Cases, Type::Enum(_) | Type::Variant(_) | Type::Result(_)) => true,
            _ => false,
        }
    }

    fn describe(self) -> String {
        let words = match self {
            Self::Any => "any value",
            Self::Bool => "bool",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::Text => "text",
            Self::Zone => "time zone",
            Self::Time | Self::KnownTime => "time",
            Self::Duration | Self::KnownDuration => "duration",
            Self::KnownJson => "json",
            Self::KnownBytes => "bytes",
            Self::Map => "map",
            Self::Cases => "variant",
            Self::List(Self::Any) => "list",
            Self::List(item) => return format!("list of {}", item.describe()),
        };
        words.into()
    }
}

/// The type of the items of a value that is a JSON array.
pub(super) fn item_type(list: &Type) -> Option<Type> {
    match list {
        Type::Json => Some(Type::Json),
        Type::List(item) => Some((**item).clone()),
        Type::Tuple(items) => Some(Type::unify_all(items.iter())),
        Type::Flags(names) => Some(Type::Enum(names.clone())),
        _ => None,
    }
}

fn all() -> impl Iterator<Item = &'static Function> {
    let tables =
        [numbers::FUNCTIONS, order::FUNCTIONS, text::FUNCTIONS, lists::FUNCTIONS, convert::FUNCTIONS, time::FUNCTIONS];
    tables.into_iter().flatten()
}

pub(super) fn overloads(name: &str) -> impl Iterator<Item = &'static Function> {
    all().filter(move |function| function.name == name)
}

/// The names that can be called. Operators are not among them.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    all().map(|function| function.name).filter(|name| name.starts_with(char::is_alphabetic))
}

/// The types of results that do not depend on the arguments.
mod gives {
    use crate::types::Type;

    pub(super) fn bool(_: &[Type]) -> Type {
        Type::Bool
    }

    pub(super) fn integer(_: &[Type]) -> Type {
        Type::Integer
    }

    pub(super) fn float(_: &[Type]) -> Type {
        Type::F64
    }

    pub(super) fn text(_: &[Type]) -> Type {
        Type::String
    }

    pub(super) fn bytes(_: &[Type]) -> Type {
        Type::Bytes
    }

    pub(super) fn time(_: &[Type]) -> Type {
        Type::Time
    }

    pub(super) fn duration(_: &[Type]) -> Type {
        Type::Duration
    }

    pub(super) fn json(_: &[Type]) -> Type {
        Type::Json
    }
}

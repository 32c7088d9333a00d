//! WIT types, and which of them fit where another is expected.

use std::fmt;
use std::sync::Arc;

use crate::text::{named_enum, quote, suggest};

named_enum! {
    pub enum Int {
        U8 = "u8",
        U16 = "u16",
        U32 = "u32",
        U64 = "u64",
        S8 = "s8",
        S16 = "s16",
        S32 = "s32",
        S64 = "s64",
    }
}

impl Int {
    pub fn range(self) -> std::ops::RangeInclusive<i128> {
        match self {
            Self::U8 => 0..=u8::MAX.into(),
            Self::U16 => 0..=u16::MAX.into(),
            Self::U32 => 0..=u32::MAX.into(),
            Self::U64 => 0..=u64::MAX.into(),
            Self::S8 => i8::MIN.into()..=i8::MAX.into(),
            Self::S16 => i16::MIN.into()..=i16::MAX.into(),
            Self::S32 => i32::MIN.into()..=i32::MAX.into(),
            Self::S64 => i64::MIN.into()..=i64::MAX.into(),
        }
    }
}

/// A type that has a JSON form. Cloning is cheap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Type {
    /// Any JSON. The checker also gives it to whatever it could not type, so that it can go on.
    Json,
    /// No value, shown as `null`.
    Unit,
    Bool,
    Int(Int),
    F32,
    F64,
    Char,
    String,
    /// `list<u8>`.
    Bytes,
    List(Arc<Type>),
    Option(Arc<Type>),
    Tuple(Arc<[Type]>),
    Record(Arc<[(String, Type)]>),
    /// A case without a payload has the type [`Type::Unit`].
    Variant(Arc<[(String, Type)]>),
    /// A variant with the cases `ok` and `err`.
    Result(Arc<[(String, Type)]>),
    Enum(Arc<[String]>),
    Flags(Arc<[String]>),
}

const MAX_DEPTH: usize = 32;
/// Types share their parts, so a small file can name one that is vast once it is spelt out.
const MAX_SPELT_OUT: usize = 64 << 10;
const MAX_FIELDS: usize = 1000;
/// What [`Type::is_manageable`] accepts, for messages.
pub const SIZE_RULE: &str =
    "a type has at most 1,000 fields or cases in one place, and 64 KiB of names and parts when it is spelt out";

impl Type {
    pub fn list(item: Type) -> Self {
        if item == Self::Int(Int::U8) { Self::Bytes } else { Self::List(item.into()) }
    }

    pub fn result(ok: Type, err: Type) -> Self {
        Self::Result([("ok".into(), ok), ("err".into(), err)].into())
    }

    pub fn record<N: Into<String>>(fields: impl IntoIterator<Item = (N, Type)>) -> Self {
        Self::Record(fields.into_iter().map(|(name, ty)| (name.into(), ty)).collect())
    }

    pub fn is_option(&self) -> bool {
        matches!(self, Self::Option(_))
    }

    /// The type that a value which is not null must have. Nested options stay, since their values have a `some`.
    pub fn without_option(&self) -> &Type {
        match self {
            Self::Option(inner) if !inner.is_option() => inner,
            ty => ty,
        }
    }

    /// Its name in backticks, short enough for a message.
    pub fn quoted(&self) -> String {
        quote(&self.to_string())
    }

    pub fn is_manageable(&self) -> bool {
        self.spend(MAX_SPELT_OUT).is_some()
    }

    /// What is left of `budget` after this type.
    fn spend(&self, budget: usize) -> Option<usize> {
        let budget = budget.checked_sub(1)?;
        match self {
            Self::List(item) | Self::Option(item) => item.spend(budget),
            Self::Tuple(items) => items.iter().try_fold(budget, |left, item| item.spend(left)),
            Self::Record(parts) | Self::Variant(parts) | Self::Result(parts) => parts
                .iter()
                .try_fold(budget, |left, (name, ty)| ty.spend(left.checked_sub(name.len())?))
                .filter(|_| parts.len() <= MAX_FIELDS),
            Self::Enum(names) | Self::Flags(names) => names
                .iter()
                .try_fold(budget, |left, name| left.checked_sub(name.len()))
                .filter(|_| names.len() <= MAX_FIELDS),
            _ => Some(budget),
        }
    }

    /// The one type of all `types`, or else `json`.
    pub fn common<'a>(types: impl IntoIterator<Item = &'a Type>) -> Self {
        let mut types = types.into_iter();
        types.next().filter(|first| types.all(|ty| ty == *first)).cloned().unwrap_or(Self::Json)
    }

    /// The names that a `case` may test for.
    pub fn cases(&self) -> Option<Vec<&str>> {
        match self {
            Self::Enum(names) => Some(names.iter().map(String::as_str).collect()),
            Self::Variant(cases) | Self::Result(cases) => Some(cases.iter().map(|(name, _)| name.as_str()).collect()),
            Self::Option(_) => Some(vec!["some", "none"]),
            _ => None,
        }
    }

    /// The type of a field, a case or an index.
    pub fn find_part(&self, name: &str) -> Option<&Type> {
        match self {
            Self::Json => Some(self),
            Self::Record(parts) | Self::Variant(parts) | Self::Result(parts) => {
                parts.iter().find(|(part, _)| part == name).map(|(_, ty)| ty)
            }
            Self::Option(inner) if name == "some" => Some(inner),
            Self::List(item) if name.parse::<usize>().is_ok() => Some(item),
            Self::Tuple(items) => items.get(name.parse::<usize>().ok()?),
            _ => None,
        }
    }

    /// The type of `.name` in a placeholder, or help on what there is instead.
    pub fn part(&self, name: &str) -> Result<Type, String> {
        self.find_part(name).cloned().ok_or_else(|| match self {
            Self::Record(parts) | Self::Variant(parts) | Self::Result(parts) => {
                suggest(name, parts.iter().map(|(part, _)| part))
            }
            Self::Option(_) => "it is an option: reach its value with `.some`".into(),
            _ => format!("it has the type `{self}`"),
        })
    }

    /// Whether every value of this type is also one of `wanted`. `json` is checked when it is used.
    pub fn fits(&self, wanted: &Type) -> bool {
        use Type::*;
        let within =
            |ours: &[std::string::String], theirs: &[std::string::String]| ours.iter().all(|n| theirs.contains(n));
        let parts_fit = |ours: &[(std::string::String, Type)], theirs: &[(std::string::String, Type)]| {
            ours.iter().all(|(name, ty)| theirs.iter().any(|(other, wanted)| name == other && ty.fits(wanted)))
        };
        match (self, wanted) {
            (Json, _) | (_, Json) => true,
            _ if self == wanted => true,
            (Int(a), Int(b)) => b.range().contains(a.range().start()) && b.range().contains(a.range().end()),
            (Int(_), F32 | F64) | (F32, F64) | (Char | Enum(_), String) | (Unit, Option(_)) => true,
            (Option(a), Option(b)) => matches!(**a, Option(_)) == matches!(**b, Option(_)) && a.fits(b),
            (a, Option(b)) => !matches!(**b, Option(_)) && a.fits(b),
            (List(a), List(b)) => a.fits(b),
            (Tuple(a), Tuple(b)) => a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.fits(b)),
            (Record(a), Record(b)) => {
                parts_fit(a, b)
                    && b.iter().all(|(name, ty)| matches!(ty, Option(_)) || a.iter().any(|(n, _)| n == name))
            }
            (Variant(a), Variant(b)) | (Result(a), Result(b)) => parts_fit(a, b),
            (Enum(a), Enum(b)) | (Flags(a), Flags(b)) => within(a, b),
            _ => false,
        }
    }

    /// Reads a type as a flow writes it. `named` resolves `COMPONENT.TYPE`.
    pub fn parse(text: &str, named: &dyn Fn(&str, &str) -> Result<Type, String>) -> Result<Type, String> {
        Self::parse_at(text.trim(), named, 0)
    }

    fn parse_at(text: &str, named: &dyn Fn(&str, &str) -> Result<Type, String>, depth: usize) -> Result<Type, String> {
        if depth > MAX_DEPTH {
            return Err(format!("types nest at most {MAX_DEPTH} deep"));
        }
        if let Some((head, inner)) = text.strip_suffix('>').and_then(|text| text.split_once('<')) {
            let mut open = 0i32;
            let top_level_comma = |c| {
                open += i32::from(c == '<') - i32::from(c == '>');
                c == ',' && open == 0
            };
            let parts = inner.split(top_level_comma).map(|part| Self::parse_at(part.trim(), named, depth + 1));
            return match (head.trim(), &parts.collect::<Result<Vec<_>, _>>()?[..]) {
                ("list", [item]) => Ok(Self::list(item.clone())),
                ("option", [item]) => Ok(Self::Option(item.clone().into())),
                ("result", [ok, err]) => Ok(Self::result(ok.clone(), err.clone())),
                ("tuple", items) => Ok(Self::Tuple(items.into())),
                _ => Err("expected `list<T>`, `option<T>`, `tuple<A, B>` or `result<T, E>`".into()),
            };
        }
        if let Some((component, name)) = text.split_once('.') {
            return named(component, name);
        }
        let simple = [Self::Json, Self::Bool, Self::String, Self::Char, Self::F32, Self::F64];
        let all = || simple.iter().cloned().chain(Int::ALL.iter().copied().map(Self::Int));
        let found = all().find(|ty| ty.to_string() == text);
        found.ok_or_else(|| format!("{} is not a type; {}", quote(text), suggest(text, all().map(|ty| ty.to_string()))))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |parts: &mut dyn Iterator<Item = String>| parts.collect::<Vec<_>>().join(", ");
        match self {
            Self::Json => f.write_str("json"),
            Self::Unit => f.write_str("_"),
            Self::Bool => f.write_str("bool"),
            Self::Int(int) => f.write_str(int.as_str()),
            Self::F32 => f.write_str("f32"),
            Self::F64 => f.write_str("f64"),
            Self::Char => f.write_str("char"),
            Self::String => f.write_str("string"),
            Self::Bytes => f.write_str("list<u8>"),
            Self::List(item) => write!(f, "list<{item}>"),
            Self::Option(item) => write!(f, "option<{item}>"),
            Self::Tuple(items) => write!(f, "tuple<{}>", join(&mut items.iter().map(Type::to_string))),
            Self::Result(cases) => write!(f, "result<{}>", join(&mut cases.iter().map(|(_, ty)| ty.to_string()))),
            Self::Record(fields) => write!(f, "{{ {} }}", join(&mut fields.iter().map(|(n, ty)| format!("{n}: {ty}")))),
            Self::Variant(cases) => {
                let case = |(n, ty): &(String, Type)| if *ty == Self::Unit { n.clone() } else { format!("{n}({ty})") };
                write!(f, "variant {{ {} }}", join(&mut cases.iter().map(case)))
            }
            Self::Enum(names) => write!(f, "enum {{ {} }}", names.join(", ")),
            Self::Flags(names) => write!(f, "flags {{ {} }}", names.join(", ")),
        }
    }
}

//! WIT types, and which of them fit where another is expected.

use std::collections::HashSet;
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
    /// A handle on stored bytes. See [`crate::blob`].
    Blob,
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
    /// An integer that an expression has computed. Whether it is in the range of its place is checked when it is used.
    Integer,
    /// Only expressions give these two. Both are text in JSON.
    Time,
    Duration,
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

    /// Whether a value of it can hold a blob.
    pub fn has_blob(&self) -> bool {
        match self {
            Self::Blob => true,
            Self::List(item) | Self::Option(item) => item.has_blob(),
            Self::Tuple(items) => items.iter().any(Self::has_blob),
            Self::Record(parts) | Self::Variant(parts) | Self::Result(parts) => {
                parts.iter().any(|(_, ty)| ty.has_blob())
            }
            _ => false,
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Int(_) | Self::Integer)
    }

    pub(crate) fn is_text(&self) -> bool {
        matches!(self, Self::String | Self::Char | Self::Enum(_))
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

    /// Whether it is within [`SIZE_RULE`].
    pub fn is_manageable(&self) -> bool {
        self.is_within(MAX_SPELT_OUT)
    }

    /// Whether its parts and the bytes of its names are at most `size` in all.
    pub(crate) fn is_within(&self, size: usize) -> bool {
        self.budget_left(size).is_some()
    }

    /// What is left of `budget` when each part of this type costs one, and each name its length. It stops early.
    fn budget_left(&self, budget: usize) -> Option<usize> {
        let mut left = budget.checked_sub(1)?;
        match self {
            Self::List(item) | Self::Option(item) => left = item.budget_left(left)?,
            Self::Tuple(items) => {
                for item in items.iter() {
                    left = item.budget_left(left)?;
                }
            }
            Self::Record(parts) | Self::Variant(parts) | Self::Result(parts) => {
                if parts.len() > MAX_FIELDS {
                    return None;
                }
                for (name, ty) in parts.iter() {
                    left = ty.budget_left(left.checked_sub(name.len())?)?;
                }
            }
            Self::Enum(names) | Self::Flags(names) => {
                if names.len() > MAX_FIELDS {
                    return None;
                }
                left = left.checked_sub(names.iter().map(String::len).sum())?;
            }
            _ => {}
        }
        Some(left)
    }

    /// The one type of all `types`, or else `json`.
    pub fn common<'a>(types: impl IntoIterator<Item = &'a Type>) -> Self {
        let mut types = types.into_iter();
        match types.next() {
            Some(first) if types.all(|ty| ty == first) => first.clone(),
            _ => Self::Json,
        }
    }

    /// The narrowest type of a value that is either of this type or of `other`. It may be `json`.
    pub(crate) fn unify(&self, other: &Self) -> Self {
        match (self, other) {
            _ if self == other => self.clone(),
            (Self::Unit, ty) | (ty, Self::Unit) => ty.clone().or_null(),
            (Self::Option(inner), ty) | (ty, Self::Option(inner)) => match (&**inner, ty.without_option()) {
                // Nested options have another JSON form than plain ones.
                (Self::Option(_), _) | (_, Self::Option(_)) => Self::Json,
                (inner, ty) => inner.unify(ty).or_null(),
            },
            (Self::F32 | Self::F64, Self::F32 | Self::F64) => Self::F64,
            (Self::List(ours), Self::List(theirs)) => Self::List(ours.unify(theirs).into()),
            (Self::Record(ours), Self::Record(theirs))
                if ours.iter().map(|(name, _)| name).eq(theirs.iter().map(|(name, _)| name)) =>
            {
                Self::record(ours.iter().zip(theirs.iter()).map(|((name, a), (_, b))| (name, a.unify(b))))
            }
            _ if self.is_integer() && other.is_integer() => Self::Integer,
            _ if self.is_text() && other.is_text() => Self::String,
            _ => Self::Json,
        }
    }

    /// As [`Self::unify`], for any number of types. That of none is `json`.
    pub(crate) fn unify_all<'a>(mut types: impl Iterator<Item = &'a Type>) -> Self {
        let first = types.next().cloned().unwrap_or(Self::Json);
        types.fold(first, |unified, ty| unified.unify(ty))
    }

    /// The type of a value that is either of this type or null.
    pub(crate) fn or_null(self) -> Self {
        match self {
            Self::Json | Self::Unit | Self::Option(_) => self,
            ty => Self::Option(ty.into()),
        }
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
            Self::Blob if name == "size" => Some(&Self::Int(Int::U64)),
            Self::Blob if matches!(name, "blob" | "type") => Some(&Self::String),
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
            Self::Blob => "a blob has `size`, `type` and its digest, `blob`; only a step can read its bytes".into(),
            Self::Option(_) => "it is an option: reach its value with `.some`".into(),
            _ => format!("it has the type `{self}`"),
        })
    }

    /// Whether every value of this type is also one of `wanted`. `json` is checked when it is used, but is never a
    /// blob: naming a digest must give no access.
    pub fn fits(&self, wanted: &Type) -> bool {
        match (self, wanted) {
            (_, Self::Json) => true,
            (Self::Json, _) => !wanted.has_blob(),
            _ if self == wanted => true,
            (Self::Int(ours), Self::Int(theirs)) => {
                theirs.range().contains(ours.range().start()) && theirs.range().contains(ours.range().end())
            }
            (Self::Int(_), Self::F32 | Self::F64 | Self::Integer)
            | (Self::Integer, Self::Int(_) | Self::F32 | Self::F64)
            | (Self::F32, Self::F64)
            | (Self::Char | Self::Enum(_) | Self::Time | Self::Duration, Self::String)
            | (Self::Unit, Self::Option(_)) => true,
            // Nested options have another JSON form than plain ones.
            (Self::Option(ours), Self::Option(theirs)) => ours.is_option() == theirs.is_option() && ours.fits(theirs),
            (_, Self::Option(theirs)) => !theirs.is_option() && self.fits(theirs),
            (Self::List(ours), Self::List(theirs)) => ours.fits(theirs),
            (Self::Tuple(ours), Self::Tuple(theirs)) => {
                ours.len() == theirs.len() && ours.iter().zip(theirs.iter()).all(|(ours, theirs)| ours.fits(theirs))
            }
            (Self::Record(ours), Self::Record(theirs)) => {
                parts_fit(ours, wanted)
                    && theirs.iter().all(|(name, ty)| ty.is_option() || self.find_part(name).is_some())
            }
            (Self::Variant(ours), Self::Variant(_)) | (Self::Result(ours), Self::Result(_)) => parts_fit(ours, wanted),
            (Self::Enum(ours), Self::Enum(theirs)) | (Self::Flags(ours), Self::Flags(theirs)) => {
                ours.iter().all(|name| theirs.contains(name))
            }
            _ => false,
        }
    }

    /// Reads a type as a flow writes it.
    pub fn parse(text: &str, resolve: ResolveType<'_>) -> Result<Type, String> {
        Self::parse_nested(text.trim(), resolve, 0)
    }

    fn parse_nested(text: &str, resolve: ResolveType<'_>, depth: usize) -> Result<Type, String> {
        if depth > MAX_DEPTH {
            return Err(format!("types nest at most {MAX_DEPTH} deep"));
        }
        if let Some(fields) = text.strip_prefix('{').and_then(|text| text.strip_suffix('}')) {
            return Self::parse_record(fields, resolve, depth);
        }
        if let Some(item) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
            return Ok(Self::list(Self::parse_nested(item.trim(), resolve, depth + 1)?));
        }
        if let Some((name, arguments)) = text.strip_suffix('>').and_then(|text| text.split_once('<')) {
            let arguments = split_arguments(arguments).map(|argument| Self::parse_nested(argument, resolve, depth + 1));
            return Self::generic(name.trim(), &arguments.collect::<Result<Vec<_>, _>>()?);
        }
        match text.split_once('.') {
            Some((component, name)) => resolve(component, name),
            None => Self::primitive(text),
        }
    }

    /// `text` is what stands between the braces of `{ name: TYPE, … }`.
    fn parse_record(text: &str, resolve: ResolveType<'_>, depth: usize) -> Result<Type, String> {
        let is_name = |name: &str| !name.is_empty() && !name.contains([' ', '"', '\'', '?', '<', '{', '[']);
        let mut fields = Vec::new();
        let mut names = HashSet::new();
        for field in split_arguments(text).filter(|field| !field.is_empty()) {
            let Some((name, ty)) = field.split_once(':').filter(|(name, _)| is_name(name.trim())) else {
                return Err(format!("{} is not a field; write `name: TYPE`, without quotes", quote(field)));
            };
            let name = name.trim();
            if !names.insert(name) {
                return Err(format!("the field {} is given twice", quote(name)));
            }
            fields.push((name, Self::parse_nested(ty.trim(), resolve, depth + 1)?));
        }
        Ok(Self::record(fields))
    }

    fn generic(name: &str, arguments: &[Type]) -> Result<Type, String> {
        match (name, arguments) {
            ("list", [item]) => Ok(Self::list(item.clone())),
            ("option", [item]) => Ok(Self::Option(item.clone().into())),
            ("result", [ok, err]) => Ok(Self::result(ok.clone(), err.clone())),
            ("tuple", items) => Ok(Self::Tuple(items.into())),
            _ => Err("expected `list<T>`, `option<T>`, `tuple<A, B>` or `result<T, E>`".into()),
        }
    }

    /// A type whose name is one word.
    pub fn primitive(name: &str) -> Result<Type, String> {
        let mut primitives = vec![Self::Json, Self::Bool, Self::String, Self::Char, Self::F32, Self::F64, Self::Blob];
        primitives.extend(Int::ALL.iter().copied().map(Self::Int));
        match primitives.iter().find(|ty| ty.to_string() == name) {
            Some(ty) => Ok(ty.clone()),
            None => {
                Err(format!("{} is not a type; {}", quote(name), suggest(name, primitives.iter().map(Type::to_string))))
            }
        }
    }
}

/// Gives the type `COMPONENT.TYPE`, or says why there is none.
pub type ResolveType<'a> = &'a dyn Fn(&str, &str) -> Result<Type, String>;

/// Whether `wanted` has each of these fields or cases, with a type that it fits.
fn parts_fit(parts: &[(String, Type)], wanted: &Type) -> bool {
    parts.iter().all(|(name, ty)| wanted.find_part(name).is_some_and(|wanted| ty.fits(wanted)))
}

/// Splits at the commas that are not inside brackets of any kind.
fn split_arguments(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0i32;
    let is_separator = move |character: char| {
        match character {
            '<' | '{' | '[' => depth += 1,
            '>' | '}' | ']' => depth -= 1,
            _ => {}
        }
        character == ',' && depth == 0
    };
    text.split(is_separator).map(str::trim)
}

fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Json => f.write_str("json"),
            Self::Unit => f.write_str("_"),
            Self::Bool => f.write_str("bool"),
            Self::Int(int) => f.write_str(int.as_str()),
            Self::Integer => f.write_str("integer"),
            Self::Time => f.write_str("time"),
            Self::Duration => f.write_str("duration"),
            Self::F32 => f.write_str("f32"),
            Self::F64 => f.write_str("f64"),
            Self::Char => f.write_str("char"),
            Self::String => f.write_str("string"),
            Self::Bytes => f.write_str("list<u8>"),
            Self::Blob => f.write_str("blob"),
            Self::List(item) => write!(f, "list<{item}>"),
            Self::Option(item) => write!(f, "option<{item}>"),
            Self::Tuple(items) => write!(f, "tuple<{}>", joined(items.iter().map(Type::to_string))),
            Self::Result(cases) => write!(f, "result<{}>", joined(cases.iter().map(|(_, ty)| ty.to_string()))),
            Self::Record(fields) => {
                write!(f, "{{ {} }}", joined(fields.iter().map(|(name, ty)| format!("{name}: {ty}"))))
            }
            Self::Variant(cases) => {
                let case = |(name, ty): &(String, Type)| match ty {
                    Self::Unit => name.clone(),
                    payload => format!("{name}({payload})"),
                };
                write!(f, "variant {{ {} }}", joined(cases.iter().map(case)))
            }
            Self::Enum(names) => write!(f, "enum {{ {} }}", names.join(", ")),
            Self::Flags(names) => write!(f, "flags {{ {} }}", names.join(", ")),
        }
    }
}

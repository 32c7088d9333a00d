//! Helpers for names and messages.

use std::fmt::Display;

/// What [`is_name`] accepts, for messages.
pub const NAME_RULE: &str = "a name has 1 to 64 ASCII letters, digits, `-` and `_`";

/// What is shown in place of a secret's value.
pub const SECRET_MASK: &str = "[secret]";

/// How many bytes of a user's text a message shows.
const MAX_QUOTED: usize = 100;
/// How many items of a list a message shows.
const MAX_LISTED: usize = 20;
/// How many known names a suggestion looks at, and how many characters of each. They bound its cost.
const MAX_CANDIDATES: usize = 1000;
const MAX_COMPARED: usize = 64;

/// Whether `text` may name a tenant, component, flow, step, signal or record field.
pub fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
}

/// Whether `text` is an HTTP method or field name.
pub fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

/// Cuts `text` to `max` bytes on a character boundary, and says that it did.
pub fn cut(mut text: String, max: usize) -> String {
    if text.len() > max {
        let whole = text.len();
        text.truncate(text.floor_char_boundary(max));
        text.shrink_to_fit();
        text.push_str(&format!("… [cut from {whole} bytes]"));
    }
    text
}

/// A user's words in backticks, short enough for a one-line message.
pub fn quote(text: &str) -> String {
    let end = text.floor_char_boundary(MAX_QUOTED);
    let shown: String = text[..end].chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    format!("`{shown}{}`", if end < text.len() { "…" } else { "" })
}

/// The first of `items`, each in backticks.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(MAX_LISTED).map(|item| quote(&item.to_string())).collect();
    if shown.len() == MAX_LISTED && items.next().is_some() {
        shown.push("…".into());
    }
    shown.join(", ")
}

/// Help for a name that is not among `known`: the nearest one, or else all of them.
pub fn suggest<T: AsRef<str>>(name: &str, known: impl IntoIterator<Item = T>) -> String {
    let known: Vec<T> = known.into_iter().take(MAX_CANDIDATES).collect();
    let names = || known.iter().map(AsRef::as_ref);
    let wanted = normalized(name);
    let typos_allowed = (wanted.len() / 3).max(1);
    let typos_in = |candidate: &str| {
        let candidate = normalized(candidate);
        // Each typo brings in one new letter at most. Counting those is far cheaper than the distance.
        let new_letters = wanted.chars().filter(|letter| !candidate.contains(*letter)).count();
        if new_letters > typos_allowed { usize::MAX } else { strsim::osa_distance(&wanted, &candidate) }
    };
    let nearest = names().map(|candidate| (typos_in(candidate), candidate)).min();
    match nearest {
        Some((typos, nearest)) if typos <= typos_allowed => format!("did you mean {}?", quote(nearest)),
        Some(_) => format!("expected one of {}", list(names())),
        None => "there is none to choose from".into(),
    }
}

/// `name` in lower case and without separators, so that `on_error` is near to `onError`.
fn normalized(name: &str) -> String {
    let letters: String = name.chars().take(MAX_COMPARED).filter(|c| !matches!(c, '-' | '_')).collect();
    letters.to_lowercase()
}

/// Defines an enum whose cases have fixed names in JSON, flows and messages.
macro_rules! named_enum {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $case:ident = $text:tt,)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
        pub enum $name { $($(#[$doc])* #[serde(rename = $text)] $case,)* }

        impl $name {
            /// Every case, in order.
            pub const ALL: &[Self] = &[$(Self::$case),*];

            /// The name that JSON, flows and messages use.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$case => $text,)* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let help = || $crate::text::suggest(text, [$($text),*]);
                let found = Self::ALL.iter().copied().find(|case| case.as_str() == text);
                found.ok_or_else(|| format!("{} is not known; {}", $crate::text::quote(text), help()))
            }
        }
    };
}
pub(crate) use named_enum;

//! Helpers for names and messages.

use std::fmt::Display;

/// What [`is_name`] accepts, for messages.
pub const NAME_RULE: &str = "a name has 1 to 64 ASCII letters, digits, `-` and `_`";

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
    let end = text.floor_char_boundary(100);
    let shown: String = text[..end].chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    format!("`{shown}{}`", if end < text.len() { "…" } else { "" })
}

/// The first twenty `items`, each in backticks.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut shown: Vec<String> = items.into_iter().take(21).map(|item| quote(&item.to_string())).collect();
    if let Some(last) = shown.get_mut(20) {
        *last = "…".into();
    }
    shown.join(", ")
}

/// Help for a name that is not among `known`: the nearest one, or else all of them.
pub fn suggest<T: AsRef<str>>(name: &str, known: impl IntoIterator<Item = T>) -> String {
    let known: Vec<T> = known.into_iter().take(1000).collect();
    let fold = |text: &str| text.chars().take(64).filter(|c| !"-_".contains(*c)).collect::<String>().to_lowercase();
    let wanted = fold(name);
    let nearest = known.iter().map(|k| (strsim::osa_distance(&wanted, &fold(k.as_ref())), k.as_ref())).min();
    match nearest {
        Some((distance, near)) if distance <= (wanted.len() / 3).max(1) => format!("did you mean {}?", quote(near)),
        Some(_) => format!("expected one of {}", list(known.iter().map(AsRef::as_ref))),
        None => "there is none to choose from".into(),
    }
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

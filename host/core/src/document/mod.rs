//! Flows and policies as trees that remember where each value was written.

mod literal;
mod read;
mod toml;
mod yaml;

use serde_json::Value;

pub use self::literal::Scalar;
pub use self::read::Fields;
pub use self::toml::parse as parse_toml;
pub use self::yaml::parse as parse_yaml;
use crate::diagnostic::{Code, Problems, Span};

/// The largest flow or policy file.
pub const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub struct Node {
    pub span: Span,
    pub kind: Kind,
}

#[derive(Debug, Clone)]
pub enum Kind {
    Scalar(Scalar),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: String,
    pub key_span: Span,
    pub value: Node,
}

impl Node {
    /// What it is where text is wanted. An unquoted `1.10` or `true` in YAML is then text too.
    pub fn as_str(&self) -> Option<&str> {
        match &self.kind {
            Kind::Scalar(scalar) => scalar.as_text(),
            _ => None,
        }
    }

    /// A scalar as the parser read it.
    pub fn scalar(&self) -> Option<&Value> {
        match &self.kind {
            Kind::Scalar(scalar) => Some(&scalar.value),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        self.scalar().is_some_and(Value::is_null)
    }

    pub fn entries(&self) -> &[Entry] {
        match &self.kind {
            Kind::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Where to point at a map: at its first key, since all of it may be many lines.
    pub fn first_key_span(&self) -> Span {
        self.entries().first().map_or(self.span, |entry| entry.key_span)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|entry| entry.key == key).map(|entry| &entry.value)
    }

    /// All of it as the parser read it, which rounds numbers. Values of a flow use [`Node::to_literal`].
    pub fn to_json(&self) -> Value {
        match &self.kind {
            Kind::Scalar(scalar) => scalar.value.clone(),
            Kind::List(items) => items.iter().map(Node::to_json).collect(),
            Kind::Map(entries) => entries.iter().map(|entry| (entry.key.clone(), entry.value.to_json())).collect(),
        }
    }
}

/// `text` as spans count it: without a byte-order mark.
pub fn source(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// `text`, unless it is too large to parse.
fn within_size_limit<'t>(text: &'t str, problems: &mut Problems) -> Option<&'t str> {
    if text.len() > MAX_BYTES {
        let message = format!("the file is larger than the limit of {MAX_BYTES} bytes");
        problems.add(Code::Syntax, Span::default(), message, "move data into the run's input or a component");
        return None;
    }
    Some(text)
}

fn report_syntax_error(text: &str, span: Span, message: String, help: &str, problems: &mut Problems) {
    let help = help_on_invisible_character(text, span).unwrap_or_else(|| help.into());
    problems.add(Code::Syntax, span, message, help);
}

/// Names a space near `span` that is no space to the parser, since nobody can see it.
fn help_on_invisible_character(text: &str, span: Span) -> Option<String> {
    let is_invisible = |c: &char| (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{200b}' | '\u{feff}');
    let error_line = text[..text.floor_char_boundary(span.start)].matches('\n').count();
    // A parser often notices only on the next line, so the line before is searched too.
    for (index, line) in text.lines().enumerate().take(error_line + 1).skip(error_line.saturating_sub(1)) {
        if let Some(character) = line.chars().find(is_invisible) {
            let code_point = u32::from(character);
            return Some(format!(
                "line {} holds the invisible character U+{code_point:04X}; type a plain space",
                index + 1
            ));
        }
    }
    None
}

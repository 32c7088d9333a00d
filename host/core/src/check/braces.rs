//! Finds expressions whose braces were forgotten, and which are therefore stored as text.

use super::Checker;
use super::expr::ValueSite;
use super::format::{ADD_FORMAT_2, Format};
use super::lints::Warning;
use super::names::NamesAt;
use super::template::ROOTS;
use crate::diagnostic::{Code, Span};
use crate::expression::{self, Patterns, Syntax, Typer};
use crate::text::quote;
use crate::types::Type;

/// These two bound the time that the search takes.
const MAX_SUSPECTS: usize = 1000;
const MAX_SUSPECT_BYTES: usize = 500;

/// What a trigger's expressions begin with, besides [`ROOTS`].
const ROOTS_OF_TRIGGERS: &[&str] = &["request", "event", "output"];
/// `input.csv` is more likely a file than a field of an input that has no declared type.
const FILE_EXTENSIONS: &[&str] = &[
    "bin", "csv", "dat", "docx", "gif", "gz", "html", "jpeg", "jpg", "js", "json", "jsonl", "log", "md", "mp3", "mp4",
    "pdf", "png", "py", "sh", "sql", "svg", "tar", "toml", "ts", "tsv", "txt", "wav", "xlsx", "xml", "yaml", "yml",
    "zip",
];

/// A text without placeholders that mentions a value of the flow.
pub(super) struct Suspect {
    text: String,
    span: Span,
    site: ValueSite,
}

impl Checker<'_> {
    /// Keeps a text without placeholders for [`Self::forgotten_braces`], if it could be an expression.
    pub(super) fn note_constant_text(&mut self, text: &str, span: Span, site: &ValueSite) {
        let text = text.trim();
        if self.suspects.len() < MAX_SUSPECTS && text.len() <= MAX_SUSPECT_BYTES && mentions_a_value(text) {
            self.suspects.push(Suspect { text: text.into(), span, site: site.clone() });
        }
    }

    pub(super) fn forgotten_braces(&self) -> Vec<Warning> {
        // Not the flow's own, since these must not count against its limit on patterns.
        let mut patterns = Patterns::default();
        let mut warnings = Vec::new();
        for suspect in &self.suspects {
            let Ok(syntax) = expression::parse(&suspect.text) else { continue };
            if !self.reads_as_expression(suspect, &syntax, &mut patterns) {
                continue;
            }
            let mut help = format!("to use its value, write {}", quote(&format!("\"{{{}}}\"", suspect.text)));
            if self.format == Format::One && !syntax.is_plain_path() {
                help += &format!(", and {ADD_FORMAT_2}");
            }
            warnings.push(Warning {
                code: Code::LooksLikeExpression,
                step: suspect.site.place.step(),
                span: suspect.span,
                message: format!("{} has no braces, so it is plain text", quote(&suspect.text)),
                help,
            });
        }
        warnings
    }

    fn reads_as_expression(&self, suspect: &Suspect, syntax: &Syntax, patterns: &mut Patterns) -> bool {
        let Suspect { text, site, .. } = suspect;
        let names = NamesAt { checker: self, site };
        match Typer::new(text, &names, patterns, &site.known).value(syntax) {
            Ok(typed) => typed.ty != Type::Json || !is_file_name(text),
            // The missing braces may be why it fails: they make `record.page` a text, to which 1 cannot be added.
            Err(_) => !syntax.is_plain_path() && begins_with_path(text) && looks_like_calculation(text),
        }
    }
}

fn roots() -> impl Iterator<Item = &'static str> {
    ROOTS.iter().chain(ROOTS_OF_TRIGGERS).copied()
}

/// A root by itself, such as `error`, is an ordinary word. Only `item` is often all of an expression.
fn mentions_a_value(text: &str) -> bool {
    let is_selected_from =
        |root: &str| text.match_indices(root).any(|(start, _)| text[start + root.len()..].starts_with(['.', '[']));
    text == "item" || text.starts_with("item ") || roots().any(is_selected_from)
}

fn begins_with_path(text: &str) -> bool {
    let first_word = text.split(' ').next().unwrap_or_default();
    first_word.split_once('.').is_some_and(|(start, _)| roots().any(|root| root == start)) && !is_file_name(first_word)
}

fn looks_like_calculation(text: &str) -> bool {
    let ends_with_number = text.rsplit(' ').next().is_some_and(|last| last.parse::<f64>().is_ok());
    ends_with_number || text.contains(['+', '*', '?', '=', '<', '>', '&', '|', '('])
}

fn is_file_name(text: &str) -> bool {
    text.split_once('.')
        .is_some_and(|(_, extensions)| extensions.split('.').all(|part| FILE_EXTENSIONS.contains(&part)))
}

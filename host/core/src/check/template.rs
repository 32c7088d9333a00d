//! Splits text into its literal parts and its placeholders, and finds where in the file those are.

use super::format::Format;
use crate::diagnostic::{Code, Span};
use crate::expression::{self, Problem, Syntax};
use crate::text::quote;

/// The words that a placeholder may begin with.
pub(super) const ROOTS: &[&str] = &["input", "steps", "record", "item", "vars", "run", "signals", "error"];

#[derive(Debug)]
pub(super) enum Piece<'a> {
    Literal(String),
    Placeholder(Parsed<'a>),
}

/// What stands between the braces of a placeholder, or all of a condition.
#[derive(Debug)]
pub(super) struct Parsed<'a> {
    pub text: &'a str,
    /// Where `text` begins in the whole.
    pub offset: usize,
    pub syntax: Syntax,
}

pub(super) fn begins_with_root(text: &str) -> bool {
    text.split('.').next().is_some_and(|root| ROOTS.contains(&root))
}

pub(super) fn looks_like_placeholder(text: &str) -> bool {
    begins_with_root(text) && !text.contains([' ', '{'])
}

/// No literal among the pieces is empty. A problem's span counts from the start of `text`.
pub(super) fn split(text: &str, format: Format) -> Result<Vec<Piece<'_>>, Problem> {
    let mut pieces = Vec::new();
    let mut literal = String::new();
    let mut rest = text;
    while let Some(brace) = rest.find(['{', '}']) {
        literal.push_str(&rest[..brace]);
        rest = &rest[brace..];
        let offset = text.len() - rest.len();
        if let Some(after) = rest.strip_prefix("{{") {
            refuse_foreign_placeholder(after, offset)?;
            literal.push('{');
            rest = after;
        } else if let Some(after) = rest.strip_prefix("}}").or(rest.strip_prefix('}')) {
            literal.push('}');
            rest = after;
        } else {
            let (placeholder, closing) = read_placeholder(&rest[1..], offset + 1, format)?;
            if !literal.is_empty() {
                pieces.push(Piece::Literal(std::mem::take(&mut literal)));
            }
            pieces.push(Piece::Placeholder(placeholder));
            rest = &rest[1 + closing + 1..];
        }
    }
    literal.push_str(rest);
    if !literal.is_empty() {
        pieces.push(Piece::Literal(literal));
    }
    Ok(pieces)
}

/// `text` follows a `{`, at `offset`. Also returns where in `text` the closing brace is.
fn read_placeholder(text: &str, offset: usize, format: Format) -> Result<(Parsed<'_>, usize), Problem> {
    let Some(first_brace) = text.find('}') else {
        let span = Span { start: offset - 1, end: offset };
        return Err(Problem::new(
            Code::InvalidValue,
            span,
            "this `{` is never closed",
            "write `{{` for a literal brace",
        ));
    };
    if format == Format::One {
        let path = text[..first_brace].trim();
        return Ok((Parsed { text: path, offset, syntax: Syntax::dotted_path(path) }, first_brace));
    }
    match expression::parse_placeholder(text) {
        Ok((syntax, closing)) => Ok((Parsed { text: &text[..closing], offset, syntax }, closing)),
        Err(problem) => Err(Problem { span: problem.span.moved_by(offset), ..problem }),
    }
}

/// Other tools write `{{ input.x }}` or `{{ .input.x }}`, which would pass for literal text. `text` follows a `{{`.
fn refuse_foreign_placeholder(text: &str, offset: usize) -> Result<(), Problem> {
    let Some(end) = text.find(['{', '}']) else { return Ok(()) };
    let inner = text[..end].trim().trim_start_matches('.');
    if text[end..].starts_with("}}") && looks_like_placeholder(inner) {
        let help = format!("write {}; doubled braces are literal ones", quote(&format!("{{{inner}}}")));
        let span = Span { start: offset, end: offset + end + "{{}}".len() };
        return Err(Problem::new(Code::InvalidValue, span, "this is another tool's spelling of a placeholder", help));
    }
    Ok(())
}

/// Where each byte of a scalar's text stands in the file, in which it may have quotes, escapes and indentation.
pub(super) struct Positions {
    whole: Span,
    /// Empty if they are not known.
    starts: Vec<u32>,
}

impl Positions {
    /// Blames the whole scalar for each part.
    pub(super) fn unknown(whole: Span) -> Self {
        Self { whole, starts: Vec::new() }
    }

    pub(super) fn find(text: &str, whole: Span, source: &str) -> Self {
        let written = source.as_bytes().get(whole.start..whole.end).unwrap_or_default();
        let mut next = usize::from(written.starts_with(b"\"") || written.starts_with(b"'"));
        let mut starts = Vec::with_capacity(text.len());
        for byte in text.bytes() {
            // White space may have been folded or escaped, so it stands wherever the last other byte ended.
            if !byte.is_ascii_whitespace() {
                let Some(skipped) = written[next..].iter().position(|other| *other == byte) else {
                    return Self::unknown(whole);
                };
                next += skipped;
            }
            starts.push((whole.start + next) as u32);
            next += usize::from(!byte.is_ascii_whitespace());
        }
        Self { whole, starts }
    }

    /// The place in the file of a part of the text.
    pub(super) fn of(&self, part: Span) -> Span {
        let last = part.end.saturating_sub(1).max(part.start);
        match (self.starts.get(part.start).or(self.starts.last()), self.starts.get(last).or(self.starts.last())) {
            (Some(start), Some(last)) => Span { start: *start as usize, end: *last as usize + 1 },
            _ => self.whole,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(text: &str, format: Format) -> Vec<String> {
        let shown = |piece| match piece {
            Piece::Literal(text) => text,
            Piece::Placeholder(parsed) => format!("<{}>", parsed.text.trim()),
        };
        split(text, format).unwrap().into_iter().map(shown).collect()
    }

    #[test]
    fn braces_double_to_be_literal() {
        for format in [Format::One, Format::Two] {
            assert_eq!(pieces(r#"{{"n": {input.n}}} ${ item }"#, format), [r#"{"n": "#, "<input.n>", "} $", "<item>"]);
            assert_eq!(pieces("{{ name }}", format), ["{ name }"]);
        }
    }

    #[test]
    fn an_expression_ends_at_its_balancing_brace() {
        assert_eq!(pieces(r#"a{ {'k': {'}': "{{"}}}b'"#, Format::Two), ["a", r#"<{'k': {'}': "{{"}}>"#, "b'"]);
    }

    #[test]
    fn other_spellings_show_ours() {
        for text in ["${{ input.x }}", "{{input.x}}", "a {{ .input.x }} b"] {
            assert!(split(text, Format::Two).unwrap_err().help.contains("`{input.x}`"), "{text}");
        }
    }
}

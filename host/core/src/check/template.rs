//! Splits text into its literal parts and its placeholders.

use crate::text::quote;

/// The words that a placeholder may begin with.
pub(super) const ROOTS: &[&str] = &["input", "steps", "record", "item", "vars", "run", "signals", "error"];

#[derive(Debug, PartialEq)]
pub(super) enum Piece<'a> {
    Literal(String),
    /// What stands between the braces.
    Placeholder(&'a str),
}

pub(super) fn looks_like_placeholder(text: &str) -> bool {
    text.split('.').next().is_some_and(|root| ROOTS.contains(&root)) && !text.contains([' ', '{'])
}

/// Why text cannot be split.
#[derive(Debug)]
pub(super) struct TemplateError {
    pub message: &'static str,
    pub help: String,
}

/// No literal among the pieces is empty.
pub(super) fn split(text: &str) -> Result<Vec<Piece<'_>>, TemplateError> {
    let mut pieces = Vec::new();
    let mut literal = String::new();
    let mut rest = text;
    while let Some(brace) = rest.find(['{', '}']) {
        literal.push_str(&rest[..brace]);
        rest = &rest[brace..];
        if let Some(after) = rest.strip_prefix("{{") {
            refuse_foreign_placeholder(after)?;
            literal.push('{');
            rest = after;
        } else if let Some(after) = rest.strip_prefix("}}").or(rest.strip_prefix('}')) {
            literal.push('}');
            rest = after;
        } else {
            let Some((inner, after)) = rest[1..].split_once('}') else {
                let help = "write `{{` for a literal brace".into();
                return Err(TemplateError { message: "this `{` is never closed", help });
            };
            if !literal.is_empty() {
                pieces.push(Piece::Literal(std::mem::take(&mut literal)));
            }
            pieces.push(Piece::Placeholder(inner.trim()));
            rest = after;
        }
    }
    literal.push_str(rest);
    if !literal.is_empty() {
        pieces.push(Piece::Literal(literal));
    }
    Ok(pieces)
}

/// Other tools write `{{ input.x }}` or `{{ .input.x }}`, which would pass for literal text. `text` follows a `{{`.
fn refuse_foreign_placeholder(text: &str) -> Result<(), TemplateError> {
    let Some(end) = text.find(['{', '}']) else { return Ok(()) };
    let inner = text[..end].trim().trim_start_matches('.');
    if text[end..].starts_with("}}") && looks_like_placeholder(inner) {
        let help = format!("write {}; doubled braces are literal ones", quote(&format!("{{{inner}}}")));
        return Err(TemplateError { message: "this is another tool's spelling of a placeholder", help });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Piece::{Literal, Placeholder};
    use super::*;

    #[test]
    fn braces_double_to_be_literal() {
        let pieces = split(r#"{{"n": {input.n}}} ${ item }"#).unwrap();
        assert_eq!(
            pieces,
            [Literal(r#"{"n": "#.into()), Placeholder("input.n"), Literal("} $".into()), Placeholder("item")]
        );
        assert_eq!(split("{{ name }}").unwrap(), [Literal("{ name }".into())]);
    }

    #[test]
    fn other_spellings_show_ours() {
        for text in ["${{ input.x }}", "{{input.x}}", "a {{ .input.x }} b"] {
            assert!(split(text).unwrap_err().help.contains("`{input.x}`"), "{text}");
        }
    }
}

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

/// The pieces of `text`, or a message and help.
pub(super) fn split(text: &str) -> Result<Vec<Piece<'_>>, (String, String)> {
    let (mut pieces, mut literal, mut rest) = (Vec::new(), String::new(), text);
    while let Some(at) = rest.find(['{', '}']) {
        literal.push_str(&rest[..at]);
        rest = &rest[at..];
        if let Some(after) = rest.strip_prefix("{{") {
            let inner =
                after.find(['{', '}']).filter(|&end| after[end..].starts_with("}}")).map(|end| after[..end].trim());
            if let Some(inner) = inner.map(|inner| inner.trim_start_matches('.')).filter(|i| looks_like_placeholder(i))
            {
                let help = format!("write {}; doubled braces are literal ones", quote(&format!("{{{inner}}}")));
                return Err(("this is another tool's spelling of a placeholder".into(), help));
            }
            literal.push('{');
            rest = after;
        } else if let Some(after) = rest.strip_prefix("}}").or(rest.strip_prefix('}')) {
            literal.push('}');
            rest = after;
        } else {
            let unclosed = || ("this `{` is never closed".into(), "write `{{` for a literal brace".into());
            let (inner, after) = rest[1..].split_once('}').ok_or_else(unclosed)?;
            pieces.extend([Piece::Literal(std::mem::take(&mut literal)), Piece::Placeholder(inner.trim())]);
            rest = after;
        }
    }
    pieces.push(Piece::Literal(literal + rest));
    pieces.retain(|piece| *piece != Piece::Literal(String::new()));
    Ok(pieces)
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
            assert!(split(text).unwrap_err().1.contains("`{input.x}`"), "{text}");
        }
    }
}

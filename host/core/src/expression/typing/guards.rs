//! What a condition shows of the values that it tests: in `has(x) && x > 1`, the second `x` is there.

use super::Typer;
use crate::expression::syntax::{Form, Syntax};

/// A value that is there, by the words of its path.
#[derive(Debug, Clone)]
pub struct Known {
    words: Vec<String>,
}

impl Known {
    /// What is so whenever `condition` has the value `truth`.
    pub fn from_condition(condition: &Syntax, truth: bool) -> Vec<Self> {
        let Form::Call(name, args) = &condition.form else { return Vec::new() };
        match (name.as_str(), &args[..], truth) {
            ("!", [inner], _) => Self::from_condition(inner, !truth),
            ("&&", [a, b], true) | ("||", [a, b], false) => {
                [Self::from_condition(a, truth), Self::from_condition(b, truth)].concat()
            }
            ("has", [path], true) => Self::of_path(path),
            ("!=", [path, null], true) | ("==", [path, null], false) if null.is_null() => Self::of_path(path),
            ("!=", [null, path], true) | ("==", [null, path], false) if null.is_null() => Self::of_path(path),
            _ => Vec::new(),
        }
    }

    fn of_path(path: &Syntax) -> Vec<Self> {
        if !path.is_plain_path() {
            return Vec::new();
        }
        vec![Self { words: words_of(path).into_iter().map(String::from).collect() }]
    }
}

/// The name that a path begins with, and its selectors up to the first that is computed.
pub(super) fn words_of(path: &Syntax) -> Vec<&str> {
    let (base, selectors) = path.as_path();
    let Some(first) = base.as_name() else { return Vec::new() };
    std::iter::once(first).chain(selectors.iter().map_while(|selector| selector.name())).collect()
}

impl Typer<'_> {
    /// Whether the value that `words` lead to is there, and is not none if it is an option.
    pub(super) fn is_known(&self, words: &[&str]) -> bool {
        let leads_there = |known: &Known| known.words.get(..words.len()).is_some_and(|start| start == words);
        !words.is_empty() && self.known.iter().any(leads_there)
    }

    /// Types a part that is evaluated only if `condition` has the value `truth`.
    pub(super) fn assuming<T>(&mut self, condition: &Syntax, truth: bool, type_part: impl FnOnce(&mut Self) -> T) -> T {
        let known_before = self.known.len();
        self.known.extend(Known::from_condition(condition, truth));
        let typed = type_part(self);
        self.known.truncate(known_before);
        typed
    }

    /// Types the body of a loop, whose variable hides all else of that `name`.
    pub(super) fn forgetting<T>(&mut self, name: &str, type_body: impl FnOnce(&mut Self) -> T) -> T {
        let known_before = self.known.clone();
        self.known.retain(|known| known.words[0] != name);
        let typed = type_body(self);
        self.known = known_before;
        typed
    }
}

//! Regular expressions for `matches`. Matching takes time in proportion to the pattern's size times the text's.

use std::collections::HashMap;
use std::sync::Arc;

use regex_automata::nfa::thompson;
use regex_automata::nfa::thompson::pikevm::PikeVM;

use super::budget::Budget;
use super::fault::{Fault, Outcome};
use crate::text::quote;

const MAX_BYTES: usize = 1 << 10;
const MAX_COMPILED_BYTES: usize = 256 << 10;
/// For all the different patterns that a flow spells out.
const MAX_BYTES_IN_FLOW: usize = 8 << 10;
const MAX_COMPILED_BYTES_IN_FLOW: usize = 4 << 20;
/// What compiling can cost. Folding the case of a large class takes about this for each byte that names it.
const OPERATIONS_PER_BYTE: u64 = 4000;
/// How many states advance over one byte in the time of one operation.
const STATES_PER_OPERATION: u64 = 8;

#[derive(Debug)]
pub(super) struct Pattern {
    text: String,
    matcher: PikeVM,
}

impl Pattern {
    fn compile(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("a pattern has at most {MAX_BYTES} bytes"));
        }
        let config = thompson::Config::new()
            .nfa_size_limit(Some(MAX_COMPILED_BYTES))
            .which_captures(thompson::WhichCaptures::Implicit);
        match PikeVM::builder().thompson(config).build(&with_ascii_classes(text)) {
            Ok(matcher) => Ok(Self { text: text.into(), matcher }),
            Err(error) => Err(format!("{} is not a pattern: {}", quote(text), cause_of(&error))),
        }
    }

    /// For a pattern that is known only at run time.
    pub(super) fn compile_within(text: &str, budget: &Budget) -> Outcome<Self> {
        budget.work(OPERATIONS_PER_BYTE * text.len().min(MAX_BYTES) as u64)?;
        let pattern = Self::compile(text).or_else(Fault::bad_value)?;
        budget.build(pattern.memory() as u64)?;
        Ok(pattern)
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    fn memory(&self) -> usize {
        self.matcher.get_nfa().memory_usage()
    }

    pub(super) fn is_found_in(&self, text: &str, budget: &Budget) -> Outcome<bool> {
        let states = self.matcher.get_nfa().states().len() as u64;
        budget.work(10 + states * (text.len() as u64 + 1) / STATES_PER_OPERATION)?;
        Ok(self.matcher.is_match(&mut self.matcher.create_cache(), text))
    }
}

fn cause_of(error: &thompson::BuildError) -> String {
    let Some(source) = std::error::Error::source(error) else { return "it is too large once it is compiled".into() };
    // The lines before the last draw the pattern.
    source.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").into()
}

/// In RE2, whose syntax CEL uses, `\d`, `\s`, `\w` and `\b` know only ASCII.
fn with_ascii_classes(pattern: &str) -> String {
    let mut translated = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            translated.push(character);
            continue;
        }
        match characters.next() {
            Some('d') => translated.push_str("[[:digit:]]"),
            Some('D') => translated.push_str("[[:^digit:]]"),
            Some('s') => translated.push_str("[[:space:]]"),
            Some('S') => translated.push_str("[[:^space:]]"),
            Some('w') => translated.push_str("[[:word:]]"),
            Some('W') => translated.push_str("[[:^word:]]"),
            Some('b') => translated.push_str(r"(?-u:\b)"),
            Some('B') => translated.push_str(r"(?-u:\B)"),
            other => translated.extend(['\\'].into_iter().chain(other)),
        }
    }
    translated
}

/// The patterns that one flow spells out. Each is compiled once.
#[derive(Debug, Default)]
pub struct Patterns {
    compiled: HashMap<String, Result<Arc<Pattern>, String>>,
    bytes: usize,
    compiled_bytes: usize,
}

impl Patterns {
    pub(super) fn compile(&mut self, text: &str) -> Result<Arc<Pattern>, String> {
        if let Some(known) = self.compiled.get(text) {
            return known.clone();
        }
        if self.bytes > MAX_BYTES_IN_FLOW || self.compiled_bytes > MAX_COMPILED_BYTES_IN_FLOW {
            return Err("a flow's patterns have at most 8 KiB in all, and 4 MiB once they are compiled".into());
        }
        let pattern = Pattern::compile(text).map(Arc::new);
        self.bytes += text.len().min(MAX_BYTES);
        self.compiled_bytes += pattern.as_deref().map_or(0, Pattern::memory);
        self.compiled.insert(text.into(), pattern.clone());
        pattern
    }
}

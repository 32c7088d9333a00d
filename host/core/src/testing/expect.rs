//! `expect`: a part of what a test comes to, and conditions on it.

use std::cmp::Ordering;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::expression::Condition;
use super::read::Lines;
use crate::diagnostic::Problems;
use crate::document::{Entry, Kind, Node};
use crate::flow::Site;
use crate::history::{RunStatus, StepStatus};
use crate::json::Json;
use crate::text::cut;
use crate::types::Type;
use crate::units::{self, show_duration};
use crate::value::{compare_numbers, conform};

/// The fields of [`super::view`].
pub(super) const RUN_PARTS: &[&str] = &[
    "status",
    "error",
    "input",
    "output",
    "record",
    "labels",
    "awaiting",
    "awaitingEvents",
    "unsettled",
    "steps",
    "elapsed",
    "keys",
    "files",
    "mail",
    "requests",
];
pub(super) const REPLAY_PARTS: &[&str] = &["output", "error", "log"];
const STEP_PARTS: &[&str] = &["status", "with", "output", "error", "attempts", "visits", "log", "prompt"];
const ERROR_PARTS: &[&str] = &["step", "class", "code", "message", "detail", "retryAfterMs", "inDoubt", "compensation"];
const REQUEST_PARTS: &[&str] = &["method", "url", "headers", "body"];
const MAIL_PARTS: &[&str] = &["to", "cc", "replyTo", "subject", "body", "html", "attachments"];
const MAX_SHOWN_BYTES: usize = 300;

#[derive(Debug, Default)]
pub struct Expectation {
    parts: Vec<(String, Pattern)>,
    conditions: Vec<Condition>,
}

/// One way in which a test has not come to what it expects.
#[derive(Debug, Clone)]
pub struct Mismatch {
    pub line: usize,
    pub message: String,
}

#[derive(Debug)]
struct Pattern {
    line: usize,
    form: Form,
}

#[derive(Debug)]
enum Form {
    /// With its spelling, which is what counts if the value is text.
    Scalar(Json, Option<String>),
    /// The value has just as many items.
    List(Vec<Pattern>),
    /// The value may have further fields, unless this has none.
    Map(Vec<(String, Pattern)>),
    Duration(RangeInclusive<Duration>),
}

/// `parts` are the fields of what it will be held against.
pub(super) fn read(node: &Node, parts: &'static [&str], lines: &Lines, problems: &mut Problems) -> Option<Expectation> {
    let mut reader = PatternReader { lines, problems };
    let mut expectation = Expectation::default();
    let mut conditions = Vec::new();
    if let Kind::Map(entries) = &node.kind {
        reader.problems.fields(node, &[parts, &["that"]].concat())?;
        for Entry { key, value, .. } in entries {
            match (key.as_str(), &value.kind) {
                ("that", Kind::List(nodes)) => conditions.extend(nodes),
                ("that", _) => conditions.push(value),
                _ => expectation.parts.extend(reader.part(key, value).map(|pattern| (key.clone(), pattern))),
            }
        }
    } else {
        conditions.push(node);
    }
    if node.entries().iter().all(|entry| entry.key == "that") && conditions.is_empty() {
        return problems.invalid(node.span, "this test expects nothing", "give at least the run's `status`");
    }
    expectation.conditions =
        conditions.into_iter().filter_map(|node| Condition::read(node, parts, lines, problems)).collect();
    Some(expectation)
}

struct PatternReader<'a> {
    lines: &'a Lines,
    problems: &'a mut Problems,
}

impl PatternReader<'_> {
    fn at(&self, node: &Node, form: Form) -> Pattern {
        Pattern { line: self.lines.number(node.first_key_span()), form }
    }

    fn part(&mut self, name: &str, node: &Node) -> Option<Pattern> {
        match name {
            "status" => self.problems.choice::<RunStatus>(node).map(|_| self.literal(node)),
            "error" => self.error(node),
            "elapsed" => self.elapsed(node),
            "requests" | "mail" => {
                let keys = if name == "mail" { MAIL_PARTS } else { REQUEST_PARTS };
                for item in self.problems.list(Some(node)) {
                    self.problems.fields(item, keys);
                }
                Some(self.literal(node))
            }
            "steps" => {
                let entries = self.problems.map(Some(node));
                let steps =
                    entries.iter().filter_map(|entry| Some((entry.key.clone(), self.step(&entry.value)?))).collect();
                Some(self.at(node, Form::Map(steps)))
            }
            _ => Some(self.literal(node)),
        }
    }

    fn literal(&self, node: &Node) -> Pattern {
        let form = match &node.kind {
            Kind::Scalar(_) => Form::Scalar(node.to_literal(&Type::Json), node.as_str().map(String::from)),
            Kind::List(items) => Form::List(items.iter().map(|item| self.literal(item)).collect()),
            Kind::Map(entries) => {
                Form::Map(entries.iter().map(|entry| (entry.key.clone(), self.literal(&entry.value))).collect())
            }
        };
        self.at(node, form)
    }

    fn error(&mut self, node: &Node) -> Option<Pattern> {
        if !node.is_null() {
            self.problems.fields(node, ERROR_PARTS)?;
        }
        Some(self.literal(node))
    }

    /// Its status, a part of it, or null if the run never came to it.
    fn step(&mut self, node: &Node) -> Option<Pattern> {
        if node.is_null() {
            return Some(self.literal(node));
        }
        if node.scalar().is_some() {
            self.problems.choice::<StepStatus>(node)?;
            return Some(self.at(node, Form::Map(vec![("status".into(), self.literal(node))])));
        }
        let fields = self.problems.fields(node, STEP_PARTS)?;
        self.problems.optional(fields, "status", Problems::choice::<StepStatus>);
        if let Some(error) = fields.get("error") {
            self.error(error)?;
        }
        Some(self.literal(node))
    }

    fn elapsed(&mut self, node: &Node) -> Option<Pattern> {
        let range = if node.scalar().is_some() {
            let exactly = self.problems.duration(node)?;
            exactly..=exactly
        } else {
            let fields = self.problems.fields(node, &["atLeast", "atMost"])?;
            let [least, most] =
                ["atLeast", "atMost"].map(|key| self.problems.optional(fields, key, Problems::duration));
            least.unwrap_or_default()..=most.unwrap_or(Duration::MAX)
        };
        Some(self.at(node, Form::Duration(range)))
    }
}

impl Expectation {
    pub fn mismatches(&self, found: &Json) -> Vec<Mismatch> {
        let mut mismatches = Vec::new();
        for (name, pattern) in &self.parts {
            pattern.compare(name, &found[name], &mut mismatches);
        }
        mismatches.extend(self.conditions.iter().filter_map(|condition| condition.mismatch(found)));
        mismatches
    }
}

pub(super) fn shown(value: &Json) -> String {
    cut(value.to_string(), MAX_SHOWN_BYTES)
}

fn is_path_of_step(path: &str) -> bool {
    path.strip_prefix("steps.").is_some_and(|site| !Site::parse(site).step.contains('.'))
}

/// Whether `patterns` are the numbers of the bytes that `found` has as base64 text, as an input may give them.
///
/// The type of `found` is not known here. So `[]` does not count, or it would match every empty text.
fn spells_bytes(patterns: &[Pattern], found: &Json) -> bool {
    let scalar = |pattern: &Pattern| match &pattern.form {
        Form::Scalar(value, _) => Some(value.clone()),
        Form::List(_) | Form::Map(_) | Form::Duration(_) => None,
    };
    let Some(numbers) = patterns.iter().map(scalar).collect::<Option<Json>>() else { return false };
    !patterns.is_empty() && conform(&numbers, &Type::Bytes).is_ok_and(|bytes| bytes == *found)
}

impl Pattern {
    fn compare(&self, path: &str, found: &Json, mismatches: &mut Vec<Mismatch>) {
        let is_match = match (&self.form, found) {
            (Form::Scalar(_, spelling), Json::String(text)) => spelling.as_deref() == Some(text),
            (Form::Scalar(wanted, _), _) => wanted == found || compare_numbers(wanted, found) == Some(Ordering::Equal),
            (Form::Duration(range), _) => found
                .as_str()
                .and_then(|text| units::signed_duration(text).ok())
                .is_some_and(|took| range.contains(&took.unsigned_abs())),
            (Form::List(patterns), Json::Array(items)) if patterns.len() == items.len() => {
                for (index, (pattern, item)) in patterns.iter().zip(items.iter()).enumerate() {
                    pattern.compare(&format!("{path}[{index}]"), item, mismatches);
                }
                true
            }
            (Form::Map(patterns), Json::Object(fields)) if patterns.is_empty() => fields.is_empty(),
            (Form::Map(patterns), Json::Object(_)) => {
                for (name, pattern) in patterns {
                    pattern.compare(&format!("{path}.{name}"), &found[name], mismatches);
                }
                true
            }
            (Form::List(patterns), Json::String(_)) if spells_bytes(patterns, found) => true,
            // Keys, files and bodies are text, which often is JSON.
            (Form::List(_) | Form::Map(_), Json::String(text)) => match text.parse() {
                Ok(parsed @ (Json::Array(_) | Json::Object(_))) => return self.compare(path, &parsed, mismatches),
                _ => false,
            },
            (Form::List(_) | Form::Map(_), _) => false,
        };
        if !is_match {
            let found = match found {
                Json::Null if is_path_of_step(path) => "none, since the run never came there".into(),
                Json::Array(items) => format!("{}, a list of {}", shown(found), items.len()),
                _ => shown(found),
            };
            let message = format!("`{path}`: expected {}, found {found}", cut(self.describe(), MAX_SHOWN_BYTES));
            mismatches.push(Mismatch { line: self.line, message });
        }
    }

    fn describe(&self) -> String {
        match &self.form {
            Form::Scalar(value, _) => value.to_string(),
            Form::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(Self::describe)).join(", ")),
            Form::Map(fields) => {
                let fields = fields.iter().map(|(name, pattern)| format!("{name}: {}", pattern.describe()));
                format!("{{ {} }}", Vec::from_iter(fields).join(", "))
            }
            Form::Duration(range) if range.start() == range.end() => show_duration(*range.start()),
            Form::Duration(range) if *range.end() == Duration::MAX => {
                format!("at least {}", show_duration(*range.start()))
            }
            Form::Duration(range) => format!("{} to {}", show_duration(*range.start()), show_duration(*range.end())),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::json::Json;
    use crate::testing::read_replay;

    fn matches(expected: &str, output: &str) -> bool {
        let text = format!("{{ name: n, replay: r, component: c, expect: {{ output: {expected} }} }}");
        let found = Json::from_iter([("output", Json::from(output))]);
        read_replay(&text).unwrap().expect.mismatches(&found).is_empty()
    }

    #[test]
    fn bytes_may_be_expected_as_base64_or_as_a_list_of_numbers() {
        for expected in ["AQID", "[1, 2, 3]"] {
            assert!(matches(expected, "AQID"), "{expected}");
        }
        for expected in ["[1, 2]", "[1, 2, 4]", "[1, 2, 259]", "[1, 2, [3]]", "[]"] {
            assert!(!matches(expected, "AQID"), "{expected}");
        }
        assert!(matches("[1, 2, 3]", "[1,2,3]"));
        assert!(!matches("[]", ""));
    }
}

//! The expressions of an `expect`. They name the parts of what the test has come to.

use super::expect::{Mismatch, shown};
use super::read::Lines;
use crate::diagnostic::{Code, Problems, Span};
use crate::document::Node;
use crate::expression::{self, Allowance, Budget, Fault, Names, Patterns, Problem, Root, Start, Term, Typer};
use crate::json::Json;
use crate::policy::Limits;
use crate::text::{quote, suggest};
use crate::types::Type;
use crate::units;

#[derive(Debug)]
pub(super) struct Condition {
    text: String,
    line: usize,
    term: Term,
    /// The paths in it, whose values are shown if it does not hold.
    paths: Vec<(String, Term)>,
}

struct Parts(&'static [&'static str]);

impl Names for Parts {
    fn resolve(&self, words: &[&str]) -> Result<Start, Problem> {
        let name = words.first().copied().unwrap_or_default();
        if !self.0.contains(&name) {
            let message = format!("a test has no {}", quote(name));
            return Err(Problem::new(Code::InvalidExpression, Span::default(), message, suggest(name, self.0)));
        }
        let ty = if name == "elapsed" { Type::Duration } else { Type::Json };
        Ok(Start { root: Root::Var(name.into()), ty, words: 1 })
    }
}

impl Condition {
    pub(super) fn read(node: &Node, parts: &'static [&str], lines: &Lines, problems: &mut Problems) -> Option<Self> {
        let text = problems.text(node)?;
        match Self::check(text, &Parts(parts), lines.number(node.span)) {
            Ok(condition) => Some(condition),
            Err(problem) => {
                problems.add(problem.code, node.span, problem.message, problem.help);
                None
            }
        }
    }

    fn check(text: &str, names: &Parts, line: usize) -> Result<Self, Problem> {
        let mut patterns = Patterns::default();
        let mut typer = Typer::new(text, names, &mut patterns, &[]);
        let term = typer.condition(&expression::parse(text)?)?;
        let mut paths = Vec::<(String, Term)>::new();
        for path in typer.references.iter().filter_map(|reference| text.get(reference.span.start..reference.span.end)) {
            let typed = |syntax| Typer::new(path, names, &mut Patterns::default(), &[]).value(&syntax);
            if let Ok(typed) = expression::parse(path).and_then(typed)
                && !paths.iter().any(|(known, _)| known == path)
            {
                paths.push((path.into(), typed.term));
            }
        }
        Ok(Self { text: text.into(), line, term, paths })
    }

    pub(super) fn mismatch(&self, found: &Json) -> Option<Mismatch> {
        let message = match evaluate(&self.term, found) {
            Ok(Json::Bool(true)) => return None,
            Ok(_) => {
                let describe = |(path, term): &(String, Term)| {
                    Some(format!("; `{path}` is {}", shown(&evaluate(term, found).ok()?)))
                };
                format!("`{}` does not hold{}", self.text, String::from_iter(self.paths.iter().filter_map(describe)))
            }
            Err(fault) => format!("{} {}", quote(fault.part(&self.text)), fault.problem()),
        };
        Some(Mismatch { line: self.line, message })
    }
}

fn evaluate(term: &Term, found: &Json) -> Result<Json, Box<Fault>> {
    let scope = |root: &Root| match root {
        Root::Var(name) if name == "elapsed" => {
            Some(units::in_seconds(units::signed_duration(found[name].as_str()?).ok()?).into())
        }
        Root::Var(name) => found.get(name).cloned(),
        _ => None,
    };
    expression::evaluate(term, &scope, &Budget::new(Allowance::of(&Limits::default())))
}

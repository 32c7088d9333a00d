//! Checks one placeholder or condition, and notes what must have happened before it.

use super::Checker;
use super::expr::{Place, Typed, ValueSite};
use super::format::{ADD_FORMAT_2, Format};
use super::lints::Warning;
use super::names::NamesAt;
use super::paths::{Fact, Need};
use super::template::{self, Parsed, Piece, Positions};
use crate::diagnostic::{Code, Span};
use crate::document::{Fields, Node};
use crate::expression::{self, Known, Problem, Reference, Root, Syntax, Term, Typer};
use crate::flow::expr::{Expr, Placeholder};
use crate::flow::hook::Needs;
use crate::text::quote;
use crate::types::Type;

/// For all the expressions of a flow that do more than name a value. It bounds the time that checking takes.
const MAX_COMPUTED_BYTES: usize = 256 << 10;

/// What the typer has made of an expression.
struct Checked {
    term: Term,
    ty: Type,
    can_fail: bool,
}

impl Checker<'_> {
    /// Where the parts of a scalar's `text` are. Format 1 blames the whole.
    pub(super) fn positions(&self, text: &str, span: Span) -> Positions {
        match self.format {
            Format::One => Positions::unknown(span),
            Format::Two => Positions::find(text, span, self.source),
        }
    }

    pub(super) fn report(&mut self, problem: Problem, positions: &Positions) {
        self.problems.add(problem.code, positions.of(problem.span), problem.message, problem.help);
    }

    pub(super) fn placeholder(
        &mut self,
        parsed: &Parsed<'_>,
        positions: &Positions,
        wanted: &Type,
        site: &ValueSite,
    ) -> Option<Typed> {
        let type_value = |typer: &mut Typer<'_>| typer.value(&parsed.syntax).map(|typed| (typed.term, typed.ty));
        let Checked { term, ty, can_fail } = self.check_expression(parsed, positions, site, type_value)?;
        if self.format == Format::One && is_meant_as_expression(parsed.text) {
            let message = format!("{} is read as a path with these very words in it", shown(parsed));
            self.warnings.push(Warning {
                code: Code::LooksLikeExpression,
                step: site.place.step(),
                span: positions.of(Span::default()),
                message,
                help: ADD_FORMAT_2.into(),
            });
        }

        let is_path = term.root().is_some();
        let optional = is_path && wanted.is_option();
        let is_unsure = if is_path { matches!(ty, Type::Json | Type::Integer) } else { ty != *wanted.without_option() };
        let is_checked_when_used = is_unsure && *wanted.without_option() != Type::Json;
        // A policy's variable is taken to be of the type that the flow was written for.
        let can_fail = !matches!(term.root(), Some(Root::Var(_))) && ((can_fail && !optional) || is_checked_when_used);
        let placeholder =
            Placeholder { text: parsed.text.into(), term, optional, can_fail, code: self.format.failure_code() };
        Some(Typed { expr: Expr::Placeholder(placeholder.into()), ty })
    }

    /// The `if` or `when` under `key`, if there is one. It gives a boolean, or fails.
    pub(super) fn condition(&mut self, fields: Fields<'_>, key: &str, site: &ValueSite) -> Option<Expr> {
        let node = fields.get(key)?;
        // An error has been reported, and this keeps the step conditional for the checks that follow.
        let faulty = Some(Expr::Constant(true.into()));
        if self.is_read_as_tag(fields.span(key)) {
            let help = "put the condition in quotes";
            let message = "YAML takes the `!` that begins this condition for a tag";
            self.problems.add(Code::Syntax, fields.span(key), message, help);
            return faulty;
        }
        let Some(text) = self.problems.text(node) else { return faulty };
        let positions = Positions::find(text, node.span, self.source);
        let parsed = match parse_bare(text) {
            Ok(parsed) => parsed,
            Err(problem) => {
                self.report(problem, &positions);
                return faulty;
            }
        };
        let type_condition = |typer: &mut Typer<'_>| Ok((typer.condition(&parsed.syntax)?, Type::Bool));
        let Some(Checked { term, can_fail, .. }) = self.check_expression(&parsed, &positions, site, type_condition)
        else {
            return faulty;
        };
        let code = Format::Two.failure_code();
        Some(Expr::Placeholder(Placeholder { text: parsed.text.into(), term, optional: false, can_fail, code }.into()))
    }

    /// Whether the value after the key at `key_span` begins with an unquoted `!`, which YAML drops with all that
    /// follows up to a space.
    fn is_read_as_tag(&self, key_span: Span) -> bool {
        let after_key = self.source.get(key_span.end..).unwrap_or_default().trim_start();
        after_key.strip_prefix(':').is_some_and(|value| value.trim_start().starts_with('!'))
    }

    fn check_expression(
        &mut self,
        parsed: &Parsed<'_>,
        positions: &Positions,
        site: &ValueSite,
        type_it: impl FnOnce(&mut Typer<'_>) -> Result<(Term, Type), Problem>,
    ) -> Option<Checked> {
        if self.problems.is_full() || !self.has_room_for(parsed, positions) {
            return None;
        }
        let mut patterns = std::mem::take(&mut self.patterns);
        let names = NamesAt { checker: self, site };
        let mut typer = Typer::new(parsed.text, &names, &mut patterns, &site.known);
        let result = type_it(&mut typer);
        let Typer { references, can_fail, .. } = typer;
        self.patterns = patterns;

        for reference in references {
            self.note_reference(&reference, parsed, positions, site);
        }
        match result {
            Ok((term, ty)) => Some(Checked { term, ty, can_fail }),
            Err(_) if self.format == Format::One && is_meant_as_expression(parsed.text) => {
                self.require_format_2(positions.of(Span::default()), &format!("the expression {}", shown(parsed)));
                None
            }
            Err(problem) => {
                self.report(Problem { span: problem.span.moved_by(parsed.offset), ..problem }, positions);
                None
            }
        }
    }

    fn has_room_for(&mut self, parsed: &Parsed<'_>, positions: &Positions) -> bool {
        if parsed.syntax.is_plain_path() {
            return true;
        }
        let had_room = self.computed_bytes <= MAX_COMPUTED_BYTES;
        self.computed_bytes += parsed.text.len();
        if had_room && self.computed_bytes > MAX_COMPUTED_BYTES {
            let span = positions.of(parsed.syntax.span.moved_by(parsed.offset));
            let message = "a flow has at most 256 KiB of expressions, not counting plain paths";
            self.problems.add(Code::InvalidValue, span, message, "move some into a child flow or a component");
        }
        self.computed_bytes <= MAX_COMPUTED_BYTES
    }

    /// Whether two steps are in different branches of one `parallel`.
    fn run_side_by_side(&self, one: usize, other: usize) -> bool {
        self.branches_around(one).any(|ours| self.branches_around(other).any(|theirs| ours.is_sibling_of(theirs)))
    }

    /// The name of the header that `reference` reads, if it reads one of a request or of an answer.
    fn header_read_by<'r>(&self, reference: &'r Reference) -> Option<&'r str> {
        let position_of_headers = match &reference.root {
            Root::Request(_) => 1,
            Root::Input if self.input_is_request => 1,
            Root::Step(id) if self.declared[self.index[id]].kind == "http" => 2,
            _ => return None,
        };
        match reference.words.get(position_of_headers..)? {
            [part, name, ..] if part == "headers" => Some(name),
            _ => None,
        }
    }

    fn note_reference(&mut self, reference: &Reference, parsed: &Parsed<'_>, positions: &Positions, site: &ValueSite) {
        let span = positions.of(reference.span.moved_by(parsed.offset));
        if let Some(name) = self.header_read_by(reference)
            && name.contains(|letter: char| letter.is_ascii_uppercase())
        {
            self.warnings.push(Warning {
                code: Code::HeaderNameCase,
                step: site.place.step(),
                span,
                message: format!("there is never a header {}, since their names are in lower case", quote(name)),
                help: format!("write {}", quote(&name.to_ascii_lowercase())),
            });
        }
        let fact = match (&reference.root, &reference.field) {
            (Root::Step(id), _) => Some(Fact::Output(self.index[id])),
            (Root::Record, Some(field)) => Some(Fact::Field(field.clone())),
            (Root::Error | Root::ErrorMessage, _) => Some(Fact::Error),
            _ => None,
        };
        match reference.root {
            Root::SignalUrl(_) => self.makes_links = true,
            Root::RunStartedAt => self.require_format_2(span, "`run.startedAt`"),
            Root::RunId => self.response_needs = self.response_needs.max(Needs::RunId),
            Root::Output => self.response_needs = Needs::Output,
            _ => {}
        }
        if let (Some(Fact::Output(read)), Place::Step(reader)) = (&fact, site.place)
            && reference.is_guarded
            && self.run_side_by_side(*read, reader)
        {
            let message = format!("{} reads a step of another branch, so its value depends on timing", shown(parsed));
            self.problems.add(Code::ValueMayBeMissing, span, message, "read it after the `parallel` step");
        }
        if let Some(fact) = fact.filter(|_| !reference.is_guarded) {
            let path = &parsed.text[reference.span.start..reference.span.end];
            let shown = if parsed.syntax.is_plain_path() { shown(parsed) } else { quote(path) };
            self.needs.push(Need { place: site.place, fact, span, shown, in_compensation: site.undoing.is_some() });
        }
    }
}

fn shown(parsed: &Parsed<'_>) -> String {
    quote(&format!("{{{}}}", parsed.text.trim()))
}

fn is_meant_as_expression(text: &str) -> bool {
    let is_only_names = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    !is_only_names && expression::parse(text).is_ok()
}

/// An expression that is not in braces, or is all of one placeholder.
pub(super) fn parse_bare(text: &str) -> Result<Parsed<'_>, Problem> {
    let problem = match expression::parse(text) {
        Ok(syntax) => return Ok(Parsed { text, offset: 0, syntax }),
        Err(problem) => problem,
    };
    match template::split(text.trim_end(), Format::Two).map(<[Piece<'_>; 1]>::try_from) {
        Ok(Ok([Piece::Placeholder(parsed)])) => Ok(parsed),
        Ok(Err(_)) => Err(Problem { help: "write the whole condition without braces".into(), ..problem }),
        _ => Err(problem),
    }
}

/// What the step's `if` shows to the rest of the step.
pub(super) fn known_under(condition: Option<&Node>) -> Vec<Known> {
    let syntax: Option<Syntax> = condition.and_then(|node| Some(parse_bare(node.as_str()?).ok()?.syntax));
    syntax.map(|syntax| Known::from_condition(&syntax, true)).unwrap_or_default()
}

//! Checks a `hook` trigger.

use std::time::Duration;

use super::Checker;
use super::expr::{Place, Typed, ValueSite};
use super::format::Format;
use super::placeholder::{known_under, parse_bare};
use super::template::Positions;
use crate::body;
use crate::diagnostic::{Code, Problems};
use crate::document::{Fields, Kind, Node};
use crate::flow::expr::{Escaping, Expr};
use crate::flow::hook::{Hook, Intake, Mapping, Needs, Response, STATUS_RULE, is_status_of_response};
use crate::text::{is_token, quote};
use crate::types::{Int, Type};

const MAX_RESPONSES: usize = 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(300);

impl Checker<'_> {
    pub(super) fn hook(&mut self, node: &Node) -> Option<Hook> {
        let fields = self.fields_by_format(node, &["hook", "dedupe"], &["input", "if", "respond"])?;
        let intake = match self.format {
            Format::One => self.whole_intake(fields),
            Format::Two => Intake::Mapped(self.mapping(fields)?.into()),
        };
        Some(Hook { name: self.problems.needed(fields, "hook", Problems::name)?.into(), intake })
    }

    fn whole_intake(&mut self, fields: Fields<'_>) -> Intake {
        let request_fits = |body: Type| Type::record([("headers", Type::Json), ("body", body)]).fits(&self.input);
        if !request_fits(Type::String) && !request_fits(Type::Bytes) && !fields.has("input") {
            let message = "a hook's request does not fit the flow's input";
            let help = "write `input: { headers: json, body: string }`, or add `format: 2` to take the parsed body";
            self.problems.add(Code::TypeMismatch, fields.span("hook"), message, help);
        }
        if let Some(dedupe) = fields.get("dedupe").filter(|node| node.as_str().is_some_and(|text| text.contains('{'))) {
            self.require_format_2(dedupe.span, "an expression in `dedupe`");
            return Intake::Whole { dedupe: None };
        }
        let help = "name the header that holds the delivery's id";
        Intake::Whole { dedupe: fields.get("dedupe").and_then(|node| self.problems.header_name(node, help)) }
    }

    fn mapping(&mut self, fields: Fields<'_>) -> Option<Mapping> {
        let site = ValueSite::at(Place::Request);
        let condition = self.condition(fields, "if", &site);
        let dedupe = fields.get("dedupe").and_then(|node| self.dedupe(node, &site));
        let wanted = self.input_defaults.accepted_type(&self.input);
        let input = match fields.get("input") {
            Some(node) => self.input_of_trigger(node, "request.", &wanted, &site),
            None if wanted.has_blob() => {
                let help = "a sender may not name the tenant's blobs; give `input`, with the fields that it may set";
                self.problems.invalid(fields.span("hook"), "the flow's input has a blob", help)
            }
            None => self.bare("request.body", fields.get("hook")?, &Type::Json, &site),
        };
        let responses = self.responses(fields);
        Some(Mapping { condition, dedupe, input: input?, responses })
    }

    /// A trigger's `input`. Text that begins with `root` is an expression, even without braces.
    pub(super) fn input_of_trigger(
        &mut self,
        node: &Node,
        root: &str,
        wanted: &Type,
        site: &ValueSite,
    ) -> Option<Expr> {
        match node.as_str() {
            Some(text) if text.starts_with(root) => self.bare(text, node, wanted, site),
            _ => Some(self.expr(node, wanted, site)),
        }
    }

    /// An expression without braces, which is blamed on `node`.
    pub(super) fn bare(&mut self, text: &str, node: &Node, wanted: &Type, site: &ValueSite) -> Option<Expr> {
        let positions = Positions::find(text, node.span, self.source);
        let parsed = match parse_bare(text) {
            Ok(parsed) => parsed,
            Err(problem) => {
                self.report(problem, &positions);
                return None;
            }
        };
        let Typed { expr, ty } = self.placeholder(&parsed, &positions, wanted, site)?;
        if !ty.fits(wanted) {
            self.report_mismatch(node.span, wanted, &ty.quoted());
        }
        Some(expr)
    }

    fn dedupe(&mut self, node: &Node, site: &ValueSite) -> Option<Expr> {
        match node.as_str() {
            Some(text) if is_token(text) && !text.starts_with("request.") => {
                let help = format!("for a header, write \"{{request.headers.{}}}\"", text.to_lowercase());
                self.problems.invalid(node.span, "this `dedupe` is the same for every request", help)
            }
            Some(text) if !text.contains('{') => self.bare(text, node, &Type::Json, site),
            _ if node.is_null() => self.problems.invalid(node.span, "`dedupe` is empty", "remove it"),
            _ => Some(self.expr(node, &Type::Json, site)),
        }
    }

    /// `respond`: one response, or a list of them.
    fn responses(&mut self, hook: Fields<'_>) -> Vec<Response> {
        let nodes = match hook.get("respond") {
            Some(node) if matches!(node.kind, Kind::Map(_)) => std::slice::from_ref(node),
            list => self.problems.list(list),
        };
        if nodes.len() > MAX_RESPONSES {
            let message = format!("a hook has at most {MAX_RESPONSES} responses");
            self.problems.add(Code::InvalidValue, hook.span("respond"), message, "choose within one, with `? :`");
            return Vec::new();
        }
        if let Some(first_for_all) = nodes.iter().position(|node| node.get("when").is_none())
            && let Some(later) = nodes.get(first_for_all + 1)
        {
            let help = "give the one before it a `when`";
            self.problems.add(Code::KeyNeverFires, later.first_key_span(), "this response is never chosen", help);
        }
        nodes.iter().filter_map(|node| self.response(node)).collect()
    }

    fn response(&mut self, node: &Node) -> Option<Response> {
        let fields = self.problems.fields(node, &["when", "status", "body", "contentType", "timeout"])?;
        let when = self.condition(fields, "when", &ValueSite::at(Place::Request));
        let site = ValueSite { known: known_under(fields.get("when")), ..ValueSite::at(Place::Response) };
        self.response_needs = Needs::Request;
        let status = fields.get("status").map_or(Expr::Constant(200u64.into()), |node| self.status(node, &site));
        let content_type = self.problems.optional(fields, "contentType", read_content_type);
        let is_markup =
            content_type.as_deref().map(body::media_type).is_some_and(|ty| ty.ends_with("xml") || ty.ends_with("html"));
        let body = fields.get("body").map(|node| {
            if is_markup { self.printed(node, Escaping::Markup, &site) } else { self.expr(node, &Type::Json, &site) }
        });
        if content_type.as_deref().is_some_and(|ty| body::is_json(&body::media_type(ty)))
            && matches!(body, Some(Expr::Text(..)))
        {
            let help = "write the body as a map, such as `{ reply: \"{output}\" }`";
            self.problems.add(Code::InvalidValue, fields.span("body"), "a value could break out of this JSON", help);
        }
        let needs = self.response_needs;
        if needs != Needs::Output {
            self.report_idle_keys(fields, &["timeout"], "in a response that reads no `output`", "remove it");
        }
        let timeout = self.problems.optional(fields, "timeout", Problems::period).unwrap_or(DEFAULT_TIMEOUT);
        if timeout > MAX_TIMEOUT {
            let help = "answer at once, and have the run call back";
            self.problems.add(Code::InvalidValue, fields.span("timeout"), "a sender waits at most 5 minutes", help);
        }
        Some(Response { when, status, body, content_type, needs, timeout })
    }

    fn status(&mut self, node: &Node, site: &ValueSite) -> Expr {
        let status = self.expr(node, &Type::Int(Int::U16), site);
        if status.as_constant().and_then(|status| status.as_u64()).is_some_and(|status| !is_status_of_response(status))
        {
            self.problems.add(Code::InvalidValue, node.span, "a hook cannot answer with this status", STATUS_RULE);
        }
        status
    }
}

fn read_content_type(problems: &mut Problems, node: &Node) -> Option<String> {
    problems.parsed(node, "it is a constant, such as `text/xml`", |text| {
        let is_plain = text.len() <= 200 && text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'{');
        if is_plain && text.contains('/') {
            Ok(text.into())
        } else {
            Err(format!("{} is not a media type", quote(text)))
        }
    })
}

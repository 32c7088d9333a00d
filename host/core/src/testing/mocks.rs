//! `mock`: what attempts come to, in place of running. Each is checked against the WIT of what it stands for.

use std::sync::Arc;
use std::time::Duration;

use super::actions::one_or_several;
use super::read::Reader;
use crate::diagnostic::{Code, Problems, Span};
use crate::document::{Entry, Node};
use crate::failure::{self, Failure, FailureClass, HOST_CODES};
use crate::flow::{CallRole, Callee, Export, Flow, Site};
use crate::json::{Json, Object};
use crate::machine::AttemptSpec;
use crate::signature::Signature;
use crate::text::{quote, suggest};

const OUTCOMES: [&str; 4] = ["output", "fail", "inDoubt", "run"];

#[derive(Debug, Clone)]
pub struct Mock {
    pub line: usize,
    target: Target,
    /// One for each attempt that it answers. The last is repeated.
    pub outcomes: Vec<MockOutcome>,
}

#[derive(Debug, Clone)]
enum Target {
    Site(Site),
    /// Every call of it, by the name of its component or plug-in and its own long name.
    Function(String, String),
}

#[derive(Debug, Clone)]
pub struct MockOutcome {
    /// How long the attempt takes.
    pub after: Duration,
    pub result: MockResult,
}

#[derive(Debug, Clone)]
pub enum MockResult {
    /// The attempt is made after all.
    Run,
    Output(Json),
    Fail(Failure),
    /// It sends its write, and gets no answer.
    InDoubt,
}

impl Mock {
    pub fn answers(&self, spec: &AttemptSpec) -> bool {
        match &self.target {
            Target::Site(site) => site.covers(&spec.site()),
            Target::Function(component, function) => spec
                .callee
                .export()
                .is_some_and(|export| export.component == *component && export.function.long_name() == *function),
        }
    }

    /// Lower for one that is meant for fewer attempts.
    fn breadth(&self) -> u8 {
        match &self.target {
            Target::Site(Site { item: Some(_), .. }) => 0,
            Target::Site(_) => 1,
            Target::Function(..) => 2,
        }
    }
}

impl Reader<'_> {
    pub(super) fn mocks(&mut self, node: Option<&Node>) -> Vec<Mock> {
        let mut mocks = Vec::from_iter(self.problems.map(node).iter().filter_map(|entry| self.mock(entry)));
        mocks.sort_by_key(Mock::breadth);
        mocks
    }

    fn mock(&mut self, entry: &Entry) -> Option<Mock> {
        let (target, callee) = self.target(&entry.key, entry.key_span)?;
        let nodes = one_or_several(&entry.value);
        if nodes.is_empty() {
            return self.problems.invalid(entry.value.span, "this mock has no outcome", "give at least one");
        }
        let outcomes = Vec::from_iter(nodes.iter().map(|node| self.outcome(node, &callee, &entry.key)));
        Some(Mock {
            line: self.lines.number(entry.key_span),
            target,
            outcomes: outcomes.into_iter().collect::<Option<_>>()?,
        })
    }

    fn target(&mut self, text: &str, span: Span) -> Option<(Target, Callee)> {
        let site = Site::parse(text);
        if self.flow.find(&site.step).is_none()
            && let Some((component, function)) = site.step.split_once('.')
        {
            let export = self.export(component, function, span)?;
            return Some((Target::Function(component.into(), export.function.long_name()), Callee::Function(export)));
        }
        let (problem, help) = match (self.step_of(&site, span)?.callee(site.role), site.role) {
            (Some(Callee::Flow { .. }), _) => {
                ("runs a child flow", format!("mock the child's steps, as `{}/STEP`", site.step))
            }
            (Some(callee), _) => return Some((Target::Site(site), callee.clone())),
            (None, CallRole::Own) => ("makes no attempts", "answer a wait with `signals` or `events`".into()),
            (None, CallRole::Fallback) => ("has no fallback that makes a call", "remove this mock".into()),
            (None, CallRole::Compensation) => ("has no compensation", "remove this mock".into()),
        };
        self.problems.invalid(span, format!("step `{}` {problem}", site.step), help)
    }

    fn export(&mut self, component: &str, function: &str, span: Span) -> Option<Export> {
        let plugin = self.flow.contracts_of(component).next().map(|contract| &contract.plugin);
        let Some(signature) =
            plugin.map(|plugin| &plugin.like_signature).or_else(|| signature_in(self.flow, component))
        else {
            let message = format!(
                "the flow has no step {}, and no component {}",
                quote(&format!("{component}.{function}")),
                quote(component)
            );
            self.problems.add(Code::UnknownStep, span, message, suggest(component, self.flow.components.keys()));
            return None;
        };
        match (signature.function(function), plugin) {
            (Ok(function), Some(plugin)) => Some(Export::of_plugin(plugin.clone(), function)),
            (Ok(function), None) => Some(Export::new(component.into(), signature.clone(), function.clone())),
            (Err((problem, help)), _) => {
                self.problems.add(Code::UnknownFunction, span, format!("`{component}` {problem}"), help);
                None
            }
        }
    }

    fn outcome(&mut self, node: &Node, callee: &Callee, name: &str) -> Option<MockOutcome> {
        let fields = self.problems.fields(node, &[&OUTCOMES[..], &["after"]].concat())?;
        let after = self.problems.optional(fields, "after", Problems::duration).unwrap_or_default();
        let given = Vec::from_iter(OUTCOMES.iter().filter_map(|key| Some((*key, fields.get(key)?))));
        let result = match given[..] {
            [("output", output)] => MockResult::Output(self.output(output, callee, name)?),
            [("fail", failure)] => MockResult::Fail(self.failure(failure, callee, name)?),
            [("inDoubt", flag)] if self.problems.flag(flag)? => {
                if !callee.writes_outside() {
                    let message = format!("{} writes nothing outside, so it is never in doubt", quote(name));
                    return self.problems.invalid(fields.span("inDoubt"), message, "use `fail`");
                }
                MockResult::InDoubt
            }
            [("run", flag)] if self.problems.flag(flag)? => MockResult::Run,
            _ => {
                let help = "give one of `output`, `fail`, `inDoubt: true` and `run: true`";
                return self.problems.invalid(node.first_key_span(), "a mock needs one outcome", help);
            }
        };
        Some(MockOutcome { after, result })
    }

    fn output(&mut self, node: &Node, callee: &Callee, name: &str) -> Option<Json> {
        let mut output = self.literal(node, callee.output())?;
        if matches!(callee, Callee::Http(call) if !call.gives_only_body) {
            let usual = [("status", 200u64.into()), ("headers", Json::Object(Object::default())), ("body", Json::Null)];
            let usual = Object::from_iter(usual);
            output = match output {
                Json::Object(given) => Json::Object(usual.merged(&given)),
                Json::Null => Json::Object(usual),
                other => other,
            };
        }
        let output = self.conformed(&output, node, callee.output(), &format!("the output of {}", quote(name)))?;
        if let Callee::Http(call) = callee
            && let Some(status) = output["status"].as_u64().filter(|_| !call.gives_only_body)
            && status >= 400
            && !call.accept.contains(&(status as u16))
        {
            let help = format!("use `fail: {{ code: http-{status} }}`, or answer the request under `http`");
            return self.problems.invalid(node.span, format!("{} fails on the status {status}", quote(name)), help);
        }
        Some(output)
    }

    fn failure(&mut self, node: &Node, callee: &Callee, name: &str) -> Option<Failure> {
        let fields = self.problems.fields(node, &["class", "code", "message", "retryAfter"])?;
        let code = self.problems.optional(fields, "code", Problems::text);
        let class = self.problems.optional(fields, "class", Problems::choice);
        let own_codes = callee.export().and_then(|export| export.function.codes());
        let known_class = match (code, own_codes.as_deref()) {
            // A function that can fail only with its own codes does not choose their class.
            (Some(code), Some(own)) if own.contains(&code) => Some(FailureClass::Temporary),
            (Some(code), own) if HOST_CODES.contains(&code) && (own.is_some() || !fields.has("class")) => {
                Some(failure::class_of_host_code(code))
            }
            (_, None) => None,
            (code, Some(own)) => {
                let shown_code = quote(code.unwrap_or("mocked"));
                let message = format!("the WIT of {} has no failure with the code {shown_code}", quote(name));
                let help = suggest(code.unwrap_or_default(), own.iter().chain(HOST_CODES));
                self.problems.add(Code::TypeMismatch, fields.span("code"), message, help);
                return None;
            }
        };
        if let (Some(class), Some(known)) = (class, known_class)
            && class != known
        {
            let message = format!("a failure of {} with this code is `{known}`", quote(name));
            let help = "leave out `class`; the step's `classify` still applies";
            return self.problems.invalid(fields.span("class"), message, help);
        }
        let class = class.or(known_class).or_else(|| class_of_status(code?)).unwrap_or(FailureClass::Permanent);
        let message = self.problems.optional(fields, "message", Problems::text).unwrap_or("the test has made it fail");
        let failure = Failure::new(class, code.unwrap_or("mocked"), message);
        Some(match self.problems.optional(fields, "retryAfter", Problems::duration) {
            Some(wait) => failure.retry_after(wait),
            None => failure,
        })
    }
}

fn class_of_status(code: &str) -> Option<FailureClass> {
    code.strip_prefix("http-")?.parse().ok().map(failure::class_of_status)
}

/// That of the flow's own component, or else of one of its children's.
fn signature_in<'f>(flow: &'f Flow, component: &str) -> Option<&'f Arc<Signature>> {
    flow.with_descendants().find_map(|flow| flow.components.get(component))
}

//! Checks what a step calls, and the keys that shape its attempts. The rules about effects are here.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::Checker;
use super::expr::ValueSite;
use crate::diagnostic::{Code, Problems, Span};
use crate::document::{Fields, Node};
use crate::effect::Effect;
use crate::failure::{FailureClass, HOST_CODES, IN_DOUBT};
use crate::flow::expr::Expr;
use crate::flow::http::HttpCall;
use crate::flow::{Call, Callee, Fallback, FallbackSource, Retry};
use crate::policy::Narrower;
use crate::text::{quote, suggest};
use crate::types::Type;
use crate::units::{show_duration, show_size};

const MAX_RETRIES: u64 = 1_000_000;
const MAX_BACKOFF: f64 = 1000.0;
const DEFAULT_RETRY_WAIT: Duration = Duration::from_secs(1);
/// What `jitter: true` means.
const DEFAULT_JITTER: f64 = 0.5;

/// For an import that JavaScript components have unless they are built without it.
pub(super) fn fetch_hint(effect: &Effect) -> &'static str {
    if effect.import.starts_with("wasi:http/") {
        "; a JavaScript step that never calls `fetch` can be built with `jco componentize --disable http fetch-event`"
    } else {
        ""
    }
}

fn fetch_hint_for(callee: &Callee) -> &'static str {
    callee.widest().map_or("", |(_, effect)| fetch_hint(&effect))
}

fn narrowing_hint(callee: &Callee) -> &'static str {
    if callee.export().is_some() { ", or, if this function only reads, say so with `effects`" } else { "" }
}

/// What makes it unsafe to call `callee` again, in words, if anything does.
fn unrepeatable_write(callee: &Callee, idempotent: bool) -> Option<String> {
    if let Callee::Flow { .. } = callee {
        return callee.writer();
    }
    let (writer, effect) = callee.widest()?;
    (effect.writes_outside() && !idempotent).then_some(writer)
}

impl<'a> Checker<'a> {
    /// The call that `fields`, a step or a compensation, makes through its key `key`.
    pub(super) fn call(&mut self, fields: Fields<'a>, key: &str, callee: Callee, site: &ValueSite) -> Call {
        let step_id = self.declared[site.step()].id;
        self.note_effects(&callee);
        let is_mail = matches!(callee, Callee::Mail);
        let with = match &callee {
            Callee::Mail => self.mail(fields, site),
            Callee::Http(http) => fields.get("http").and_then(|node| self.http_arguments(node, http, site)),
            Callee::Function(_) | Callee::Flow { .. } => {
                let span = fields.get(key).map_or(fields.span(key), |node| node.span);
                Some(self.arguments(fields.get("with"), span, callee.input(), site))
            }
        };
        let with = with.unwrap_or(Expr::Map(Vec::new()));
        let idempotent = self.problems.optional(fields, "idempotent", Problems::flag).unwrap_or(false) || is_mail;
        let retry = self.retry_of_call(fields, &callee, idempotent, step_id);
        let limits = self.limits_or_defaults(fields.get("limits"), &callee);
        Call {
            with,
            owner: self.owner_of(&callee, site),
            limits,
            retry,
            classify: self.classify(fields.get("classify"), &callee),
            idempotent,
            cache: fields.get("cache").and_then(|node| self.cache(node, fields.span("cache"), &callee, step_id)),
            fallback: fields.get("fallback").and_then(|node| self.fallback(node, fields, &callee, site)).map(Box::new),
            callee,
        }
    }

    pub(super) fn compensation(&mut self, node: &'a Node, site: &ValueSite) -> Option<Call> {
        let keys = ["uses", "with", "retry", "idempotent", "limits", "classify"];
        let fields = self.fields_by_format(node, &keys, &["http", "effects"])?;
        if let Some(request) = fields.get("http") {
            self.report_idle_keys(fields, &["uses", "with", "effects"], "beside `http`", "remove one of the two");
            let callee = Callee::Http(self.resolve_http(request, site.step())?.into());
            return Some(self.call(fields, "http", callee, site));
        }
        let uses = self.problems.required(fields, "uses")?;
        let callee = self.resolve_narrowed_function(uses, fields)?;
        Some(self.call(fields, "uses", callee, site))
    }

    /// Keeps the flow's widest effect up to date. Of equally wide ones, the first stays.
    pub(super) fn note_effects(&mut self, callee: &Callee) {
        if let Some((holder, effect)) = callee.widest() {
            self.note_effect(holder, effect);
        }
    }

    pub(super) fn note_effect(&mut self, holder: String, effect: Effect) {
        if self.widest.as_ref().is_none_or(|(_, widest)| effect.width() > widest.width()) {
            self.widest = Some((holder, effect));
        }
    }

    /// The call's own `retry`, or else the flow's default where that is safe.
    fn retry_of_call(&mut self, fields: Fields<'a>, callee: &Callee, idempotent: bool, step_id: &str) -> Option<Retry> {
        let unrepeatable = unrepeatable_write(callee, idempotent);
        let Some(node) = fields.get("retry") else {
            let is_mail_fan_out = matches!(callee, Callee::Mail) && fields.has("forEach");
            return if unrepeatable.is_some() || is_mail_fan_out { None } else { self.default_retry };
        };
        let retry = self.retry(node)?;
        if let Some(writer) = unrepeatable {
            let message = format!("a retry of step `{step_id}` could repeat a write: {writer}");
            let help = match callee {
                Callee::Flow { .. } => "put `retry` on the steps inside the child flow".into(),
                _ => format!(
                    "add `idempotent: true` if the receiver drops repeats by their idempotency key, \
                     or remove `retry`{}",
                    fetch_hint_for(callee)
                ),
            };
            self.problems.add(Code::RetryNotIdempotent, fields.span("retry"), message, help);
        }
        Some(retry)
    }

    /// `retry`, which `false` turns off.
    pub(super) fn retry(&mut self, node: &Node) -> Option<Retry> {
        if node.scalar() == Some(&Value::Bool(false)) {
            return None;
        }
        let problems = &mut self.problems;
        let fields = problems.fields(node, &["count", "every", "backoff", "maxEvery", "jitter", "budget"])?;
        let count = problems.required(fields, "count").and_then(|node| problems.count(node, 1..=MAX_RETRIES));
        let count = count.unwrap_or(1) as u32;
        if let Some(policy) = self.context.policy
            && count > policy.limits.retries
        {
            let message = format!("{count} retries are more than the policy's {}", policy.limits.retries);
            let help = "lower it, or raise `limits.retries` in the tenant's policy";
            problems.add(Code::LimitAbovePolicy, fields.span("count"), message, help);
        }
        let budget = fields.get("budget").and_then(|node| problems.fields(node, &["fuel", "time"]));
        Some(Retry {
            count,
            jitter: problems.optional(fields, "jitter", read_jitter).unwrap_or(0.0),
            every: problems.optional(fields, "every", Problems::duration).unwrap_or(DEFAULT_RETRY_WAIT),
            backoff: fields.get("backoff").and_then(|node| problems.number(node, 1.0..=MAX_BACKOFF)).unwrap_or(1.0),
            max_every: problems.optional(fields, "maxEvery", Problems::duration),
            fuel_budget: budget.and_then(|budget| problems.count(budget.get("fuel")?, 1..=u64::MAX)),
            time_budget: budget.and_then(|budget| problems.period(budget.get("time")?)),
        })
    }

    /// `limits`, which may only narrow what the policy gives to `component`.
    pub(super) fn limits(&mut self, node: Option<&Node>, component: Option<&str>) -> Narrower {
        let Some(fields) = node.and_then(|node| self.problems.fields(node, Narrower::KEYS)) else {
            return Narrower::default();
        };
        let asked = Narrower::read(&mut self.problems, fields);
        let Some(policy) = self.context.policy else { return asked };
        let ceiling = policy.ceiling(component);
        let tenant = policy.limits.attempt;
        let mut report = |key: &str, allowed: String, is_set_for_component: bool| {
            let table = match component {
                Some(name) if is_set_for_component => format!("components.{name}"),
                _ => "limits".into(),
            };
            let message = format!("this `{key}` is above the policy's {allowed}");
            let help = format!("lower it, or raise `{table}.{key}` in the tenant's policy");
            self.problems.add(Code::LimitAbovePolicy, fields.span(key), message, help);
        };
        if asked.fuel.is_some_and(|fuel| fuel > ceiling.fuel) {
            report("fuel", ceiling.fuel.to_string(), ceiling.fuel < tenant.fuel);
        }
        if asked.timeout.is_some_and(|timeout| timeout > ceiling.timeout) {
            report("timeout", show_duration(ceiling.timeout), ceiling.timeout < tenant.timeout);
        }
        if asked.memory.is_some_and(|memory| memory > ceiling.memory) {
            report("memory", show_size(ceiling.memory), ceiling.memory < tenant.memory);
        }
        asked
    }

    fn limits_or_defaults(&mut self, node: Option<&Node>, callee: &Callee) -> Narrower {
        let asked = self.limits(node, callee.component());
        let Narrower { fuel, timeout, memory } = self.default_limits;
        Narrower { fuel: asked.fuel.or(fuel), timeout: asked.timeout.or(timeout), memory: asked.memory.or(memory) }
    }

    fn classify(&mut self, node: Option<&Node>, callee: &Callee) -> BTreeMap<String, FailureClass> {
        // `None` if the callee may fail with any code.
        let possible_codes = match callee {
            Callee::Function(export) => export.function.codes().map(|own| [&own, HOST_CODES].concat()),
            Callee::Http(_) | Callee::Mail | Callee::Flow { .. } => None,
        };
        let mut classes = BTreeMap::new();
        for entry in self.problems.map(node) {
            let code = entry.key.as_str();
            if code == IN_DOUBT {
                let help = "an unknown outcome is always a defect; let it park the run, or make the step idempotent";
                self.problems.add(Code::KeyNeverFires, entry.key_span, "`in-doubt` cannot be classified", help);
            } else if let Some(possible) = &possible_codes
                && !possible.contains(&code)
            {
                let message = format!("this step never fails with the code {}", quote(code));
                self.problems.add(Code::KeyNeverFires, entry.key_span, message, suggest(code, possible));
            }
            if let Some(class) = self.problems.choice(&entry.value) {
                classes.insert(entry.key.clone(), class);
            }
        }
        classes
    }

    fn cache(&mut self, node: &Node, span: Span, callee: &Callee, step_id: &str) -> Option<Duration> {
        if let Some(writer) = callee.writer() {
            let message = format!("a cache hit would skip the write of step `{step_id}`: {writer}");
            let hint = fetch_hint_for(callee);
            let help = format!("remove `cache`{}{hint}", narrowing_hint(callee));
            self.problems.add(Code::CacheOnWritingStep, span, message, help);
        } else if matches!(callee, Callee::Flow { .. }) {
            let help = "put it on the steps inside the child flow";
            self.problems.add(Code::KeyNeverFires, span, "`cache` does nothing on a `flow` step", help);
        }
        let fields = self.problems.fields(node, &["for"])?;
        self.problems.needed(fields, "for", Problems::period)
    }

    /// `classes`, which is one class or a list. Without it, all of them.
    pub(super) fn classes(&mut self, fields: Fields<'_>) -> Vec<FailureClass> {
        let Some(node) = fields.get("classes") else { return FailureClass::ALL.to_vec() };
        let items = self.problems.text_or_list(node);
        if items.is_empty() {
            let help = "leave it out to cover every class";
            self.problems.add(Code::KeyNeverFires, fields.span("classes"), "`classes` is empty", help);
        }
        items.iter().filter_map(|node| self.problems.choice(node)).collect()
    }

    /// The fallback of a step that calls `primary`.
    fn fallback(&mut self, node: &'a Node, step: Fields<'a>, primary: &Callee, site: &ValueSite) -> Option<Fallback> {
        let step_id = self.declared[site.step()].id;
        if let Some(writer) = primary.writer() {
            let message = format!("step `{step_id}` writes, so it may not have a fallback: {writer}");
            let help = format!(
                "a fallback would report success without the write; use `onError`{}{}",
                narrowing_hint(primary),
                fetch_hint_for(primary)
            );
            self.problems.add(Code::FallbackOnWritingStep, step.span("fallback"), message, help);
        }
        let fields = self.fields_by_format(node, &["value", "uses", "with", "limits", "classes"], &["http"])?;
        let classes = self.classes(fields);
        let source = match (fields.get("value"), fields.get("uses"), fields.get("http")) {
            (Some(value), None, None) if !fields.has("with") && !fields.has("limits") => {
                FallbackSource::Value(self.fallback_value(value, primary, site))
            }
            (None, None, Some(request)) if !fields.has("with") => {
                let http = standing_in_for(primary, self.resolve_http(request, site.step())?);
                if http.body_type.as_ref().is_some_and(Type::has_blob) && !http.keeps_blob() {
                    self.refuse_named_blob(fields.span("http"));
                }
                let with = self.http_arguments(request, &http, site)?;
                let callee = Callee::Http(http.into());
                self.check_fallback_callee(&callee, fields.span("http"), primary, step_id);
                FallbackSource::Call {
                    limits: self.limits_or_defaults(fields.get("limits"), &callee),
                    callee,
                    with,
                    owner: None,
                }
            }
            (None, Some(uses), None) => {
                let callee = self.resolve_function(uses)?;
                self.check_fallback_callee(&callee, uses.span, primary, step_id);
                let with = self.arguments(fields.get("with").or(step.get("with")), uses.span, callee.input(), site);
                let limits = self.limits_or_defaults(fields.get("limits"), &callee);
                FallbackSource::Call { owner: self.owner_of(&callee, site), callee, with, limits }
            }
            _ => {
                let help =
                    "give `value` alone, `uses` with optional `with` and `limits`, or `http` with optional `limits`";
                let message = "a fallback is a value, a function or a request";
                return self.problems.invalid(step.span("fallback"), message, help);
            }
        };
        Some(Fallback { source, classes })
    }

    /// One that stands in for an `http` step need only have the `body`.
    fn fallback_value(&mut self, node: &Node, primary: &Callee, site: &ValueSite) -> Expr {
        let (Callee::Http(http), [entry]) = (primary, node.entries()) else {
            return self.expr(node, primary.output(), site);
        };
        let Some(body) = http.output.find_part("body").filter(|_| entry.key == "body") else {
            return self.expr(node, primary.output(), site);
        };
        Expr::Map(vec![
            ("status".into(), Expr::Constant(200u64.into())),
            ("headers".into(), Expr::Map(Vec::new())),
            ("body".into(), self.expr(&entry.value, body, site)),
        ])
    }

    /// It must not write, and must give what `primary` gives.
    fn check_fallback_callee(&mut self, callee: &Callee, span: Span, primary: &Callee, step_id: &str) {
        if let Some(writer) = callee.writer() {
            let message = format!("the fallback of step `{step_id}` writes: {writer}");
            let help = format!(
                "nothing would undo its write; use an effect-free component, or go to a writing step with `onError`{}",
                fetch_hint_for(callee)
            );
            self.problems.add(Code::FallbackWrites, span, message, help);
        }
        if !callee.output().fits(primary.output()) {
            let given = callee.output().quoted();
            let message =
                format!("the fallback gives {given}, but step `{step_id}` gives {}", primary.output().quoted());
            self.problems.add(Code::TypeMismatch, span, message, "use a function with the same output type");
        }
        self.note_effects(callee);
    }
}

/// The request of a fallback, made to give what `primary` gives: a whole response, or else the body.
fn standing_in_for(primary: &Callee, http: HttpCall) -> HttpCall {
    let HttpCall { method, accept, body_type, .. } = http;
    match primary {
        Callee::Http(own) => HttpCall::new(method, accept, body_type.or(own.body_type.clone())),
        _ => HttpCall::new(method, accept, body_type.or(Some(primary.output().clone()))).giving_only_body(),
    }
}

fn read_jitter(problems: &mut Problems, node: &Node) -> Option<f64> {
    match node.scalar() {
        Some(Value::Bool(true)) => Some(DEFAULT_JITTER),
        Some(Value::Bool(false)) => Some(0.0),
        _ => problems.number(node, 0.0..=1.0),
    }
}

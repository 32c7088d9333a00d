//! Checks what a step calls, and the keys that shape its attempts. The rules about effects are here.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::Checker;
use super::expr::Site;
use crate::diagnostic::{Code, Problems, Span};
use crate::document::{Fields, Node};
use crate::effect::Effect;
use crate::failure::{FailureClass, HOST_CODES, IN_DOUBT};
use crate::flow::expr::Expr;
use crate::flow::{Call, Callee, Fallback, FallbackSource, Retry};
use crate::policy::Narrower;
use crate::text::{quote, suggest};
use crate::types::Type;
use crate::units::{show_duration, show_size};

/// For an import that JavaScript components have unless they are built without it.
pub(super) fn fetch_hint(effect: &Effect) -> &'static str {
    if effect.import.starts_with("wasi:http/") {
        "; a JavaScript step that never calls `fetch` can be built with `jco componentize --disable http fetch-event`"
    } else {
        ""
    }
}

fn hint(callee: &Callee) -> &'static str {
    callee.widest().map_or("", |(_, effect)| fetch_hint(&effect))
}

impl<'a> Checker<'a> {
    /// The call that `fields`, a step or a compensation, makes through its key `key`.
    pub(super) fn call(&mut self, fields: Fields<'a>, key: &str, callee: Callee, site: &Site) -> Call {
        let step = self.declared[site.step].id;
        let span = fields.get(key).map_or(fields.span(key), |node| node.span);
        self.note_effects(&callee);
        let with = match callee {
            Callee::Mail => self.mail(fields, site).unwrap_or(Expr::Map(Vec::new())),
            _ => self.arguments(fields.get("with"), span, callee.input(), site),
        };
        let idempotent =
            self.p.optional(fields, "idempotent", Problems::flag).unwrap_or(false) || matches!(callee, Callee::Mail);

        let unsafe_to_repeat = match &callee {
            Callee::Flow { .. } => callee.writer(),
            _ => callee.widest().filter(|(_, effect)| effect.writes_outside() && !idempotent).map(|(who, _)| who),
        };
        let retry = match fields.get("retry") {
            Some(node) => self.retry(node),
            None => {
                self.default_retry.filter(|_| unsafe_to_repeat.is_none() && !(key == "notify" && fields.has("forEach")))
            }
        };
        if let (Some(who), Some(_)) = (&unsafe_to_repeat, retry) {
            let help = match callee {
                Callee::Flow { .. } => "put `retry` on the steps inside the child flow".into(),
                _ => format!(
                    "add `idempotent: true` if the receiver drops repeats by their idempotency key, or remove `retry`{}",
                    hint(&callee)
                ),
            };
            let message = format!("a retry of step `{step}` could repeat a write: {who}");
            self.p.add(Code::RetryNotIdempotent, fields.span("retry"), message, help);
        }

        let asked = self.limits(fields.get("limits"), callee.component());
        Call {
            with,
            limits: self.or_defaults(asked),
            retry,
            classify: self.classify(fields.get("classify"), &callee),
            idempotent,
            cache: fields.get("cache").and_then(|node| self.cache(node, fields.span("cache"), &callee, step)),
            fallback: fields.get("fallback").and_then(|node| self.fallback(node, fields, &callee, site)).map(Box::new),
            callee,
        }
    }

    pub(super) fn compensation(&mut self, node: &'a Node, site: &Site) -> Option<Call> {
        let fields = self.p.fields(node, &["uses", "with", "retry", "idempotent", "limits", "classify"])?;
        let callee = self.p.required(fields, "uses").and_then(|node| self.function(node))?;
        Some(self.call(fields, "uses", callee, site))
    }

    pub(super) fn note_effects(&mut self, callee: &Callee) {
        let found = [self.widest.take(), callee.widest()].into_iter().flatten();
        self.widest = found.rev().max_by_key(|(_, effect)| (effect.class(), effect.writes_outside()));
    }

    fn mail(&mut self, step: Fields<'a>, site: &Site) -> Option<Expr> {
        if let Some(policy) =
            self.context.policy.filter(|policy| policy.denies(None, "mail").is_some() || policy.mail.is_none())
        {
            let (message, help) = match policy.denies(None, "mail") {
                Some(_) => (
                    "`notify` sends mail, but the policy does not grant `mail`",
                    "add \"mail\" to `effects` in the tenant's policy",
                ),
                None => (
                    "`notify` sends mail, but the policy names no relay",
                    "add `[mail]` with `url` and `from` to the tenant's policy",
                ),
            };
            self.p.add(Code::EffectNotGranted, step.span("notify"), message, help);
        }
        let fields = self.p.fields(step.get("notify")?, &["to", "subject", "body"])?;
        let [to, subject, body] = ["to", "subject", "body"].map(|key| self.p.required(fields, key));
        let (recipients, ty) = self.expr(to?, &Type::Option(Type::Json.into()), site);
        let many = Type::list(Type::String);
        if ![Type::String, many].into_iter().any(|wanted| ty.fits(&Type::Option(wanted.into()))) {
            self.mismatch(to?.span, &Type::String, &quote(&ty.to_string()));
        }
        let (subject, body) = (self.printed(subject?, site), self.printed(body?, site));
        Some(Expr::Map(vec![("to".into(), recipients), ("subject".into(), subject), ("body".into(), body)]))
    }

    /// `retry`, which `false` turns off.
    pub(super) fn retry(&mut self, node: &Node) -> Option<Retry> {
        if node.scalar() == Some(&Value::Bool(false)) {
            return None;
        }
        let p = &mut self.p;
        let fields = p.fields(node, &["count", "every", "backoff", "maxEvery", "jitter", "budget"])?;
        let count = p.needed(fields, "count", |p, node| p.count(node, 1..=1_000_000)).unwrap_or(1) as u32;
        if let Some(allowed) =
            self.context.policy.map(|policy| policy.limits.retries).filter(|allowed| count > *allowed)
        {
            let message = format!("{count} retries are more than the policy's {allowed}");
            p.add(
                Code::LimitAbovePolicy,
                fields.span("count"),
                message,
                "lower it, or raise `limits.retries` in the tenant's policy",
            );
        }
        let budget = p.optional(fields, "budget", |p, node| p.fields(node, &["fuel", "time"]));
        let jitter = p.optional(fields, "jitter", |p, node| match node.scalar().and_then(Value::as_bool) {
            Some(on) => Some(if on { 0.5 } else { 0.0 }),
            None => p.number(node, 0.0..=1.0),
        });
        Some(Retry {
            count,
            every: p.optional(fields, "every", Problems::duration).unwrap_or(Duration::from_secs(1)),
            backoff: p.optional(fields, "backoff", |p, node| p.number(node, 1.0..=1000.0)).unwrap_or(1.0),
            max_every: p.optional(fields, "maxEvery", Problems::duration),
            jitter: jitter.unwrap_or(0.0),
            fuel_budget: budget.and_then(|budget| p.optional(budget, "fuel", |p, node| p.count(node, 1..=u64::MAX))),
            time_budget: budget.and_then(|budget| p.optional(budget, "time", Problems::period)),
        })
    }

    pub(super) fn limits(&mut self, node: Option<&Node>, component: Option<&str>) -> Narrower {
        let Some(fields) = node.and_then(|node| self.p.fields(node, Narrower::KEYS)) else {
            return Narrower::default();
        };
        let asked = Narrower::read(&mut self.p, fields);
        let Some(policy) = self.context.policy else { return asked };
        let (ceiling, tenant) = (policy.ceiling(component), policy.limits.attempt);
        let excess = [
            ("fuel", asked.fuel > Some(ceiling.fuel), ceiling.fuel.to_string(), ceiling.fuel < tenant.fuel),
            (
                "timeout",
                asked.timeout > Some(ceiling.timeout),
                show_duration(ceiling.timeout),
                ceiling.timeout < tenant.timeout,
            ),
            ("memory", asked.memory > Some(ceiling.memory), show_size(ceiling.memory), ceiling.memory < tenant.memory),
        ];
        for (key, _, allowed, narrowed) in excess.into_iter().filter(|(_, above, ..)| *above) {
            let table = component.filter(|_| narrowed).map_or("limits".into(), |name| format!("components.{name}"));
            let help = format!("lower it, or raise `{table}.{key}` in the tenant's policy");
            self.p.add(
                Code::LimitAbovePolicy,
                fields.span(key),
                format!("this `{key}` is above the policy's {allowed}"),
                help,
            );
        }
        asked
    }

    fn or_defaults(&self, asked: Narrower) -> Narrower {
        let Narrower { fuel, timeout, memory } = self.default_limits;
        Narrower { fuel: asked.fuel.or(fuel), timeout: asked.timeout.or(timeout), memory: asked.memory.or(memory) }
    }

    fn classify(&mut self, node: Option<&Node>, callee: &Callee) -> BTreeMap<String, FailureClass> {
        let own = match callee {
            Callee::Function(export) => export.function.codes(),
            _ => None,
        };
        let possible = own.map(|own| [&own, HOST_CODES].concat());
        let mut classes = BTreeMap::new();
        for entry in self.p.map(node) {
            let code = entry.key.as_str();
            if code == IN_DOUBT {
                let help =
                    "an unknown outcome is always a defect; route it with `onError`, or make the step idempotent";
                self.p.add(Code::KeyNeverFires, entry.key_span, "`in-doubt` cannot be classified", help);
            } else if let Some(possible) = possible.as_ref().filter(|possible| !possible.contains(&code)) {
                let message = format!("this step never fails with the code {}", quote(code));
                self.p.add(Code::KeyNeverFires, entry.key_span, message, suggest(code, possible));
            }
            classes.extend(self.p.choice(&entry.value).map(|class: FailureClass| (entry.key.clone(), class)));
        }
        classes
    }

    fn cache(&mut self, node: &Node, span: Span, callee: &Callee, step: &str) -> Option<Duration> {
        if let Some(who) = callee.writer() {
            let help = format!("remove `cache`, or move what only reads into a component of its own{}", hint(callee));
            self.p.add(
                Code::CacheOnWritingStep,
                span,
                format!("a cache hit would skip the write of step `{step}`: {who}"),
                help,
            );
        } else if matches!(callee, Callee::Flow { .. }) {
            self.p.add(
                Code::KeyNeverFires,
                span,
                "`cache` does nothing on a `flow` step",
                "put it on the steps inside the child flow",
            );
        }
        let fields = self.p.fields(node, &["for"])?;
        self.p.needed(fields, "for", Problems::period)
    }

    /// `classes`, or else all of them.
    pub(super) fn classes(&mut self, fields: Fields<'_>) -> Vec<FailureClass> {
        let Some(node) = fields.get("classes") else { return FailureClass::ALL.to_vec() };
        let items = if node.as_str().is_some() { std::slice::from_ref(node) } else { self.p.list(Some(node)) };
        if items.is_empty() {
            self.p.add(
                Code::KeyNeverFires,
                fields.span("classes"),
                "`classes` is empty",
                "leave it out to cover every class",
            );
        }
        items.iter().filter_map(|node| self.p.choice(node)).collect()
    }

    fn fallback(&mut self, node: &'a Node, step: Fields<'a>, own: &Callee, site: &Site) -> Option<Fallback> {
        let id = self.declared[site.step].id;
        if let Some(who) = own.writer() {
            let message = format!("step `{id}` writes, so it may not have a fallback: {who}");
            let help = format!(
                "a fallback would report success without the write; use `onError`, or, if this function only reads, move it into a component of its own{}",
                hint(own)
            );
            self.p.add(Code::FallbackOnWritingStep, step.span("fallback"), message, help);
        }
        let fields = self.p.fields(node, &["value", "uses", "with", "limits", "classes"])?;
        let classes = self.classes(fields);
        let source = match (fields.get("value"), fields.get("uses")) {
            (Some(value), None) if !fields.has("with") && !fields.has("limits") => {
                FallbackSource::Value(self.expr(value, own.output(), site).0)
            }
            (None, Some(uses)) => {
                let callee = self.function(uses)?;
                if let Some(who) = callee.writer() {
                    let help = format!(
                        "nothing would undo its write; use an effect-free component, or go to a writing step with `onError`{}",
                        hint(&callee)
                    );
                    self.p.add(
                        Code::FallbackWrites,
                        uses.span,
                        format!("the fallback of step `{id}` writes: {who}"),
                        help,
                    );
                }
                if !callee.output().fits(own.output()) {
                    let [gives, wanted] = [&callee, own].map(|callee| quote(&callee.output().to_string()));
                    let message = format!("the fallback gives {gives}, but step `{id}` gives {wanted}");
                    self.p.add(Code::TypeMismatch, uses.span, message, "use a function with the same output type");
                }
                self.note_effects(&callee);
                let with = self.arguments(fields.get("with").or(step.get("with")), uses.span, callee.input(), site);
                let limits = self.limits(fields.get("limits"), callee.component());
                FallbackSource::Function { callee, with, limits: self.or_defaults(limits) }
            }
            _ => {
                return self.p.invalid(
                    step.span("fallback"),
                    "a fallback is a value or a function",
                    "give `value` alone, or `uses` with optional `with` and `limits`",
                );
            }
        };
        Some(Fallback { source, classes })
    }
}

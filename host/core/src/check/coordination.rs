//! Checks `concurrency`, `debounce`, `emit`, and what waits for an event or is triggered by one.

use super::Checker;
use super::declare::Declared;
use super::expr::{Place, Typed, ValueSite, may_be_scalar};
use super::placeholder::known_under;
use crate::coordination::{PlaceLimits, PlaceRule, WhenFull, event_name, key_from};
use crate::diagnostic::{Code, Problems, Span};
use crate::document::{Fields, Node};
use crate::effect::{Effect, EffectKind};
use crate::flow::expr::Expr;
use crate::flow::{Concurrency, Debounce, Emit, EventTrigger, EventWait};
use crate::json::Json;
use crate::types::Type;
use crate::units::{self, show_duration};

/// The store reads up to this many rows to decide whose turn it is.
const MAX_PLACES: u64 = 10_000;
const DEFAULT_MAX_QUEUED: u32 = 10_000;
const MOST_QUEUED: u64 = 100_000;

/// `atMost` is by default this many times `for`.
const DEFAULT_DEBOUNCES: u32 = 10;

impl Checker<'_> {
    /// Without one, all have the empty key.
    fn key(&mut self, fields: Fields<'_>, site: &ValueSite) -> Expr {
        let Some(node) = fields.get("key") else { return Expr::Constant("".into()) };
        if let Some(text) = node.as_str().filter(|text| text.starts_with("input.") && !text.contains('{')) {
            let help = format!("write \"{{{text}}}\"");
            self.problems.add(Code::InvalidValue, node.span, "this key is the same for every run", help);
        }
        let had_errors = self.problems.has_errors();
        let Typed { expr, ty } = self.typed_expr(node, &Type::Json, site);
        let help = "give text or a number, such as \"{input.shop}/{input.order}\"; `??` opens an option";
        if !may_be_scalar(&expr, &ty) {
            self.problems.add(Code::TypeMismatch, node.span, "this cannot be a key", help);
        } else if let Some(Err(why)) = expr.as_constant().map(key_from)
            // A faulty value stands as null, and has been reported.
            && had_errors == self.problems.has_errors()
        {
            self.problems.add(Code::InvalidValue, node.span, why, help);
        }
        expr
    }

    pub(super) fn concurrency(&mut self, node: &Node) -> Option<Concurrency> {
        let fields = self.problems.fields(node, &["key", "limit", "total", "whenFull", "maxQueued"])?;
        let key = self.key(fields, &ValueSite::at(Place::Start));
        let mut count = |name, range| Some(self.problems.count(fields.get(name)?, range)? as u32);
        let limits =
            PlaceLimits { per_key: count("limit", 1..=MAX_PLACES).unwrap_or(1), total: count("total", 1..=MAX_PLACES) };
        let max_queued = count("maxQueued", 1..=MOST_QUEUED).unwrap_or(DEFAULT_MAX_QUEUED);
        let when_full = self.problems.optional(fields, "whenFull", Problems::choice).unwrap_or(WhenFull::Queue);
        if !fields.has("key") {
            self.report_idle_keys(
                fields,
                &["total"],
                "without `key`",
                "all runs then have one key; give `limit` alone",
            );
        }
        Some(Concurrency { key, rule: PlaceRule { limits, when_full, max_queued } })
    }

    pub(super) fn debounce(&mut self, node: &Node) -> Option<Debounce> {
        let fields = self.problems.fields(node, &["key", "for", "atMost"])?;
        let key = self.key(fields, &ValueSite::at(Place::Start));
        let at_most = self.problems.optional(fields, "atMost", Problems::period);
        let quiet = self.problems.needed(fields, "for", Problems::period)?;
        let at_most = at_most.unwrap_or(quiet * DEFAULT_DEBOUNCES);
        if at_most < quiet {
            let help = format!("give at least {}", show_duration(quiet));
            return self.problems.invalid(fields.span("atMost"), "`atMost` is shorter than `for`", help);
        }
        Some(Debounce { key, quiet, at_most })
    }

    /// Events are the tenant's, and a guest has no import that reaches them.
    pub(super) fn refuse_added_use_of_events(&mut self, step: &Declared<'_>, span: Span) {
        if step.is_added {
            let message = "an added step may not emit an event, or wait for one";
            self.problems.add(Code::InvalidValue, span, message, "write that step in the flow itself");
        }
    }

    pub(super) fn emit(&mut self, step: &Declared<'_>, body: &Node, site: &ValueSite) -> Option<Emit> {
        self.uses_events = true;
        self.refuse_added_use_of_events(step, body.span);
        let effect = Effect { kind: EffectKind::Events, import: "emit".into() };
        self.note_effect(format!("step `{}` emits an event", step.id), effect);
        if step.branch.is_some_and(|branch| branch.racing) {
            let message = format!("step `{}` emits an event, so it may not run under `join: any`", step.id);
            let help =
                "a branch that loses is dropped wherever it is; emit after the `parallel` step, or use `join: all`";
            self.problems.add(Code::RaceOnWritingStep, body.span, message, help);
        }

        let fields = self.problems.fields(body, &["event", "key", "payload"])?;
        let key = self.key(fields, site);
        let payload = fields.get("payload").map_or(Expr::Constant(Json::Null), |node| {
            let Typed { expr, ty } = self.structured(node, site);
            self.refuse_blob_in_event(&ty, node.span);
            expr
        });
        Some(Emit { name: self.problems.needed(fields, "event", read_event_name)?, key, payload })
    }

    fn refuse_blob_in_event(&mut self, ty: &Type, span: Span) {
        if ty.has_blob() {
            let help = "pass a blob as a signal, or as the input of a child flow";
            self.problems.add(Code::TypeMismatch, span, "an event cannot carry a blob", help);
        }
    }

    pub(super) fn event_wait(&mut self, step: &Declared<'_>, body: &Node, site: &ValueSite) -> Option<EventWait> {
        self.uses_events = true;
        self.refuse_added_use_of_events(step, body.span);
        let fields = self.problems.fields(body, &["event", "key", "type", "since", "timeout", "onTimeout"])?;
        self.require_format_2_for(fields, &["event"]);
        self.refuse_blob_in_event(&step.output, fields.span("type"));
        if !fields.has("timeout") {
            self.report_idle_keys(fields, &["onTimeout"], "without `timeout`", "add `timeout`");
        }

        let since = self.problems.optional(fields, "since", Problems::duration).unwrap_or_default();
        if let Some(policy) = self.context.policy
            && since > policy.limits.keep_events
        {
            let message = format!("events are kept for only {}", show_duration(policy.limits.keep_events));
            let help = "shorten `since`, or raise `limits.keepEvents` in the tenant's policy";
            self.problems.add(Code::LimitAbovePolicy, fields.span("since"), message, help);
        }
        Some(EventWait {
            key: self.key(fields, site),
            ty: step.output.clone(),
            since,
            timeout: fields.get("timeout").map(|node| self.parsable_text(node, site, units::duration)),
            on_timeout: fields.get("onTimeout").and_then(|node| self.target(node, site.step())),
            name: self.problems.needed(fields, "event", read_event_name)?,
        })
    }

    pub(super) fn event_trigger(&mut self, node: &Node) -> Option<EventTrigger> {
        let fields = self.problems.fields(node, &["event", "if", "input"])?;
        self.require_format_2_for(fields, &["event"]);
        let condition = self.condition(fields, "if", &ValueSite::at(Place::Event));
        let site = ValueSite { known: known_under(fields.get("if")), ..ValueSite::at(Place::Event) };
        let wanted = self.input_defaults.accepted_type(&self.input);
        let input = match fields.get("input") {
            Some(node) => self.input_of_trigger(node, "event.", &wanted, &site),
            None => {
                self.refuse_blob_in_event(&wanted, fields.span("event"));
                self.bare("event.payload", fields.get("event")?, &Type::Json, &site)
            }
        };
        Some(EventTrigger { name: self.problems.needed(fields, "event", read_event_name)?, condition, input: input? })
    }
}

fn read_event_name(problems: &mut Problems, node: &Node) -> Option<String> {
    problems.parsed(node, "write it as in `payment` or `invoice.paid`; what varies goes in `key`", event_name)
}

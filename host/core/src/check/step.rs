//! The second pass: builds each kind of step.

use super::Checker;
use super::blobs::type_of_item;
use super::declare::{Declared, Zone};
use super::expr::{Place, Typed, ValueSite};
use super::format::Format;
use crate::diagnostic::{Code, Problems};
use crate::document::{Fields, Node};
use crate::failure::FailureClass;
use crate::flow::expr::{Escaping, Expr};
use crate::flow::{Callee, Condition, FanOut, Kind, Route, Step, Target, Tolerance, Wait};
use crate::text::{quote, suggest};
use crate::types::{Int, Type};
use crate::units;

const DEFAULT_CONCURRENCY: u64 = 8;
const MAX_CONCURRENCY: u64 = 256;

impl<'a> Checker<'a> {
    pub(super) fn build_step(&mut self, index: usize) -> Step {
        let declared = self.declared[index].clone();
        let Declared { fields, zone, branch, .. } = declared;
        let test = self.condition(fields, "if", &ValueSite::at(Place::Step(index)));
        let mut site = self.site_in(index);
        // A step that could not be built still carries the paths through it.
        let kind = self.build_kind(&declared, &mut site).unwrap_or(Kind::Set(Vec::new()));
        if zone == Zone::Finally && fields.has("compensate") {
            let message = "`compensate` does nothing under `finally`";
            let help = "remove it; `finally` runs after compensation";
            self.problems.add(Code::KeyNeverFires, fields.span("compensate"), message, help);
        }
        let undone_output = declared.callee.as_ref().map_or(Type::Json, |callee| callee.output().clone());
        let compensation_site = ValueSite { undoing: Some(undone_output), ..site };
        Step {
            id: declared.id.into(),
            condition: test.map(|test| Condition { test, skips: self.with_inner_steps(index) }),
            may_append: zone == Zone::Main && branch.is_none() && !fields.has("forEach"),
            kind,
            next: fields.get("next").and_then(|node| self.target(node, index)).unwrap_or(declared.default_next),
            on_error: fields.get("onError").and_then(|node| self.route(node, index)),
            compensate: fields.get("compensate").and_then(|node| self.compensation(node, &compensation_site)),
            output: declared.output,
            may_stand: false,
            added: declared.added,
        }
    }

    /// The ids of a step and of all the steps in its branches, which are declared right after it.
    fn with_inner_steps(&self, index: usize) -> Vec<String> {
        let is_inside = |step: &&Declared<'_>| step.branch.is_some_and(|branch| branch.parent >= index);
        let inner = self.declared[index + 1..].iter().take_while(is_inside);
        std::iter::once(&self.declared[index]).chain(inner).map(|step| step.id.to_owned()).collect()
    }

    /// A fan-out notes the type of its item in `site`.
    fn build_kind(&mut self, step: &Declared<'a>, site: &mut ValueSite) -> Option<Kind> {
        let body = step.fields.get(step.kind)?;
        match step.kind {
            "set" => Some(self.set(body, site)),
            "choose" => self.choose(body, step.fields, site),
            "wait" if body.get("event").is_some() => {
                Some(Kind::Wait(Wait::Event(self.event_wait(step, body, site)?.into())))
            }
            "wait" => self.wait(body, site).map(Kind::Wait),
            "emit" => Some(Kind::Emit(self.emit(step, body, site)?.into())),
            "parallel" => {
                Some(Kind::Parallel { join: step.join, fails_fast: step.fails_fast, branches: step.branches.clone() })
            }
            "fail" => self.fail(body, site),
            _ => self.calling_step(step, body, site),
        }
    }

    /// A step of the same list as step `from`, or `end`.
    pub(super) fn target(&mut self, node: &Node, from: usize) -> Option<Target> {
        let id = self.problems.text(node)?;
        if id == "end" {
            return Some(None);
        }
        let from = &self.declared[from];
        let is_in_same_list = |step: &Declared<'_>| step.zone == from.zone && step.branch == from.branch;
        match self.index.get(id) {
            Some(&index) if is_in_same_list(&self.declared[index]) => return Some(Some(id.into())),
            Some(_) => {
                let message = format!("step `{id}` cannot be reached from here");
                self.problems.add(
                    Code::UnknownStep,
                    node.span,
                    message,
                    "no jump enters or leaves a branch or `finally`",
                );
            }
            None => {
                let ids = self.declared.iter().filter(|step| is_in_same_list(step)).map(|step| step.id);
                let help = suggest(id, ids.chain(["end"]));
                self.problems.add(Code::UnknownStep, node.span, format!("there is no step {}", quote(id)), help);
            }
        }
        None
    }

    /// `onError`.
    fn route(&mut self, node: &Node, from: usize) -> Option<Route> {
        let mut next = node;
        let mut classes = FailureClass::ALL.to_vec();
        let mut takes_doubt = false;
        if node.scalar().is_none() {
            let fields = self.fields_by_format(node, &["next", "classes"], &["inDoubt"])?;
            classes = self.classes(fields);
            takes_doubt = self.problems.optional(fields, "inDoubt", Problems::flag).unwrap_or(false);
            next = self.problems.required(fields, "next")?;
        }
        if self.format == Format::One {
            takes_doubt = classes.contains(&FailureClass::Defect);
        }
        Some(Route { next: self.target(next, from)?, classes, takes_doubt })
    }

    /// `uses`, `http`, `notify` or `flow`.
    fn calling_step(&mut self, step: &Declared<'a>, body: &Node, site: &mut ValueSite) -> Option<Kind> {
        let Declared { fields, kind, id, .. } = *step;
        let fan_out = fields.get("forEach").map(|node| self.fan_out(node, fields, site));
        if fan_out.is_none() {
            let keys = ["concurrency", "tolerate", "outcome", "onNotifyFailed"];
            self.report_idle_keys(fields, &keys, "without `forEach`", "remove it, or add `forEach`");
        } else if kind == "notify" {
            let keys = ["retry", "onError", "fallback", "compensate", "classify"];
            let help = "remove it; `outcome` and `onNotifyFailed` tell of failed sends";
            self.report_idle_keys(fields, &keys, "on a `notify` with `forEach`, which never fails", help);
        }
        let callee = step.callee.clone()?;
        if let Callee::Flow { flow, .. } = &callee
            && flow.uses_events
        {
            self.refuse_added_use_of_events(step, body.span);
        }
        if step.branch.is_some_and(|branch| branch.racing)
            && let Some(writer) = callee.writer()
        {
            let message = format!("step `{id}` writes, so it may not run under `join: any`: {writer}");
            let help =
                "a branch that loses is dropped wherever it is; write after the `parallel` step, or use `join: all`";
            self.problems.add(Code::RaceOnWritingStep, body.span, message, help);
        }
        if let (Some(fan_out), Callee::Flow { name, flow }) = (&fan_out, &callee)
            && flow.makes_links
            && fan_out.concurrency > 1
        {
            let message = format!("flow `{name}` makes signal links, which items that run at once would share");
            self.problems.add(Code::InvalidValue, fields.span("forEach"), message, "add `concurrency: 1`");
        }
        let call = Box::new(self.call(fields, kind, callee, site));
        Some(match fan_out {
            Some(fan_out) => Kind::FanOut(call, fan_out),
            None => Kind::Call(call),
        })
    }

    /// Reports each of `keys` that the step has, since it does nothing `there`.
    pub(super) fn report_idle_keys(&mut self, step: Fields<'_>, keys: &[&str], there: &str, help: &str) {
        for key in keys.iter().filter(|key| step.has(key)) {
            self.problems.add(Code::KeyNeverFires, step.span(key), format!("`{key}` does nothing {there}"), help);
        }
    }

    fn fan_out(&mut self, node: &Node, fields: Fields<'a>, site: &mut ValueSite) -> FanOut {
        site.walks_blob = node.get("lines").is_some() || node.get("csv").is_some();
        let (list, rows, item) = if site.walks_blob {
            match self.rows(node, site) {
                Some((blob, format)) => (blob, Some(format.clone()), type_of_item(&format)),
                None => (Expr::List(Vec::new()), None, Type::Json),
            }
        } else {
            let Typed { expr, ty } = self.typed_expr(node, &Type::List(Type::Json.into()), site);
            (expr, None, if let Type::List(item) = &ty { (**item).clone() } else { Type::Json })
        };
        let on_failed = fields.get("onNotifyFailed").and_then(|node| self.flow_for_failed_sends(node, &item));
        site.item = Some(item);
        let concurrency = fields.get("concurrency").and_then(|node| self.problems.count(node, 1..=MAX_CONCURRENCY));
        FanOut {
            list,
            rows,
            concurrency: concurrency.unwrap_or(DEFAULT_CONCURRENCY) as usize,
            tolerance: self.problems.optional(fields, "tolerate", read_tolerance),
            outcome: self.declared[site.step()].sets.first().map(|field| field.to_string()),
            on_failed,
        }
    }

    /// The name of the child flow under `onNotifyFailed`.
    fn flow_for_failed_sends(&mut self, node: &Node, item: &Type) -> Option<String> {
        let child = self.resolve_child(node)?;
        let given = Type::record([("item", item.clone()), ("error", Type::String)]);
        if !given.fits(child.input()) {
            self.report_mismatch(node.span, child.input(), &given.quoted());
        }
        self.note_effects(&child);
        let Callee::Flow { name, .. } = child else { return None };
        Some(name)
    }

    fn set(&mut self, body: &Node, site: &ValueSite) -> Kind {
        let step = &self.declared[site.step()];
        if step.branch.is_some() {
            let help = "branches would race for the record; set the field after the `parallel` step";
            self.problems.add(Code::InvalidValue, step.fields.span("set"), "`set` may not stand inside a branch", help);
        }
        let fields = body.entries().iter().map(|entry| (entry.key.clone(), self.expr(&entry.value, &Type::Json, site)));
        Kind::Set(fields.collect())
    }

    fn fail(&mut self, body: &Node, site: &ValueSite) -> Option<Kind> {
        if body.get("code").is_none() && body.get("message").is_none() {
            return Some(Kind::Fail { code: "fail".into(), message: self.printed(body, Escaping::None, site) });
        }
        let fields = self.problems.fields(body, &["code", "message"])?;
        let code = self.problems.optional(fields, "code", Problems::name).unwrap_or("fail").into();
        let message = self.problems.required(fields, "message")?;
        Some(Kind::Fail { code, message: self.printed(message, Escaping::None, site) })
    }

    fn wait(&mut self, body: &Node, site: &ValueSite) -> Option<Wait> {
        let keys = ["for", "until", "signal", "event", "type", "timeout", "onTimeout"];
        let fields = self.fields_by_format(body, &keys, &["prompt"])?;
        let has_signal_keys = ["type", "prompt", "timeout", "onTimeout"].iter().any(|key| fields.has(key));
        match (fields.get("for"), fields.get("until"), fields.get("signal")) {
            (Some(duration), None, None) if !has_signal_keys => {
                Some(Wait::For(self.parsable_text(duration, site, units::duration)))
            }
            (None, Some(time), None) if !has_signal_keys => {
                Some(Wait::Until(self.parsable_text(time, site, units::time)))
            }
            (None, None, Some(name)) => {
                if !fields.has("timeout") {
                    self.report_idle_keys(fields, &["onTimeout"], "without `timeout`", "add `timeout`");
                }
                Some(Wait::Signal {
                    name: name.as_str()?.into(),
                    prompt: fields.get("prompt").map(|node| self.printed(node, Escaping::None, site)),
                    timeout: fields.get("timeout").map(|node| self.parsable_text(node, site, units::duration)),
                    on_timeout: fields.get("onTimeout").and_then(|node| self.target(node, site.step())),
                })
            }
            (Some(_), None, None) | (None, Some(_), None) if fields.has("prompt") => {
                let help = "remove it, or wait for a `signal`";
                self.problems.invalid(fields.span("prompt"), "only a wait for a signal has a `prompt`", help)
            }
            _ => {
                let help =
                    "give `for`, `until`, or `signal` or `event` with optional `type`, `timeout` and `onTimeout`";
                self.problems.invalid(fields.span("for"), "a wait needs one thing to wait for", help)
            }
        }
    }

    /// Text that `parse` must accept: now if it is constant, and otherwise when it is used.
    pub(super) fn parsable_text<T>(
        &mut self,
        node: &Node,
        site: &ValueSite,
        parse: fn(&str) -> Result<T, String>,
    ) -> Expr {
        let Typed { expr, ty } = self.typed_expr(node, &Type::Json, site);
        if matches!(expr, Expr::Constant(_) | Expr::List(_) | Expr::Map(_)) {
            // Only the report matters here: the machine parses the text again.
            self.problems.parsed(node, "a duration needs a unit, and a time needs an offset", parse);
        } else if !ty.fits(&Type::String) {
            if ty.fits(&Type::Int(Int::U64)) {
                self.problems.add(
                    Code::InvalidValue,
                    node.span,
                    "this number has no unit",
                    "add one, as in \"{input.n}s\"",
                );
            } else {
                self.report_mismatch(node.span, &Type::String, &ty.quoted());
            }
        }
        expr
    }
}

fn read_tolerance(problems: &mut Problems, node: &Node) -> Option<Tolerance> {
    let Some(percent) = node.as_str().and_then(|text| text.trim().strip_suffix('%')) else {
        return problems.count(node, 0..=u64::MAX).map(Tolerance::Count);
    };
    match percent.trim().parse::<f64>() {
        Ok(percent @ 0.0..=100.0) => Some(Tolerance::Share((percent * 100.0).round() as u64)),
        _ => problems.invalid(node.span, "this is no share of the items", "write `0%` to `100%`, or a count"),
    }
}

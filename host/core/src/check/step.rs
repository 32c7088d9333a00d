//! Builds each kind of step.

use super::Checker;
use super::declare::{Declared, Zone};
use super::expr::Site;
use crate::diagnostic::{Code, Problems};
use crate::document::{Fields, Node};
use crate::failure::FailureClass;
use crate::flow::expr::Expr;
use crate::flow::{Callee, FanOut, Kind, Route, Rule, Step, Target, Test, Wait};
use crate::json::Json;
use crate::text::{list, quote, suggest};
use crate::types::{Int, Type};
use crate::units;
use crate::value::from_f64;

const DEFAULT_CONCURRENCY: u64 = 8;
const MAX_CONCURRENCY: u64 = 256;
const MAX_RULES: usize = 256;

impl<'a> Checker<'a> {
    pub(super) fn step(&mut self, at: usize) -> Step {
        let declared = self.declared[at].clone();
        let Declared { fields, zone, branch, .. } = declared;
        let mut site = Site::at(at);
        let kind = fields.get(declared.kind).and_then(|body| match declared.kind {
            "set" => Some(self.set(body, &site)),
            "choose" => self.choose(body, fields, &site),
            "wait" => self.wait(body, &site),
            "parallel" => Some(Kind::Parallel { join: declared.join, branches: declared.branches.clone() }),
            "fail" => self.fail(body, &site),
            _ => self.calling(&declared, &mut site),
        });
        site.undoing = Some(declared.callee.as_ref().map_or(Type::Json, |callee| callee.output().clone()));
        if zone == Zone::Finally && fields.has("compensate") {
            let message = "`compensate` does nothing under `finally`";
            self.p.add(
                Code::KeyNeverFires,
                fields.span("compensate"),
                message,
                "remove it; `finally` runs after compensation",
            );
        }
        Step {
            id: declared.id.into(),
            may_append: zone == Zone::Main && branch.is_none() && !fields.has("forEach"),
            // A step that could not be built still carries the paths through it.
            kind: kind.unwrap_or(Kind::Set(Vec::new())),
            next: fields.get("next").and_then(|node| self.target(node, at)).unwrap_or(declared.follows),
            on_error: fields.get("onError").and_then(|node| self.route(node, at)),
            compensate: fields.get("compensate").and_then(|node| self.compensation(node, &site)),
            output: declared.output,
            may_stand: false,
            added: declared.added,
        }
    }

    /// A step of the same list as step `from`, or `end`.
    fn target(&mut self, node: &Node, from: usize) -> Option<Target> {
        let id = self.p.text(node)?;
        let near =
            |step: &&Declared<'_>| (step.zone, step.branch) == (self.declared[from].zone, self.declared[from].branch);
        let (message, help) = match self.index.get(id).map(|&at| &self.declared[at]) {
            _ if id == "end" => return Some(None),
            Some(step) if near(&step) => return Some(Some(id.into())),
            Some(_) => (
                format!("step `{id}` cannot be reached from here"),
                "no jump enters or leaves a branch or `finally`".into(),
            ),
            None => {
                let ids = self.declared.iter().filter(near).map(|step| step.id).chain(["end"]);
                (format!("there is no step {}", quote(id)), suggest(id, ids))
            }
        };
        self.p.add(Code::UnknownStep, node.span, message, help);
        None
    }

    fn route(&mut self, node: &Node, from: usize) -> Option<Route> {
        if node.scalar().is_some() {
            return Some(Route { next: self.target(node, from)?, classes: FailureClass::ALL.to_vec() });
        }
        let fields = self.p.fields(node, &["next", "classes"])?;
        let classes = self.classes(fields);
        let next = self.p.required(fields, "next")?;
        Some(Route { next: self.target(next, from)?, classes })
    }

    /// `uses`, `notify` or `flow`.
    fn calling(&mut self, step: &Declared<'a>, site: &mut Site) -> Option<Kind> {
        let Declared { fields, kind, id, .. } = *step;
        let fan_out = fields.get("forEach").map(|node| self.fan_out(node, fields, site));
        let (idle, why): (&[&str], _) = match (&fan_out, kind) {
            (None, _) => (&["concurrency", "outcome", "onNotifyFailed"], "without `forEach`"),
            (Some(_), "notify") => (
                &["retry", "onError", "fallback", "compensate", "classify"],
                "on a `notify` with `forEach`, which never fails",
            ),
            _ => (&[], ""),
        };
        for key in idle.iter().filter(|key| fields.has(key)) {
            let help = if fan_out.is_some() {
                "remove it; `outcome` and `onNotifyFailed` tell of failed sends"
            } else {
                "remove it, or add `forEach`"
            };
            self.p.add(Code::KeyNeverFires, fields.span(key), format!("`{key}` does nothing {why}"), help);
        }
        let callee = step.callee.clone()?;
        if let Some(who) = callee.writer().filter(|_| step.branch.is_some_and(|branch| branch.racing)) {
            let message = format!("step `{id}` writes, so it may not run under `join: any`: {who}");
            let help =
                "a branch that loses is dropped wherever it is; write after the `parallel` step, or use `join: all`";
            self.p.add(Code::RaceOnWritingStep, fields.get(kind)?.span, message, help);
        }
        let call = Box::new(self.call(fields, kind, callee, site));
        Some(match fan_out {
            Some(fan_out) => Kind::FanOut(call, fan_out),
            None => Kind::Call(call),
        })
    }

    fn fan_out(&mut self, node: &Node, fields: Fields<'a>, site: &mut Site) -> FanOut {
        let (list, ty) = self.expr(node, &Type::List(Type::Json.into()), site);
        let item = if let Type::List(item) = ty { (*item).clone() } else { Type::Json };
        let on_failed = fields.get("onNotifyFailed").and_then(|node| {
            let child = self.child(node)?;
            let given = Type::record([("item", item.clone()), ("error", Type::String)]);
            if !given.fits(child.input()) {
                self.mismatch(node.span, child.input(), &quote(&given.to_string()));
            }
            self.note_effects(&child);
            let Callee::Flow { name, .. } = child else { return None };
            Some(name)
        });
        site.item = Some(item);
        let concurrency = self.p.optional(fields, "concurrency", |p, node| p.count(node, 1..=MAX_CONCURRENCY));
        let outcome = self.declared[site.step].writes.first().map(|field| field.to_string());
        FanOut { list, concurrency: concurrency.unwrap_or(DEFAULT_CONCURRENCY) as usize, outcome, on_failed }
    }

    fn set(&mut self, body: &Node, site: &Site) -> Kind {
        let step = &self.declared[site.step];
        if step.branch.is_some() {
            let help = "branches would race for the record; set the field after the `parallel` step";
            self.p.invalid::<()>(step.fields.span("set"), "`set` may not stand inside a branch", help);
        }
        Kind::Set(
            body.entries()
                .iter()
                .map(|entry| (entry.key.clone(), self.expr(&entry.value, &Type::Json, site).0))
                .collect(),
        )
    }

    fn fail(&mut self, body: &Node, site: &Site) -> Option<Kind> {
        if body.get("code").is_none() && body.get("message").is_none() {
            return Some(Kind::Fail { code: "fail".into(), message: self.printed(body, site) });
        }
        let fields = self.p.fields(body, &["code", "message"])?;
        let code = self.p.optional(fields, "code", Problems::name).unwrap_or("fail").into();
        let message = self.p.required(fields, "message")?;
        Some(Kind::Fail { code, message: self.printed(message, site) })
    }

    fn choose(&mut self, body: &Node, step: Fields<'a>, site: &Site) -> Option<Kind> {
        let nodes = self.p.list(Some(body));
        if nodes.len() > MAX_RULES {
            return self.p.invalid(
                step.span("choose"),
                format!("a `choose` has at most {MAX_RULES} rules"),
                "go on to another with `else`",
            );
        }
        let typed: Vec<_> = nodes.iter().filter_map(|node| self.rule(node, site)).collect();
        let otherwise = step.get("else").map(|node| self.target(node, site.step));
        if typed.len() < nodes.len() || otherwise == Some(None) {
            return None;
        }
        if let Some(help) = uncovered(&typed).filter(|_| otherwise.is_none()) {
            self.p.invalid::<()>(
                step.span("choose"),
                "this `choose` has no `else` and does not cover every value",
                help,
            );
        }
        Some(Kind::Choose { rules: typed.into_iter().map(|(rule, _)| rule).collect(), otherwise: otherwise.flatten() })
    }

    /// One rule of a `choose`, and the type of its value.
    fn rule(&mut self, node: &Node, site: &Site) -> Option<(Rule, Type)> {
        const TESTS: [&str; 4] = ["equals", "above", "below", "case"];
        let fields = self.p.fields(node, &[&["value", "next"], &TESTS[..]].concat())?;
        let [(key, operand)] = TESTS.iter().filter_map(|key| Some((*key, fields.get(key)?))).collect::<Vec<_>>()[..]
        else {
            return self.p.invalid(
                fields.span("value"),
                "a rule needs one test",
                format!("give exactly one of {}", list(TESTS)),
            );
        };
        let value_node = self.p.required(fields, "value")?;
        // Asking whether something is there must not fail when it is not.
        let lenient = key == "case" || operand.is_null();
        let (mut value, ty) = self.expr(value_node, &Type::Json, site);
        if let Expr::Placeholder(placeholder) = &mut value {
            placeholder.optional = lenient;
            placeholder.can_fail = !lenient && (placeholder.can_fail || (ty == Type::Json && key != "equals"));
        }
        let test = match key {
            "equals" => {
                let comparable = if matches!(ty, Type::Int(_)) && operand.as_str().is_some_and(|t| t.starts_with('{')) {
                    &Type::F64
                } else {
                    &ty
                };
                Test::Equals(rounded_like(&ty, self.expr(operand, comparable, site).0))
            }
            "case" => self.case(operand, &ty)?,
            _ => {
                if !ty.fits(&Type::F64) {
                    self.p.add(
                        Code::TypeMismatch,
                        value_node.span,
                        format!("`{key}` compares numbers, not {}", quote(&ty.to_string())),
                        "use `equals` or `case`",
                    );
                }
                let bound = rounded_like(&ty, self.expr(operand, &Type::F64, site).0);
                if key == "above" { Test::Above(bound) } else { Test::Below(bound) }
            }
        };
        let next = self.p.required(fields, "next")?;
        Some((Rule { value, test, next: self.target(next, site.step)? }, ty))
    }

    fn case(&mut self, node: &Node, ty: &Type) -> Option<Test> {
        let name = self.p.text(node)?;
        let help = match (ty, ty.cases()) {
            (Type::Json | Type::Option(_), _) if matches!(name, "some" | "none") => {
                return Some(Test::Present(name == "some"));
            }
            (Type::Json, _) => return Some(Test::Case(name.into())),
            (_, Some(cases)) if cases.contains(&name) => return Some(Test::Case(name.into())),
            (_, Some(cases)) => suggest(name, cases),
            (_, None) => "`case` tests an enum, a variant or an option; use `equals`".into(),
        };
        self.p.add(
            Code::TypeMismatch,
            node.span,
            format!("{} has no case {}", quote(&ty.to_string()), quote(name)),
            help,
        );
        None
    }

    fn wait(&mut self, body: &Node, site: &Site) -> Option<Kind> {
        let fields = self.p.fields(body, &["for", "until", "signal", "type", "timeout", "onTimeout"])?;
        let signal_keys = ["type", "timeout", "onTimeout"].iter().any(|key| fields.has(key));
        let duration = |this: &mut Self, node| this.text_that(node, site, |text| units::duration(text).map(drop));
        let wait = match ["for", "until", "signal"].map(|key| fields.get(key)) {
            [Some(node), None, None] if !signal_keys => Wait::For(duration(self, node)),
            [None, Some(node), None] if !signal_keys => {
                Wait::Until(self.text_that(node, site, |text| units::time(text).map(drop)))
            }
            [None, None, Some(name)] => {
                if fields.has("onTimeout") && !fields.has("timeout") {
                    self.p.add(
                        Code::KeyNeverFires,
                        fields.span("onTimeout"),
                        "`onTimeout` does nothing without `timeout`",
                        "add `timeout`",
                    );
                }
                Wait::Signal {
                    name: name.as_str()?.into(),
                    timeout: fields.get("timeout").map(|node| duration(self, node)),
                    on_timeout: fields.get("onTimeout").and_then(|node| self.target(node, site.step)),
                }
            }
            _ => {
                let help = "give `for`, `until`, or `signal` with optional `type`, `timeout` and `onTimeout`";
                return self.p.invalid(fields.span("for"), "a wait needs one thing to wait for", help);
            }
        };
        Some(Kind::Wait(wait))
    }

    /// Text that `parse` must accept: now if it is constant, and otherwise when it is used.
    fn text_that(&mut self, node: &Node, site: &Site, parse: impl Fn(&str) -> Result<(), String>) -> Expr {
        let (expr, ty) = self.expr(node, &Type::Json, site);
        match &expr {
            Expr::Constant(_) | Expr::List(_) | Expr::Map(_) => {
                _ = self.p.parsed(node, "a duration needs a unit, and a time needs an offset", parse)
            }
            _ if ty.fits(&Type::String) => {}
            _ if ty.fits(&Type::Int(Int::U64)) => {
                _ = self.p.invalid::<()>(node.span, "this number has no unit", "add one, as in \"{input.n}s\"")
            }
            _ => self.mismatch(node.span, &Type::String, &quote(&ty.to_string())),
        }
        expr
    }
}

/// A literal that is compared with a float is a float itself, so that digits past a float's make no difference.
fn rounded_like(tested: &Type, operand: Expr) -> Expr {
    match (tested.without_option(), &operand) {
        (Type::F32 | Type::F64, Expr::Constant(Json::Number(number))) => Expr::Constant(from_f64(number.to_f64())),
        _ => operand,
    }
}

/// Help on what `rules` leave out, unless some value has a rule for each of its cases.
fn uncovered(rules: &[(Rule, Type)]) -> Option<String> {
    let mut help = "add `else: STEP`".to_owned();
    let text = |rule: &Rule| {
        if let Expr::Placeholder(placeholder) = &rule.value { Some(placeholder.text.clone()) } else { None }
    };
    let mut covered = std::collections::BTreeMap::<_, (&Type, Vec<String>)>::new();
    for (rule, ty) in rules {
        covered.entry(text(rule)).or_insert((ty, Vec::new())).1.extend(match &rule.test {
            Test::Case(case) => Some(case.clone()),
            Test::Present(present) => Some(if *present { "some" } else { "none" }.into()),
            Test::Equals(Expr::Constant(value)) if matches!(ty, Type::Bool | Type::Enum(_)) => {
                Some(crate::value::print(value))
            }
            _ => None,
        });
    }
    for (ty, tested) in covered.into_iter().filter(|(value, _)| value.is_some()).map(|(_, found)| found) {
        let cases = match ty {
            Type::Bool => Some(vec!["true", "false"]),
            Type::Json => Some(vec!["some", "none"]).filter(|_| !tested.is_empty()),
            ty => ty.cases(),
        };
        let Some(mut missing) = cases else { continue };
        missing.retain(|case| !tested.iter().any(|tested| tested == case));
        if missing.is_empty() {
            return None;
        }
        help = format!("add `else: STEP`, or a rule for {}", list(missing));
    }
    Some(help)
}

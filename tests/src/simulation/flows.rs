//! Makes flows at random. Some break the checker's rules on purpose, and only those that pass are run.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use stepbox_core::check::{Context, check};
use stepbox_core::effect::{Effect, EffectKind};
use stepbox_core::flow::{Callee, Flow};
use stepbox_core::signature::{Fails, Function, Signature};
use stepbox_core::types::Type;

/// The name of every event, and the payload of those that runs emit.
pub(super) const EVENT: &str = "news";
pub(super) const EMITTED: &str = "emitted";

/// Each component, and its effect.
const COMPONENTS: [(&str, Option<EffectKind>); 6] = [
    ("filer", None),
    ("pure", None),
    ("reader", Some(EffectKind::HttpRead)),
    ("keys", Some(EffectKind::KvWrite)),
    ("outside", Some(EffectKind::HttpWrite)),
    ("grower", Some(EffectKind::Stages)),
];

/// The component whose part an attempt plays.
pub(super) fn role(callee: &Callee) -> Option<&str> {
    match callee {
        Callee::Http(http) => Some(if http.is_read() { "reader" } else { "outside" }),
        callee => callee.plugin().map(|plugin| plugin.like.as_str()).or(callee.component()),
    }
}

fn signature(name: &str, effect: Option<EffectKind>) -> Arc<Signature> {
    let input = Type::record([("n", Type::Option(Type::Json.into()))]);
    let function = Function {
        interface: None,
        name: "f".into(),
        input,
        output: if name == "filer" { Type::Blob } else { Type::Json },
        fails: Fails::Classified,
        not_callable: None,
    };
    let effects = effect.map(|kind| Effect { import: kind.name().into(), kind });
    Signature { functions: vec![function.into()], effects: effects.into_iter().collect(), ..Signature::default() }
        .into()
}

pub(super) fn generate(seed: u64) -> Arc<Flow> {
    let mut random = Rng::with_seed(seed);
    let theme =
        [Theme::Mixed, Theme::Mixed, Theme::Keys, Theme::Signals, Theme::Blobs, Theme::Events][random.usize(..6)];
    let mut maker = Maker { random, theme, steps: 0, is_format_2: false };
    let child = maker.flow("child", None);
    maker.flow("parent", Some(child))
}

/// What a flow has more of, since conflicts and late answers take several such steps together.
#[derive(Clone, Copy, PartialEq)]
enum Theme {
    Mixed,
    Keys,
    Signals,
    Blobs,
    Events,
}

struct Maker {
    random: Rng,
    theme: Theme,
    steps: u32,
    is_format_2: bool,
}

#[derive(Clone, Copy)]
struct Scope {
    has_child: bool,
    depth: u32,
    racing: bool,
    finally: bool,
}

impl Maker {
    fn one_in(&mut self, n: u32) -> bool {
        self.random.u32(0..n) == 0
    }

    /// For what only format 2 has.
    fn newer_one_in(&mut self, n: u32) -> bool {
        self.is_format_2 && self.one_in(n)
    }

    fn pick<'a>(&mut self, options: &[&'a str]) -> &'a str {
        options[self.random.usize(..options.len())]
    }

    fn flow(&mut self, name: &str, child: Option<Arc<Flow>>) -> Arc<Flow> {
        let context = Context {
            components: COMPONENTS
                .iter()
                .map(|(name, effect)| (name.to_string(), Ok(signature(name, effect.clone()))))
                .collect(),
            flows: child.iter().map(|child| ("child".into(), Ok(child.clone()))).collect(),
            ..Context::default()
        };
        let scope = Scope { has_child: child.is_some(), depth: 0, racing: false, finally: false };
        loop {
            self.steps = 0;
            self.is_format_2 = self.theme == Theme::Events || !self.one_in(3);
            let components: Value = COMPONENTS.iter().map(|(name, _)| (*name, "")).collect();
            let mut flow = json!({ "name": name, "components": components, "steps": self.list(if scope.has_child { 5 } else { 2 }, scope) });
            if scope.has_child {
                flow["flows"] = json!({ "child": "" });
            }
            if self.is_format_2 {
                flow["format"] = json!(2);
                flow["plugins"] = json!({
                    "own-pure": { "like": "pure", "owner": "{size(input.items)}", "effects": [] },
                    "own-keys": { "like": "keys", "owner": "someone", "effects": ["kv-write"] },
                });
            }
            if self.newer_one_in(3) {
                flow["output"] = json!({ "share": "{10 / size(input.items)}" });
            }
            if scope.has_child && self.newer_one_in(3) {
                flow["concurrency"] = json!({ "key": "{input.flag}", "limit": self.random.u32(1..=2), "whenFull": self.pick(&["queue", "queue", "skip", "replace"]), "maxQueued": 2 });
                if self.one_in(2) {
                    flow["concurrency"]["total"] = json!(self.random.u32(1..=2));
                }
            }
            if self.one_in(5) {
                flow["deadline"] = json!("40s");
            }
            if self.one_in(5) {
                flow["finally"] = self.list(2, Scope { has_child: false, finally: true, depth: 1, ..scope });
            }
            if let Some(flow) = check(&flow.to_string(), &context).flow {
                return flow;
            }
        }
    }

    fn list(&mut self, longest: u32, scope: Scope) -> Value {
        let first = self.steps;
        let count = self.random.u32(1..=longest);
        self.steps += count;
        let mut previous_has_output = false;
        let mut previous_has_blob = false;
        let mut is_target = Vec::new();
        let step = |at: u32| {
            // Mostly forward, so that most runs end by themselves.
            let target = if self.one_in(6) { self.random.u32(0..=at) } else { self.random.u32(at + 1..=count) };
            if target > at + 1 {
                is_target.push(target);
            }
            let target = if target == count { "end".into() } else { format!("s{}", first + target) };
            let walks_blob = previous_has_blob && !is_target.contains(&at) && self.is_format_2 && !self.one_in(4);
            let makes_blob = !walks_blob && self.theme == Theme::Blobs && self.one_in(2);
            let mut step = if makes_blob { self.uses(&["filer"]) } else { self.step(&target, scope) };
            if walks_blob
                && ["uses", "http", "flow"].iter().any(|key| !step[key].is_null())
                && step["uses"] != "grower.f"
            {
                self.fan_out(&mut step);
                step["forEach"] = json!({ "lines": format!("{{steps.s{}}}", first + at - 1) });
            }
            step["id"] = json!(format!("s{}", first + at));
            if self.newer_one_in(7) {
                step["if"] = json!(self.pick(&["input.flag", "size(input.items) > 0", "input.items[0] == 0"]));
            }
            // The rules follow an output into the next step, to see that it was on disk before it was used.
            if step["uses"].is_string() && previous_has_output && !is_target.contains(&at) {
                step["with"] = json!({ "n": format!("{{steps.s{}}}", first + at - 1) });
            }
            previous_has_output =
                step["uses"].is_string() && ["onError", "forEach", "if"].iter().all(|key| step[key].is_null());
            previous_has_blob = previous_has_output && makes_blob;
            step
        };
        (0..count).map(step).collect()
    }

    fn step(&mut self, target: &str, scope: Scope) -> Value {
        if self.theme == Theme::Keys && !self.one_in(4) {
            return self.call(target, scope);
        }
        if self.theme == Theme::Signals && !self.one_in(4) {
            return self.signal_step(target, scope);
        }
        if self.theme == Theme::Events && self.one_in(2) {
            return self.event_step(target, scope);
        }
        match self.random.u32(0..20) {
            0 => json!({ "wait": { "for": "20s" } }),
            1 | 2 => self.signal_step(target, scope),
            3 if self.newer_one_in(2) => json!({ "choose": [{ "when": "input.flag", "next": target }], "else": "end" }),
            3 => json!({ "choose": [{ "value": "{input.flag}", "equals": true, "next": target }], "else": "end" }),
            4 if self.one_in(2) => json!({ "fail": "as planned" }),
            5 if scope.depth == 0 => json!({ "set": { "flag": "{input.flag}" } }),
            6 | 7 if scope.depth < 2 => {
                let racing = self.one_in(3);
                let inner = Scope { depth: scope.depth + 1, racing: racing || scope.racing, ..scope };
                let branches = json!({ "a": self.list(2, inner), "b": self.list(1, inner) });
                let mut step =
                    json!({ "parallel": { "join": if racing { "any" } else { "all" }, "branches": branches } });
                if !racing && self.newer_one_in(2) {
                    step["parallel"]["failFast"] = json!(true);
                }
                if self.newer_one_in(2) {
                    step["onError"] = self.route(target);
                }
                step
            }
            8 | 9 if scope.has_child && !scope.racing => {
                let mut step = json!({ "flow": "child", "with": "{input}" });
                if self.one_in(3) {
                    step["onError"] = if self.newer_one_in(2) { self.route(target) } else { json!(target) };
                }
                if self.newer_one_in(2) {
                    self.fan_out(&mut step);
                }
                step
            }
            _ => self.call(target, scope),
        }
    }

    fn event_step(&mut self, target: &str, scope: Scope) -> Value {
        match self.random.u32(0..4) {
            0 if !scope.racing => json!({ "emit": { "event": EVENT, "payload": EMITTED } }),
            0 | 1 => json!({ "wait": { "event": EVENT } }),
            _ => json!({ "wait": { "event": EVENT, "timeout": "30s", "onTimeout": target } }),
        }
    }

    /// A wait for a signal, or a step that makes a link to one.
    fn signal_step(&mut self, target: &str, scope: Scope) -> Value {
        match self.random.u32(0..5) {
            0 | 1 if scope.depth == 0 => json!({ "set": { "link": "{signals.go.url}" } }),
            2 => json!({ "wait": { "signal": "go" } }),
            _ => json!({ "wait": { "signal": "go", "prompt": "Go on?", "timeout": "30s", "onTimeout": target } }),
        }
    }

    /// A function that writes through one of `components`, with its retries.
    fn uses(&mut self, components: &[&str]) -> Value {
        let component = self.pick(components);
        let idempotent = self.one_in(2);
        let mut call = json!({ "uses": format!("{component}.f"), "idempotent": idempotent });
        if self.newer_one_in(4) {
            match component {
                "reader" => call = json!({ "http": { "url": "https://example.com" }, "idempotent": idempotent }),
                "outside" => {
                    call =
                        json!({ "http": { "method": "POST", "url": "https://example.com" }, "idempotent": idempotent })
                }
                _ => {}
            }
        }
        if ["pure", "keys"].contains(&component) && self.newer_one_in(3) {
            call["uses"] = json!(format!("own-{component}.f"));
        }
        if self.one_in(if component != "outside" || idempotent { 2 } else { 20 }) {
            call["retry"] = json!({ "count": self.random.u32(1..=3), "every": "10s", "jitter": true });
        }
        call
    }

    fn call(&mut self, target: &str, scope: Scope) -> Value {
        let mut step = if scope.racing && !self.one_in(20) {
            self.uses(&["pure"])
        } else if scope.depth == 0 && self.one_in(30) {
            self.uses(&["grower"])
        } else if self.theme == Theme::Keys {
            self.uses(&["keys", "keys", "keys", "keys", "reader"])
        } else {
            self.uses(&["pure", "pure", "reader", "keys", "keys", "keys", "outside", "outside", "outside"])
        };
        let is_pure = step["uses"] == "pure.f" || step["uses"] == "own-pure.f";
        if self.one_in(if is_pure { 2 } else { 30 }) {
            let pure = if self.newer_one_in(2) { "own-pure.f" } else { "pure.f" };
            let component = if self.one_in(10) { "keys.f" } else { pure };
            step["fallback"] =
                if self.one_in(2) { json!({ "value": "instead" }) } else { json!({ "uses": component }) };
        }
        if !scope.finally && !self.one_in(if is_pure { 1 + u32::from(step["fallback"].is_object()) } else { 4 }) {
            step["compensate"] = self.uses(&["keys", "outside"]);
        }
        if self.one_in(4) {
            step["onError"] = self.route(target);
        }
        if self.one_in(6) && step["uses"] != "grower.f" {
            self.fan_out(&mut step);
        }
        step
    }

    fn route(&mut self, target: &str) -> Value {
        let mut route = json!({ "next": target, "classes": [self.pick(&["temporary", "defect"]), "permanent"] });
        if self.newer_one_in(3) {
            route["inDoubt"] = json!(true);
        }
        route
    }

    fn fan_out(&mut self, step: &mut Value) {
        step["forEach"] = json!("{input.items}");
        step["concurrency"] = json!(self.random.u32(1..=2));
        if self.newer_one_in(2) {
            step["tolerate"] = if self.one_in(2) { json!(1) } else { json!(self.pick(&["50%", "100%"])) };
        }
    }
}

//! A flow as nodes and edges, for drawing.

use std::collections::HashSet;

use serde::Serialize;

use crate::effect::Class;
use crate::flow::expr::Expr;
use crate::flow::rows::RowSyntax;
use crate::flow::{Callee, FallbackSource, Flow, Kind, Rule, Step, Target, Test, Trigger, Wait};
use crate::policy::{Narrower, Policy};
use crate::text::named_enum;

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Graph {
    /// In the order of the flow's text, between `(start)` and `end`.
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    /// What starts its runs, each in a few words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub triggers: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub id: String,
    /// What it does, in a few words.
    pub does: String,
    /// There if it calls something, or emits an event.
    pub class: Option<Class>,
    pub fallback: Option<String>,
    pub compensate: Option<String>,
    /// What each attempt may use under the policy in force.
    pub limits: Option<AttemptLimits>,
    pub fallback_limits: Option<AttemptLimits>,
    pub compensate_limits: Option<AttemptLimits>,
    /// Its `if`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    /// What its other keys add, each in a few words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AttemptLimits {
    pub fuel: u64,
    pub ms: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Edge {
    pub from: String,
    pub to: String,
    pub kind: EdgeKind,
    /// The condition of the rule that leads along it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
}

named_enum! {
    pub enum EdgeKind {
        Next = "next",
        Branch = "branch",
        Error = "error",
        Timeout = "timeout",
        Finally = "finally",
        Skip = "skip",
    }
}

/// No step can have either id.
const START: &str = "(start)";
const END: &str = "end";

const MAX_CONDITION: usize = 200;

const CLASS_COLOURS: [(Class, &str); 3] =
    [(Class::Pure, "#2f7d4f"), (Class::Reads, "#2563b0"), (Class::Writes, "#b45309")];

fn callee_name(callee: &Callee) -> String {
    match callee {
        Callee::Function(export) => format!("{}.{}", export.component, export.function.name),
        Callee::Http(http) => format!("http {}", http.method),
        Callee::Mail => "notify".into(),
        Callee::Flow { name, .. } => format!("flow {name}"),
    }
}

fn trigger_summary(trigger: &Trigger) -> String {
    match trigger {
        Trigger::Cron(cron) => format!("cron {}", cron.expression),
        Trigger::Hook(hook) => format!("hook {}", hook.name),
        Trigger::JetStream(source) => format!("jetstream {}/{}", source.connection, source.stream),
        Trigger::Event(event) => format!("event {}", event.name),
    }
}

fn summary(kind: &Kind) -> String {
    match kind {
        Kind::Call(call) => callee_name(&call.callee),
        Kind::FanOut(call, _) => format!("each: {}", callee_name(&call.callee)),
        Kind::Set(_) => "set".into(),
        Kind::Choose { .. } => "choose".into(),
        Kind::Wait(Wait::Signal { name, .. }) => format!("wait for {name}"),
        Kind::Wait(Wait::Event(wait)) => format!("wait for event {}", wait.name),
        Kind::Wait(_) => "wait".into(),
        Kind::Emit(emit) => format!("emit {}", emit.name),
        Kind::Parallel { join, .. } => format!("parallel, {join}"),
        Kind::Fail { .. } => "fail".into(),
    }
}

fn notes(step: &Step) -> Vec<String> {
    let mut notes = Vec::new();
    match step.call().map(|call| &call.callee) {
        Some(Callee::Function(export)) if export.is_narrowed => {
            let names: Vec<&str> = export.effects.iter().map(|effect| effect.name()).collect();
            notes.push(format!("effects: {}", if names.is_empty() { "none".into() } else { names.join(", ") }));
        }
        Some(Callee::Http(http)) => notes.extend(http.accept.iter().map(|status| format!("accepts {status}"))),
        _ => {}
    }
    match &step.kind {
        Kind::FanOut(_, fan_out) => {
            if let Some(format) = &fan_out.rows {
                let rows = if format.syntax == RowSyntax::Lines { "lines" } else { "CSV rows" };
                notes.push(format!("{rows} of a blob, {} at a time", format.batch.unwrap_or(1)));
            }
            notes.extend(fan_out.tolerance.map(|tolerance| format!("tolerates {tolerance}")));
        }
        Kind::Parallel { fails_fast: true, .. } => notes.push("fails fast".into()),
        _ => {}
    }
    let can_be_in_doubt = step.call().is_none_or(|call| call.callee.writes_outside());
    if can_be_in_doubt && step.on_error.as_ref().is_some_and(|route| route.takes_doubt) {
        notes.push("routes doubt".into());
    }
    notes
}

/// A condition on one line, and short enough for a drawing.
fn condition_text(test: &Expr) -> Option<String> {
    let Expr::Placeholder(placeholder) = test else { return None };
    let line = placeholder.text.split_whitespace().collect::<Vec<_>>().join(" ");
    let end = line.floor_char_boundary(MAX_CONDITION);
    Some(format!("{}{}", &line[..end], if end < line.len() { "…" } else { "" }))
}

fn when_text(rule: &Rule) -> Option<String> {
    if matches!(rule.test, Test::Holds) { condition_text(&rule.value) } else { None }
}

/// Mermaid shows `#NUMBER;` as the character with that number, and finds no meaning in it.
fn escape_for_mermaid(text: &str) -> String {
    let escape = |character: char| match character {
        'a'..='z' | 'A'..='Z' | '0'..='9' | ' ' | '.' | ',' | '-' => character.to_string(),
        other => format!("#{};", u32::from(other)),
    };
    text.chars().map(escape).collect()
}

impl AttemptLimits {
    fn of(callee: &Callee, asked: Narrower, policy: &Policy) -> Self {
        let limits = policy.ceiling(callee.component()).narrowed(asked);
        Self { fuel: limits.fuel, ms: limits.timeout.as_secs_f64() * 1000.0 }
    }
}

impl Node {
    fn terminal(id: &str) -> Self {
        Self { id: id.into(), ..Self::default() }
    }

    fn of(step: &Step, policy: &Policy) -> Self {
        let mut node = Self { id: step.id.clone(), does: summary(&step.kind), notes: notes(step), ..Self::default() };
        node.condition = step.condition.as_ref().and_then(|condition| condition_text(&condition.test));
        if let Some(call) = &step.compensate {
            node.compensate = Some(callee_name(&call.callee));
            node.compensate_limits = Some(AttemptLimits::of(&call.callee, call.limits, policy));
        }
        node.class = matches!(step.kind, Kind::Emit(_)).then_some(Class::Writes);
        let Some(call) = step.call() else { return node };
        node.class = Some(call.callee.widest().map_or(Class::Pure, |(_, effect)| effect.class()));
        node.limits = Some(AttemptLimits::of(&call.callee, call.limits, policy));
        match call.fallback.as_ref().map(|fallback| &fallback.source) {
            None => {}
            Some(FallbackSource::Value(_)) => node.fallback = Some("a value".into()),
            Some(FallbackSource::Call { callee, limits, .. }) => {
                node.fallback = Some(callee_name(callee));
                node.fallback_limits = Some(AttemptLimits::of(callee, *limits, policy));
            }
        }
        node
    }
}

/// A way through the flow that is still to be followed.
struct Jump<'f> {
    /// `None` for one that is followed but not drawn.
    from: Option<&'f str>,
    to: &'f Target,
    kind: EdgeKind,
    rule: Option<&'f Rule>,
    /// The node that comes after the list of steps that `to` is in.
    after_list: Option<&'f str>,
}

impl<'f> Jump<'f> {
    /// Every way on from `step`.
    fn all_from(step: &'f Step, after_list: Option<&'f str>) -> Vec<Self> {
        let jump = |to, kind| Self { from: Some(&step.id), to, kind, rule: None, after_list };
        let mut jumps = Vec::new();
        if let Some(route) = &step.on_error {
            jumps.push(jump(&route.next, EdgeKind::Error));
        }
        if let Some(next) = step.on_timeout() {
            jumps.push(jump(next, EdgeKind::Timeout));
        }
        // Any other step goes to the same place whether it is skipped or not.
        if let (Some(next), Kind::Parallel { .. } | Kind::Choose { .. } | Kind::Fail { .. }) =
            (step.on_skip(), &step.kind)
        {
            jumps.push(jump(next, EdgeKind::Skip));
        }
        if let Kind::Choose { rules, otherwise } = &step.kind {
            jumps.extend(rules.iter().map(|rule| Self { rule: Some(rule), ..jump(&rule.next, EdgeKind::Next) }));
            jumps.extend(otherwise.iter().map(|next| jump(next, EdgeKind::Next)));
        } else if let Kind::Parallel { branches, .. } = &step.kind {
            // Its branches lead on to what follows it, so that needs no edge from here.
            jumps.push(Self { from: None, ..jump(&step.next, EdgeKind::Next) });
            for (_, first) in branches {
                jumps.push(Self { after_list: step.next.as_deref().or(after_list), ..jump(first, EdgeKind::Branch) });
            }
        } else {
            jumps.extend(step.successors().into_iter().map(|next| jump(next, EdgeKind::Next)));
        }
        jumps
    }

    fn edge(&self) -> Option<Edge> {
        let to = self.to.as_deref().or(self.after_list)?;
        Some(Edge { from: self.from?.into(), to: to.into(), kind: self.kind, when: self.rule.and_then(when_text) })
    }
}

/// The edges between the steps that can be reached.
fn edges(flow: &Flow) -> Vec<Edge> {
    let mut edges = Vec::new();
    let mut seen = HashSet::new();
    let mut to_follow = vec![
        Jump { from: Some(START), to: &flow.first, kind: EdgeKind::Next, rule: None, after_list: Some(END) },
        Jump { from: Some(END), to: &flow.finally, kind: EdgeKind::Finally, rule: None, after_list: None },
    ];
    while let Some(jump) = to_follow.pop() {
        if let Some(edge) = jump.edge()
            && !edges.contains(&edge)
        {
            edges.push(edge);
        }
        if let Some(id) = jump.to
            && seen.insert(id)
            && let Some(step) = flow.step(id)
        {
            to_follow.extend(Jump::all_from(step, jump.after_list));
        }
    }
    edges
}

impl Graph {
    pub fn of(flow: &Flow, policy: &Policy) -> Self {
        let mut nodes = vec![Node::terminal(START)];
        nodes.extend(flow.steps.iter().map(|step| Node::of(step, policy)));
        nodes.push(Node { notes: flow.output.iter().map(|_| "gives output".into()).collect(), ..Node::terminal(END) });
        Self { nodes, edges: edges(flow), triggers: flow.triggers.iter().map(trigger_summary).collect() }
    }

    /// Ids and summaries are made of checked names, and so need no escaping.
    pub fn mermaid(&self) -> String {
        let mut lines = vec!["flowchart TD".to_owned()];
        for (n, Node { id, does, class, fallback, compensate, condition, notes, .. }) in self.nodes.iter().enumerate() {
            let remarks = condition.iter().map(|condition| format!("if {condition}")).chain(notes.iter().cloned());
            let remarks: String = remarks.map(|remark| format!("<br>{}", escape_for_mermaid(&remark))).collect();
            lines.push(match class {
                Some(class) => format!("n{n}[\"{id}<br>{does}{remarks}\"]:::{class}"),
                None if id == START || id == END => format!("n{n}([\"{}{remarks}\"])", id.trim_matches(['(', ')'])),
                None => format!("n{n}(\"{id}<br>{does}{remarks}\")"),
            });
            if let Some(fallback) = fallback {
                lines.push(format!("n{n} -. fallback .-> f{n}[/\"{fallback}\"/]"));
            }
            if let Some(compensation) = compensate {
                lines.push(format!("n{n} -. undo .-> u{n}[/\"{compensation}\"/]"));
            }
        }
        let position = |id: &str| self.nodes.iter().position(|node| node.id == id).unwrap_or(0);
        for Edge { from, to, kind, when } in &self.edges {
            let arrow = match (kind, when) {
                (_, Some(when)) => format!("-- \"{}\" -->", escape_for_mermaid(when)),
                (EdgeKind::Next | EdgeKind::Branch, None) => "-->".into(),
                (kind, None) => format!("-. {kind} .->"),
            };
            lines.push(format!("n{} {arrow} n{}", position(from), position(to)));
        }
        for (class, colour) in CLASS_COLOURS {
            lines.push(format!("classDef {class} stroke:{colour},stroke-width:2px"));
        }
        lines.join("\n    ")
    }
}

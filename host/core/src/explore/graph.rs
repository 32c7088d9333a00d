//! A flow as nodes and edges, for drawing.

use serde::Serialize;

use crate::effect::Class;
use crate::flow::{Callee, FallbackSource, Flow, Kind, Step, Target, Wait};
use crate::policy::{Narrower, Policy};
use crate::text::named_enum;

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Graph {
    /// In the order of the flow's text, between `(start)` and `end`.
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
}

#[derive(Debug, Clone, Default, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub id: String,
    /// What it does, in a few words.
    pub does: String,
    /// There if it calls something.
    pub class: Option<Class>,
    pub fallback: Option<String>,
    pub compensate: Option<String>,
    /// What each attempt may use under the policy in force.
    pub limits: Option<AttemptLimits>,
    pub fallback_limits: Option<AttemptLimits>,
    pub compensate_limits: Option<AttemptLimits>,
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
}

named_enum! {
    pub enum EdgeKind {
        Next = "next",
        Branch = "branch",
        Error = "error",
        Timeout = "timeout",
        Finally = "finally",
    }
}

/// No step can have either id.
const START: &str = "(start)";
const END: &str = "end";

fn name(callee: &Callee) -> String {
    match callee {
        Callee::Function(export) => format!("{}.{}", export.component, export.function.name),
        Callee::Mail => "notify".into(),
        Callee::Flow { name, .. } => format!("flow {name}"),
    }
}

fn node(step: &Step, policy: &Policy) -> Node {
    let does = match &step.kind {
        Kind::Call(call) => name(&call.callee),
        Kind::FanOut(call, _) => format!("each: {}", name(&call.callee)),
        Kind::Set(_) => "set".into(),
        Kind::Choose { .. } => "choose".into(),
        Kind::Wait(Wait::Signal { name, .. }) => format!("wait for {name}"),
        Kind::Wait(_) => "wait".into(),
        Kind::Parallel { join, .. } => format!("parallel, {join}"),
        Kind::Fail { .. } => "fail".into(),
    };

    let limits = |callee: &Callee, own: Narrower| {
        let limits = policy.ceiling(callee.component()).narrowed(own);
        AttemptLimits { fuel: limits.fuel, ms: limits.timeout.as_secs_f64() * 1000.0 }
    };
    let fallback = step.call().and_then(|call| call.fallback.as_ref()).map(|fallback| match &fallback.source {
        FallbackSource::Value(_) => ("a value".into(), None),
        FallbackSource::Function { callee, limits: own, .. } => (name(callee), Some(limits(callee, *own))),
    });
    let (fallback, fallback_limits) = fallback.unzip();
    Node {
        fallback_limits: fallback_limits.flatten(),
        compensate_limits: step.compensate.as_ref().map(|call| limits(&call.callee, call.limits)),
        id: step.id.clone(),
        does,
        class: step.call().map(|call| call.callee.widest().map_or(Class::Pure, |(_, effect)| effect.class())),
        fallback,
        compensate: step.compensate.as_ref().map(|call| name(&call.callee)),
        limits: step.call().map(|call| limits(&call.callee, call.limits)),
    }
}

impl Graph {
    pub fn of(flow: &Flow, policy: &Policy) -> Self {
        let bare = |id: &str| Node { id: id.into(), ..Node::default() };
        let nodes = [bare(START)]
            .into_iter()
            .chain(flow.steps.iter().map(|step| node(step, policy)))
            .chain([bare(END)])
            .collect();
        let (mut edges, mut seen) = (Vec::new(), std::collections::HashSet::new());
        // Each with where its list leads when it is over.
        let mut open: Vec<(&str, &Target, EdgeKind, Option<&str>)> =
            vec![(START, &flow.first, EdgeKind::Next, Some(END)), (END, &flow.finally, EdgeKind::Finally, None)];
        while let Some((from, target, kind, over)) = open.pop() {
            let edge = target.as_deref().or(over).map(|to| Edge { from: from.into(), to: to.into(), kind });
            edges.extend(edge.filter(|edge| !edges.contains(edge)));
            let Some(step) = target.as_ref().filter(|id| seen.insert(*id)).and_then(|id| flow.step(id)) else {
                continue;
            };
            open.extend(step.on_error.iter().map(|route| (&*step.id, &route.next, EdgeKind::Error, over)));
            open.extend(step.on_timeout().map(|next| (&*step.id, next, EdgeKind::Timeout, over)));
            if let Kind::Parallel { branches, .. } = &step.kind {
                // Its branches lead on to what follows it, so that needs no edge from here.
                open.push(("", &step.next, EdgeKind::Next, over));
                open.extend(
                    branches
                        .iter()
                        .map(|(_, first)| (&*step.id, first, EdgeKind::Branch, step.next.as_deref().or(over))),
                );
            } else {
                open.extend(step.successors().into_iter().map(|next| (&*step.id, next, EdgeKind::Next, over)));
            }
        }
        edges.retain(|edge| !edge.from.is_empty());
        Self { nodes, edges }
    }

    /// Every word in it is a checked name, so none needs escaping.
    pub fn mermaid(&self) -> String {
        let number = |id: &str| self.nodes.iter().position(|node| node.id == id).unwrap_or(0);
        let mut lines = vec!["flowchart TD".to_owned()];
        for (n, Node { id, does, class, fallback, compensate, .. }) in self.nodes.iter().enumerate() {
            lines.push(match class {
                _ if does.is_empty() => format!("n{n}([\"{}\"])", id.trim_matches(['(', ')'])),
                Some(class) => format!("n{n}[\"{id}<br>{does}\"]:::{class}"),
                None => format!("n{n}(\"{id}<br>{does}\")"),
            });
            lines.extend(fallback.iter().map(|what| format!("n{n} -. fallback .-> f{n}[/\"{what}\"/]")));
            lines.extend(compensate.iter().map(|what| format!("n{n} -. undo .-> u{n}[/\"{what}\"/]")));
        }
        lines.extend(self.edges.iter().map(|Edge { from, to, kind }| match kind {
            EdgeKind::Next | EdgeKind::Branch => format!("n{} --> n{}", number(from), number(to)),
            kind => format!("n{} -. {kind} .-> n{}", number(from), number(to)),
        }));
        lines.extend(
            [("pure", "#2f7d4f"), ("reads", "#2563b0"), ("writes", "#b45309")]
                .map(|(class, colour)| format!("classDef {class} stroke:{colour},stroke-width:2px")),
        );
        lines.join("\n    ")
    }
}

//! The first pass: finds every step, and the type of what it gives.

use super::expr::Site;
use super::{Checker, MAX_STEPS};
use crate::diagnostic::{Code, Problems, Span};
use crate::document::{Fields, Node};
use crate::flow::{Callee, Export, Join, Target};
use crate::text::{list, quote, suggest};
use crate::types::Type;

/// Each step kind, with the other keys that mean something on it.
const KINDS: &[(&str, &[&str])] = &[
    (
        "uses",
        &[
            "next",
            "with",
            "limits",
            "retry",
            "classify",
            "fallback",
            "onError",
            "idempotent",
            "compensate",
            "cache",
            "forEach",
            "concurrency",
        ],
    ),
    (
        "notify",
        &[
            "next",
            "limits",
            "retry",
            "classify",
            "fallback",
            "onError",
            "idempotent",
            "compensate",
            "cache",
            "forEach",
            "concurrency",
            "outcome",
            "onNotifyFailed",
        ],
    ),
    ("flow", &["next", "with", "retry", "classify", "fallback", "onError", "compensate", "cache"]),
    ("set", &["next"]),
    ("choose", &["else"]),
    ("wait", &["next"]),
    ("parallel", &["next"]),
    ("fail", &[]),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Zone {
    Main,
    Finally,
}

/// The branch that a step is in.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Branch {
    /// The `parallel` step.
    pub parent: usize,
    pub number: usize,
    /// Whether this or an outer `parallel` has `join: any`.
    pub racing: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Declared<'a> {
    pub id: &'a str,
    pub span: Span,
    pub fields: Fields<'a>,
    /// Empty if it has no kind.
    pub kind: &'static str,
    pub zone: Zone,
    pub branch: Option<Branch>,
    /// Where it goes without `next`.
    pub follows: Target,
    pub callee: Option<Callee>,
    pub output: Type,
    pub join: Join,
    pub branches: Vec<(String, Target)>,
    pub added: Vec<String>,
    /// The record fields that it writes.
    pub writes: Vec<&'a str>,
}

impl<'a> Checker<'a> {
    /// Declares a list of steps, and returns the first.
    pub(super) fn declare_sequence(&mut self, node: Option<&'a Node>, zone: Zone, branch: Option<Branch>) -> Target {
        self.declare_before(node, zone, branch, None)
    }

    pub(super) fn declare_addition(&mut self, after: &str, steps: &'a Node) {
        let Some(&at) = self.index.get(after) else { return };
        let then = self.next_of(at);
        let first = self.declare_before(Some(steps), Zone::Main, None, then);
        self.declared[at].added.extend(first);
    }

    fn declare_before(&mut self, node: Option<&'a Node>, zone: Zone, branch: Option<Branch>, then: Target) -> Target {
        let steps: Vec<usize> = self.p.list(node).iter().filter_map(|node| self.declare(node, zone, branch)).collect();
        steps
            .into_iter()
            .rfold(then.clone(), |follows, at| {
                self.declared[at].follows = follows;
                Some(self.declared[at].id.into())
            })
            .filter(|first| Some(first) != then.as_ref())
    }

    /// The unchecked `next` of a step, or else what follows it.
    fn next_of(&self, at: usize) -> Target {
        match self.declared[at].fields.get("next").and_then(Node::as_str) {
            Some("end") => None,
            Some(next) => Some(next.into()),
            None => self.declared[at].follows.clone(),
        }
    }

    fn declare(&mut self, node: &'a Node, zone: Zone, branch: Option<Branch>) -> Option<usize> {
        let mut keys = vec!["id"];
        for key in KINDS.iter().flat_map(|(kind, others)| std::iter::once(kind).chain(*others)) {
            if !keys.contains(key) {
                keys.push(key);
            }
        }
        let fields = self.p.fields(node, &keys)?;
        let id_node = self.p.required(fields, "id")?;
        let (id, span, at) = (self.p.name(id_node)?, id_node.span, self.declared.len());
        if at >= MAX_STEPS {
            return self.p.invalid(
                span,
                format!("a flow has at most {MAX_STEPS} steps"),
                "move some into a child flow",
            );
        } else if id == "end" {
            return self.p.invalid(
                span,
                "a step may not be called `end`",
                "`end` is where `next: end` goes; choose another id",
            );
        } else if self.index.contains_key(id) {
            self.p.add(
                Code::DuplicateStep,
                span,
                format!("there is already a step `{id}`"),
                "give each step its own id",
            );
            return None;
        }
        let kind = self.kind(id, span, fields);
        self.index.insert(id.into(), at);
        self.declared.push(Declared {
            id,
            span,
            fields,
            kind,
            zone,
            branch,
            follows: None,
            callee: None,
            output: Type::Json,
            join: Join::All,
            branches: Vec::new(),
            added: Vec::new(),
            writes: Vec::new(),
        });
        if let Some(body) = fields.get(kind) {
            self.declared[at].output = self.output(at, body);
        }
        Some(at)
    }

    fn kind(&mut self, id: &str, span: Span, fields: Fields<'a>) -> &'static str {
        let given: Vec<_> = KINDS.iter().filter(|(kind, _)| fields.has(kind)).collect();
        let [(kind, own)] = given[..] else {
            let help = format!("give it exactly one of {}", list(KINDS.iter().map(|(kind, _)| kind)));
            let count = if given.is_empty() { "no kind" } else { "more than one kind" };
            return self.p.invalid(span, format!("step `{id}` has {count}"), help).unwrap_or_default();
        };
        for key in KINDS.iter().flat_map(|(_, keys)| *keys).filter(|key| fields.has(key) && !own.contains(key)) {
            let kinds = list(KINDS.iter().filter(|(_, keys)| keys.contains(key)).map(|(kind, _)| kind));
            let message = format!("`{key}` does nothing on a `{kind}` step");
            self.p.add(Code::KeyNeverFires, fields.span(key), message, format!("remove it; it applies to {kinds}"));
        }
        kind
    }

    fn output(&mut self, at: usize, body: &'a Node) -> Type {
        let Declared { kind, fields, .. } = self.declared[at];
        let callee = match kind {
            "uses" => self.function(body),
            "flow" => self.child(body),
            "notify" => Some(Callee::Mail),
            "wait" => return self.signal(body),
            "parallel" => return self.branches(at, body).unwrap_or(Type::Json),
            "set" => {
                self.declared[at].writes = self.p.named(Some(body)).into_iter().map(|entry| &*entry.key).collect();
                return Type::Unit;
            }
            _ => return Type::Unit,
        };
        let output = callee.as_ref().map_or(Type::Json, |callee| callee.output().clone());
        if let Some(Callee::Flow { flow, .. }) = &callee {
            flow.signals.iter().for_each(|(name, ty)| self.declare_signal(name, ty.clone(), body.span));
        }
        self.declared[at].callee = callee;
        match (fields.has("forEach"), kind) {
            (true, "notify") => {
                self.declared[at].writes.extend(self.p.optional(fields, "outcome", Problems::name));
                Type::list(Type::String)
            }
            // Not `Type::list`: a fan-out of bytes is still an array.
            (true, _) => Type::List(output.into()),
            (false, _) => output,
        }
    }

    /// Resolves `COMPONENT.FUNCTION`.
    pub(super) fn function(&mut self, node: &Node) -> Option<Callee> {
        let text = self.p.text(node)?;
        let (component, name) = text.split_once('.').unwrap_or((text, ""));
        let (message, help) = match self.components.get(component) {
            None => (
                format!("there is no component {} under `components`", quote(component)),
                suggest(component, self.components.keys()),
            ),
            Some(signature) => match signature.as_ref()?.function(name) {
                Ok(function) => {
                    let (function, signature) = (function.clone(), signature.clone()?);
                    return Some(Callee::Function(Export::new(component.into(), signature, function)));
                }
                Err((problem, help)) => (format!("component `{component}` {problem}"), help),
            },
        };
        self.p.add(Code::UnknownFunction, node.span, message, help);
        None
    }

    pub(super) fn child(&mut self, node: &Node) -> Option<Callee> {
        let name = self.p.text(node)?;
        match self.children.get(name) {
            Some(flow) => Some(Callee::Flow { name: name.into(), flow: flow.clone()? }),
            None => {
                let message = format!("there is no flow {} under `flows`", quote(name));
                self.p.invalid(node.span, message, suggest(name, self.children.keys()))
            }
        }
    }

    fn signal(&mut self, wait: &Node) -> Type {
        let Some(node) = wait.get("signal") else { return Type::Unit };
        let ty = wait.get("type").map_or(Type::Json, |node| self.ty(node));
        if let Some(name) = self.p.name(node) {
            self.declare_signal(name, ty.clone(), node.span);
        }
        ty
    }

    fn declare_signal(&mut self, name: &str, ty: Type, span: Span) {
        let known = self.signals.entry(name.into()).or_insert_with(|| ty.clone());
        if *known != ty {
            let message = format!(
                "signal `{name}` carries {} here and {} elsewhere",
                quote(&ty.to_string()),
                quote(&known.to_string())
            );
            self.p.add(
                Code::TypeMismatch,
                span,
                message,
                "give it one type in the flow and its children, or use two names",
            );
        }
    }

    fn branches(&mut self, at: usize, body: &'a Node) -> Option<Type> {
        let fields = self.p.fields(body, &["join", "branches"])?;
        let join = self.p.optional(fields, "join", Problems::choice).unwrap_or(Join::All);
        let Declared { zone, branch: outer, .. } = self.declared[at];
        let racing = join == Join::Any || outer.is_some_and(|outer| outer.racing);
        let mut outputs = Vec::new();
        let node = self.p.required(fields, "branches")?;
        for (number, entry) in self.p.named(Some(node)).into_iter().enumerate() {
            let branch = Some(Branch { parent: at, number, racing });
            let first = self.declare_sequence(Some(&entry.value), zone, branch);
            if first.is_none() {
                self.p.invalid::<()>(
                    entry.key_span,
                    format!("branch `{}` has no steps", entry.key),
                    "add one, or remove it",
                );
            }
            // A branch's output is that of its last step. Only a plain ending has a type to rely on.
            let members = || (at..self.declared.len()).filter(|&step| self.declared[step].branch == branch);
            let routed = members().any(|step| {
                let Declared { fields, kind, .. } = self.declared[step];
                kind == "choose"
                    || fields.has("onError")
                    || fields.get("wait").is_some_and(|w| w.get("onTimeout").is_some())
            });
            let last = members().filter(|&step| self.next_of(step).is_none()).map(|step| &self.declared[step].output);
            outputs.push((entry.key.clone(), if routed { Type::Json } else { Type::common(last) }));
            self.declared[at].branches.push((entry.key.clone(), first));
        }
        self.declared[at].join = join;
        match join {
            _ if outputs.is_empty() => {
                self.p.invalid(fields.span("branches"), "there are no branches", "add `name: [steps]`")
            }
            Join::All => Some(Type::record(outputs)).filter(Type::is_manageable),
            Join::Any => Some(Type::common(outputs.iter().map(|(_, ty)| ty))),
        }
    }

    /// Gives each record field the type that all of its writes have, or else `json`.
    pub(super) fn type_the_record(&mut self) {
        let fields = self.declared.iter().flat_map(|step| &step.writes);
        self.record = fields.map(|field| (field.to_string(), Type::Json)).collect();
        // These values are checked again when their steps are built, so nothing is reported here.
        let problems = std::mem::take(&mut self.p);
        let mut typed = std::collections::BTreeMap::<&str, Type>::new();
        for at in 0..self.declared.len() {
            let Declared { fields, writes, output, .. } = self.declared[at].clone();
            let values = fields.get("set").map_or(&[][..], Node::entries);
            let types: Vec<_> = match values {
                [] => writes.into_iter().map(|field| (field, output.clone())).collect(),
                _ => values
                    .iter()
                    .map(|entry| (&*entry.key, self.expr(&entry.value, &Type::Json, &Site::at(at)).1))
                    .collect(),
            };
            for (field, ty) in types {
                typed.entry(field).and_modify(|known| *known = Type::common([&*known, &ty])).or_insert(ty);
            }
        }
        self.record.iter_mut().for_each(|(field, ty)| *ty = typed.remove(&**field).unwrap_or(Type::Json));
        self.p = problems;
        self.needs.clear();
    }
}

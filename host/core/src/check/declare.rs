//! The first pass: finds every step, and the type of what it gives.

use std::sync::LazyLock;

use super::names::error_type;
use super::placeholder::known_under;
use super::{Checker, MAX_STEPS};
use crate::diagnostic::{Code, Problems, Span};
use crate::document::{Entry, Fields, Node};
use crate::expression::Known;
use crate::flow::{Callee, Export, Join, Target};
use crate::text::{list, quote, suggest};
use crate::types::Type;

/// A kind of step.
struct StepKind {
    name: &'static str,
    /// The keys that mean something on it, besides [`COMMON_KEYS`].
    keys: &'static [&'static [&'static str]],
    /// Those of them that need format 2.
    newer_keys: &'static [&'static str],
}

impl StepKind {
    fn all_keys(&self) -> impl Iterator<Item = &'static str> {
        self.keys.iter().flat_map(|keys| *keys).copied()
    }

    fn has(&self, key: &str) -> bool {
        self.all_keys().any(|own| own == key)
    }
}

const COMMON_KEYS: &[&str] = &["id", "if", "onError"];
const CALL_KEYS: &[&str] = &["next", "retry", "classify", "fallback", "compensate", "cache", "forEach", "concurrency"];
const ATTEMPT_KEYS: &[&str] = &["limits", "idempotent"];

const KINDS: &[StepKind] = &[
    StepKind {
        name: "uses",
        keys: &[CALL_KEYS, ATTEMPT_KEYS, &["with", "tolerate", "effects"]],
        newer_keys: &["if", "tolerate", "effects"],
    },
    StepKind { name: "http", keys: &[CALL_KEYS, ATTEMPT_KEYS, &["tolerate"]], newer_keys: &["http"] },
    StepKind { name: "notify", keys: &[CALL_KEYS, ATTEMPT_KEYS, &["outcome", "onNotifyFailed"]], newer_keys: &["if"] },
    StepKind { name: "flow", keys: &[CALL_KEYS, &["with", "tolerate"]], newer_keys: &["if", "forEach", "tolerate"] },
    StepKind { name: "set", keys: &[&["next"]], newer_keys: &["if", "onError"] },
    StepKind { name: "choose", keys: &[&["else"]], newer_keys: &["if", "onError"] },
    StepKind { name: "wait", keys: &[&["next"]], newer_keys: &["if", "onError"] },
    StepKind { name: "emit", keys: &[&["next"]], newer_keys: &["emit"] },
    StepKind { name: "parallel", keys: &[&["next", "failFast"]], newer_keys: &["if", "onError", "failFast"] },
    StepKind { name: "fail", keys: &[], newer_keys: &["if", "onError"] },
];

/// Every key that some kind of step has, once.
static STEP_KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let mut keys = COMMON_KEYS.to_vec();
    for key in KINDS.iter().flat_map(|kind| std::iter::once(kind.name).chain(kind.all_keys())) {
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    keys
});

/// Whether a step is under `steps` or under `finally`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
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

impl Branch {
    /// Whether they are different branches of one `parallel` step.
    pub(super) fn is_sibling_of(self, other: Self) -> bool {
        self.parent == other.parent && self.number != other.number
    }
}

/// What the first pass knows of a step.
#[derive(Debug, Clone)]
pub(super) struct Declared<'a> {
    pub id: &'a str,
    /// Where its id is written.
    pub span: Span,
    pub fields: Fields<'a>,
    /// Empty if it has no kind.
    pub kind: &'static str,
    pub zone: Zone,
    pub branch: Option<Branch>,
    /// Where it goes without `next`.
    pub default_next: Target,
    pub callee: Option<Callee>,
    pub output: Type,
    pub join: Join,
    pub fails_fast: bool,
    /// What its `if` shows to its other keys.
    pub known: Vec<Known>,
    /// Whether an attempt added it.
    pub is_added: bool,
    pub branches: Vec<(String, Target)>,
    /// The first step of each addition that it made.
    pub added: Vec<String>,
    /// The record fields that it sets.
    pub sets: Vec<&'a str>,
}

impl Declared<'_> {
    /// Its unchecked `next`, or else the step after it.
    fn next(&self) -> Target {
        match self.fields.get("next").and_then(Node::as_str) {
            Some("end") => None,
            Some(next) => Some(next.into()),
            None => self.default_next.clone(),
        }
    }

    /// Whether it can go elsewhere than to its `next`.
    fn can_divert(&self) -> bool {
        let has_timeout_route = self.fields.get("wait").is_some_and(|wait| wait.get("onTimeout").is_some());
        self.kind == "choose" || self.fields.has("onError") || has_timeout_route
    }

    /// The type of what it gives to a branch that it ends. A skipped step gives null.
    fn last_output(&self) -> Type {
        if self.fields.has("if") { self.output.clone().or_null() } else { self.output.clone() }
    }
}

impl<'a> Checker<'a> {
    /// The branches that step `index` is in, from the innermost to the outermost.
    pub(super) fn branches_around(&self, index: usize) -> impl Iterator<Item = Branch> {
        std::iter::successors(self.declared[index].branch, |branch| self.declared[branch.parent].branch)
    }

    /// Declares a list of steps, and returns the first.
    pub(super) fn declare_sequence(&mut self, node: Option<&'a Node>, zone: Zone, branch: Option<Branch>) -> Target {
        self.declare_leading_to(None, node, zone, branch)
    }

    /// Declares steps that the step `after` added. They run between it and its `next`.
    pub(super) fn declare_addition(&mut self, after: &str, steps: &'a Node) {
        let Some(&index) = self.index.get(after) else { return };
        let next = self.declared[index].next();
        if let Some(first) = self.declare_leading_to(next.clone(), Some(steps), Zone::Main, None)
            && Some(&first) != next.as_ref()
        {
            self.declared[index].added.push(first);
        }
    }

    /// Declares a list of steps whose last leads to `exit`. Returns the first, or `exit` if there is none.
    fn declare_leading_to(
        &mut self,
        exit: Target,
        node: Option<&'a Node>,
        zone: Zone,
        branch: Option<Branch>,
    ) -> Target {
        let nodes = self.problems.list(node);
        let steps: Vec<usize> = nodes.iter().filter_map(|node| self.declare(node, zone, branch)).collect();
        let mut next = exit;
        for index in steps.into_iter().rev() {
            let step = &mut self.declared[index];
            step.default_next = next;
            next = Some(step.id.into());
        }
        next
    }

    /// Returns the step's index.
    fn declare(&mut self, node: &'a Node, zone: Zone, branch: Option<Branch>) -> Option<usize> {
        let fields = self.problems.fields(node, &STEP_KEYS)?;
        let id_node = self.problems.required(fields, "id")?;
        let id = self.new_step_id(id_node)?;
        let kind = self.kind_of(id, id_node.span, fields);
        let index = self.declared.len();
        self.index.insert(id.into(), index);
        self.declared.push(Declared {
            id,
            span: id_node.span,
            fields,
            kind,
            zone,
            branch,
            default_next: None,
            callee: None,
            output: Type::Json,
            join: Join::All,
            fails_fast: false,
            known: known_under(fields.get("if")),
            is_added: self.is_adding,
            branches: Vec::new(),
            added: Vec::new(),
            sets: Vec::new(),
        });
        if let Some(body) = fields.get(kind) {
            self.declared[index].output = self.declare_body(index, body);
        }
        Some(index)
    }

    /// The id at `node`, if the flow can have another step with it.
    fn new_step_id(&mut self, node: &'a Node) -> Option<&'a str> {
        let id = self.problems.name(node)?;
        if self.declared.len() >= MAX_STEPS {
            let message = format!("a flow has at most {MAX_STEPS} steps");
            return self.problems.invalid(node.span, message, "move some into a child flow");
        }
        if id == "end" {
            let help = "`end` is where `next: end` goes; choose another id";
            return self.problems.invalid(node.span, "a step may not be called `end`", help);
        }
        if self.index.contains_key(id) {
            let message = format!("there is already a step `{id}`");
            self.problems.add(Code::DuplicateStep, node.span, message, "give each step its own id");
            return None;
        }
        Some(id)
    }

    /// The step's one kind, or else nothing. Reports the keys that belong to other kinds.
    fn kind_of(&mut self, id: &str, span: Span, fields: Fields<'a>) -> &'static str {
        let given: Vec<_> = KINDS.iter().filter(|kind| fields.has(kind.name)).collect();
        let [kind] = given[..] else {
            let count = if given.is_empty() { "no kind" } else { "more than one kind" };
            let help = format!("give it exactly one of {}", list(KINDS.iter().map(|kind| kind.name)));
            self.problems.add(Code::InvalidValue, span, format!("step `{id}` has {count}"), help);
            return "";
        };
        self.require_format_2_for(fields, kind.newer_keys);
        for key in KINDS.iter().flat_map(StepKind::all_keys).filter(|key| fields.has(key) && !kind.has(key)) {
            let kinds = list(KINDS.iter().filter(|other| other.has(key)).map(|other| other.name));
            let message = format!("`{key}` does nothing on a `{}` step", kind.name);
            let help = format!("remove it; it applies to {kinds}");
            self.problems.add(Code::KeyNeverFires, fields.span(key), message, help);
        }
        kind.name
    }

    /// Declares what stands under the step's kind, and returns the type of the step's output.
    fn declare_body(&mut self, index: usize, body: &'a Node) -> Type {
        let callee = match self.declared[index].kind {
            "uses" => self.resolve_narrowed_function(body, self.declared[index].fields),
            "http" => self.resolve_http(body, index).map(|http| Callee::Http(http.into())),
            "flow" => self.resolve_child(body),
            "notify" => Some(Callee::Mail),
            "wait" => return self.declare_wait(body),
            "parallel" => return self.declare_parallel(index, body).unwrap_or(Type::Json),
            "set" => {
                let entries = self.problems.named(Some(body));
                self.declared[index].sets = entries.into_iter().map(|entry| entry.key.as_str()).collect();
                return Type::Unit;
            }
            _ => return Type::Unit,
        };
        if let Some(Callee::Flow { flow, .. }) = &callee {
            for (name, ty) in &flow.signals {
                self.declare_signal(name, ty, body.span);
            }
        }
        let output = callee.as_ref().map_or(Type::Json, |callee| callee.output().clone());
        let step = &mut self.declared[index];
        step.callee = callee;
        if !step.fields.has("forEach") {
            output
        } else if step.kind == "notify" {
            step.sets.extend(self.problems.optional(step.fields, "outcome", Problems::name));
            Type::list(Type::String)
        } else if step.fields.has("tolerate") {
            Type::List(Type::result(output, error_type()).into())
        } else {
            // Not `Type::list`: a fan-out of bytes is still an array.
            Type::List(output.into())
        }
    }

    /// Resolves `COMPONENT.FUNCTION`.
    pub(super) fn resolve_function(&mut self, node: &Node) -> Option<Callee> {
        let text = self.problems.text(node)?;
        let (component, name) = text.split_once('.').unwrap_or((text, ""));
        let (signature, plugin) = match (self.components.get(component), self.plugins.get(component)) {
            (Some(signature), _) => (signature.as_ref()?, None),
            (None, Some(declared)) => {
                let plugin = &declared.as_ref()?.plugin;
                (&plugin.like_signature, Some(plugin))
            }
            (None, None) => {
                let message = format!("there is no component {} under `components`", quote(component));
                let help = suggest(component, self.components.keys().chain(self.plugins.keys()));
                self.problems.add(Code::UnknownFunction, node.span, message, help);
                return None;
            }
        };
        match signature.function(name) {
            Ok(function) => Some(Callee::Function(match plugin {
                Some(plugin) => Export::of_plugin(plugin.clone(), function),
                None => Export::new(component.into(), signature.clone(), function.clone()),
            })),
            Err((problem, help)) => {
                self.problems.add(Code::UnknownFunction, node.span, format!("component `{component}` {problem}"), help);
                None
            }
        }
    }

    /// Resolves the name of a child flow.
    pub(super) fn resolve_child(&mut self, node: &Node) -> Option<Callee> {
        let name = self.problems.text(node)?;
        let Some(flow) = self.children.get(name) else {
            let message = format!("there is no flow {} under `flows`", quote(name));
            return self.problems.invalid(node.span, message, suggest(name, self.children.keys()));
        };
        Some(Callee::Flow { name: name.into(), flow: flow.clone()? })
    }

    /// Returns the type of its output, which for a signal or an event is that of the payload.
    fn declare_wait(&mut self, wait: &Node) -> Type {
        if wait.get("signal").is_none() && wait.get("event").is_none() {
            return Type::Unit;
        }
        let ty = wait.get("type").map_or(Type::Json, |node| self.read_type(node));
        if let Some(signal) = wait.get("signal")
            && let Some(name) = self.problems.name(signal)
        {
            self.declare_signal(name, &ty, signal.span);
        }
        ty
    }

    fn declare_signal(&mut self, name: &str, ty: &Type, span: Span) {
        let known = self.signals.entry(name.into()).or_insert_with(|| ty.clone());
        if known != ty {
            let message = format!("signal `{name}` carries {} here and {} elsewhere", ty.quoted(), known.quoted());
            let help = "give it one type in the flow and its children, or use two names";
            self.problems.add(Code::TypeMismatch, span, message, help);
        }
    }

    /// Returns the type of its output, if that is known.
    fn declare_parallel(&mut self, index: usize, body: &'a Node) -> Option<Type> {
        let fields = self.fields_by_format(body, &["join", "branches"], &["failFast"])?;
        let join = self.problems.optional(fields, "join", Problems::choice).unwrap_or(Join::All);
        let racing = join == Join::Any || self.declared[index].branch.is_some_and(|outer| outer.racing);
        let branches = self.problems.required(fields, "branches")?;
        self.declared[index].join = join;
        // It is taken beside `parallel` as well as under it.
        for holder in [self.declared[index].fields, fields] {
            if self.problems.optional(holder, "failFast", Problems::flag) == Some(true) {
                self.declared[index].fails_fast = true;
                if join == Join::Any {
                    self.report_idle_keys(holder, &["failFast"], "under `join: any`", "remove one of the two");
                }
            }
        }
        let mut outputs = Vec::new();
        for (number, entry) in self.problems.named(Some(branches)).into_iter().enumerate() {
            let output = self.declare_branch(entry, Branch { parent: index, number, racing });
            outputs.push((entry.key.clone(), output));
        }
        if outputs.is_empty() {
            return self.problems.invalid(fields.span("branches"), "there are no branches", "add `name: [steps]`");
        }
        match join {
            Join::All => Some(Type::record(outputs)).filter(Type::is_manageable),
            Join::Any => Some(Type::common(outputs.iter().map(|(_, ty)| ty))),
        }
    }

    /// Returns the type of the branch's output, which is that of its last step.
    fn declare_branch(&mut self, entry: &'a Entry, branch: Branch) -> Type {
        let zone = self.declared[branch.parent].zone;
        let first = self.declare_sequence(Some(&entry.value), zone, Some(branch));
        if first.is_none() {
            let message = format!("branch `{}` has no steps", entry.key);
            self.problems.add(Code::InvalidValue, entry.key_span, message, "add one, or remove it");
        }
        self.declared[branch.parent].branches.push((entry.key.clone(), first));

        let members = || self.declared[branch.parent..].iter().filter(|step| step.branch == Some(branch));
        // Only a branch that ends plainly has a type to rely on.
        if members().any(Declared::can_divert) {
            return Type::Json;
        }
        let outputs: Vec<Type> = members().filter(|step| step.next().is_none()).map(Declared::last_output).collect();
        Type::common(&outputs)
    }
}

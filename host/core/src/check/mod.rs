//! The checker: turns a flow's text into a [`Flow`], or says everything that is wrong with it.
//!
//! It first declares every step, so that each can refer to any other. It then builds each one,
//! noting which values it needs, and last follows every path through the whole.

mod allow;
mod call;
mod declare;
mod expr;
mod lints;
mod paths;
mod step;
mod template;
mod triggers;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::civil::Date;

use self::declare::{Declared, Zone};
use self::paths::Need;
use crate::diagnostic::{Code, Diagnostic, Problems, Span};
use crate::document::{self, Fields, Kind, Node};
use crate::effect::Effect;
use crate::flow::{Addition, Flow, Retry};
use crate::json::Json;
use crate::policy::{Narrower, Policy};
use crate::signature::Signature;
use crate::text::{quote, suggest};
use crate::types::{SIZE_RULE, Type};

/// Steps in one flow, with those of branches, `finally` and additions.
pub const MAX_STEPS: usize = 1000;
/// Components, and child flows, of one flow.
pub const MAX_PARTS: usize = 100;
/// Child flows and `parallel` steps within one another. It keeps a run's state within what JSON readers take.
pub const MAX_NESTING: usize = 16;

const KEYS: &[&str] = &[
    "format",
    "name",
    "components",
    "flows",
    "input",
    "steps",
    "finally",
    "deadline",
    "defaults",
    "triggers",
    "allow",
];

/// What a flow is checked against.
#[derive(Debug, Default)]
pub struct Context<'a> {
    /// Each component that the flow names, or why it is not to be had.
    pub components: BTreeMap<String, Result<Arc<Signature>, Diagnostic>>,
    pub flows: BTreeMap<String, Result<Arc<Flow>, Diagnostic>>,
    /// Absent when a deployed flow is loaded again, since each attempt is held to the policy anyway.
    pub policy: Option<&'a Policy>,
    /// Absent likewise: an `allow` that expires must not stop runs.
    pub today: Option<Date>,
}

#[derive(Debug)]
pub struct Checked {
    /// There if no diagnostic is an error.
    pub flow: Option<Arc<Flow>>,
    pub diagnostics: Vec<Diagnostic>,
}

/// The components and child flows that a flow names, each with its path.
#[derive(Debug, Default)]
pub struct Outline {
    /// `None` if the text is not even readable that far.
    pub name: Option<String>,
    pub components: Vec<(String, String)>,
    pub flows: Vec<(String, String)>,
    pub has_triggers: bool,
}

/// What must be found before `text` can be checked. Faults in the text are left to [`check`].
pub fn outline(text: &str) -> Outline {
    let mut p = Problems::default();
    let Some(root) = document::parse_yaml(document::source(text), &mut p) else { return Outline::default() };
    let mut paths = |key| {
        let entries = p.named(root.get(key)).into_iter().take(MAX_PARTS);
        entries.map(|entry| (entry.key.clone(), entry.value.as_str().unwrap_or_default().into())).collect()
    };
    Outline {
        name: root.get("name").and_then(Node::as_str).map(String::from),
        components: paths("components"),
        flows: paths("flows"),
        has_triggers: root.get("triggers").is_some(),
    }
}

pub fn check(text: &str, context: &Context<'_>) -> Checked {
    check_with(document::source(text).into(), Vec::new(), context)
}

/// Checks `flow` with `additions` in it, as a whole.
pub fn grow(flow: &Flow, additions: impl IntoIterator<Item = Addition>, policy: Option<&Policy>) -> Checked {
    let context = Context {
        components: flow.components.iter().map(|(name, found)| (name.clone(), Ok(found.clone()))).collect(),
        flows: flow.children.iter().map(|(name, found)| (name.clone(), Ok(found.clone()))).collect(),
        policy,
        today: None,
    };
    check_with(flow.source.clone(), flow.additions.iter().cloned().chain(additions).collect(), &context)
}

fn check_with(source: Arc<str>, additions: Vec<Addition>, context: &Context<'_>) -> Checked {
    let mut p = Problems::default();
    let root = document::parse_yaml(&source, &mut p);
    if additions.iter().map(|addition| addition.steps.len()).sum::<usize>() > document::MAX_BYTES {
        p.invalid::<()>(
            Span::default(),
            "the added steps are larger than the limit of 1 MiB in all",
            "pass data as output",
        );
    }
    let added: Vec<_> =
        additions.iter().filter_map(|a| Some((&*a.after, document::parse_yaml(&a.steps, &mut p)?))).collect();
    let mut checker = Checker::new(p, context);
    let flow = root.as_ref().and_then(|root| checker.flow(root, &added));
    let flow = flow.filter(|_| !checker.p.has_errors());
    let diagnostics = checker.p.locate(&source);
    Checked { flow: flow.map(|flow| Arc::new(Flow { source, additions: additions.clone(), ..flow })), diagnostics }
}

struct Checker<'a> {
    p: Problems,
    context: &'a Context<'a>,
    /// `None` for one that is named but faulty, which has been reported.
    components: BTreeMap<String, Option<Arc<Signature>>>,
    children: BTreeMap<String, Option<Arc<Flow>>>,
    input: Type,
    default_retry: Option<Retry>,
    default_limits: Narrower,
    declared: Vec<Declared<'a>>,
    index: HashMap<String, usize>,
    record: BTreeMap<String, Type>,
    signals: BTreeMap<String, Type>,
    needs: Vec<Need>,
    widest: Option<(String, Effect)>,
}

impl<'a> Checker<'a> {
    fn new(p: Problems, context: &'a Context<'a>) -> Self {
        Self {
            p,
            context,
            components: BTreeMap::new(),
            children: BTreeMap::new(),
            input: Type::Json,
            default_retry: None,
            default_limits: Narrower::default(),
            declared: Vec::new(),
            index: HashMap::new(),
            record: BTreeMap::new(),
            signals: BTreeMap::new(),
            needs: Vec::new(),
            widest: None,
        }
    }

    fn flow(&mut self, root: &'a Node, added: &'a [(&str, Node)]) -> Option<Flow> {
        let top = self.p.fields(root, KEYS)?;
        if let Some(format) = top.get("format").filter(|format| format.to_json() != 1) {
            let help = "this version of Stepbox reads `format: 1`";
            return self.p.invalid(format.span, "this format is not known", help);
        }
        let name = self.p.needed(top, "name", Problems::name);
        self.parts(top, name);
        self.input = top.get("input").map_or(Type::Json, |node| self.ty(node));
        self.defaults(top);
        let deadline = self.p.optional(top, "deadline", Problems::period);

        let triggers = self.triggers(top.get("triggers"), name.unwrap_or_default());

        let steps = self.p.required(top, "steps");
        let first = self.declare_sequence(steps, Zone::Main, None);
        let finally = self.declare_sequence(top.get("finally"), Zone::Finally, None);
        if let Some(steps) = steps.filter(|_| first.is_none() && !self.p.has_errors()) {
            self.p.invalid::<()>(
                steps.span,
                "the flow has no steps",
                "add one, such as `- { id: done, set: { ok: true } }`",
            );
        }
        added.iter().for_each(|(after, steps)| self.declare_addition(after, steps));
        self.type_the_record();

        let mut steps: Vec<crate::flow::Step> = (0..self.declared.len()).map(|at| self.step(at)).collect();
        let paths = self.follow_paths(&steps, &first, &finally);
        let warnings = self.lints(&steps, &paths, deadline);
        self.report_warnings(warnings, top.get("allow"), &mut steps);

        let children: BTreeMap<_, _> =
            self.children.iter().filter_map(|(n, f)| Some((n.clone(), f.clone()?))).collect();
        let branches = |at: usize| {
            std::iter::successors(self.declared[at].branch, |branch| self.declared[branch.parent].branch).count()
        };
        let depth = 1
            + (0..steps.len()).map(branches).max().unwrap_or(0)
            + children.values().map(|child| child.depth).max().unwrap_or(0);
        if depth > MAX_NESTING {
            let message = format!("child flows and `parallel` steps nest at most {MAX_NESTING} deep");
            return self.p.invalid(top.span("flows"), message, "merge two levels");
        }
        Some(Flow {
            name: name?.into(),
            source: "".into(),
            additions: Vec::new(),
            components: self.components.iter().filter_map(|(n, c)| Some((n.clone(), c.clone()?))).collect(),
            depth,
            children,
            input: self.input.clone(),
            record: paths.record,
            steps,
            first,
            finally,
            deadline,
            triggers,
            signals: std::mem::take(&mut self.signals),
            widest: self.widest.take(),
            index: std::mem::take(&mut self.index),
        })
    }

    /// Reads `components` and `flows`.
    fn parts(&mut self, top: Fields<'a>, own_name: Option<&str>) {
        for key in ["components", "flows"] {
            if top.get(key).is_some_and(|node| node.entries().len() > MAX_PARTS) {
                self.p.invalid::<()>(top.span(key), format!("`{key}` holds more than {MAX_PARTS}"), "use child flows");
            }
        }
        for entry in self.p.named(top.get("components")).into_iter().take(MAX_PARTS) {
            let signature = self.found(self.context.components.get(&entry.key), entry);
            if let Some(signature) = &signature {
                self.imports(&entry.key, signature, entry.key_span);
            }
            self.components.insert(entry.key.clone(), signature);
        }
        for entry in self.p.named(top.get("flows")).into_iter().take(MAX_PARTS) {
            let child = self.found(self.context.flows.get(&entry.key), entry);
            if child.as_ref().is_some_and(|child| own_name.is_some_and(|name| includes(child, name))) {
                self.p.invalid::<()>(
                    entry.key_span,
                    "a flow may not run itself",
                    "to repeat steps, go back with `next`",
                );
            }
            self.children.insert(entry.key.clone(), child);
        }
    }

    fn found<T: Clone>(&mut self, found: Option<&Result<T, Diagnostic>>, entry: &document::Entry) -> Option<T> {
        match found {
            Some(Ok(found)) => Some(found.clone()),
            Some(Err(why)) => {
                let code = why.code.parse().unwrap_or(Code::InvalidValue);
                self.p.add(code, entry.value.span, format!("`{}`: {}", entry.key, why.message), &why.help);
                None
            }
            None => {
                self.p.invalid(entry.key_span, format!("`{}` was not supplied", entry.key), "upload or deploy it first")
            }
        }
    }

    fn imports(&mut self, name: &str, signature: &Signature, span: Span) {
        for found in component_problems(name, signature, self.context.policy) {
            self.p.add(found.code.parse().unwrap_or(Code::UnknownImport), span, found.message, found.help);
        }
    }

    fn defaults(&mut self, top: Fields<'a>) {
        let Some(fields) = top.get("defaults").and_then(|node| self.p.fields(node, &["retry", "limits"])) else {
            return;
        };
        self.default_retry = fields.get("retry").and_then(|node| self.retry(node));
        self.default_limits = self.limits(fields.get("limits"), None);
    }

    /// A type as a flow writes it: its name, or a map for a record.
    fn ty(&mut self, node: &Node) -> Type {
        let ty = Some(self.written_type(node)).filter(Type::is_manageable);
        ty.or_else(|| {
            self.p.invalid(node.span, format!("this type is too large: {SIZE_RULE}"), "use `json` for some of it")
        })
        .unwrap_or(Type::Json)
    }

    fn written_type(&mut self, node: &Node) -> Type {
        if self.p.is_full() {
            return Type::Json;
        } else if let Kind::Map(entries) = &node.kind {
            return Type::record(
                entries.iter().map(|entry| (entry.key.clone(), self.ty(&entry.value))).collect::<Vec<_>>(),
            );
        }
        let named = |component: &str, name: &str| match self.components.get(component) {
            None => Err(format!(
                "there is no component {}; {}",
                quote(component),
                suggest(component, self.components.keys())
            )),
            Some(None) => Ok(Type::Json),
            Some(Some(found)) => found.types.get(name).cloned().ok_or_else(|| {
                format!("`{component}` has no type {}; {}", quote(name), suggest(name, found.types.keys()))
            }),
        };
        let help = "write a WIT type such as `u32` or `list<string>`, `json`, `COMPONENT.TYPE`, or a map of fields";
        self.p.parsed(node, help, |text| Type::parse(text, &named)).unwrap_or(Type::Json)
    }
}

fn includes(flow: &Flow, name: &str) -> bool {
    // A set of visited flows keeps this linear when children share children.
    let (mut seen, mut open) = (std::collections::HashSet::new(), vec![flow]);
    while let Some(flow) = open.pop() {
        if flow.name == name {
            return true;
        }
        open.extend(flow.children.values().filter(|child| seen.insert(Arc::as_ptr(child))).map(|child| &**child));
    }
    false
}

/// What keeps a component from running at all: imports that the host lacks or the policy withholds.
pub fn component_problems(name: &str, signature: &Signature, policy: Option<&Policy>) -> Vec<Diagnostic> {
    let unknown = signature.unknown_imports.iter().map(|import| {
        let message = format!("component `{name}` imports {}, which the host does not offer", quote(import));
        let help =
            "remove the import; for an embedder's interface, pass `--interface NAME=CLASS` to `check` or `inspect`";
        crate::diagnostic::diagnostic(Code::UnknownImport, message, help)
    });
    let withheld = signature.effects.iter().filter_map(|effect| {
        let key = policy?.denies(Some(name), effect.name())?;
        let message = format!(
            "component `{name}` imports `{}`, but the policy does not grant `{}`",
            effect.import,
            effect.name()
        );
        let help = format!("add \"{}\" to `{key}` in the tenant's policy{}", effect.name(), call::fetch_hint(effect));
        Some(crate::diagnostic::diagnostic(Code::EffectNotGranted, message, help))
    });
    unknown.chain(withheld).collect()
}

/// A run's input in its canonical form, if it fits the flow.
pub fn input(flow: &Flow, input: &Json) -> Result<Json, Diagnostic> {
    crate::value::conform(input, &flow.input).map_err(|why| {
        let help = format!("the flow's input has the type {}", crate::text::cut(format!("`{}`", flow.input), 1000));
        crate::diagnostic::diagnostic(
            Code::TypeMismatch,
            format!("the input does not fit flow `{}`: {why}", flow.name),
            help,
        )
    })
}

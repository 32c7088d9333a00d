//! The checker: turns a flow's text into a [`Flow`], or says everything that is wrong with it.
//!
//! It first declares every step, so that each can refer to any other. It then builds each one,
//! noting which values it needs, and last follows every path through the whole.

mod allow;
mod blobs;
mod call;
mod choose;
mod coordination;
mod declare;
mod expr;
mod format;
mod hook;
mod http;
mod input;
mod labels;
mod lints;
mod mail;
mod names;
mod narrow;
mod paths;
mod placeholder;
mod plugins;
mod record;
mod step;
mod template;
mod triggers;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::civil::Date;

use self::declare::{Declared, Zone};
use self::expr::{Place, Site};
use self::format::Format;
use self::paths::Need;
use crate::diagnostic::{Code, Diagnostic, Problems, Span, diagnostic};
use crate::document::{self, Entry, Fields, Node};
use crate::effect::Effect;
use crate::expression::Patterns;
use crate::flow::hook::Needs;
use crate::flow::{Addition, Callee, Defaults, Flow, Kind, Retry, Step, Target};
use crate::json::Json;
use crate::policy::{Narrower, Policy};
use crate::signature::Signature;
use crate::text::{cut, quote};
use crate::types::Type;

/// Steps in one flow, with those of branches, `finally` and additions.
pub const MAX_STEPS: usize = 1000;
/// Components, and child flows, of one flow.
pub const MAX_PARTS: usize = 100;
/// Child flows and `parallel` steps within one another. It keeps a run's state within what JSON readers take.
pub const MAX_NESTING: usize = 16;

/// Runs of child flows that a run's fan-outs may have under way at once. Each is written in every commit.
const MAX_WIDTH: usize = 1000;

/// The keys at the top of a flow.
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
    "output",
    "plugins",
    "labels",
    "concurrency",
    "debounce",
];

/// What a flow is checked against.
#[derive(Debug, Default)]
pub struct Context<'a> {
    /// Each component that the flow names, or why it is not available.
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

/// What must be found before `text` can be checked. Mistakes in the text are left to [`check`].
pub fn outline(text: &str) -> Outline {
    let mut problems = Problems::default();
    let Some(root) = document::parse_yaml(document::source(text), &mut problems) else { return Outline::default() };
    let mut paths = |key| {
        let entries = problems.named(root.get(key)).into_iter().take(MAX_PARTS);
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
    let mut problems = Problems::default();
    let root = document::parse_yaml(&source, &mut problems);
    let added = parse_additions(&additions, &mut problems);
    let mut checker = Checker::new(problems, context, &source);
    let flow = match root.as_ref().and_then(|root| checker.flow(root, &added)) {
        Some(flow) if !checker.problems.has_errors() => {
            Some(Arc::new(Flow { source: source.clone(), additions: additions.clone(), ..flow }))
        }
        _ => None,
    };
    Checked { flow, diagnostics: checker.problems.locate(&source) }
}

/// The steps of each addition, with the id of the step that added them.
fn parse_additions<'a>(additions: &'a [Addition], problems: &mut Problems) -> Vec<(&'a str, Node)> {
    let bytes: usize = additions.iter().map(|addition| addition.steps.len()).sum();
    if bytes > document::MAX_BYTES {
        let message = "the added steps are larger than the limit of 1 MiB in all";
        problems.add(Code::InvalidValue, Span::default(), message, "pass data as output");
    }
    let parse =
        |addition: &'a Addition| Some((addition.after.as_str(), document::parse_yaml(&addition.steps, problems)?));
    additions.iter().filter_map(parse).collect()
}

/// What is known of a flow so far. A method that gives `None` has reported why, unless that was reported earlier.
struct Checker<'a> {
    problems: Problems,
    context: &'a Context<'a>,
    source: &'a str,
    format: Format,
    /// `None` for one that is named but faulty, which has been reported.
    components: BTreeMap<String, Option<Arc<Signature>>>,
    children: BTreeMap<String, Option<Arc<Flow>>>,
    plugins: BTreeMap<String, Option<plugins::DeclaredPlugin<'a>>>,
    input: Type,
    input_defaults: Defaults,
    /// The type of `output`, or else of the record. It is known once the paths have been followed.
    result: Type,
    default_retry: Option<Retry>,
    default_limits: Narrower,
    /// Every step. Elsewhere, a step is known by its index here.
    declared: Vec<Declared<'a>>,
    /// The index of each step, by its id.
    index: HashMap<String, usize>,
    /// The type of each field of the record.
    record: BTreeMap<String, Type>,
    /// The type of each signal's payload.
    signals: BTreeMap<String, Type>,
    needs: Vec<Need>,
    patterns: Patterns,
    /// The length of the expressions so far that do more than name a value.
    computed_bytes: usize,
    makes_links: bool,
    uses_events: bool,
    /// What the hook's response that is being checked has read so far.
    response_needs: Needs,
    /// Whether the steps that are being declared are those that an attempt added.
    is_adding: bool,
    /// The flow's widest effect, and what has it.
    widest: Option<(String, Effect)>,
}

impl<'a> Checker<'a> {
    fn new(problems: Problems, context: &'a Context<'a>, source: &'a str) -> Self {
        Self {
            problems,
            context,
            source,
            format: Format::One,
            components: BTreeMap::new(),
            children: BTreeMap::new(),
            plugins: BTreeMap::new(),
            input: Type::Json,
            input_defaults: Defaults::default(),
            result: Type::Json,
            default_retry: None,
            default_limits: Narrower::default(),
            declared: Vec::new(),
            index: HashMap::new(),
            record: BTreeMap::new(),
            signals: BTreeMap::new(),
            needs: Vec::new(),
            patterns: Patterns::default(),
            computed_bytes: 0,
            makes_links: false,
            uses_events: false,
            response_needs: Needs::Request,
            is_adding: false,
            widest: None,
        }
    }

    /// The flow, but for its source and additions.
    fn flow(&mut self, root: &'a Node, added: &'a [(&str, Node)]) -> Option<Flow> {
        let top = self.problems.fields(root, KEYS)?;
        let Some(format) = Format::of(top.get("format")) else {
            let help = "this version of Stepbox reads `format: 1` and `format: 2`";
            return self.problems.invalid(top.get("format")?.span, "this format is not known", help);
        };
        self.format = format;
        self.require_format_2_for(top, &["output", "plugins", "labels", "concurrency", "debounce"]);
        let name = self.problems.needed(top, "name", Problems::name);
        self.read_components(top);
        self.read_plugins(top);
        self.read_children(top, name);
        if let Some(node) = top.get("input") {
            (self.input, self.input_defaults) = self.read_input(node);
        }
        self.read_defaults(top);
        let deadline = self.problems.optional(top, "deadline", Problems::period);

        let (first, finally) = self.declare_steps(top, added);
        self.infer_record_types();
        let mut steps: Vec<Step> = (0..self.declared.len()).map(|index| self.build_step(index)).collect();
        let output = top.get("output").map(|node| self.structured(node, &Site::at(Place::Output)));
        let paths = self.follow_paths(&steps, &first, &finally);
        self.result = output.as_ref().map_or(&paths.record, |output| &output.ty).clone();
        let triggers = self.triggers(top.get("triggers"), name.unwrap_or_default());
        let labels = self.labels(top);
        let concurrency = top.get("concurrency").and_then(|node| self.concurrency(node));
        let debounce = top.get("debounce").and_then(|node| self.debounce(node));
        let contracts = self.contracts(&steps, top);
        let warnings = self.lints(&steps, &paths, deadline);
        self.report_warnings(warnings, top.get("allow"), &mut steps);

        let depth = self.nesting_depth();
        if depth > MAX_NESTING {
            let message = format!("child flows and `parallel` steps nest at most {MAX_NESTING} deep");
            return self.problems.invalid(top.span("flows"), message, "merge two levels");
        }
        let width = self.width(&steps);
        if width > MAX_WIDTH {
            let message = format!("its fan-outs could run {width} child flows at once, and the limit is {MAX_WIDTH}");
            return self.problems.invalid(top.span("flows"), message, "lower `concurrency`, here or in the children");
        }
        let children = available(&self.children);
        Some(Flow {
            name: name?.into(),
            source: "".into(),
            additions: Vec::new(),
            components: available(&self.components),
            makes_links: self.makes_links || children.values().any(|child| child.makes_links),
            uses_events: self.uses_events || children.values().any(|child| child.uses_events),
            children,
            contracts,
            labels,
            concurrency,
            debounce,
            depth,
            width,
            input: self.input.clone(),
            accepted_input: self.input_defaults.accepted_type(&self.input),
            defaults: std::mem::take(&mut self.input_defaults),
            output: output.map(|output| output.expr),
            result: self.result.clone(),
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

    /// Returns the first of the main steps, and of `finally`.
    fn declare_steps(&mut self, top: Fields<'a>, added: &'a [(&str, Node)]) -> (Target, Target) {
        let main_steps = self.problems.required(top, "steps");
        let first = self.declare_sequence(main_steps, Zone::Main, None);
        let finally = self.declare_sequence(top.get("finally"), Zone::Finally, None);
        if let Some(node) = main_steps
            && first.is_none()
            && !self.problems.has_errors()
        {
            let help = "add one, such as `- { id: done, set: { ok: true } }`";
            self.problems.add(Code::InvalidValue, node.span, "the flow has no steps", help);
        }
        self.is_adding = true;
        for (after, steps) in added {
            self.declare_addition(after, steps);
        }
        (first, finally)
    }

    /// At most how many runs of child flows its fan-outs have under way at once. All branches may run together.
    fn width(&self, steps: &[Step]) -> usize {
        let mut of_widest_step = 0;
        let mut of_branches = 0;
        for (step, declared) in steps.iter().zip(&self.declared) {
            let Some(Callee::Flow { flow: child, .. }) = step.call().map(|call| &call.callee) else { continue };
            let width = match &step.kind {
                Kind::FanOut(_, fan_out) => fan_out.concurrency * (1 + child.width),
                _ => child.width,
            };
            match declared.branch {
                Some(_) => of_branches += width,
                None => of_widest_step = width.max(of_widest_step),
            }
        }
        of_widest_step.max(of_branches)
    }

    /// How deep child flows and `parallel` steps can nest, with this flow as the first level.
    fn nesting_depth(&self) -> usize {
        let branches_around = |step: &Declared<'_>| {
            std::iter::successors(step.branch, |branch| self.declared[branch.parent].branch).count()
        };
        let deepest_branch = self.declared.iter().map(branches_around).max().unwrap_or(0);
        let deepest_child = self.children.values().flatten().map(|child| child.depth).max().unwrap_or(0);
        1 + deepest_branch + deepest_child
    }

    fn read_components(&mut self, top: Fields<'a>) {
        for entry in self.parts_under(top, "components") {
            let signature = self.supplied(&self.context.components, entry);
            if let Some(signature) = &signature {
                for problem in component_problems(&entry.key, signature, self.context.policy) {
                    let code = problem.code.parse().unwrap_or(Code::UnknownImport);
                    self.problems.add(code, entry.key_span, problem.message, problem.help);
                }
            }
            self.components.insert(entry.key.clone(), signature);
        }
    }

    fn read_children(&mut self, top: Fields<'a>, own_name: Option<&str>) {
        for entry in self.parts_under(top, "flows") {
            let child = self.supplied(&self.context.flows, entry);
            if let (Some(child), Some(own_name)) = (&child, own_name)
                && is_or_includes(child, own_name)
            {
                let help = "to repeat steps, go back with `next`";
                self.problems.add(Code::InvalidValue, entry.key_span, "a flow may not run itself", help);
            }
            self.children.insert(entry.key.clone(), child);
        }
    }

    /// The entries under `components`, `plugins` or `flows`, up to their limit.
    fn parts_under(&mut self, top: Fields<'a>, key: &str) -> Vec<&'a Entry> {
        if top.get(key).is_some_and(|node| node.entries().len() > MAX_PARTS) {
            let message = format!("`{key}` holds more than {MAX_PARTS}");
            self.problems.add(Code::InvalidValue, top.span(key), message, "use child flows");
        }
        let mut entries = self.problems.named(top.get(key));
        entries.truncate(MAX_PARTS);
        entries
    }

    /// The component or flow that the context has for `entry`.
    fn supplied<T: Clone>(&mut self, parts: &BTreeMap<String, Result<T, Diagnostic>>, entry: &Entry) -> Option<T> {
        match parts.get(&entry.key) {
            Some(Ok(part)) => Some(part.clone()),
            Some(Err(why)) => {
                let code = why.code.parse().unwrap_or(Code::InvalidValue);
                self.problems.add(code, entry.value.span, format!("`{}`: {}", entry.key, why.message), &why.help);
                None
            }
            None => {
                let message = format!("`{}` was not supplied", entry.key);
                self.problems.invalid(entry.key_span, message, "upload or deploy it first")
            }
        }
    }

    fn read_defaults(&mut self, top: Fields<'a>) {
        let Some(defaults) = top.get("defaults") else { return };
        let Some(fields) = self.problems.fields(defaults, &["retry", "limits"]) else { return };
        self.default_retry = fields.get("retry").and_then(|node| self.retry(node));
        self.default_limits = self.limits(fields.get("limits"), None);
    }
}

/// The components or flows that are not faulty.
fn available<T: Clone>(parts: &BTreeMap<String, Option<T>>) -> BTreeMap<String, T> {
    parts.iter().filter_map(|(name, part)| Some((name.clone(), part.clone()?))).collect()
}

/// Whether `flow`, or a child of it at any depth, is called `name`.
fn is_or_includes(flow: &Flow, name: &str) -> bool {
    // This keeps the search linear when children share children.
    let mut seen = HashSet::new();
    let mut to_visit = vec![flow];
    while let Some(flow) = to_visit.pop() {
        if flow.name == name {
            return true;
        }
        for child in flow.children.values() {
            if seen.insert(Arc::as_ptr(child)) {
                to_visit.push(child);
            }
        }
    }
    false
}

/// What keeps a component from running at all: imports that the host lacks or the policy withholds.
pub fn component_problems(name: &str, signature: &Signature, policy: Option<&Policy>) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for import in &signature.unknown_imports {
        let message = format!("component `{name}` imports {}, which the host does not offer", quote(import));
        let help = if import.starts_with("wasi:keyvalue/") {
            "use `stepbox:host/kv-read` and `kv-write`, whose writes commit with the step"
        } else {
            "remove the import; for an embedder's interface, pass `--interface NAME=CLASS` to `check` or `inspect`"
        };
        problems.push(diagnostic(Code::UnknownImport, message, help));
    }
    for effect in &signature.effects {
        let grant = effect.name();
        if let Some(key) = policy.and_then(|policy| policy.denies(Some(name), grant)) {
            let message =
                format!("component `{name}` imports `{}`, but the policy does not grant `{grant}`", effect.import);
            let help = format!("add \"{grant}\" to `{key}` in the tenant's policy{}", call::fetch_hint(effect));
            problems.push(diagnostic(Code::EffectNotGranted, message, help));
        }
    }
    problems
}

/// A run's input in its canonical form, if it fits the flow.
pub fn input(flow: &Flow, input: &Json) -> Result<Json, Diagnostic> {
    flow.admit(input).map_err(|why| {
        let message = format!("the input does not fit flow `{}`: {why}", flow.name);
        let help = format!("the flow's input has the type {}", cut(format!("`{}`", flow.input), 1000));
        diagnostic(Code::TypeMismatch, message, help)
    })
}

//! The checker: turns a flow's text into a [`Flow`], or says everything that is wrong with it.
//!
//! It first declares every step, so that each can refer to any other. It then builds each one,
//! noting which values it needs, and last follows every path through the whole.

mod allow;
mod blobs;
mod braces;
mod call;
mod choose;
mod coordination;
mod declare;
mod expr;
mod flow;
mod format;
mod hook;
mod http;
mod input;
mod labels;
mod lints;
mod mail;
mod names;
mod narrow;
mod parts;
mod paths;
mod placeholder;
mod plugins;
mod record;
mod step;
mod template;
mod triggers;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::civil::Date;

use self::declare::Declared;
use self::format::Format;
pub use self::parts::{Outline, component_problems, outline};
use self::paths::Need;
use crate::diagnostic::{Code, Diagnostic, Problems, Span, diagnostic};
use crate::document::{self, Node};
use crate::effect::Effect;
use crate::expression::Patterns;
use crate::flow::hook::Needs;
use crate::flow::{Addition, Defaults, Flow, Retry};
use crate::json::Json;
use crate::policy::{Narrower, Policy};
use crate::signature::Signature;
use crate::text::cut;
use crate::types::Type;

/// Steps in one flow, with those of branches, `finally` and additions.
pub const MAX_STEPS: usize = 1000;
/// Components, and child flows, of one flow.
pub const MAX_PARTS: usize = 100;
/// Child flows and `parallel` steps within one another. It keeps a run's state within what JSON readers take.
pub const MAX_NESTING: usize = 16;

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
    /// The texts that may be expressions without their braces.
    suspects: Vec<braces::Suspect>,
    /// The warnings about expressions so far. They are reported last, since `allow` may cover them.
    warnings: Vec<lints::Warning>,
    /// Whether a hook of format 1 gives the flow a whole request as its input.
    input_is_request: bool,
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
            suspects: Vec::new(),
            warnings: Vec::new(),
            input_is_request: false,
            patterns: Patterns::default(),
            computed_bytes: 0,
            makes_links: false,
            uses_events: false,
            response_needs: Needs::Request,
            is_adding: false,
            widest: None,
        }
    }
}

/// A run's input in its canonical form, if it fits the flow.
pub fn input(flow: &Flow, input: &Json) -> Result<Json, Diagnostic> {
    flow.admit(input).map_err(|why| {
        let message = format!("the input does not fit flow `{}`: {why}", flow.name);
        let help = format!("the flow's input has the type {}", cut(format!("`{}`", flow.input), 1000));
        diagnostic(Code::TypeMismatch, message, help)
    })
}

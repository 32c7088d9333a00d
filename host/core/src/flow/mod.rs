//! A checked flow. Only the checker makes one, and the state machine runs nothing else.

mod call;
mod coordination;
mod defaults;
mod effects;
pub mod expr;
pub mod hook;
pub mod http;
mod labels;
pub mod plugin;
mod retry;
pub mod rows;
mod site;
mod trigger;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::call::{Call, Callee, Export, Fallback, FallbackSource};
pub use self::coordination::{Concurrency, Debounce, Emit, EventTrigger, EventWait};
pub use self::defaults::Defaults;
pub(crate) use self::defaults::FieldDefault;
pub use self::effects::{FlowEffects, StepEffects};
use self::expr::Expr;
pub use self::hook::Hook;
pub use self::retry::Retry;
pub use self::site::{CallRole, Site};
pub use self::trigger::{Cron, JetStream, Overlap, Trigger};
use crate::effect::{Class, Effect};
use crate::failure::{Failure, FailureClass};
use crate::json::Json;
use crate::signature::Signature;
use crate::text::named_enum;
use crate::types::Type;
use crate::units;
use crate::value::{self, Mismatch};

/// The id of a step, or `None` for the end.
pub type Target = Option<String>;

#[derive(Debug)]
#[non_exhaustive]
pub struct Flow {
    pub name: String,
    pub source: Arc<str>,
    pub additions: Vec<Addition>,
    pub components: BTreeMap<String, Arc<Signature>>,
    pub children: BTreeMap<String, Arc<Flow>>,
    /// What it and its children ask of their plug-ins. Its own come first.
    pub contracts: Vec<Arc<plugin::Contract>>,
    pub(crate) labels: Vec<(String, Expr)>,
    pub concurrency: Option<Concurrency>,
    pub debounce: Option<Debounce>,
    pub input: Type,
    pub defaults: Defaults,
    /// As `input`, with the fields that have defaults as options.
    pub accepted_input: Type,
    pub output: Option<Expr>,
    /// The type of `output`, or without one that of the record when the flow completes.
    pub result: Type,
    /// Every step, those of branches and of `finally` included.
    pub steps: Vec<Step>,
    pub first: Target,
    pub finally: Target,
    pub deadline: Option<Duration>,
    pub triggers: Vec<Trigger>,
    /// The payload of each signal that it or a child waits for.
    pub signals: BTreeMap<String, Type>,
    /// Its widest effect, and what has it.
    pub widest: Option<(String, Effect)>,
    /// How deep its child flows and `parallel` steps nest, itself included.
    pub depth: usize,
    /// How many runs of child flows its fan-outs can have under way at once.
    pub(crate) width: usize,
    /// Whether it or a child makes signal links.
    pub(crate) makes_links: bool,
    /// Whether it or a child emits events, or waits for one.
    pub(crate) uses_events: bool,
    /// The position of each step in `steps`, by its id.
    pub(crate) index: HashMap<String, usize>,
}

impl Flow {
    pub fn step(&self, id: &str) -> Option<&Step> {
        self.steps.get(*self.index.get(id)?)
    }

    /// An input in its canonical form, with its defaults.
    pub fn admit(&self, input: &Json) -> Result<Json, Mismatch> {
        value::conform(&self.defaults.fill(input), &self.input)
    }

    pub fn schedules(&self) -> impl Iterator<Item = &Cron> {
        self.triggers.iter().filter_map(|trigger| match trigger {
            Trigger::Cron(cron) => Some(&**cron),
            Trigger::Hook(_) | Trigger::JetStream(_) | Trigger::Event(_) => None,
        })
    }

    pub fn event_triggers(&self) -> impl Iterator<Item = &EventTrigger> {
        self.triggers.iter().filter_map(|trigger| match trigger {
            Trigger::Event(trigger) => Some(trigger),
            Trigger::Cron(_) | Trigger::Hook(_) | Trigger::JetStream(_) => None,
        })
    }

    pub fn contracts_of<'f>(&'f self, plugin: &'f str) -> impl Iterator<Item = &'f Arc<plugin::Contract>> {
        self.contracts.iter().filter(move |contract| contract.plugin.name == plugin)
    }

    pub fn class(&self) -> Class {
        self.widest.as_ref().map_or(Class::Pure, |(_, effect)| effect.class())
    }

    /// The flow that the names in `path` lead to, from child to child.
    pub fn descendant<'f>(self: &'f Arc<Self>, path: &[String]) -> Option<&'f Arc<Self>> {
        path.iter().try_fold(self, |flow, name| flow.children.get(name))
    }

    /// The step that a history calls `label`: its id, or `STEP/…/STEP` through child flows.
    pub fn find(&self, label: &str) -> Option<&Step> {
        let Some((first, rest)) = label.split_once('/') else { return self.step(label) };
        let Callee::Flow { flow, .. } = &self.step(first)?.call()?.callee else { return None };
        flow.find(rest)
    }

    /// The `flow` steps that lead to the step `label`, and then that step, each with its label.
    pub(crate) fn steps_leading_to<'a>(&'a self, label: &'a str) -> impl Iterator<Item = (&'a str, &'a Step)> {
        let parents = label.match_indices('/').map(move |(end, _)| &label[..end]);
        parents.chain([label]).filter_map(move |label| Some((label, self.find(label)?)))
    }

    /// This flow, and then its children at any depth. A child that several of them share comes once.
    pub(crate) fn with_descendants(&self) -> impl Iterator<Item = &Flow> {
        let mut seen = HashSet::new();
        let mut to_visit = vec![self];
        std::iter::from_fn(move || {
            let flow = to_visit.pop()?;
            for child in flow.children.values() {
                if seen.insert(Arc::as_ptr(child)) {
                    to_visit.push(child);
                }
            }
            Some(flow)
        })
    }
}

/// Steps that an attempt added with `stages.append`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Addition {
    /// The step that added them.
    pub after: String,
    /// A JSON list in the flow format.
    pub steps: String,
}

#[derive(Debug)]
pub struct Step {
    pub id: String,
    pub condition: Option<Condition>,
    pub kind: Kind,
    pub next: Target,
    pub on_error: Option<Route>,
    pub compensate: Option<Call>,
    pub output: Type,
    /// Whether its attempts may add steps with `stages.append`.
    pub may_append: bool,
    /// Whether `allow` says that its write may stand in a failed run.
    pub may_stand: bool,
    /// The first step of each addition that it made.
    pub added: Vec<String>,
}

impl Step {
    pub fn call(&self) -> Option<&Call> {
        match &self.kind {
            Kind::Call(call) | Kind::FanOut(call, _) => Some(call),
            _ => None,
        }
    }

    /// Where it can go when it has succeeded.
    pub fn successors(&self) -> Vec<&Target> {
        match &self.kind {
            Kind::Choose { rules, otherwise } => rules.iter().map(|rule| &rule.next).chain(otherwise).collect(),
            Kind::Fail { .. } => Vec::new(),
            _ => vec![&self.next],
        }
    }

    /// Where it goes when its signal or event does not come in time.
    pub fn on_timeout(&self) -> Option<&Target> {
        match &self.kind {
            Kind::Wait(Wait::Signal { on_timeout, .. }) => on_timeout.as_ref(),
            Kind::Wait(Wait::Event(wait)) => wait.on_timeout.as_ref(),
            _ => None,
        }
    }

    /// Where it goes when its `if` does not hold.
    pub fn on_skip(&self) -> Option<&Target> {
        self.condition.as_ref().map(|_| &self.next)
    }

    /// The failures that its `fallback` or `onError` deals with.
    pub fn handling(&self) -> Handling {
        let mut handling = self.on_error.as_ref().map_or(Handling::default(), Route::handling);
        if let Some(fallback) = self.call().and_then(|call| call.fallback.as_ref()) {
            handling = handling.or(Handling::of(&fallback.classes));
        }
        handling
    }
}

/// `if`.
#[derive(Debug)]
pub struct Condition {
    pub test: Expr,
    /// The steps that have no output once it is skipped: itself, and those of its branches.
    pub skips: Vec<String>,
}

/// A set of failures that something deals with. Doubt is apart from the other defects.
#[derive(Debug, Clone, Copy, Default)]
pub struct Handling {
    /// A bit for each class.
    classes: u8,
    doubt: bool,
}

impl Handling {
    pub(crate) fn of(classes: &[FailureClass]) -> Self {
        Self { classes: classes.iter().fold(0, |bits, class| bits | 1 << *class as u8), doubt: false }
    }

    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self { classes: self.classes | other.classes, doubt: self.doubt || other.doubt }
    }

    pub fn takes(self, failure: &Failure) -> bool {
        if failure.in_doubt { self.doubt } else { self.classes & 1 << failure.class as u8 != 0 }
    }
}

/// What a step does.
#[derive(Debug)]
pub enum Kind {
    /// `uses`, `http`, `notify` or `flow`.
    Call(Box<Call>),
    FanOut(Box<Call>, FanOut),
    Set(Vec<(String, Expr)>),
    Choose {
        rules: Vec<Rule>,
        otherwise: Option<Target>,
    },
    Wait(Wait),
    Emit(Box<Emit>),
    Parallel {
        join: Join,
        fails_fast: bool,
        branches: Vec<(String, Target)>,
    },
    Fail {
        code: String,
        message: Expr,
    },
}

/// `onError`.
#[derive(Debug)]
pub struct Route {
    pub next: Target,
    pub classes: Vec<FailureClass>,
    pub takes_doubt: bool,
}

impl Route {
    pub fn handling(&self) -> Handling {
        Handling { doubt: self.takes_doubt, ..Handling::of(&self.classes) }
    }
}

/// `forEach`.
#[derive(Debug)]
pub struct FanOut {
    /// With `rows`, this gives a blob.
    pub list: Expr,
    pub rows: Option<Arc<rows::RowFormat>>,
    pub concurrency: usize,
    pub tolerance: Option<Tolerance>,
    /// The record field for the results of a `notify`.
    pub outcome: Option<String>,
    /// The child flow to start for each failed send.
    pub on_failed: Option<String>,
}

/// `tolerate`: how many items of a fan-out may fail.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tolerance {
    Count(u64),
    /// In hundredths of a percent.
    Share(u64),
}

impl Tolerance {
    pub const ALL: Self = Self::Share(10_000);

    /// A share is rounded down.
    pub fn of(self, items: usize) -> u64 {
        match self {
            Self::Count(count) => count,
            Self::Share(share) => items as u64 * share / 10_000,
        }
    }
}

impl std::fmt::Display for Tolerance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Share(share) => write!(f, "{}%", *share as f64 / 100.0),
        }
    }
}

/// One rule of a `choose`.
#[derive(Debug)]
pub struct Rule {
    pub value: Expr,
    pub test: Test,
    pub next: Target,
}

impl Rule {
    /// Whether testing it can fail.
    pub fn can_fail(&self) -> bool {
        match &self.test {
            Test::Equals(other) | Test::Above(other) | Test::Below(other) => self.value.can_fail() || other.can_fail(),
            Test::Holds | Test::Case(_) | Test::Present(_) => self.value.can_fail(),
        }
    }
}

/// What a rule asks of its value.
#[derive(Debug)]
pub enum Test {
    /// `when`: the value is a condition.
    Holds,
    Equals(Expr),
    Above(Expr),
    Below(Expr),
    Case(String),
    /// `case: some` or `case: none`.
    Present(bool),
}

#[derive(Debug)]
pub enum Wait {
    For(Expr),
    Until(Expr),
    Signal { name: String, prompt: Option<Expr>, timeout: Option<Expr>, on_timeout: Option<Target> },
    Event(Box<EventWait>),
}

impl Wait {
    /// Its `for` or its `timeout`.
    pub(crate) fn duration(&self) -> Option<&Expr> {
        match self {
            Self::For(duration) => Some(duration),
            Self::Until(_) => None,
            Self::Signal { timeout, .. } => timeout.as_ref(),
            Self::Event(wait) => wait.timeout.as_ref(),
        }
    }

    /// The longest that it can take, if the flow gives that as a constant duration.
    pub fn stated_duration(&self) -> Option<Duration> {
        units::duration(self.duration()?.as_constant()?.as_str()?).ok()
    }
}

named_enum! {
    /// Whether a `parallel` step needs all of its branches to succeed, or the first that does.
    pub enum Join {
        All = "all",
        Any = "any",
    }
}

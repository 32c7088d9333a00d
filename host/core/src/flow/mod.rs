//! A checked flow. Only the checker makes one, and the state machine runs nothing else.

pub mod expr;
mod retry;
mod trigger;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::expr::Expr;
pub use self::retry::Retry;
pub use self::trigger::{Cron, Hook, JetStream, Overlap, Trigger};
use crate::effect::{Class, Effect, EffectKind, Isolation};
use crate::failure::FailureClass;
use crate::policy::Narrower;
use crate::signature::{Function, Signature};
use crate::text::named_enum;
use crate::types::Type;
use crate::units;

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
    pub input: Type,
    /// The type of the record when the flow completes.
    pub record: Type,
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
    /// The position of each step in `steps`, by its id.
    pub(crate) index: HashMap<String, usize>,
}

impl Flow {
    pub fn step(&self, id: &str) -> Option<&Step> {
        self.steps.get(*self.index.get(id)?)
    }

    pub fn schedules(&self) -> impl Iterator<Item = &Cron> {
        self.triggers.iter().filter_map(|trigger| match trigger {
            Trigger::Cron(cron) => Some(&**cron),
            Trigger::Hook(_) | Trigger::JetStream(_) => None,
        })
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

    /// Where it can go when it does not fail.
    pub fn successors(&self) -> Vec<&Target> {
        match &self.kind {
            Kind::Choose { rules, otherwise } => rules.iter().map(|rule| &rule.next).chain(otherwise).collect(),
            Kind::Fail { .. } => Vec::new(),
            _ => vec![&self.next],
        }
    }

    /// Where it goes when its signal does not come in time.
    pub fn on_timeout(&self) -> Option<&Target> {
        match &self.kind {
            Kind::Wait(Wait::Signal { on_timeout, .. }) => on_timeout.as_ref(),
            _ => None,
        }
    }

    /// Whether `fallback` or `onError` deals with a failure of `class`.
    pub fn handles(&self, class: FailureClass) -> bool {
        let fallback = self.call().and_then(|call| call.fallback.as_ref());
        self.on_error.as_ref().is_some_and(|route| route.classes.contains(&class))
            || fallback.is_some_and(|fallback| fallback.classes.contains(&class))
    }
}

/// What a step does.
#[derive(Debug)]
pub enum Kind {
    /// `uses`, `notify` or `flow`.
    Call(Box<Call>),
    FanOut(Box<Call>, FanOut),
    Set(Vec<(String, Expr)>),
    Choose {
        rules: Vec<Rule>,
        otherwise: Option<Target>,
    },
    Wait(Wait),
    Parallel {
        join: Join,
        branches: Vec<(String, Target)>,
    },
    Fail {
        code: String,
        message: Expr,
    },
}

/// What a step or a compensation calls, and how its attempts are made.
#[derive(Debug)]
pub struct Call {
    pub callee: Callee,
    pub with: Expr,
    pub limits: Narrower,
    pub retry: Option<Retry>,
    /// By code, the class that a failure is given in place of its own.
    pub classify: BTreeMap<String, FailureClass>,
    pub idempotent: bool,
    pub cache: Option<Duration>,
    pub fallback: Option<Box<Fallback>>,
}

#[derive(Debug, Clone)]
pub enum Callee {
    Function(Export),
    Mail,
    Flow { name: String, flow: Arc<Flow> },
}

/// A function of a pinned component.
#[derive(Debug, Clone)]
pub struct Export {
    pub component: String,
    pub signature: Arc<Signature>,
    pub function: Arc<Function>,
    pub isolation: Isolation,
}

impl Export {
    pub fn new(component: String, signature: Arc<Signature>, function: Arc<Function>) -> Self {
        Self { isolation: Isolation::of(&signature.effects), component, signature, function }
    }
}

impl Callee {
    pub fn input(&self) -> &Type {
        match self {
            Self::Function(export) => &export.function.input,
            Self::Mail => &Type::Json,
            Self::Flow { flow, .. } => &flow.input,
        }
    }

    pub fn output(&self) -> &Type {
        match self {
            Self::Function(export) => &export.function.output,
            Self::Mail => &Type::Unit,
            Self::Flow { flow, .. } => &flow.record,
        }
    }

    pub fn export(&self) -> Option<&Export> {
        match self {
            Self::Function(export) => Some(export),
            Self::Mail | Self::Flow { .. } => None,
        }
    }

    pub fn component(&self) -> Option<&str> {
        self.export().map(|export| &*export.component)
    }

    pub fn isolation(&self) -> Isolation {
        match self {
            Self::Function(export) => export.isolation,
            Self::Mail | Self::Flow { .. } => Isolation::ReadCommitted,
        }
    }

    /// Its widest effect, and what has it, in words.
    pub fn widest(&self) -> Option<(String, Effect)> {
        match self {
            Self::Function(Export { component, signature, .. }) => {
                let effect = signature.effects.iter().max_by_key(|effect| (effect.class(), effect.writes_outside()))?;
                Some((format!("component `{component}` imports `{}`", effect.import), effect.clone()))
            }
            Self::Mail => Some(("`notify` sends mail".into(), Effect::notify())),
            Self::Flow { name, flow } => {
                flow.widest.clone().map(|(holder, effect)| (format!("in flow `{name}`, {holder}"), effect))
            }
        }
    }

    /// Whether it changes more than its own run.
    pub fn leaves_a_write(&self) -> bool {
        match self {
            Self::Function(export) => export
                .signature
                .effects
                .iter()
                .any(|effect| effect.writes_outside() || effect.kind == EffectKind::KvWrite),
            callee => callee.writer().is_some(),
        }
    }

    /// What makes it write, in words, if it does.
    pub fn writer(&self) -> Option<String> {
        let (holder, effect) = self.widest()?;
        (effect.class() == Class::Writes).then_some(holder)
    }
}

#[derive(Debug)]
pub struct Fallback {
    pub source: FallbackSource,
    pub classes: Vec<FailureClass>,
}

/// Where a fallback's output comes from.
#[derive(Debug)]
pub enum FallbackSource {
    Value(Expr),
    Function { callee: Callee, with: Expr, limits: Narrower },
}

/// `onError`.
#[derive(Debug)]
pub struct Route {
    pub next: Target,
    pub classes: Vec<FailureClass>,
}

/// `forEach`.
#[derive(Debug)]
pub struct FanOut {
    pub list: Expr,
    pub concurrency: usize,
    /// The record field for the results of a `notify`.
    pub outcome: Option<String>,
    /// The child flow to start for each failed send.
    pub on_failed: Option<String>,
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
            Test::Case(_) | Test::Present(_) => self.value.can_fail(),
        }
    }
}

/// What a rule asks of its value.
#[derive(Debug)]
pub enum Test {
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
    Signal { name: String, timeout: Option<Expr>, on_timeout: Option<Target> },
}

impl Wait {
    /// The longest that it can take, if the flow gives that as a constant duration.
    pub fn stated_duration(&self) -> Option<Duration> {
        match self {
            Self::For(Expr::Constant(text)) | Self::Signal { timeout: Some(Expr::Constant(text)), .. } => {
                units::duration(text.as_str()?).ok()
            }
            _ => None,
        }
    }
}

named_enum! {
    /// Whether a `parallel` step needs all of its branches to succeed, or the first that does.
    pub enum Join {
        All = "all",
        Any = "any",
    }
}

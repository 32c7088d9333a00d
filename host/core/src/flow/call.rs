//! What a step or a compensation calls.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::expr::Expr;
use super::http::HttpCall;
use super::plugin::Plugin;
use super::{Flow, Retry};
use crate::effect::{Class, Effect, EffectKind, Isolation};
use crate::failure::FailureClass;
use crate::policy::Narrower;
use crate::signature::{Fails, Function, Signature};
use crate::types::Type;

/// What a step or a compensation calls, and how its attempts are made.
#[derive(Debug)]
pub struct Call {
    pub callee: Callee,
    pub with: Expr,
    /// For a plug-in, whose it is.
    pub owner: Option<Expr>,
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
    Http(Arc<HttpCall>),
    Mail,
    Flow { name: String, flow: Arc<Flow> },
}

/// A function of a pinned component.
#[derive(Debug, Clone)]
pub struct Export {
    pub component: String,
    pub signature: Arc<Signature>,
    pub function: Arc<Function>,
    /// What the call may do: all that the component imports, unless the step's `effects` say less.
    pub effects: Arc<[Effect]>,
    pub is_narrowed: bool,
    pub isolation: Isolation,
    /// If it is there, `component` is the plug-in's name, and the signature and the function are those of its `like`.
    pub plugin: Option<Arc<Plugin>>,
}

impl Export {
    pub fn new(component: String, signature: Arc<Signature>, function: Arc<Function>) -> Self {
        let effects = Arc::from(signature.effects.clone());
        Self {
            isolation: Isolation::of(&effects),
            effects,
            is_narrowed: false,
            component,
            signature,
            function,
            plugin: None,
        }
    }

    /// A plug-in may fail in any way, whatever `function` of its `like` does.
    pub(crate) fn of_plugin(plugin: Arc<Plugin>, function: &Function) -> Self {
        let function = Arc::new(Function { fails: Fails::Classified, ..function.clone() });
        let export = Self::new(plugin.name.clone(), plugin.like_signature.clone(), function)
            .narrowed_to(plugin.effects.to_vec());
        Self { plugin: Some(plugin), ..export }
    }

    pub(crate) fn narrowed_to(self, effects: Vec<Effect>) -> Self {
        Self { isolation: Isolation::of(&effects), effects: effects.into(), is_narrowed: true, ..self }
    }
}

impl Callee {
    pub fn input(&self) -> &Type {
        match self {
            Self::Function(export) => &export.function.input,
            Self::Http(_) | Self::Mail => &Type::Json,
            Self::Flow { flow, .. } => &flow.accepted_input,
        }
    }

    pub fn output(&self) -> &Type {
        match self {
            Self::Function(export) => &export.function.output,
            Self::Http(http) => &http.output,
            Self::Mail => &Type::Unit,
            Self::Flow { flow, .. } => &flow.result,
        }
    }

    pub fn export(&self) -> Option<&Export> {
        match self {
            Self::Function(export) => Some(export),
            Self::Http(_) | Self::Mail | Self::Flow { .. } => None,
        }
    }

    pub fn plugin(&self) -> Option<&Arc<Plugin>> {
        self.export()?.plugin.as_ref()
    }

    pub fn component(&self) -> Option<&str> {
        self.export().map(|export| &*export.component)
    }

    pub fn isolation(&self) -> Isolation {
        match self {
            Self::Function(export) => export.isolation,
            Self::Http(_) | Self::Mail | Self::Flow { .. } => Isolation::ReadCommitted,
        }
    }

    /// Its widest effect, and what has it, in words.
    pub fn widest(&self) -> Option<(String, Effect)> {
        match self {
            Self::Function(Export { component, effects, plugin, .. }) => {
                let effect = effects.iter().max_by_key(|effect| effect.width())?;
                let holder = match plugin {
                    Some(_) => format!("plug-in `{component}` may have `{}`", effect.name()),
                    None => format!("component `{component}` imports `{}`", effect.import),
                };
                Some((holder, effect.clone()))
            }
            Self::Http(http) => Some((format!("`http` sends a {}", http.method), http.effect())),
            Self::Mail => Some(("`notify` sends mail".into(), Effect::notify())),
            Self::Flow { name, flow } => {
                flow.widest.clone().map(|(holder, effect)| (format!("in flow `{name}`, {holder}"), effect))
            }
        }
    }

    /// Whether an attempt may use `effect`. Only a step's `effects` keep a component from one that it imports.
    pub fn allows(&self, effect: &EffectKind) -> bool {
        self.export().is_none_or(|export| !export.is_narrowed || export.effects.iter().any(|own| own.kind == *effect))
    }

    pub fn writes_outside(&self) -> bool {
        self.widest().is_some_and(|(_, effect)| effect.writes_outside())
    }

    /// Whether it changes more than its own run.
    pub fn leaves_a_write(&self) -> bool {
        match self {
            Self::Function(export) => {
                export.effects.iter().any(|effect| effect.writes_outside() || effect.kind == EffectKind::KvWrite)
            }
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
    Call { callee: Callee, with: Expr, owner: Option<Expr>, limits: Narrower },
}

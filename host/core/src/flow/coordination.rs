//! How a flow's runs deal with other runs: `concurrency`, `debounce` and events.

use std::time::Duration;

use super::expr::{Expr, InPlace, LongWork, Rendering, Spent, scope_of};
use super::{Flow, Target};
use crate::coordination::{Event, PlaceRule, key_from};
use crate::expression::Root;
use crate::failure::Failure;
use crate::json::Json;
use crate::policy::Policy;
use crate::types::Type;
use crate::value;

#[derive(Debug)]
pub struct Concurrency {
    pub(crate) key: Expr,
    pub rule: PlaceRule,
}

#[derive(Debug)]
pub struct Debounce {
    pub(crate) key: Expr,
    /// The run begins once no start has come for this long.
    pub quiet: Duration,
    /// It begins this long after its first start at the latest.
    pub at_most: Duration,
}

#[derive(Debug)]
pub struct Emit {
    pub name: String,
    pub key: Expr,
    pub payload: Expr,
}

#[derive(Debug)]
pub struct EventWait {
    pub name: String,
    pub key: Expr,
    pub ty: Type,
    /// How long before the run's start the event may have been published.
    pub since: Duration,
    pub timeout: Option<Expr>,
    pub on_timeout: Option<Target>,
}

#[derive(Debug, Clone)]
pub struct EventTrigger {
    pub name: String,
    pub(crate) condition: Option<Expr>,
    pub(crate) input: Expr,
}

/// Fills in `expr`, which can read `value` under `root`, and the policy's variables.
fn render(expr: &Expr, root: Root, value: &Json, policy: &Policy, long_work: &dyn LongWork) -> Result<Json, Failure> {
    let scope = scope_of(root, value, policy);
    expr.render(Rendering { scope: &scope, limits: &policy.limits, long_work, spent: &Spent::default() })
}

fn key_of(owner: &str, key: &Expr, input: &Json, policy: &Policy, long_work: &dyn LongWork) -> Result<String, String> {
    let value = render(key, Root::Input, input, policy, long_work).map_err(|failure| failure.message);
    value.and_then(|value| key_from(&value)).map_err(|why| format!("in the flow's `{owner}`: {why}"))
}

impl Flow {
    pub fn concurrency_key(
        &self,
        input: &Json,
        policy: &Policy,
        long_work: &dyn LongWork,
    ) -> Result<Option<String>, String> {
        self.concurrency.as_ref().map(|rule| key_of("concurrency", &rule.key, input, policy, long_work)).transpose()
    }

    pub fn debounce_key(
        &self,
        input: &Json,
        policy: &Policy,
        long_work: &dyn LongWork,
    ) -> Result<Option<String>, String> {
        self.debounce.as_ref().map(|rule| key_of("debounce", &rule.key, input, policy, long_work)).transpose()
    }
}

impl Event {
    /// What a trigger reads as `event`.
    pub fn to_value(&self) -> Json {
        Json::from_iter([
            ("name", self.name.as_str().into()),
            ("key", self.key.as_str().into()),
            ("payload", self.payload.parse().unwrap_or(Json::Null)),
            ("publishedAt", self.published_at().to_string().into()),
        ])
    }
}

impl EventTrigger {
    /// The input of the run of `flow` that `event` starts. `None` if the trigger's `if` passes over it.
    pub fn input_for(&self, event: &Json, flow: &Flow, policy: &Policy) -> Result<Option<Json>, Failure> {
        let render = |expr| render(expr, Root::Event, event, policy, &InPlace);
        if let Some(condition) = &self.condition
            && render(condition)? != Json::Bool(true)
        {
            return Ok(None);
        }
        let input = match render(&self.input)? {
            // An event without a payload gives what a start without a body does.
            Json::Null if matches!(flow.input, Type::Record(_)) => Json::Object(Default::default()),
            input => input,
        };
        let input = value::conform_known_fields(&flow.defaults.fill(&input), &flow.input).map_err(|why| {
            Failure::permanent("invalid-event", format!("event `{}` does not fit the flow's input: {why}", self.name))
        })?;
        Ok(Some(input))
    }
}

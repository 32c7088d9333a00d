//! Everything that the machine decides by a value: arguments, lists, placeholders and types.
//!
//! `explore` drives the machine without values. This file is the one place where the two ways part: each function
//! that would read a value first asks [`Walk::is_exploring`], and if so leaves the answer to `exploring.rs`.

use std::ops::ControlFlow::{self, Break, Continue};

use super::call::{CallSite, Purpose};
use super::walk::{Progress, Walk, WalkContext};
use crate::failure::Failure;
use crate::flow::Kind;
use crate::flow::expr::{Expr, Root, Scope};
use crate::json::Json;
use crate::types::Type;
use crate::units::show_size;
use crate::value;

impl Walk<'_> {
    fn is_exploring(&self) -> bool {
        self.machine.explorer.is_some()
    }

    /// The arguments of a call. If they cannot be made, its task fails.
    pub(super) fn arguments(&mut self, site: CallSite<'_>) -> ControlFlow<Progress, Json> {
        let CallSite { task, call, purpose, context } = site;
        let limit = self.env.policy.limits.gathered();
        let args = match purpose {
            Purpose::Step(_) if self.is_exploring() => return self.explore_arguments(task, &call.with),
            Purpose::Step(step) if step.compensate.is_some() && self.machine.head.undo_bytes > limit => {
                let message =
                    format!("the arguments of the run's compensations are above the limit of {}", show_size(limit));
                Err(Failure::defect("output-too-large", message))
            }
            Purpose::Step(_) => self.render_as(&call.with, call.callee.input(), context),
            // They are checked again, since an upgrade may have changed their type.
            Purpose::Compensation(compensation) => {
                compensation.args.clone().and_then(|args| self.conform(&args, call.callee.input()))
            }
        };
        self.or_fail(task, args)
    }

    /// The list of a fan-out. If it cannot be made, the task fails.
    pub(super) fn fan_out_list(
        &mut self,
        task: u64,
        list: &Expr,
        context: &WalkContext<'_>,
    ) -> ControlFlow<Progress, Json> {
        if self.is_exploring() {
            return self.explore_list(task, list);
        }
        let list = self.render_as(list, &Type::List(Type::Json.into()), context);
        self.or_fail(task, list)
    }

    /// What a step that calls nothing comes to.
    pub(super) fn evaluate_plain(&mut self, task: u64, kind: &Kind, context: &WalkContext<'_>) -> Progress {
        if self.is_exploring() {
            return self.explore_plain(task, kind);
        }
        self.run_plain(task, kind, context).unwrap_or_else(|failure| self.fail(task, failure))
    }

    fn or_fail(&mut self, task: u64, value: Result<Json, Failure>) -> ControlFlow<Progress, Json> {
        match value {
            Ok(value) => Continue(value),
            Err(failure) => Break(self.fail(task, failure)),
        }
    }

    /// Fills in the placeholders of `expr`.
    pub(super) fn render(&self, expr: &Expr, context: &WalkContext<'_>) -> Result<Json, Failure> {
        self.render_in(expr, &|root| self.look_up(root, context))
    }

    /// Fills in the placeholders of `expr`, and checks that the result has the type `ty`.
    pub(super) fn render_as(&self, expr: &Expr, ty: &Type, context: &WalkContext<'_>) -> Result<Json, Failure> {
        self.conform(&self.render(expr, context)?, ty)
    }

    /// Like [`Walk::render`], for a `step` whose `output` is not yet among the stored ones.
    pub(super) fn render_after(
        &self,
        step: &str,
        output: &Json,
        expr: &Expr,
        context: &WalkContext<'_>,
    ) -> Result<Json, Failure> {
        self.render_in(expr, &|root| match root {
            Root::Step(id) if id == step => Some(output.clone()),
            _ => self.look_up(root, context),
        })
    }

    fn render_in(&self, expr: &Expr, scope: Scope<'_>) -> Result<Json, Failure> {
        if self.is_exploring() {
            return Ok(Json::Null);
        }
        let value = expr.render(scope, self.env.policy.limits.gathered(), &self.bytes_handled)?;
        self.count_built(&value);
        Ok(value)
    }

    fn count_built(&self, value: &Json) {
        self.bytes_built.set(self.bytes_built.get() + value.small_weight() + value.built_weight());
    }

    /// Checks a value against the type that its place wants, which the checker could not do for `json`.
    pub(super) fn conform(&self, value: &Json, ty: &Type) -> Result<Json, Failure> {
        if self.is_exploring() {
            return Ok(value.clone());
        }
        let conformed =
            value::conform(value, ty).map_err(|mismatch| Failure::permanent("type-mismatch", mismatch.to_string()))?;
        if !conformed.is_clone_of(value) {
            self.count_built(&conformed);
        }
        Ok(conformed)
    }

    /// The value at the root of a placeholder.
    fn look_up(&self, root: &Root, context: &WalkContext<'_>) -> Option<Json> {
        let tables = &self.machine.tables;
        match root {
            Root::Step(id) => tables.outputs.get(&(context.frame, id.clone())).cloned(),
            Root::Input => tables.inputs.get(&context.frame).cloned(),
            Root::Record => tables.records.get(&context.frame).cloned(),
            Root::Error => tables.errors.get(&context.frame).cloned(),
            Root::Item => context.item.cloned(),
            Root::Var(name) => self.env.policy.vars.get(name).cloned(),
            Root::RunId => Some(self.machine.head.id.as_str().into()),
            Root::RunStatus => context.ending.map(|status| status.as_str().into()),
            Root::SignalUrl(name) => {
                Some(format!("{}/v1/signals/{}", self.env.public_url, self.machine.link_token(name)).into())
            }
        }
    }
}

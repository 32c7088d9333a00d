//! Everything that the machine decides by a value: arguments, lists, placeholders and types.
//!
//! `explore` drives the machine without values. This file is the one place where the two ways part: each function
//! that would read a value first asks [`Walk::is_exploring`], and if so leaves the answer to `exploring.rs`.

use std::ops::ControlFlow::{self, Break, Continue};

use super::call::{CallSite, Purpose};
use super::walk::{Progress, Walk, WalkContext};
use crate::blob::Blob;
use crate::expression::{Root, Scope};
use crate::failure::Failure;
use crate::flow::expr::{Expr, Rendering, render_fields};
use crate::flow::{Callee, FanOut, Kind};
use crate::json::Json;
use crate::types::Type;
use crate::units::show_size;
use crate::value;

/// What stands between the public URL and the token in a signal link.
pub(crate) const LINK_PATH: &str = "/v1/signals/";

impl Walk<'_> {
    pub(super) fn is_exploring(&self) -> bool {
        self.machine.explorer.is_some()
    }

    /// The arguments of a call. If they cannot be made, its task fails.
    pub(super) fn arguments(&mut self, site: CallSite<'_>) -> ControlFlow<Progress, Json> {
        let CallSite { task, call, purpose, context } = site;
        let limit = self.env.policy.limits.gathered();
        let args = match purpose {
            Purpose::Step(_) if self.is_exploring() => {
                return self.explore_arguments(task, &call.with, site.row_format().is_some());
            }
            Purpose::Step(step) if step.compensate.is_some() && self.machine.head.undo_bytes > limit => {
                let message =
                    format!("the arguments of the run's compensations are above the limit of {}", show_size(limit));
                Err(Failure::defect("output-too-large", message))
            }
            Purpose::Step(_) => self.render(&call.with, context).and_then(|args| match &call.callee {
                Callee::Flow { flow, .. } => self.conform(&flow.defaults.fill(&args), &flow.input),
                callee => self.conform(&args, callee.input()),
            }),
            // They are checked again, since an upgrade may have changed their type.
            Purpose::Compensation(compensation) => {
                compensation.args.clone().and_then(|args| self.conform(&args, call.callee.input()))
            }
        };
        self.or_fail(task, args)
    }

    /// Whether a step's `if` holds. If that cannot be told, its task fails.
    pub(super) fn holds(&mut self, task: u64, test: &Expr, context: &WalkContext<'_>) -> ControlFlow<Progress, bool> {
        if self.is_exploring() {
            return self.explore_condition(task, test);
        }
        let value = self.render(test, context);
        Continue(self.or_fail(task, value)? == Json::Bool(true))
    }

    /// What a fallback that is a value gives. `None` while `explore` has not said.
    pub(super) fn value_of_fallback(&mut self, site: CallSite<'_>, value: &Expr) -> Option<Result<Json, Failure>> {
        if self.is_exploring() {
            return self.explore_value(site.task, self.task(site.task).visit.id.clone(), value);
        }
        Some(self.render_as(value, site.call.callee.output(), site.context))
    }

    /// The `output` of the frame's flow. `None` while `explore` has not said.
    pub(super) fn output_of_flow(&mut self, output: &Expr, context: &WalkContext<'_>) -> Option<Result<Json, Failure>> {
        if self.is_exploring() {
            // Tasks are counted from the other end, so none has this number.
            return self.explore_value(u64::MAX - context.frame, context.label("output"), output);
        }
        Some(self.render(output, context))
    }

    /// The list of a fan-out, and how many of its items may fail. If it cannot be made, the task fails.
    pub(super) fn fan_out_list(
        &mut self,
        task: u64,
        fan_out: &FanOut,
        context: &WalkContext<'_>,
    ) -> ControlFlow<Progress, (Json, u64)> {
        if self.is_exploring() {
            return self.explore_list(task, fan_out);
        }
        let list = self.render_as(&fan_out.list, &Type::List(Type::Json.into()), context);
        let list = self.or_fail(task, list)?;
        let length = list.as_array().map_or(0, <[Json]>::len);
        Continue((list, fan_out.tolerance.map_or(0, |tolerance| tolerance.of(length))))
    }

    /// The blob that a fan-out walks. If there is none, the task fails.
    pub(super) fn fan_out_blob(
        &mut self,
        task: u64,
        fan_out: &FanOut,
        context: &WalkContext<'_>,
    ) -> ControlFlow<Progress, Blob> {
        let handle = self.render(&fan_out.list, context);
        let handle = self.or_fail(task, handle)?;
        match Blob::from_json(&handle) {
            Ok(blob) => Continue(blob),
            Err(why) => Break(self.fail(task, Failure::permanent("type-mismatch", why))),
        }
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
        self.render_in(&|root| self.look_up(root, context), |rendering| expr.render(rendering))
    }

    /// The map of `fields`, with their placeholders filled in.
    pub(super) fn render_fields(&self, fields: &[(String, Expr)], context: &WalkContext<'_>) -> Result<Json, Failure> {
        self.render_in(&|root| self.look_up(root, context), |rendering| render_fields(fields, rendering))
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
        let scope = |root: &Root| match root {
            Root::Step(id) if id == step => Some(output.clone()),
            _ => self.look_up(root, context),
        };
        self.render_in(&scope, |rendering| expr.render(rendering))
    }

    fn render_in(
        &self,
        scope: Scope<'_>,
        render: impl FnOnce(Rendering<'_>) -> Result<Json, Failure>,
    ) -> Result<Json, Failure> {
        if self.is_exploring() {
            return Ok(Json::Null);
        }
        let value = render(Rendering {
            scope,
            limits: &self.env.policy.limits,
            long_work: self.env.long_work,
            spent: &self.spent,
        })?;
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
            Root::ErrorMessage => tables.errors.get(&context.frame)?.get("message").cloned(),
            Root::Item => context.item.cloned(),
            Root::Var(name) => self.env.policy.vars.get(name).cloned(),
            Root::RunId => Some(self.machine.head.id.as_str().into()),
            Root::RunStartedAt => Some(self.machine.head.started_at.to_string().into()),
            Root::Request(_) | Root::Output | Root::Event => None,
            Root::RunStatus => context.ending.map(|status| status.as_str().into()),
            Root::SignalUrl(name) => {
                Some(format!("{}{LINK_PATH}{}", self.env.public_url, self.machine.link_token(name)).into())
            }
        }
    }
}

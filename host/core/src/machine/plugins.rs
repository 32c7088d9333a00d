//! Chooses the code of a plug-in, once for each owner in a run.
//!
//! The first attempt that needs one is preceded by a look-up, which travels as an attempt does. Its answer is kept in
//! the run, so it is on disk before any effect of that code is.

use std::sync::Arc;

use super::call::{CallSite, Purpose};
use super::state::Phase;
use super::walk::{Walk, WalkContext};
use super::{AttemptId, Machine};
use crate::failure::Failure;
use crate::flow::expr::Expr;
use crate::flow::plugin::check_owner;
use crate::flow::{Callee, Flow};
use crate::history::PluginChoice;
use crate::json::Json;
use crate::label::Tag;
use crate::value;

/// The owners whose plug-ins one run may use.
const MAX_CHOICES: usize = 10_000;

/// One upload of a plug-in.
#[derive(Debug, Clone, PartialEq)]
pub struct PluginVersion {
    pub version: u32,
    pub digest: String,
}

/// What an attempt at a plug-in is to do.
#[derive(Debug, Clone)]
pub struct PluginCall {
    pub owner: String,
    /// `NAME/OWNER`.
    pub path: String,
    pub code: PluginCode,
}

#[derive(Debug, Clone)]
pub enum PluginCode {
    /// Nothing is to run yet. Find the owner's newest upload that fits this flow, for
    /// [`super::AttemptEvent::PluginFound`].
    Unknown(Arc<Flow>),
    Own(PluginVersion),
    Like,
}

impl PluginCall {
    /// The owner's own code, if that is what runs.
    pub fn own(&self) -> Option<&PluginVersion> {
        match &self.code {
            PluginCode::Own(version) => Some(version),
            PluginCode::Unknown(_) | PluginCode::Like => None,
        }
    }
}

impl Machine {
    pub fn plugin_choices(&self) -> impl Iterator<Item = &PluginChoice> {
        self.tables.plugins.iter().map(|(_, choice)| choice)
    }

    /// Of several look-ups for one owner, as in a fan-out, the first to come back decides.
    pub(super) fn take_plugin(&mut self, attempt: AttemptId, path: String, found: Option<PluginVersion>) {
        if let Some(task) = self.tables.tasks.get_mut(&attempt.task) {
            task.phase = Phase::Ready;
        }
        let Some((name, owner)) = path.split_once('/').filter(|_| self.tables.plugins.get(&path).is_none()) else {
            return;
        };
        if let Some(found) = &found {
            self.outbox.tags.push(Tag::used_plugin(&path));
            self.outbox.pins.push(Tag::pinned_plugin(&path, found.version));
        }
        let (version, digest) = found.map(|found| (found.version, found.digest)).unzip();
        let choice = PluginChoice { name: name.into(), owner: owner.into(), version, digest };
        self.tables.plugins.insert(path, choice);
    }
}

impl Walk<'_> {
    /// The owner that a step's or a compensation's own call is for. A retry keeps that of the first attempt.
    pub(super) fn owner_of_call(&mut self, site: CallSite<'_>) -> Option<Result<String, Failure>> {
        let expr = site.call.owner.as_ref().filter(|_| !self.is_exploring())?;
        if let Purpose::Compensation(compensation) = site.purpose {
            return compensation.plugin_owner.clone();
        }
        if let Some(owner) = &self.task(site.task).plugin_owner {
            return Some(Ok(owner.clone()));
        }
        let owner = owner_from(self.render(expr, site.context));
        self.task_mut(site.task).plugin_owner = owner.as_ref().ok().cloned();
        Some(owner)
    }

    pub(super) fn owner_of_fallback(
        &self,
        expr: Option<&Expr>,
        context: &WalkContext<'_>,
    ) -> Option<Result<String, Failure>> {
        expr.filter(|_| !self.is_exploring()).map(|expr| owner_from(self.render(expr, context)))
    }

    /// `None` unless `callee` is a plug-in. It also notes in the history whose code the task `id` calls.
    pub(super) fn plugin_call(
        &mut self,
        id: u64,
        callee: &Callee,
        owner: Option<Result<String, Failure>>,
    ) -> Result<Option<PluginCall>, Failure> {
        let (Some(plugin), Some(owner), Some(flow)) = (callee.plugin(), owner.transpose()?, &self.machine.flow) else {
            return Ok(None);
        };
        let path = format!("{}/{owner}", plugin.name);
        let code = match self.machine.tables.plugins.get(&path) {
            Some(PluginChoice { version: Some(version), digest: Some(digest), .. }) => {
                PluginCode::Own(PluginVersion { version: *version, digest: digest.clone() })
            }
            Some(_) => PluginCode::Like,
            None if self.machine.tables.plugins.len() >= MAX_CHOICES => {
                return Err(Failure::permanent(
                    "too-large",
                    format!("a run uses the plug-ins of at most {MAX_CHOICES} owners"),
                ));
            }
            None => PluginCode::Unknown(flow.clone()),
        };
        let call = PluginCall { owner, path, code };
        if let Some(own) = call.own() {
            let task = self.task_mut(id);
            if task.falling_back {
                task.visit.fallback_plugin = Some(call.path.clone());
            } else {
                task.visit.plugin = Some(call.path.clone());
                task.visit.digest = Some(own.digest.clone());
            }
        }
        Ok(Some(call))
    }
}

pub(super) fn owner_from(value: Result<Json, Failure>) -> Result<String, Failure> {
    let invalid = |message| Failure::permanent("invalid-value", message);
    match value? {
        value @ (Json::String(_) | Json::Number(_)) => {
            let owner = value::print(&value);
            check_owner(&owner).map_err(invalid)?;
            Ok(owner)
        }
        other => {
            Err(invalid(format!("the plug-in's `owner` is {}, and not text or a number", value::describe(&other))))
        }
    }
}

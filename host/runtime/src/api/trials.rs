//! What a plug-in's author sees of it at work: tries, and its attempts in real runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stepbox_core::diagnostic::{Code, diagnostic};
use stepbox_core::flow::Export;
use stepbox_core::flow::plugin::Contract;
use stepbox_core::history::{Attempt, ExactVisit};
use stepbox_core::label::Tag;
use stepbox_core::machine::{AttemptSpec, PluginCall, PluginCode, PluginVersion};
use stepbox_core::policy::Narrower;
use stepbox_core::text::{list, quote};
use stepbox_core::value::conform;
use stepbox_store::Filter;

use super::list::{next_cursor, parse_cursor};
use super::payload::to_json;
use super::serving::Serving;
use super::tenant::Tenant;
use crate::catalog::plugins::PluginId;
use crate::error::{Error, Result};

/// A page has the attempts of this many runs, and at most this many of each.
const RUNS_IN_PAGE: u32 = 20;
const MAX_ATTEMPTS_OF_A_RUN: usize = 20;

/// What came of trying a plug-in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Trial {
    /// The version that was tried.
    pub version: u32,
    /// Its output, unless it failed.
    pub output: Option<Value>,
    /// Its time, fuel, log and error.
    #[serde(flatten)]
    pub attempt: Attempt,
}

/// An attempt at a plug-in, without the run's values.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PluginAttempt {
    /// The run's id.
    pub run: String,
    /// The step's id.
    pub step: String,
    /// Its time, fuel, log and error.
    #[serde(flatten)]
    pub attempt: Attempt,
}

/// The attempts of some runs, newest run first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PluginAttemptPage {
    /// The attempts.
    pub attempts: Vec<PluginAttempt>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

impl Tenant {
    /// Calls an owner's newest plug-in with `arguments`, under the limits of a step that uses it. It reads the owner's
    /// keys and may send what `http-read` allows, but commits nothing and writes nothing outside. `function` may be
    /// left out if the flows call only one.
    pub async fn try_plugin(
        &self,
        name: &str,
        owner: &str,
        function: Option<&str>,
        arguments: &(impl Serialize + ?Sized),
    ) -> Result<Trial> {
        let state = &self.state;
        let id = PluginId::new(name, owner)?;
        let newest = state.catalog.plugins.version(&id, None).await?;
        let (export, limits) = find_call(&state.catalog.plugins.contracts(name).await?, function)?;

        let args = to_json("the map of arguments", arguments)?;
        state.quotas.check_payload("the input", &args)?;
        let wanted = export.function.clone();
        let check = move || {
            conform(&args, &wanted.input).map_err(|why| {
                let message = format!("the input does not fit `{}`: {why}", wanted.name);
                Error::refused(diagnostic(
                    Code::TypeMismatch,
                    message,
                    format!("give the arguments of `{}` by name", wanted.shape()),
                ))
            })
        };
        let code = PluginCode::Own(PluginVersion { version: newest.version, digest: newest.digest });
        let args = state.env.account.cpu.run(check).await??;
        let limits = state.env.policy().ceiling(Some(name)).narrowed(limits);
        let mut spec = AttemptSpec::outside_a_run("try", export, args, limits);
        spec.plugin = Some(PluginCall { path: id.path(), owner: id.owner, code });
        let executor = state.executor.clone();
        let trial = Box::pin(async move { executor.try_plugin(&spec).await });
        let (attempt, output) = state.env.account.cpu.pace(Duration::ZERO, trial).await;
        Ok(Trial { version: newest.version, output: output.map(|output| output.to_value()), attempt })
    }

    /// The attempts at an owner's plug-in in its newest 20 runs, or in the 20 before `cursor`.
    pub async fn plugin_attempts(
        &self,
        name: &str,
        owner: &str,
        only_failed: bool,
        cursor: Option<&str>,
    ) -> Result<PluginAttemptPage> {
        let env = &self.state.env;
        let path = PluginId::new(name, owner)?.path();
        let tag = if only_failed { Tag::failed_plugin(&path) } else { Tag::used_plugin(&path) };
        let filter =
            Filter { tags: vec![tag], before: parse_cursor(cursor)?, limit: RUNS_IN_PAGE + 1, ..Filter::default() };
        let mut runs = env.read(env.store().runs(self.name(), &filter)).await?;
        let cursor = next_cursor(&mut runs, RUNS_IN_PAGE, |run| run.id.clone());
        let mut attempts = Vec::new();
        for run in runs {
            match self.attempts_in_run(&run.id, &path, only_failed).await {
                // It has been deleted meanwhile.
                Err(Error::NotFound(_)) => {}
                found => attempts.extend(found?),
            }
        }
        Ok(PluginAttemptPage { attempts, cursor })
    }

    async fn attempts_in_run(&self, run: &str, path: &str, only_failed: bool) -> Result<Vec<PluginAttempt>> {
        let mut found = Vec::new();
        let mut place = 0;
        while found.len() < MAX_ATTEMPTS_OF_A_RUN {
            let page = Serving(self).steps(run, place, u32::MAX).await?;
            if page.value.is_empty() {
                break;
            }
            place += page.value.len() as u64;
            for visit in page.value.iter().flat_map(|visit| [visit].into_iter().chain(visit.compensation.as_deref())) {
                let wanted = attempts_at(visit, path).filter(|attempt| !only_failed || attempt.error.is_some());
                let wanted = wanted.map(|attempt| PluginAttempt {
                    run: run.into(),
                    step: visit.id.clone(),
                    attempt: attempt.clone(),
                });
                found.extend(wanted.take(MAX_ATTEMPTS_OF_A_RUN - found.len()));
            }
        }
        Ok(found)
    }
}

fn attempts_at<'v>(visit: &'v ExactVisit, path: &str) -> impl Iterator<Item = &'v Attempt> {
    let own = if visit.plugin.as_deref() == Some(path) { &visit.attempts[..] } else { &[] };
    own.iter().chain(visit.fallback.as_ref().filter(|_| visit.fallback_plugin.as_deref() == Some(path)))
}

fn find_call(contracts: &[Arc<Contract>], function: Option<&str>) -> Result<(Export, Narrower)> {
    let calls = || contracts.iter().flat_map(|contract| &contract.calls);
    let names = BTreeSet::from_iter(calls().map(|(export, _)| export.function.long_name()));
    let is_meant = |export: &Export| match function {
        Some(name) => export.function.name == name || export.function.long_name() == name,
        None => names.len() == 1,
    };
    calls().find(|(export, _)| is_meant(export)).cloned().ok_or_else(|| {
        let problem = function.map_or("name a function".into(), |name| format!("no flow calls {}", quote(name)));
        Error::Invalid(format!("{problem}; the flows call [{}]", list(&names)))
    })
}

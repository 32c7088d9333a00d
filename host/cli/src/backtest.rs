//! `stepbox backtest`: tries a flow's file on the runs that a server or a data folder has stored.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::http::Method;
use clap::Args;
use futures_util::{StreamExt, stream};
use stepbox::{Backtest, BacktestGroup, RunPage};
use stepbox_core::backtest::Past;
use stepbox_core::flow::FlowEffects;
use stepbox_core::text::list;

use crate::api::{Api, ApiRequest, MAX_PAGE_SIZE};
use crate::args::DEFAULT_DATA_DIR;
use crate::local;
use crate::output::{Exit, Output, Result};
use crate::project::{Inspector, Project, TenantPolicy};
use crate::runs::{Filters, with_filters};
use crate::target::{Need, Target};

const READ_AT_ONCE: usize = 8;
const RUNS_SHOWN: usize = 3;

#[derive(Args)]
pub(crate) struct BacktestArgs {
    /// The new version
    #[arg(value_name = "FLOW")]
    file: PathBuf,
    /// How many of the newest runs to try
    #[arg(long, value_name = "N", default_value_t = 1000)]
    last: u32,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(args: &BacktestArgs, output: Output) -> Result<Exit> {
    let tenant = TenantPolicy::read(args.target.policy())?;
    let data = Path::new(DEFAULT_DATA_DIR);
    let project = Project::read(&args.file, Some(&tenant.policy))?;
    let (flow, _warnings) =
        project.check(Some(&tenant.policy), &mut Inspector::for_local_host(&local::artifact_dir(data)))?;

    local::with_host(local::host_builder(data).in_memory(), tenant, async |_, candidate| {
        local::deploy(&candidate, &project).await?;
        let mut report = Backtest::default();
        let backtest = async |api: &Api| {
            let runs = list_runs(api, &flow.name, args).await?;
            if runs.is_empty() {
                let name = args.filters.flow.as_ref().unwrap_or(&flow.name);
                let message =
                    format!("no stored run of `{name}` matches; `--flow` takes those of a flow of another name");
                return Err(message.into());
            }
            let pasts = stream::iter(runs).map(|(id, effects)| read_past(api, id, effects)).buffered(READ_AT_ONCE);
            report = candidate.backtest_on(&flow.name, pasts).await?;
            Ok(())
        };
        args.target.with_api(Need::Reading, backtest).await?;
        output.result(&report, || describe(&flow.name, &report));
        Ok(if report.changed.is_empty() { Exit::Success } else { Exit::Failed })
    })
    .await
}

/// Their ids, newest first, each with the effects of its version.
async fn list_runs(api: &Api, flow: &str, args: &BacktestArgs) -> Result<Vec<(String, Arc<FlowEffects>)>> {
    let mut runs = Vec::new();
    let mut versions = HashMap::<u32, Arc<FlowEffects>>::new();
    let mut cursor = None;
    while runs.len() < args.last as usize {
        let request = with_filters(ApiRequest::new(Method::GET, &["runs"]), &args.filters)
            .query("flow", args.filters.flow.is_none().then_some(flow))
            .query("limit", Some(MAX_PAGE_SIZE.min(args.last - runs.len() as u32)))
            .query("cursor", cursor);
        let page: RunPage = api.send(request).await?;
        for run in page.runs {
            let effects = match versions.entry(run.version) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => {
                    let request = ApiRequest::new(Method::GET, &["flows", &run.flow, "effects"])
                        .query("version", Some(run.version));
                    unknown.insert(Arc::new(api.send(request).await?))
                }
            };
            runs.push((run.id, effects.clone()));
        }
        cursor = page.cursor;
        if cursor.is_none() {
            break;
        }
    }
    Ok(runs)
}

async fn read_past(api: &Api, id: String, effects: Arc<FlowEffects>) -> Result<Past> {
    let run = api.send(ApiRequest::new(Method::GET, &["runs", &id])).await?;
    Ok(Past { run: api.with_whole_history(run).await?, effects })
}

fn count(groups: &[BacktestGroup]) -> usize {
    groups.iter().map(|group| group.runs.len()).sum()
}

fn describe(flow: &str, report: &Backtest) -> String {
    let (changed, unjudged) = (count(&report.changed), count(&report.unjudged));
    let mut text = format!(
        "Runs of `{flow}`: {}. The same: {}. Changed: {changed}. Not judged: {unjudged}.\n",
        report.runs, report.same
    );
    for group in &report.changed {
        let subject = group.step.as_ref().map_or("the run".into(), |step| format!("step `{step}`"));
        text += &format!("\n! {}: {subject} {}\n{}", group.runs.len(), group.reason, describe_group(group));
    }
    for group in &report.unjudged {
        let place = group.step.as_ref().map(|step| format!(" at step `{step}`")).unwrap_or_default();
        text +=
            &format!("\n? {}: not judged{place}, since {}\n{}", group.runs.len(), group.reason, describe_group(group));
    }

    text += &format!("\nFuel of the steps that ran again: {} before, {} now.\n", report.fuel_before, report.fuel_after);
    let notes = [
        ("Effects added", &report.effects_added),
        ("Effects removed", &report.effects_removed),
        ("New code that was not run, since it reads or writes", &report.untried_components),
    ];
    for (label, names) in notes.into_iter().filter(|(_, names)| !names.is_empty()) {
        text += &format!("{label}: {}.\n", list(names));
    }
    text
}

fn describe_group(group: &BacktestGroup) -> String {
    let mut text = String::new();
    if !group.writes.is_empty() {
        let writes = Vec::from_iter(group.writes.iter().map(|(step, more)| format!("{step} {more:+}")));
        text += &format!("    writes: {}\n", writes.join(", "));
    }
    for run in group.runs.iter().take(RUNS_SHOWN) {
        let detail = run.detail.as_ref().map(|detail| format!("  {detail}")).unwrap_or_default();
        text += &format!("    {}{detail}\n", run.id);
    }
    if group.runs.len() > RUNS_SHOWN {
        text += &format!("    and {} more, which `--json` lists\n", group.runs.len() - RUNS_SHOWN);
    }
    text
}

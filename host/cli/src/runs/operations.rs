//! The commands of `stepbox runs` that change runs.

use axum::http::Method;
use serde::Deserialize;
use serde_json::json;
use stepbox::{ComponentUpgrade, Resumed, Run, RunStatus};
use stepbox_core::json::Json;

use super::args::{RunsArgs, RunsCommand};
use super::bulk;
use crate::api::{Api, ApiRequest};
use crate::output::{Exit, Output, Result, note};
use crate::progress::Progress;
use crate::{project, show};

const NOTHING_IS_NEWER: &str = "Nothing is newer, so the code stays as it is.";

/// With `progress`, this process drives the run, and so stays until that is at rest.
pub(super) async fn operate(
    api: &Api,
    args: &RunsArgs,
    mut progress: Option<Progress>,
    output: Output,
) -> Result<Exit> {
    if let RunsCommand::Delete { id, dry_run, filters } = &args.command {
        return bulk::delete(api, id.as_deref(), filters, *dry_run, output).await;
    }
    if let RunsCommand::Cancel { id: None, dry_run, filters } = &args.command {
        let cancelled = bulk::cancel(api, filters, *dry_run, args.idempotency_key.as_deref(), output).await?;
        if !dry_run && let Some(progress) = &mut progress {
            for id in &cancelled {
                progress.follow(id).await?;
            }
        }
        return Ok(Exit::Success);
    }
    if let RunsCommand::Resume { id: None, upgrade, dry_run, filters, .. } = &args.command {
        let resumed = bulk::resume(api, filters, *upgrade, *dry_run, args.idempotency_key.as_deref()).await?;
        let mut exit = Exit::Success;
        if !dry_run && let Some(progress) = &mut progress {
            for id in &resumed.resumed {
                let run = progress.follow(id).await?;
                exit = exit.max(run.status.into());
            }
        }
        output.result(&resumed, || describe_resumed(&resumed, *upgrade, *dry_run));
        return Ok(exit);
    }
    if let RunsCommand::Resume { id: Some(id), upgrade, dry_run: true, .. } = &args.command {
        let resumed = resume_dry_run(api, id, *upgrade).await?;
        output.result(&resumed, || describe_resumed(&resumed, *upgrade, true));
        return Ok(Exit::Success);
    }

    if let RunsCommand::Resume { id: Some(id), upgrade: true, .. } = &args.command {
        // If the dry run is refused, so is the resume, which then says why.
        if resume_dry_run(api, id, true).await.is_ok_and(|resumed| resumed.upgrades.is_empty()) {
            note(NOTHING_IS_NEWER);
        }
    }
    let request = operation_request(&args.command)?
        .query("wait", args.wait.as_ref())
        .idempotency_key(args.idempotency_key.clone());
    let mut run: Run = api.send(request).await?;
    if let Some(progress) = &mut progress {
        run = progress.follow(&run.id).await?;
    }
    let exit = show::print_outcome(&run, &args.target_flags(api), output);
    let has_waited = progress.is_some() || args.wait.is_some();
    let is_cancelled_as_asked =
        matches!(args.command, RunsCommand::Cancel { .. }) && run.status == RunStatus::Cancelled;
    let is_dismissed = matches!(args.command, RunsCommand::Dismiss { .. });
    if has_waited && !is_cancelled_as_asked && !is_dismissed { Ok(exit) } else { Ok(Exit::Success) }
}

/// The request for a command that changes one run.
fn operation_request(command: &RunsCommand) -> Result<ApiRequest<'_>> {
    let post = |id, action| ApiRequest::new(Method::POST, &["runs", id, action]);
    let request = match command {
        RunsCommand::Cancel { id: Some(id), .. } => post(id, "cancel"),
        RunsCommand::Dismiss { id } => post(id, "dismiss"),
        RunsCommand::Rerun { id, if_version } => post(id, "rerun").if_version(*if_version),
        RunsCommand::Resume { id: Some(id), upgrade, .. } => post(id, "resume").query("upgrade", Some(upgrade)),
        RunsCommand::Resolve { id, verdict, step, visit, item, compensation, attempt } => {
            let step_output = verdict.succeeded.as_deref().map(project::read_json).transpose()?;
            let mut fields = vec![
                ("verdict", verdict.name().into()),
                ("output", step_output.unwrap_or_default()),
                ("step", step.as_deref().map_or(Json::Null, Json::from)),
            ];
            fields.extend(visit.map(|visit| ("visit", json!(visit).into())));
            fields.extend(attempt.map(|attempt| ("attempt", json!(attempt).into())));
            fields.extend(item.map(|item| ("item", json!(item).into())));
            fields.extend(compensation.then(|| ("compensation", json!(true).into())));
            let body = Json::from_iter(fields);
            post(id, "resolve").body(body.to_string())
        }
        RunsCommand::Signal { id, name, payload, input, step, visit, item } => {
            let payload = project::read_json(payload.as_ref().unwrap_or(&input.text))?;
            ApiRequest::new(Method::POST, &["runs", id, "signals", name])
                .query("step", step.as_ref())
                .query("visit", *visit)
                .query("item", *item)
                .body(payload.to_string())
        }
        RunsCommand::List { .. }
        | RunsCommand::Show { .. }
        | RunsCommand::Overview { .. }
        | RunsCommand::Replay(_)
        | RunsCommand::Delete { .. }
        | RunsCommand::Cancel { id: None, .. }
        | RunsCommand::Resume { id: None, .. } => {
            unreachable!("these do not answer with a run")
        }
    };
    Ok(request)
}

async fn resume_dry_run(api: &Api, id: &str, upgrade: bool) -> Result<Resumed> {
    #[derive(Deserialize)]
    struct Preview {
        upgrades: Vec<ComponentUpgrade>,
    }
    let request = ApiRequest::new(Method::POST, &["runs", id, "resume"]);
    let preview: Preview = api.send(request.query("upgrade", Some(upgrade)).query("dryRun", Some(true))).await?;
    let mut resumed = Resumed::default();
    resumed.resumed.push(id.into());
    if !preview.upgrades.is_empty() {
        resumed.upgrades.insert(id.into(), preview.upgrades);
    }
    Ok(resumed)
}

fn describe_resumed(resumed: &Resumed, upgrade: bool, dry_run: bool) -> String {
    let verb = if dry_run { "Would resume" } else { "Resumed" };
    let mut text = format!("{verb} {}: {}", resumed.resumed.len(), resumed.resumed.join(" "));
    for (id, upgrades) in &resumed.upgrades {
        for ComponentUpgrade { flow, component, from, to, .. } in upgrades {
            text += &format!("\n{id}: `{component}` of flow `{flow}` from {from} to {to}");
        }
    }
    if upgrade && resumed.upgrades.is_empty() && !resumed.resumed.is_empty() {
        text += &format!("\n{NOTHING_IS_NEWER}");
    }
    text + &bulk::describe_skipped(&resumed.skipped)
}

//! `stepbox runs`, on a server or in a data folder.

use std::path::Path;

use axum::http::Method;
use serde::Deserialize;
use serde_json::json;
use stepbox::{ComponentUpgrade, Host, Resumed, Run, RunPage, RunStatus};
use stepbox_core::json::Json;

use crate::api::{Api, ApiRequest};
use crate::args::{DEFAULT_DATA_DIR, Filters, RunsArgs, RunsCommand, Verdict};
use crate::local::Purpose;
use crate::output::{Exit, Output, Refusal, Result, note};
use crate::progress::Progress;
use crate::project::{self, Project, TenantPolicy};
use crate::replay;
use crate::{bulk, local, show};

/// The most runs that the API gives in one page.
pub(crate) const MAX_PAGE_SIZE: u32 = 1000;
const NOTHING_IS_NEWER: &str = "Nothing is newer, so the code stays as it is.";

pub(crate) async fn run(args: RunsArgs, output: Output) -> Result<Exit> {
    if args.server.is_named() && args.data.is_none() {
        on_server(&args, output).await
    } else {
        in_data_folder(&args, output).await
    }
}

async fn on_server(args: &RunsArgs, output: Output) -> Result<Exit> {
    if let RunsCommand::Resume { from: Some(_), .. } = args.command {
        return Err(Refusal::message("`--from` is for a data folder; on a server, use `stepbox upload` first"));
    }
    let api = Api::remote(&args.server)?;
    if args.command.only_reads() { read(&[api], args, output).await } else { operate(&api, args, None, output).await }
}

async fn in_data_folder(args: &RunsArgs, output: Output) -> Result<Exit> {
    let data = args.data.as_deref().unwrap_or(Path::new(DEFAULT_DATA_DIR));
    let own = TenantPolicy::read(args.policy.as_deref())?;
    // Reading needs no lock, so it works beside a server or a `run`.
    let reader = local::host_builder(data).read_only().tenant(&own.name, own.policy.clone()).build().await;
    if args.command.only_reads() {
        let reader = reader?;
        // Without `--policy`, the runs of all tenants are read.
        let tenants = reader.tenants().into_iter().filter(|tenant| args.policy.is_none() || tenant.name() == own.name);
        let apis: Vec<_> = tenants.map(|tenant| Api::local(&reader, tenant)).collect();
        return read(&apis, args, output).await;
    }
    match reader {
        // On a full disk, only the folder's owner can open it.
        Err(stepbox::Error::Unavailable(_)) if matches!(args.command, RunsCommand::Delete { .. }) => {}
        reader => refuse_if_another_tenant_is_meant(&reader?, &own.name, args).await?,
    }
    local::with_host(local::host_builder(data), own, async |host, tenant| {
        if let RunsCommand::Resume { from: Some(path), .. } = &args.command {
            for flow in Project::read(path, Some(&tenant.policy()))?.flows() {
                local::upload_components(&tenant, &flow, Purpose::Plain).await?;
            }
        }
        let api = Api::local(host, tenant.clone());
        operate(&api, args, Some(Progress::new(&tenant)), output).await
    })
    .await
}

/// A run can go on only under its own tenant's policy, which the data folder does not hold.
async fn refuse_if_another_tenant_is_meant(reader: &Host, own_name: &str, args: &RunsArgs) -> Result<()> {
    for other in reader.tenants().iter().filter(|tenant| tenant.name() != own_name) {
        let is_meant = match args.command.id() {
            // Asking for no entries of its history only tells whether the tenant has the run.
            Some(id) => other.steps(id, 0, 0).await.is_ok(),
            None => args.policy.is_none(),
        };
        if is_meant {
            let name = other.name();
            return Err(format!("this concerns tenant `{name}`; pass its policy, as in `--policy {name}.toml`").into());
        }
    }
    Ok(())
}

impl RunsCommand {
    fn only_reads(&self) -> bool {
        matches!(self, Self::List { .. } | Self::Show { .. } | Self::Replay(_))
    }

    fn id(&self) -> Option<&str> {
        match self {
            Self::List { .. } => None,
            Self::Replay(args) => Some(&args.id),
            Self::Cancel { id, .. } | Self::Resume { id, .. } | Self::Delete { id, .. } => id.as_deref(),
            Self::Show { id }
            | Self::Dismiss { id }
            | Self::Resolve { id, .. }
            | Self::Rerun { id }
            | Self::Signal { id, .. } => Some(id),
        }
    }
}

pub(crate) fn with_filters<'a>(request: ApiRequest<'a>, filters: &Filters) -> ApiRequest<'a> {
    request
        .query("status", filters.status.as_ref())
        .query("flow", filters.flow.as_ref())
        .query("step", filters.step.as_ref())
        .query("code", filters.code.as_ref())
        .query("key", filters.key.as_ref())
        .query("since", filters.since.as_ref())
        .labels(&filters.labels)
        .query("unsettled", filters.unsettled.then_some(true))
}

/// `list`, `show` or `replay`, over one tenant or several.
async fn read(tenants: &[Api], args: &RunsArgs, output: Output) -> Result<Exit> {
    match &args.command {
        RunsCommand::List { filters, limit, cursor } => {
            list(tenants, filters, *limit, cursor.as_deref(), output).await?
        }
        RunsCommand::Show { id } => {
            let (_, run) = find_run(tenants, id, args.wait.as_deref()).await?;
            output.result(&run, || show::run(&run));
        }
        RunsCommand::Replay(replay) => {
            let (api, run) = find_run(tenants, &replay.id, None).await?;
            return replay::run(api, run.into(), replay, output).await;
        }
        _ => unreachable!("the other commands change runs"),
    }
    Ok(Exit::Success)
}

/// Asks each tenant in turn. If none has the run, the last refusal is the result.
async fn find_run<'a>(tenants: &'a [Api], id: &str, wait: Option<&str>) -> Result<(&'a Api, Run)> {
    let mut refusal = Refusal::message("there is no such run");
    for api in tenants {
        match api.send(ApiRequest::new(Method::GET, &["runs", id]).query("wait", wait)).await {
            Ok(run) => return Ok((api, run)),
            Err(why) => refusal = why,
        }
    }
    Err(refusal)
}

/// Merges one page from each tenant into one page, newest first.
async fn list(tenants: &[Api], filters: &Filters, limit: u32, cursor: Option<&str>, output: Output) -> Result<()> {
    let mut runs = Vec::new();
    let mut has_more = false;
    let mut count = 0;
    let mut is_capped = false;
    for api in tenants {
        let request = ApiRequest::new(Method::GET, &["runs"]);
        let request = with_filters(request, filters).query("limit", Some(limit)).query("cursor", cursor);
        let page: RunPage = api.send(request).await?;
        has_more |= page.cursor.is_some();
        count += page.count;
        is_capped |= page.count_is_capped;
        runs.extend(page.runs);
    }
    // Ids sort by the time at which their runs started.
    runs.sort_by(|a, b| b.id.cmp(&a.id));
    let page_size = limit.clamp(1, MAX_PAGE_SIZE) as usize;
    has_more |= runs.len() > page_size;
    runs.truncate(page_size);

    let next_cursor = if has_more { runs.last().map(|run| &run.id) } else { None };
    let mut document = json!({ "runs": runs, "cursor": next_cursor, "count": count });
    if is_capped {
        document["countIsCapped"] = json!(true);
    }
    output.result(&document, || show::runs(&runs));
    if let Some(cursor) = next_cursor {
        let over = if is_capped { "More than " } else { "" };
        note(&format!("{over}{count} match. There are more: add `--cursor {cursor}`."));
    }
    Ok(())
}

/// With `progress`, this process drives the run, and so stays until that is at rest.
async fn operate(api: &Api, args: &RunsArgs, mut progress: Option<Progress>, output: Output) -> Result<Exit> {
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
        let resumed = resume_all(api, filters, *upgrade, *dry_run, args.idempotency_key.as_deref()).await?;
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
    let exit = show::print_outcome(&run, output);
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
        RunsCommand::Rerun { id } => post(id, "rerun"),
        RunsCommand::Resume { id: Some(id), upgrade, .. } => post(id, "resume").query("upgrade", Some(upgrade)),
        RunsCommand::Resolve { id, verdict, step, visit, item, compensation, attempt } => {
            let step_output = verdict.succeeded.as_deref().map(project::read_json).transpose()?;
            let mut fields = vec![
                ("verdict", verdict_name(verdict).into()),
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
        RunsCommand::Signal { id, name, payload, input, step, visit } => {
            let payload = project::read_json(payload.as_ref().unwrap_or(&input.text))?;
            ApiRequest::new(Method::POST, &["runs", id, "signals", name])
                .query("step", step.as_ref())
                .query("visit", *visit)
                .body(payload.to_string())
        }
        RunsCommand::List { .. }
        | RunsCommand::Show { .. }
        | RunsCommand::Replay(_)
        | RunsCommand::Delete { .. }
        | RunsCommand::Cancel { id: None, .. }
        | RunsCommand::Resume { id: None, .. } => {
            unreachable!("these do not answer with a run")
        }
    };
    Ok(request)
}

fn verdict_name(verdict: &Verdict) -> &'static str {
    if verdict.failed {
        "failed"
    } else if verdict.retry {
        "retry"
    } else {
        "succeeded"
    }
}

/// Resumes the runs that match, page by page.
async fn resume_all(api: &Api, filters: &Filters, upgrade: bool, dry_run: bool, key: Option<&str>) -> Result<Resumed> {
    let mut all = Resumed::default();
    let mut cursor = None;
    loop {
        let request = with_filters(ApiRequest::new(Method::POST, &["runs", "resume"]), filters)
            .query("cursor", cursor)
            .query("limit", Some(MAX_PAGE_SIZE))
            .idempotency_key(key.map(String::from))
            .body(json!({ "upgrade": upgrade, "dryRun": dry_run }).to_string());
        let page: Resumed = api.send(request).await?;
        all.resumed.extend(page.resumed);
        all.skipped.extend(page.skipped);
        all.upgrades.extend(page.upgrades);
        cursor = page.cursor;
        if cursor.is_none() {
            return Ok(all);
        }
    }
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
    for (id, why) in &resumed.skipped {
        text += &format!("\n{id} skipped: {why}");
    }
    text
}

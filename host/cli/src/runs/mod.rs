//! `stepbox runs`, on a server or in a data folder.

mod args;
mod bulk;
mod operations;
mod overview;
mod replay;

use axum::http::Method;
use serde_json::json;
use stepbox::{Host, Run, RunPage};

use self::args::RunsCommand;
pub(crate) use self::args::{Filters, RunsArgs, with_filters};
use self::operations::operate;
pub(crate) use self::replay::replayer;
use crate::api::{Api, ApiRequest, MAX_PAGE_SIZE};
use crate::local::{self, Purpose};
use crate::output::{Exit, Output, Refusal, Result, note};
use crate::progress::Progress;
use crate::project::{Project, TenantPolicy};
use crate::show;

pub(crate) async fn run(args: RunsArgs, output: Output) -> Result<Exit> {
    if args.server.is_chosen_over(args.data.as_deref()) {
        on_server(&args, output).await
    } else {
        in_data_folder(&args, output).await
    }
}

async fn on_server(args: &RunsArgs, output: Output) -> Result<Exit> {
    if let RunsCommand::Resume { from: Some(_), .. } = args.command {
        return Err(Refusal::message("`--from` is for a data folder; on a server, use `stepbox upload` first"));
    }
    let api = Api::remote_in_place_of_folder(&args.server, args.policy.as_deref())?;
    if args.command.only_reads() { read(&[api], args, output).await } else { operate(&api, args, None, output).await }
}

async fn in_data_folder(args: &RunsArgs, output: Output) -> Result<Exit> {
    let data = args.data_folder();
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

/// `list`, `show`, `overview` or `replay`, over one tenant or several.
async fn read(tenants: &[Api], args: &RunsArgs, output: Output) -> Result<Exit> {
    match &args.command {
        RunsCommand::List { filters, limit, cursor } => {
            list(tenants, filters, *limit, cursor.as_deref(), output).await?
        }
        RunsCommand::Show { id } => {
            let (api, run) = find_run(tenants, id, args.wait.as_deref()).await?;
            output.result(&run, || show::run(&run, &args.target_flags(api)));
        }
        RunsCommand::Overview { id } => {
            let (api, run) = find_run(tenants, id, args.wait.as_deref()).await?;
            let overview = api.send(ApiRequest::new(Method::GET, &["runs", id, "overview"])).await?;
            output.result(&overview, || overview::describe(&run, &overview));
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

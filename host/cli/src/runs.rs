//! `stepbox runs`, on a server or in a data folder.

use std::path::Path;

use axum::http::Method;
use serde_json::json;
use stepbox::{Resumed, Run, RunPage};

use crate::api::{Api, Call};
use crate::args::{DATA, Filters, RunsArgs, RunsCommand};
use crate::output::{Exit, Out, Refusal, Result, note};
use crate::progress::Progress;
use crate::project::{self, Project};
use crate::{local, show};

pub(crate) async fn run(args: RunsArgs, out: Out) -> Result<Exit> {
    if args.data.is_none() && (args.server.server.is_some() || args.server.token.is_some()) {
        if let RunsCommand::Resume { from: Some(_), .. } = args.command {
            return Err("`--from` is for a data folder; on a server, use `stepbox upload` first".to_owned().into());
        }
        let api = Api::remote(&args.server)?;
        return if args.command.only_reads() {
            read(&[api], &args, out).await
        } else {
            operate(&api, &args, None, out).await
        };
    }
    let data = args.data.as_deref().unwrap_or(Path::new(DATA));
    let (name, policy) = project::policy(args.policy.as_deref())?;
    // Reading needs no lock, so it works beside a server or a `run`.
    let reader = local::builder(data).read_only().tenant(&name, policy.clone()).build().await?;
    let tenants = reader.tenants().into_iter().filter(|tenant| args.policy.is_none() || tenant.name() == name);
    if args.command.only_reads() {
        return read(&tenants.map(|tenant| Api::local(&reader, tenant)).collect::<Vec<_>>(), &args, out).await;
    }
    for other in reader.tenants().iter().filter(|tenant| tenant.name() != name) {
        let owns = match args.command.id() {
            Some(id) => other.steps(id, 0, 0).await.is_ok(),
            None => args.policy.is_none(),
        };
        if owns {
            return Err(format!(
                "this concerns tenant `{0}`; pass its policy, as in `--policy {0}.toml`",
                other.name()
            )
            .into());
        }
    }
    local::with_host(local::builder(data), (name, policy), async |host, tenant| {
        if let RunsCommand::Resume { from: Some(flow), .. } = &args.command {
            local::install(&tenant, &Project::read(flow, Some(&tenant.policy()))?, false).await?;
        }
        operate(&Api::local(host, tenant.clone()), &args, Some(Progress::new(&tenant)), out).await
    })
    .await
}

impl RunsCommand {
    fn only_reads(&self) -> bool {
        matches!(self, Self::List { .. } | Self::Show { .. })
    }

    fn id(&self) -> Option<&str> {
        match self {
            Self::List { .. } => None,
            Self::Resume { id, .. } => id.as_deref(),
            Self::Show { id }
            | Self::Cancel { id }
            | Self::Resolve { id, .. }
            | Self::Rerun { id }
            | Self::Signal { id, .. } => Some(id),
        }
    }
}

fn filtered<'a>(call: Call<'a>, Filters { status, flow, step, code, key, since, unsettled }: &Filters) -> Call<'a> {
    let texts = [("status", status), ("flow", flow), ("step", step), ("code", code), ("key", key), ("since", since)];
    texts
        .into_iter()
        .fold(call, |call, (name, value)| call.query(name, value.as_ref()))
        .query("unsettled", unsettled.then_some(true))
}

/// `list` or `show`, over one tenant or several.
async fn read(tenants: &[Api], args: &RunsArgs, out: Out) -> Result<Exit> {
    let RunsCommand::List { filters, limit, cursor } = &args.command else {
        let mut found = Err(Refusal::from("there is no such run".to_owned()));
        for api in tenants {
            let call = Call::new(Method::GET, &["runs", args.command.id().unwrap_or_default()])
                .query("wait", args.wait.as_ref());
            found = if found.is_ok() { found } else { api.send::<Run>(call).await };
        }
        let run = found?;
        out.result(&run, || show::run(&run));
        return Ok(Exit::Success);
    };
    let (mut runs, mut more) = (Vec::new(), false);
    for api in tenants {
        let page: RunPage = api
            .send(
                filtered(Call::new(Method::GET, &["runs"]), filters)
                    .query("limit", Some(limit))
                    .query("cursor", cursor.as_ref()),
            )
            .await?;
        more |= page.cursor.is_some();
        runs.extend(page.runs);
    }
    runs.sort_by(|a, b| b.id.cmp(&a.id));
    let limit = (*limit).clamp(1, 1000) as usize;
    more |= runs.len() > limit;
    runs.truncate(limit);
    let cursor = runs.last().filter(|_| more).map(|run| &run.id);
    out.result(&json!({ "runs": runs, "cursor": cursor }), || show::runs(&runs));
    cursor.into_iter().for_each(|cursor| note(&format!("There are more: add `--cursor {cursor}`.")));
    Ok(Exit::Success)
}

/// With `progress`, this process drives the run, and so stays until that is at rest.
async fn operate(api: &Api, args: &RunsArgs, mut progress: Option<Progress>, out: Out) -> Result<Exit> {
    let id = args.command.id().unwrap_or_default();
    let post = |action| Call::new(Method::POST, &["runs", id, action]);
    let call = match &args.command {
        RunsCommand::Resume { id: None, upgrade, dry_run, filters, .. } => {
            let done = resume_all(api, filters, *upgrade, *dry_run).await?;
            let mut exit = Exit::Success;
            for id in done.resumed.iter().filter(|_| !dry_run) {
                if let Some(progress) = &mut progress {
                    exit = exit.max(progress.follow(id).await?.status.into());
                }
            }
            let skipped: String = done.skipped.iter().map(|(id, why)| format!("\n{id} skipped: {why}")).collect();
            out.result(&done, || {
                format!(
                    "{} {}: {}{skipped}",
                    if *dry_run { "Would resume" } else { "Resumed" },
                    done.resumed.len(),
                    done.resumed.join(" ")
                )
            });
            return Ok(exit);
        }
        RunsCommand::Resume { upgrade, .. } => post("resume").query("upgrade", Some(upgrade)),
        RunsCommand::Resolve { verdict, step, .. } => {
            let word = if verdict.failed {
                "failed"
            } else if verdict.retry {
                "retry"
            } else {
                "succeeded"
            };
            let output = verdict.succeeded.as_deref().map(project::json).transpose()?;
            post("resolve").body(json!({ "verdict": word, "output": output, "step": step }).to_string())
        }
        RunsCommand::Signal { name, payload, input, .. } => Call::new(Method::POST, &["runs", id, "signals", name])
            .body(project::json(payload.as_ref().unwrap_or(&input.text))?.to_string()),
        RunsCommand::Rerun { .. } => post("rerun"),
        RunsCommand::Cancel { .. } => post("cancel"),
        RunsCommand::List { .. } | RunsCommand::Show { .. } => unreachable!("these only read"),
    };
    let mut run: Run = api.send(call.query("wait", args.wait.as_ref())).await?;
    if let Some(progress) = &mut progress {
        run = progress.follow(&run.id).await?;
    }
    let exit = show::ending(&run, out);
    let as_asked = matches!(args.command, RunsCommand::Cancel { .. }) && run.status == stepbox::RunStatus::Cancelled;
    Ok(if as_asked || (progress.is_none() && args.wait.is_none()) { Exit::Success } else { exit })
}

async fn resume_all(api: &Api, filters: &Filters, upgrade: bool, dry_run: bool) -> Result<Resumed> {
    let mut all = Resumed::default();
    loop {
        let call = filtered(Call::new(Method::POST, &["runs", "resume"]), filters)
            .query("cursor", all.cursor.take())
            .query("limit", Some(1000));
        let page: Resumed = api.send(call.body(json!({ "upgrade": upgrade, "dryRun": dry_run }).to_string())).await?;
        all.resumed.extend(page.resumed);
        all.skipped.extend(page.skipped);
        all.cursor = page.cursor;
        if all.cursor.is_none() {
            return Ok(all);
        }
    }
}

//! `run`, `call`, `backup` and `migrate`: commands that are their own host.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::json;
use stepbox::{Host, HostBuilder, Pin, Policy, RunStatus, StartOptions, Tenant};
use stepbox_core::check::component_problems;
use stepbox_core::diagnostic::{Code, diagnostic};
use stepbox_core::text::is_name;
use stepbox_core::value::conform;
use stepbox_sandbox::Interfaces;
use stepbox_store::{Database, Store};

use crate::args::{CallArgs, DATA, RunArgs};
use crate::output::{Exit, Out, Refusal, Result, draw, note, pretty};
use crate::progress::{Progress, spinner};
use crate::project::{self, Project};
use crate::show;

/// Names a folder of native code to share between data folders.
const CACHE: &str = "STEPBOX_CACHE";

pub(crate) fn builder(data: &Path) -> HostBuilder {
    let builder = Host::builder().data_dir(data);
    std::env::var_os(CACHE).into_iter().fold(builder, HostBuilder::artifact_dir)
}

/// Runs `work` for one tenant of a host that then shuts down. Ctrl-C shuts it down early.
pub(crate) async fn with_host(
    builder: HostBuilder,
    (name, policy): (String, Policy),
    work: impl AsyncFnOnce(&Host, Tenant) -> Result<Exit>,
) -> Result<Exit> {
    let host = builder.on_demand().tenant(&name, policy).build().await?;
    let done = tokio::select! {
        done = work(&host, host.tenant(&name)?) => done,
        () = crate::serve::told_to_stop() => {
            note("Stopping once any outside write has finished. The same command with the same `--key` continues a run that has one.");
            Ok(Exit::Unfinished)
        }
    };
    host.shutdown().await;
    done
}

/// Uploads the components of `project` and of its children, and with `deploy` also deploys each flow.
pub(crate) async fn install(tenant: &Tenant, project: &Rc<Project>, deploy: bool) -> Result<()> {
    let mut deployed = HashMap::<PathBuf, (String, u32)>::new();
    for flow in project.flows() {
        let mut pins = Vec::new();
        for (name, path, bytes) in &flow.components {
            let _spinner = spinner(format!("compiling {name}"));
            let uploaded =
                tenant.upload(name, bytes.clone()?).await.map_err(|why| Refusal::from(why).in_file(path, ""))?;
            pins.push(Pin::Component(name.clone(), uploaded.digest));
        }
        if deploy {
            for (name, child) in &flow.children {
                pins.extend(
                    deployed
                        .get(&child.clone()?.path)
                        .map(|(child, version)| Pin::Flow(name.clone(), child.clone(), *version)),
                );
            }
            let info = tenant
                .deploy_pinned(&flow.text, &pins)
                .await
                .map_err(|why| Refusal::from(why).in_file(&flow.path, &flow.text))?;
            deployed.insert(flow.path.clone(), (info.deployed.name, info.deployed.version));
        }
    }
    Ok(())
}

pub(crate) async fn run(args: RunArgs, out: Out) -> Result<Exit> {
    let (tenant, input) = (project::policy(args.policy.as_deref())?, project::json(&args.input.text)?);
    let project = Project::read(&args.flow, Some(&tenant.1))?;
    let (flow, warnings) = project.check(Some(&tenant.1), &Interfaces::default())?;
    draw(&warnings);
    // The host would refuse it too, but only after compiling.
    stepbox_core::check::input(&flow, input.clone())?;
    let options =
        args.fail.into_iter().fold(StartOptions::default(), |options, (step, class)| options.fail(step, class));
    let options = args.key.into_iter().fold(options, StartOptions::key);
    with_host(builder(&args.data), tenant, async |_, tenant| {
        install(&tenant, &project, true).await?;
        let mut progress = Progress::new(&tenant);
        let handle = tenant.start_with(&flow.name, input, options).await?;
        Ok(show::ending(&progress.follow(handle.id()).await?, out))
    })
    .await
}

/// A call is a run of a one-step flow, so it meets the same checks and limits.
pub(crate) async fn call(args: CallArgs, out: Out) -> Result<Exit> {
    let (tenant, input) = (project::policy(args.policy.as_deref())?, project::json(&args.input.text)?);
    let bytes = project::read_component(&args.component, Some(tenant.1.rules().limits.component))?;
    let signature = project::inspect(&args.component, &bytes, &Interfaces::default())?;
    let name = Some(project::stem(&args.component)).filter(|stem| is_name(stem)).unwrap_or("component".into());
    let problems = component_problems(&name, &signature, Some(tenant.1.rules()));
    if !problems.is_empty() {
        return Err(Refusal::of(problems));
    }
    let function = signature.function(&args.function);
    let function = function
        .map_err(|(problem, help)| diagnostic(Code::UnknownFunction, format!("component `{name}` {problem}"), help))?;
    let input = conform(input, &function.input).map_err(|why| {
        diagnostic(
            Code::TypeMismatch,
            format!("the input does not fit `{}`: {why}", function.name),
            format!("give its arguments by name: `{}`", function.input),
        )
    })?;
    // As a fan-out of one, it cannot add steps.
    let step = json!({ "id": "call", "uses": format!("{name}.{}", args.function), "with": "{input}", "forEach": [0], "onError": "end" });
    let flow = json!({ "name": "call", "components": { &name: "" }, "steps": [step] });

    let scratch = tempfile::tempdir()?;
    let builder = match &args.data {
        Some(data) => builder(data),
        None => builder(scratch.path())
            .artifact_dir(std::env::var_os(CACHE).map_or(Path::new(DATA).join("artifacts"), PathBuf::from)),
    };
    with_host(builder, tenant, async |_, tenant| {
        let compiling = spinner(format!("compiling {name}"));
        tenant.upload(&name, bytes).await?;
        drop(compiling);
        tenant.deploy(&flow.to_string()).await?;
        let run = tenant.start("call", &input).await?.finished().await?;
        run.steps
            .iter()
            .flat_map(|visit| &visit.attempts)
            .filter(|attempt| !attempt.log.is_empty())
            .for_each(|attempt| note(&attempt.log));
        match (&run.error, run.status) {
            (None, RunStatus::Completed) => {
                let output = run.steps.first().and_then(|visit| visit.output.as_ref());
                out.result(&output, || pretty(&output));
                return Ok(Exit::Success);
            }
            (Some(error), _) if !out.json => note(&format!("error: {error}")),
            (error, _) => out.result(&json!({ "error": error }), String::new),
        }
        Ok(Exit::Failed)
    })
    .await
}

pub(crate) async fn backup(data: PathBuf, file: PathBuf, out: Out) -> Result<Exit> {
    builder(&data).read_only().build().await?.backup(&file).await?;
    out.result(&json!({ "file": file }), || {
        format!("Wrote `{}`. To restore it, copy it to `stepbox.db` in an empty data folder.", file.display())
    });
    Ok(Exit::Success)
}

pub(crate) async fn migrate(data: &Path, url: String, out: Out) -> Result<Exit> {
    let database = Database { url, lease: std::time::Duration::from_secs(60), tls: stepbox_sandbox::client_config };
    let runs = Store::migrate(data, &database).await.map_err(|why| why.to_string())?;
    out.result(&json!({ "runs": runs }), || {
        format!("Copied the store, with its {runs} runs. Serve with `--database` from now on: a host on `{}` would repeat their work.", data.display())
    });
    Ok(Exit::Success)
}

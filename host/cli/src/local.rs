//! `run`, `call`, `backup` and `migrate`: commands that are their own host.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::{Value, json};
use stepbox::{FlowVersion, Host, HostBuilder, Pin, Run, RunStatus, StartOptions, Tenant};
use stepbox_core::check::component_problems;
use stepbox_core::diagnostic::{Code, diagnostic};
use stepbox_core::history::output_of;
use stepbox_core::json::Json;
use stepbox_core::signature::{Function, Signature};
use stepbox_core::text::is_name;
use stepbox_core::types::Type;
use stepbox_core::value::conform;
use stepbox_store::Database;

use crate::api::Api;
use crate::args::{CallArgs, DEFAULT_DATA_DIR, RunArgs};
use crate::given;
use crate::output::{Exit, Output, Refusal, Result, draw_diagnostics, note, pretty};
use crate::progress::{Progress, compiling};
use crate::project::{self, Inspector, Project, TenantPolicy};
use crate::watch::Watched;
use crate::{blobs, scripts, show};

/// The folder of native code: the one that the environment names for all data folders, or else one in `data`.
pub(crate) fn artifact_dir(data: &Path) -> PathBuf {
    std::env::var_os("STEPBOX_CACHE").map_or_else(|| data.join("artifacts"), PathBuf::from)
}

pub(crate) fn host_builder(data: &Path) -> HostBuilder {
    Host::builder()
        .data_dir(data)
        .artifact_dir(artifact_dir(data))
        .blobs(std::env::var("STEPBOX_BLOBS").unwrap_or_default())
}

/// Runs `work` for one tenant of a host that then shuts down. Ctrl-C shuts it down early.
pub(crate) async fn with_host(
    builder: HostBuilder,
    tenant: TenantPolicy,
    work: impl AsyncFnOnce(&Host, Tenant) -> Result<Exit>,
) -> Result<Exit> {
    let host =
        builder.on_demand().single_user(scripts::user_cache()).tenant(&tenant.name, tenant.policy).build().await?;
    let result = tokio::select! {
        result = work(&host, host.tenant(&tenant.name)?) => result,
        () = crate::serve::stop_signal() => {
            note("Stopping once any outside write has finished. The same command with the same `--key` continues a run that has one.");
            Ok(Exit::Unfinished)
        }
    };
    host.shutdown().await;
    result
}

/// What components are uploaded for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Deploy,
    /// Any flow that uses their names may be upgraded to them.
    Plain,
}

/// Uploads the components of one flow, but not of its children, and returns their pins.
pub(crate) async fn upload_components(tenant: &Tenant, flow: &Project, purpose: Purpose) -> Result<Vec<Pin>> {
    let mut pins = Vec::new();
    for component in &flow.components {
        let bytes = component.bytes.clone()?;
        let _progress = compiling(&component.name, bytes.len());
        let uploaded = match purpose {
            Purpose::Deploy => tenant.upload_for_deploy(&component.name, bytes).await,
            Purpose::Plain => tenant.upload(&component.name, bytes).await,
        };
        let uploaded = uploaded.map_err(|why| Refusal::from(why).in_file(&component.path, ""))?;
        pins.push(Pin::Component(component.name.clone(), uploaded.digest));
    }
    Ok(pins)
}

/// Deploys `project` and its children, each with its components pinned.
pub(crate) async fn deploy(tenant: &Tenant, project: &Rc<Project>) -> Result<()> {
    let mut deployed = HashMap::<PathBuf, FlowVersion>::new();
    for flow in project.flows() {
        let mut pins = upload_components(tenant, &flow, Purpose::Deploy).await?;
        for child in &flow.children {
            if let Some(version) = deployed.get(&child.project.clone()?.path) {
                pins.push(Pin::Flow(child.name.clone(), version.name.clone(), version.version));
            }
        }
        let info = tenant.deploy_pinned(&flow.text, &pins).await;
        let info = info.map_err(|why| Refusal::from(why).in_file(&flow.path, &flow.text))?;
        deployed.insert(flow.path.clone(), info.deployed);
    }
    Ok(())
}

/// Adds the files that it reads to `seen`.
pub(crate) async fn run(args: &RunArgs, seen: &mut Watched, output: Output) -> Result<Exit> {
    seen.add(&args.flow);
    for file in args.policy.as_deref().into_iter().chain(args.input.text.strip_prefix('@').map(Path::new)) {
        seen.add(file);
    }
    let tenant = TenantPolicy::read(args.policy.as_deref())?;
    let input = project::read_json(&args.input.text)?;
    let project = Project::read_and_watch(&args.flow, Some(&tenant.policy), seen)?;
    let mut inspector = Inspector::for_local_host(&artifact_dir(&args.data));
    let (flow, warnings) = project.check(Some(&tenant.policy), &mut inspector)?;
    draw_diagnostics(&warnings);
    let plugins = args.plugins.check(&flow, &mut inspector, seen)?;
    // The host would refuse a wrong input too, but only after compiling.
    stepbox_core::check::input(&flow, &blobs::with_stand_ins(&input, &args.files)?)?;

    let mut options = StartOptions::default();
    for (step, class) in &args.fail {
        options = options.fail(step, *class);
    }
    for (name, value) in &args.labels.pairs {
        options = options.label(name, value);
    }
    if let Some(key) = &args.key {
        options = options.key(key);
    }
    with_host(host_builder(&args.data), tenant, async |host, tenant| {
        deploy(&tenant, &project).await?;
        given::give(&tenant, plugins).await?;
        let input = blobs::with_uploads(&Api::local(host, tenant.clone()), &input, &args.files).await?;
        let mut progress = Progress::new(&tenant);
        let handle = tenant.start_exact(&flow.name, &input.to_string(), options).await?;
        let run = progress.follow(handle.id()).await?;
        Ok(show::print_outcome(&run, output))
    })
    .await
}

/// A call is a run of a one-step flow, so it meets the same checks and limits.
pub(crate) async fn call(args: CallArgs, output: Output) -> Result<Exit> {
    let tenant = TenantPolicy::read(args.policy.as_deref())?;
    let input = project::read_json(&args.input.text)?;
    let rules = tenant.policy.rules();
    let bytes = project::read_component(&args.component, Some(rules.limits.component), &mut Watched::default())?;
    // Without `--data` the store is thrown away, but the native code is worth keeping.
    let artifacts = artifact_dir(args.data.as_deref().unwrap_or(Path::new(DEFAULT_DATA_DIR)));
    let signature = Inspector::for_local_host(&artifacts).signature(&args.component, &bytes)?;
    let stem = project::stem(&args.component);
    let name = if is_name(&stem) { stem } else { "component".to_owned() };
    let problems = component_problems(&name, &signature, Some(rules));
    if !problems.is_empty() {
        return Err(Refusal::diagnostics(problems));
    }
    let function = find_function(&name, &signature, &args.function)?;
    check_arguments(function, &blobs::with_stand_ins(&input, &args.files)?)?;

    let scratch = tempfile::tempdir()?;
    let builder = args.data.as_deref().map_or_else(|| Host::builder().data_dir(scratch.path()), host_builder);
    with_host(builder.artifact_dir(artifacts), tenant, async |host, tenant| {
        let progress = compiling(&name, bytes.len());
        tenant.upload_for_deploy(&name, bytes).await?;
        drop(progress);
        tenant.deploy(&one_step_flow(&name, &args.function, &function.input)).await?;
        let input = blobs::with_uploads(&Api::local(host, tenant.clone()), &input, &args.files).await?;
        let input = check_arguments(function, &input)?;
        let run = tenant.start("call", &input).await?.finished().await?;
        // The trace of a built component is mostly of its runtime.
        let trace = run.error.as_ref().and_then(|error| error.detail.as_ref()).filter(|_| signature.engine.is_some());
        if let Some(trace) = trace.filter(|_| !output.json) {
            note(trace);
        }
        if function.output.has_blob() && args.data.is_none() && !output.json {
            note("Without `--data`, the blobs that it returns are thrown away.");
        }
        Ok(print_call_outcome(&run, output))
    })
    .await
}

fn find_function<'a>(component: &str, signature: &'a Signature, function: &str) -> Result<&'a Function> {
    let function = signature.function(function).map_err(|(problem, help)| {
        diagnostic(Code::UnknownFunction, format!("component `{component}` {problem}"), help)
    })?;
    Ok(function)
}

/// `input` as the arguments of `function`, if it fits them.
fn check_arguments(function: &Function, input: &Json) -> Result<Json> {
    let arguments = conform(input, &function.input).map_err(|why| {
        diagnostic(
            Code::TypeMismatch,
            format!("the input does not fit `{}`: {why}", function.name),
            format!("give its arguments by name: `{}`", function.input),
        )
    })?;
    Ok(arguments)
}

/// The text of a flow named `call`, which passes its input to one function.
fn one_step_flow(component: &str, function: &str, input: &Type) -> String {
    let step = json!({
        "id": "call",
        "uses": format!("{component}.{function}"),
        "with": "{input}",
        // An item of a fan-out cannot add steps to its run.
        "forEach": [0],
        "onError": "end",
    });
    let mut flow = json!({ "name": "call", "components": { component: "" }, "steps": [step] });
    if input.has_blob() {
        flow["format"] = json!(2);
        flow["input"] = declared_type(input);
    }
    flow.to_string()
}

/// A type as a flow writes it, with `json` for all but the way to its blobs.
fn declared_type(ty: &Type) -> Value {
    match ty {
        _ if !ty.has_blob() => json!("json"),
        Type::Record(fields) => fields.iter().map(|(name, ty)| (name, declared_type(ty))).collect(),
        Type::List(item) => json!([declared_type(item)]),
        // A flow has no way to write an option of a record.
        Type::Option(inner) if matches!(**inner, Type::Record(_)) => declared_type(inner),
        ty => json!(ty.to_string()),
    }
}

fn print_call_outcome(run: &Run, output: Output) -> Exit {
    for attempt in run.steps.iter().flat_map(|visit| &visit.attempts) {
        if !attempt.log.is_empty() {
            note(&attempt.log);
        }
    }
    if run.error.is_none() && run.status == RunStatus::Completed {
        let value = run.steps.first().and_then(output_of);
        output.result(&value, || pretty(&value));
        return Exit::Success;
    }
    match &run.error {
        Some(error) if !output.json => note(&format!("error: {error}")),
        error => output.result(&json!({ "error": error }), String::new),
    }
    Exit::Failed
}

pub(crate) async fn backup(data: PathBuf, blobs: Option<String>, file: PathBuf, output: Output) -> Result<Exit> {
    let host = host_builder(&data).blobs(blobs.unwrap_or_default()).read_only().build().await?;
    host.backup(&file).await?;
    output.result(&json!({ "file": file }), || {
        format!("Wrote `{}`. To restore it, copy it to `stepbox.db` in an empty data folder.", file.display())
    });
    Ok(Exit::Success)
}

pub(crate) async fn migrate(data: &Path, url: String, blobs: Option<&str>, output: Output) -> Result<Exit> {
    let database = Database { url, lease: std::time::Duration::from_secs(60) };
    let runs = stepbox_store::migrate(data, &database, blobs).await.map_err(Refusal::message)?;
    if blobs.is_none() && data.join("blobs").exists() {
        note(&format!(
            "Its blobs stay in `{0}`. Every host needs `--blobs {0}`, or a copy of that folder in S3.",
            data.join("blobs").display()
        ));
    }
    output.result(&json!({ "runs": runs }), || {
        format!("Copied the store, with its {runs} runs. Serve with `--database` from now on: a host on `{}` would repeat their work.", data.display())
    });
    Ok(Exit::Success)
}

//! `stepbox call`.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Value, json};
use stepbox::{Host, Run, RunStatus};
use stepbox_core::check::component_problems;
use stepbox_core::diagnostic::{Code, diagnostic};
use stepbox_core::history::output_of;
use stepbox_core::json::Json;
use stepbox_core::signature::{Function, Signature};
use stepbox_core::text::is_name;
use stepbox_core::types::Type;
use stepbox_core::value::conform;

use super::{artifact_dir, host_builder, with_host};
use crate::api::Api;
use crate::args::{DEFAULT_DATA_DIR, Input};
use crate::blobs::{self, Files};
use crate::output::{Exit, Output, Refusal, Result, note, pretty};
use crate::progress::compiling;
use crate::project::{self, Inspector, TenantPolicy};
use crate::watch::Watched;

#[derive(Args)]
pub(crate) struct CallArgs {
    component: PathBuf,
    function: String,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    files: Files,
    /// The tenant's policy [default: grants kv-read, kv-write and stages]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Use this data folder's keys [default: an empty store that is thrown away]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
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
    let draft = blobs::with_stand_ins(&input, &args.files)?;
    check_arguments(function, &draft).map_err(|why| blobs::blame_files(why, &args.files))?;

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

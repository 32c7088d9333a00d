//! `upload`, `deploy`, `schedules` and `start`, against a server.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::Method;
use clap::Args;
use futures_util::stream;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Deserialize;
use serde_json::{Value, json};
use stepbox::{FlowInfo, FlowVersion, Run};
use stepbox_store::ExpectedVersion;

use crate::api::{Api, ApiRequest, read_json};
use crate::args::{IfVersion, Input, Labels, Server};
use crate::blobs::Files;
use crate::hints::TargetFlags;
use crate::local::Purpose;
use crate::output::{Exit, Output, Refusal, Result, draw_diagnostics, locate, note};
use crate::project::{self, Project};
use crate::watch::Watched;
use crate::{blobs, show};

const UPLOAD_CHUNK_SIZE: usize = 64 << 10;

#[derive(Args)]
pub(crate) struct StartArgs {
    /// The name of a deployed flow
    flow: String,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    files: Files,
    /// The same key again gives the same run
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    labels: Labels,
    /// Put the run off until this time, or for this long
    #[arg(long, value_name = "TIME|DURATION")]
    at: Option<String>,
    /// Wait this long for the run to end or park
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "5m")]
    wait: Option<String>,
    #[command(flatten)]
    if_version: IfVersion,
    #[command(flatten)]
    server: Server,
}

/// Uploads a component behind a progress bar, and returns what the server says of it.
async fn upload_component(
    api: &Api,
    name: &str,
    path: &Path,
    bytes: Vec<u8>,
    purpose: Purpose,
    if_version: IfVersion,
) -> Result<Value> {
    let style = ProgressStyle::with_template("{spinner} {prefix} {bar:30} {bytes}/{total_bytes} {msg}")
        .map_err(Refusal::message)?;
    let bar = ProgressBar::new(bytes.len() as u64)
        .with_style(style)
        .with_prefix(name.to_owned())
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    let for_deploy = matches!(purpose, Purpose::Deploy).then_some(true);
    let request = ApiRequest::new(Method::PUT, &["components", name])
        .query("forDeploy", for_deploy)
        .if_version(if_version)
        .body(body_with_progress(bytes.into(), bar.clone()));
    api.send(request).await.map_err(|why| why.in_file(path, ""))
}

/// A body that moves `bar` on as it is sent.
fn body_with_progress(bytes: Bytes, bar: ProgressBar) -> reqwest::Body {
    let chunks = (0..bytes.len()).step_by(UPLOAD_CHUNK_SIZE).map(move |start| {
        let end = bytes.len().min(start + UPLOAD_CHUNK_SIZE);
        bar.set_position(end as u64);
        bar.set_message(if end == bytes.len() { "compiling" } else { "sending" });
        Ok::<_, std::io::Error>(bytes.slice(start..end))
    });
    reqwest::Body::wrap_stream(stream::iter(chunks))
}

fn describe_upload(name: &str, details: &Value) -> String {
    let field = |key: &str| stepbox_core::value::print(&stepbox_core::json::Json::from(&details[key]));
    format!("Uploaded `{name}` as version {}, of class `{}`: {}", field("version"), field("class"), field("digest"))
}

pub(crate) async fn upload(
    path: &Path,
    name: Option<String>,
    if_version: IfVersion,
    server: &Server,
    output: Output,
) -> Result<Exit> {
    let name = name.unwrap_or_else(|| project::stem(path));
    let api = Api::remote(server)?;
    let bytes = project::read_component(path, None, &mut Watched::default())?;
    let details = upload_component(&api, &name, path, bytes, Purpose::Plain, if_version).await?;
    output.result(&details, || describe_upload(&name, &details));
    Ok(Exit::Success)
}

pub(crate) async fn deploy(path: &Path, if_version: IfVersion, server: &Server, output: Output) -> Result<Exit> {
    let api = Api::remote(server)?;
    let project = Project::read(path, None)?;
    let flows = project.flows();
    // Nothing is sent unless every file can be read.
    if let Some(why) = flows.iter().find_map(|flow| flow.first_unreadable_file()) {
        return Err(why.clone().into());
    }
    if let (Some(name), Some(expected)) = (&project.name, if_version.newest) {
        refuse_unless_newest(&api, name, expected).await?;
    }
    let mut deployed = HashMap::new();
    for flow in &flows {
        let if_version = if flow.path == project.path { if_version } else { IfVersion::ANY };
        let info = deploy_flow(&api, flow, if_version, &deployed).await?;
        draw_diagnostics(&locate(info.diagnostics.clone(), &flow.path, &flow.text));
        deployed.insert(flow.path.clone(), info);
    }
    let info = &deployed[&project.path];
    output.result(info, || {
        let schedules = show::schedules(&info.schedules);
        format!("Deployed `{}` as version {}.\n{schedules}", info.deployed.name, info.deployed.version)
    });
    Ok(Exit::Success)
}

/// The server checks this too, but only after the flow's components and children have been replaced.
async fn refuse_unless_newest(api: &Api, name: &str, expected: u32) -> Result<()> {
    #[derive(Deserialize)]
    struct FlowList {
        flows: Vec<FlowVersion>,
    }

    let all: FlowList = api.send(ApiRequest::new(Method::GET, &["flows"])).await?;
    let newest = all.flows.iter().filter(|flow| flow.name == name).map(|flow| flow.version).max();
    ExpectedVersion(Some(expected)).check(name, newest).map_err(Refusal::message)
}

/// Uploads one flow's components, and deploys it with those and its children pinned. The children are in `deployed`.
async fn deploy_flow(
    api: &Api,
    flow: &Project,
    if_version: IfVersion,
    deployed: &HashMap<PathBuf, FlowInfo>,
) -> Result<FlowInfo> {
    // Without a name the checker refuses it, wherever it is sent.
    let name = flow.name.as_deref().unwrap_or("unnamed");
    let mut request = ApiRequest::new(Method::PUT, &["flows", name]).if_version(if_version).body(flow.text.clone());
    for component in &flow.components {
        let bytes = component.bytes.clone()?;
        let details =
            upload_component(api, &component.name, &component.path, bytes, Purpose::Deploy, IfVersion::ANY).await?;
        note(&describe_upload(&component.name, &details));
        let pin = details["digest"].as_str().map(|digest| format!("{}={digest}", component.name));
        request = request.query("pin", pin);
    }
    for child in &flow.children {
        let info = deployed.get(&child.project.clone()?.path);
        let pin = info.map(|info| format!("{}={}@{}", child.name, info.deployed.name, info.deployed.version));
        request = request.query("pin", pin);
    }
    api.send(request).await.map_err(|why| why.in_file(&flow.path, &flow.text))
}

pub(crate) async fn schedules(flow: &str, server: &Server, output: Output) -> Result<Exit> {
    let info: FlowInfo = Api::remote(server)?.send(ApiRequest::new(Method::GET, &["flows", flow])).await?;
    output.result(&json!({ "schedules": info.schedules }), || {
        if info.schedules.is_empty() {
            format!("Flow `{flow}` has no schedule of its own. `stepbox schedule list` shows the stored ones.")
        } else {
            show::schedules(&info.schedules)
        }
    });
    Ok(Exit::Success)
}

pub(crate) async fn start(args: StartArgs, output: Output) -> Result<Exit> {
    let input = project::read_json(&args.input.text)?;
    let api = Api::remote(&args.server)?;
    let input = blobs::with_uploads(&api, &input, &args.files).await?;
    let request = ApiRequest::new(Method::POST, &["flows", &args.flow, "runs"])
        .query("wait", args.wait.as_ref())
        .query("at", args.at.as_ref())
        .if_version(args.if_version)
        .labels(&args.labels.pairs)
        .idempotency_key(args.key)
        .body(input.to_string());
    let response = api.open(request).await.map_err(|why| blobs::blame_files(why, &args.files))?;
    if response.headers().contains_key("stepbox-existing-run") {
        note("No new run was started: this start was a repeat, or was debounced or skipped.");
    }
    let run: Run = read_json(response).await?;
    if args.wait.is_some() {
        return Ok(show::print_outcome(&run, &TargetFlags::of_server(&args.server), output));
    }
    output.result(&run, || run.id.clone());
    Ok(Exit::Success)
}

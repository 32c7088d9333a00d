//! `upload`, `deploy` and `start`, against a server.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::Method;
use futures_util::stream;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;
use stepbox::{FlowInfo, Run};

use crate::api::{Api, Call};
use crate::args::{Server, StartArgs};
use crate::output::{Exit, Out, Result, draw, locate, note};
use crate::project::{self, Project};
use crate::show;

/// Returns what the server says of the component.
async fn send(api: &Api, name: &str, path: &Path, bytes: Vec<u8>) -> Result<Value> {
    let style = ProgressStyle::with_template("{spinner} {prefix} {bar:30} {bytes}/{total_bytes} {msg}")
        .map_err(|why| why.to_string())?;
    let bar = ProgressBar::new(bytes.len() as u64)
        .with_style(style)
        .with_prefix(name.to_owned())
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    let (bytes, moving) = (Bytes::from(bytes), bar.clone());
    let chunks = (0..bytes.len()).step_by(64 << 10).map(move |from| {
        let to = bytes.len().min(from + (64 << 10));
        moving.set_position(to as u64);
        moving.set_message(if to == bytes.len() { "compiling" } else { "sending" });
        Ok::<_, std::io::Error>(bytes.slice(from..to))
    });
    let call = Call::new(Method::PUT, &["components", name]).body(reqwest::Body::wrap_stream(stream::iter(chunks)));
    api.send(call).await.map_err(|why| why.in_file(path, ""))
}

fn uploaded(name: &str, details: &Value) -> String {
    let text = |key: &str| stepbox_core::value::print(&details[key]);
    format!("Uploaded `{name}` as version {}, of class `{}`: {}", text("version"), text("class"), text("digest"))
}

pub(crate) async fn upload(path: &Path, name: Option<String>, server: &Server, out: Out) -> Result<Exit> {
    let name = name.unwrap_or_else(|| project::stem(path));
    let details = send(&Api::remote(server)?, &name, path, project::read_component(path, None)?).await?;
    out.result(&details, || uploaded(&name, &details));
    Ok(Exit::Success)
}

pub(crate) async fn deploy(path: &Path, server: &Server, out: Out) -> Result<Exit> {
    let (api, project) = (Api::remote(server)?, Project::read(path, None)?);
    let flows = project.flows();
    for flow in &flows {
        let missing = flow.components.iter().filter_map(|(.., bytes)| bytes.as_ref().err());
        if let Some(why) = missing.chain(flow.children.iter().filter_map(|(_, child)| child.as_ref().err())).next() {
            return Err(why.clone().into());
        }
    }
    let mut deployed = HashMap::<PathBuf, FlowInfo>::new();
    for flow in &flows {
        // Without a name the checker refuses it, wherever it is sent.
        let mut call =
            Call::new(Method::PUT, &["flows", flow.name.as_deref().unwrap_or("unnamed")]).body(flow.text.clone());
        for (name, path, bytes) in &flow.components {
            let details = send(&api, name, path, bytes.clone()?).await?;
            note(&uploaded(name, &details));
            call = call.query("pin", details["digest"].as_str().map(|digest| format!("{name}={digest}")));
        }
        for (name, child) in &flow.children {
            call = call.query(
                "pin",
                deployed
                    .get(&child.clone()?.path)
                    .map(|child| format!("{name}={}@{}", child.deployed.name, child.deployed.version)),
            );
        }
        let info: FlowInfo = api.send(call).await.map_err(|why| why.in_file(&flow.path, &flow.text))?;
        draw(&locate(info.diagnostics.clone(), &flow.path, &flow.text));
        deployed.insert(flow.path.clone(), info);
    }
    let info = &deployed[&project.path];
    out.result(info, || format!("Deployed `{}` as version {}.", info.deployed.name, info.deployed.version));
    Ok(Exit::Success)
}

pub(crate) async fn start(args: StartArgs, out: Out) -> Result<Exit> {
    let mut call = Call::new(Method::POST, &["flows", &args.flow, "runs"])
        .query("wait", args.wait.as_ref())
        .body(project::json(&args.input.text)?.to_string());
    call.key = args.key;
    let run: Run = Api::remote(&args.server)?.send(call).await?;
    if args.wait.is_some() {
        return Ok(show::ending(&run, out));
    }
    out.result(&run, || run.id.clone());
    Ok(Exit::Success)
}

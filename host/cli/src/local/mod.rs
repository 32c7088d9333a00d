//! The commands that are their own host, and how they start one and deploy to it.

pub(crate) mod call;
pub(crate) mod copy;
pub(crate) mod run;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use stepbox::{FlowVersion, Host, HostBuilder, Pin, Tenant};

use crate::output::{Exit, Refusal, Result, note};
use crate::progress::compiling;
use crate::project::{Project, TenantPolicy};
use crate::scripts;
use crate::signals::stop_signal;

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
    let builder = builder.on_demand().single_user(scripts::user_cache()).tenant(&tenant.name, tenant.policy);
    let host = builder.build().await.map_err(advise_on_owned_folder)?;
    let result = tokio::select! {
        result = work(&host, host.tenant(&tenant.name)?) => result,
        () = stop_signal() => {
            note(
                "Stopping once any outside write has finished. \
                 The same command with the same `--key` continues a run that has one."
            );
            Ok(Exit::Unfinished)
        }
    };
    host.shutdown().await;
    result
}

fn advise_on_owned_folder(error: stepbox::Error) -> Refusal {
    match error {
        stepbox::Error::Setup(message) if message.contains("another Stepbox process") => Refusal::Message(format!(
            "{message}. If that is a server, go through it: `stepbox deploy` and `stepbox start` run a flow there, and \
             other commands take `--server`. Or give `--data DIR` to work in another folder."
        )),
        other => other.into(),
    }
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

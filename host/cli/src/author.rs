//! `check`, `inspect` and `explain`: commands that need no data folder and call no function.

use std::path::Path;

use jiff::Timestamp;
use serde_json::json;
use stepbox::{ComponentInfo, Policy, Schedule};
use stepbox_core::check::component_problems;
use stepbox_core::diagnostic::Code;

use crate::given::GivenPlugins;
use crate::output::{Exit, Output, Refusal, Result, draw_diagnostics};
use crate::project::{self, Inspector, Project};
use crate::watch::Watched;
use crate::{args, show};

pub(crate) fn check(
    flow: &Path,
    policy: Option<&Path>,
    interfaces: &args::Interfaces,
    plugins: &GivenPlugins,
    output: Output,
) -> Result<Exit> {
    let policy = match policy {
        Some(path) => project::read_policy(path)?,
        None => local_policy_granting(interfaces)?,
    };
    let project = Project::read(flow, Some(&policy))?;
    let mut inspector = Inspector::offering(interfaces)?;
    let (flow, warnings) = project.check(Some(&policy), &mut inspector)?;
    plugins.check(&flow, &mut inspector, &mut Watched::default())?;
    let schedules: Vec<_> = flow.schedules().map(|cron| Schedule::of(cron, cron.next(Timestamp::now()))).collect();
    let mut document = json!({ "diagnostics": warnings });
    if !schedules.is_empty() {
        document["schedules"] = json!(schedules);
    }
    output.result(&document, || {
        draw_diagnostics(&warnings);
        format!("Flow `{}` passes. Its class is `{}`.\n{}", flow.name, flow.class(), show::schedules(&schedules))
    });
    Ok(Exit::Success)
}

/// Naming an interface without a policy can only mean that it is granted.
fn local_policy_granting(interfaces: &args::Interfaces) -> Result<Policy> {
    let local = Policy::local();
    let mut effects: Vec<&str> = local.rules().effects.iter().map(String::as_str).collect();
    for (name, _) in &interfaces.classes {
        let without_version = name.split_once('@').map_or(name.as_str(), |(name, _)| name);
        effects.push(without_version);
    }
    Ok(Policy::from_toml(&format!("effects = {}", json!(effects)))?)
}

pub(crate) fn inspect(path: &Path, interfaces: &args::Interfaces, output: Output) -> Result<Exit> {
    let bytes = project::read_component(path, None, &mut Watched::default())?;
    let signature = Inspector::offering(interfaces)?.signature(path, &bytes)?;
    let problems = component_problems(&project::stem(path), &signature, None);
    if !problems.is_empty() {
        return Err(Refusal::diagnostics(problems));
    }
    let info = ComponentInfo::of(&signature);
    output.result(&info, || show::component(&info));
    Ok(Exit::Success)
}

pub(crate) fn explain(code: Option<&str>, output: Output) -> Result<Exit> {
    let Some(code) = code else {
        output.result(&json!({ "codes": Code::ALL }), || {
            Code::ALL.iter().map(|code| format!("{:8} {code}\n", code.severity())).collect()
        });
        return Ok(Exit::Success);
    };
    let code: Code = code.parse().map_err(|why| format!("the code {why}"))?;
    let document = json!({ "code": code, "severity": code.severity(), "explanation": code.explanation() });
    output.result(&document, || code.explanation().into());
    Ok(Exit::Success)
}

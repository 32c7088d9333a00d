//! `check`, `inspect` and `explain`: commands that need no data folder and run nothing.

use std::path::Path;

use serde_json::json;
use stepbox::ComponentInfo;
use stepbox_core::check::component_problems;
use stepbox_core::diagnostic::Code;

use crate::output::{Exit, Out, Refusal, Result, draw};
use crate::project::{self, Project};
use crate::{args, show};

pub(crate) fn check(flow: &Path, policy: Option<&Path>, interfaces: &args::Interfaces, out: Out) -> Result<Exit> {
    let (has_policy, (_, mut policy)) = (policy.is_some(), project::policy(policy)?);
    if !has_policy {
        // Naming an interface without a policy can only mean that it is granted.
        let named = interfaces.classes.iter().map(|(name, _)| name.split('@').next().unwrap_or(name));
        let effects: Vec<&str> = policy.rules().effects.iter().map(String::as_str).chain(named).collect();
        policy = stepbox::Policy::from_toml(&format!("effects = {}", json!(effects)))?;
    }
    let (flow, warnings) =
        Project::read(flow, Some(&policy))?.check(Some(&policy), &project::interfaces(interfaces)?)?;
    out.result(&json!({ "diagnostics": warnings }), || {
        draw(&warnings);
        format!("Flow `{}` passes. Its class is `{}`.", flow.name, flow.class())
    });
    Ok(Exit::Success)
}

pub(crate) fn inspect(path: &Path, interfaces: &args::Interfaces, out: Out) -> Result<Exit> {
    let signature = project::inspect(path, &project::read_component(path, None)?, &project::interfaces(interfaces)?)?;
    let problems = component_problems(&project::stem(path), &signature, None);
    if !problems.is_empty() {
        return Err(Refusal::of(problems));
    }
    let info = ComponentInfo::of(&signature);
    out.result(&info, || show::component(&info));
    Ok(Exit::Success)
}

pub(crate) fn explain(code: Option<&str>, out: Out) -> Result<Exit> {
    match code.map(str::parse::<Code>).transpose().map_err(|why| format!("the code {why}"))? {
        Some(code) => out
            .result(&json!({ "code": code, "severity": code.severity(), "explanation": code.explanation() }), || {
                code.explanation().into()
            }),
        None => out.result(&json!({ "codes": Code::ALL }), || {
            Code::ALL.iter().map(|code| format!("{:8} {code}\n", code.severity())).collect()
        }),
    }
    Ok(Exit::Success)
}

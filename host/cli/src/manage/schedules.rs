//! `stepbox schedule`.

use axum::http::Method;
use clap::Subcommand;
use serde_json::json;
use stepbox::StoredSchedule;
use stepbox_core::json::Json;

use super::{all_pages, delete};
use crate::api::{Api, ApiRequest};
use crate::args::{Input, Server};
use crate::output::{Exit, Output, Result};
use crate::project;
use crate::table::table;

#[derive(Subcommand)]
pub(crate) enum ScheduleCommand {
    /// Add a schedule, or replace the one of this name
    Set {
        name: String,
        /// The name of a deployed flow
        #[arg(long)]
        flow: String,
        /// Five fields, or six with the seconds first
        #[arg(long)]
        cron: String,
        #[arg(long, default_value = "UTC")]
        timezone: String,
        #[command(flatten)]
        input: Input,
    },
    /// List them, with their next ticks
    List,
    /// Show one, with its input
    Show { name: String },
    /// Stop its ticks
    Pause { name: String },
    /// Let it tick again
    Unpause { name: String },
    /// Delete it; its runs go on
    Delete { name: String },
}

pub(crate) async fn run(command: ScheduleCommand, server: &Server, output: Output) -> Result<Exit> {
    let api = Api::remote(server)?;
    let request = match &command {
        ScheduleCommand::Set { name, flow, cron, timezone, input } => {
            let texts = [("flow", flow), ("cron", cron), ("timezone", timezone)]
                .map(|(field, text)| (field, text.as_str().into()));
            let schedule = Json::from_iter(texts.into_iter().chain([("input", project::read_json(&input.text)?)]));
            ApiRequest::new(Method::PUT, &["schedules", name]).body(schedule.to_string())
        }
        ScheduleCommand::Show { name } => ApiRequest::new(Method::GET, &["schedules", name]),
        ScheduleCommand::Pause { name } => ApiRequest::new(Method::POST, &["schedules", name, "pause"]),
        ScheduleCommand::Unpause { name } => ApiRequest::new(Method::POST, &["schedules", name, "unpause"]),
        ScheduleCommand::List => {
            let schedules = all_pages(&api, "schedules", || ApiRequest::new(Method::GET, &["schedules"])).await?;
            let fields = ["name", "flow", "cron", "timezone", "paused", "nextTick"];
            output.result(&json!({ "schedules": schedules }), || table(&schedules, &fields));
            return Ok(Exit::Success);
        }
        ScheduleCommand::Delete { name } => {
            delete(&api, "schedules", name, output).await?;
            return Ok(Exit::Success);
        }
    };
    let schedule: StoredSchedule = api.send(request).await?;
    output.result(&schedule, || describe(&schedule));
    Ok(Exit::Success)
}

fn describe(schedule: &StoredSchedule) -> String {
    let StoredSchedule { name, flow, cron, timezone, input, .. } = schedule;
    let state = match schedule.next_tick {
        Some(tick) => format!("It next ticks at {tick}."),
        None if schedule.paused => "It is paused.".into(),
        None => "It is off: its flow is paused or deleted, or the policy does not grant `cron`.".into(),
    };
    format!("Schedule `{name}` starts `{flow}` at `{cron}` ({timezone}), with the input {input}.\n{state}")
}

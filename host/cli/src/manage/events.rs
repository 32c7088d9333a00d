//! `stepbox events`.

use axum::http::Method;
use clap::Subcommand;
use serde_json::json;
use stepbox::{EventPage, PublishedEvent};
use stepbox_core::json::Json;
use stepbox_core::text::cut;

use super::{change, note_next_page};
use crate::api::{Api, ApiRequest};
use crate::output::{Exit, Output, Result};
use crate::project;
use crate::table::table;
use crate::target::{Need, Target};

const MAX_SHOWN_PAYLOAD: usize = 200;

#[derive(Subcommand)]
pub(crate) enum EventsCommand {
    /// Publish an event, to the runs that wait for it and the flows that it triggers
    Publish {
        name: String,
        /// JSON, or @FILE, or @- for standard input
        #[arg(value_name = "JSON|@FILE", default_value = "null", allow_negative_numbers = true)]
        payload: String,
        /// Only the waits with this key take it
        #[arg(long, default_value = "")]
        key: String,
        /// Publishes it once, however often it is sent
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
    },
    /// List the events of a name that are still kept, newest first
    List {
        name: String,
        #[arg(long)]
        key: Option<String>,
        /// Where the page before ended
        #[arg(long)]
        cursor: Option<String>,
    },
}

pub(crate) async fn run(command: EventsCommand, target: Target, output: Output) -> Result<Exit> {
    let need = if matches!(command, EventsCommand::List { .. }) { Need::Reading } else { Need::Writing };
    target.with_api(need, async |api| carry_out(&command, api, output).await).await
}

async fn carry_out(command: &EventsCommand, api: &Api, output: Output) -> Result<()> {
    match command {
        EventsCommand::Publish { name, payload, key, idempotency_key } => {
            let event = Json::from_iter([("key", key.as_str().into()), ("payload", project::read_json(payload)?)]);
            let request = ApiRequest::new(Method::POST, &["events", name]).idempotency_key(idempotency_key.clone());
            change(api, request.body(event.to_string()), output, format!("Published `{name}`.")).await
        }
        EventsCommand::List { name, key, cursor } => {
            let request = ApiRequest::new(Method::GET, &["events", name]).query("key", key.as_ref());
            let page: EventPage = api.send(request.query("cursor", cursor.as_ref())).await?;
            output.result(&page, || describe(&page.events));
            note_next_page(page.cursor.as_deref());
            Ok(())
        }
    }
}

fn describe(events: &[PublishedEvent]) -> String {
    let mut rows = Vec::new();
    for event in events {
        let payload = cut(event.payload.get().into(), MAX_SHOWN_PAYLOAD);
        rows.push(json!({ "publishedAt": event.published_at, "key": event.key, "payload": payload }));
    }
    table(&rows, &["publishedAt", "key", "payload"])
}

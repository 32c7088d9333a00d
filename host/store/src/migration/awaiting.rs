//! Format 2 shows in lists which signals a run waits for, so that is copied out of each unfinished run's state.

use serde::Deserialize;

use super::rewrite::Rewrite;

pub(super) const REWRITE: Rewrite = Rewrite {
    table: "runs",
    key: &["id"],
    column: "state",
    target: Some("details"),
    candidates: "status IN ('running', 'waiting', 'parked') AND state LIKE '%\"awaiting\":%'",
    change: details_of,
};

#[derive(Deserialize)]
struct State {
    head: Head,
}

#[derive(Deserialize)]
struct Head {
    #[serde(default)]
    awaiting: Vec<String>,
}

fn details_of(state: &str) -> serde_json::Result<Option<String>> {
    let awaiting = serde_json::from_str::<State>(state)?.head.awaiting;
    Ok((!awaiting.is_empty()).then(|| serde_json::json!({ "awaiting": awaiting }).to_string()))
}

//! Logs the requests that hooks refuse, which leave no run.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::Mutex;
use stepbox::Hook;
use stepbox_core::text::cut;

use crate::problem::Problem;

const REFUSAL_LOG_INTERVAL: Duration = Duration::from_secs(60);
const MAX_LOGGED_CAUSE_BYTES: usize = 500;

/// A sender cannot flood the log: each hook gets one line for each status in each `REFUSAL_LOG_INTERVAL`.
#[derive(Default)]
pub(crate) struct RefusalLog {
    /// By tenant, hook and status.
    lines: Mutex<HashMap<(String, String, StatusCode), LastLine>>,
}

struct LastLine {
    at: Instant,
    refusals_since: u64,
}

impl RefusalLog {
    /// `secret` is the end of the hook's URL. A cause can quote the request, in which a proxy may have repeated that.
    pub(crate) fn note(&self, hook: &Hook, secret: &str, problem: &Problem) {
        let tenant = hook.tenant().name();
        let key = (tenant.to_owned(), hook.name().to_owned(), problem.status());
        let mut lines = self.lines.lock();
        if let Some(last) = lines.get_mut(&key)
            && last.at.elapsed() < REFUSAL_LOG_INTERVAL
        {
            last.refusals_since += 1;
            return;
        }
        let last = lines.insert(key, LastLine { at: Instant::now(), refusals_since: 0 });
        drop(lines);
        tracing::warn!(
            tenant,
            hook = hook.name(),
            flow = hook.flow(),
            status = problem.status().as_u16(),
            cause = cut(problem.detail.replace(secret, "…"), MAX_LOGGED_CAUSE_BYTES),
            not_logged = last.map_or(0, |last| last.refusals_since),
            "a hook refused a request"
        );
    }
}

//! What reads ask for and give.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::history::{ExactVisit, RunStatus, RunSummary};
use stepbox_core::label::{Labels, Tag};
use stepbox_core::machine::Part;
use stepbox_core::stored::{self, Contents};

use super::admin::ACCOUNTS_STAY;
use super::error::Result;
use super::id::RunId;

/// Begins the name of the component that a plug-in is stored as, which goes on with `NAME/OWNER`. It sorts after every
/// name.
pub const PLUGIN_MARK: &str = "~";

/// A read of a run's history stops at the first entry that takes it past this size.
pub(crate) const MAX_HISTORY_BYTES: usize = 64 << 20;
/// How many of the newest runs are grouped by their cause, and how many groups are given.
pub(crate) const MAX_RUNS_IN_CAUSES: usize = 10_000;
pub(crate) const MAX_CAUSES: usize = 100;
/// How many runs of a status, and how many cache entries, one sweep removes at most. Commits wait while it does.
pub(crate) const MAX_SWEPT: u32 = 200;

#[derive(Debug)]
pub struct StoredRun {
    /// What the run's next commit must name as its revision.
    pub revision: i64,
    /// Whether another live host is driving it.
    pub held_elsewhere: bool,
    pub state: String,
    pub parts: Vec<Part>,
    /// The newest of its history, oldest first.
    pub visits: Vec<StoredVisit>,
}

impl StoredRun {
    pub fn documents(&self) -> impl Iterator<Item = &str> {
        let parts = self.parts.iter().filter_map(|part| part.row.as_deref());
        [self.state.as_str()].into_iter().chain(parts).chain(self.visits.iter().flat_map(StoredVisit::documents))
    }
}

/// The documents of an entry of the history.
#[derive(Debug, Clone, Default)]
pub struct StoredVisit {
    pub visit: String,
    pub compensation: Option<String>,
}

impl StoredVisit {
    pub fn documents(&self) -> impl Iterator<Item = &str> {
        [self.visit.as_str()].into_iter().chain(self.compensation.as_deref())
    }

    pub fn decode(&self, contents: &Contents) -> Result<ExactVisit> {
        Ok(ExactVisit::decode(&self.visit, self.compensation.as_deref(), contents)?)
    }

    /// How many of the first of `visits` fit in one answer, with their values in place.
    pub fn how_many_fit<'a>(visits: impl Iterator<Item = &'a Self>) -> Result<usize> {
        let mut size = 0;
        let mut count = 0;
        for visit in visits {
            if size >= MAX_HISTORY_BYTES as u64 {
                break;
            }
            for document in visit.documents() {
                size += stored::full_size(document)?;
            }
            count += 1;
        }
        Ok(count)
    }
}

/// What a sweep removes. It leaves every run that has unsettled writes.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    /// Cache entries that have expired by then go.
    pub now: Timestamp,
    /// Completed and cancelled runs that ended before then go, as do the idempotency keys of any that are deleted.
    pub cutoff: Timestamp,
    /// Likewise for failed runs.
    pub failed_cutoff: Option<Timestamp>,
    /// Events that were published before then go, once no wait or trigger needs them.
    pub events_cutoff: Timestamp,
}

impl Retention {
    /// Entries of the audit log, and costs, from before then go.
    pub(crate) fn accounts_cutoff(&self) -> Timestamp {
        self.now.checked_sub(ACCOUNTS_STAY).unwrap_or(Timestamp::MIN)
    }
}

/// The work that a shared store has for one host, over all tenants.
#[derive(Debug, Default)]
pub struct Outstanding {
    /// The tenants with a run that is soon due and that no other host holds, each with the earliest such time.
    pub wakes: Vec<(String, Timestamp)>,
    /// The runs that this host is to be driving, each with its tenant.
    pub under_way: Vec<(String, RunId)>,
    /// The tenants that have runs queued for a place.
    pub with_queues: Vec<String>,
    /// Those that have events which are yet to wake or start runs.
    pub with_events: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Empty means any.
    pub statuses: Vec<RunStatus>,
    pub flow: Option<String>,
    pub step: Option<String>,
    pub code: Option<String>,
    /// A caller's or a trigger's.
    pub key: Option<String>,
    /// Only runs whose key is a trigger's, and begins with this.
    pub trigger_key_prefix: Option<String>,
    /// All of these. The first is the one that is looked up.
    pub tags: Vec<Tag>,
    pub since: Option<Timestamp>,
    pub unsettled: bool,
    pub before: Option<RunId>,
    pub limit: u32,
}

impl Filter {
    /// The runs that have not ended.
    pub fn unfinished() -> Self {
        let statuses = RunStatus::ALL.iter().copied().filter(|status| !status.has_ended()).collect();
        Self { statuses, ..Self::default() }
    }

    pub(crate) fn asks_only_for_tags(&self) -> bool {
        let texts = [&self.flow, &self.step, &self.code, &self.key, &self.trigger_key_prefix];
        !self.tags.is_empty() && self.statuses.is_empty() && !self.unsettled && texts.iter().all(|text| text.is_none())
    }

    pub(crate) fn admits(&self, status: RunStatus) -> bool {
        self.statuses.is_empty() || self.statuses.contains(&status)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct ComponentRow {
    pub name: String,
    pub version: u32,
    pub digest: String,
    pub size: i64,
    pub at: Timestamp,
    /// Whether it was uploaded as part of one flow's deploy.
    pub for_deploy: bool,
}

impl ComponentRow {
    /// Whether an upload of `digest` after this one would add nothing. A plain upload offers its code to every flow, so
    /// one that a deploy made does not stand in for it.
    pub fn covers(&self, digest: &str, for_deploy: bool) -> bool {
        self.digest == digest && (for_deploy || !self.for_deploy)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct FlowRow {
    pub name: String,
    pub version: u32,
    pub at: Timestamp,
    /// JSON.
    pub pins: String,
}

/// Tells a store from all others, to the outside systems that several may use. A backup or a move keeps it.
#[derive(Debug, Clone, PartialEq)]
pub struct Installation {
    /// 16 hex digits.
    pub id: String,
    /// Whether a release of format 1 may have made JetStream consumers for it. Those do not say whose they are.
    pub had_flows_in_format_1: bool,
}

/// The column `details` of a run.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Details<'a> {
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Cow<'a, Labels>,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    pub awaiting: Cow<'a, [String]>,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    pub awaiting_events: Cow<'a, [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency_key: Option<Cow<'a, str>>,
}

impl Details<'_> {
    pub(crate) fn json_of(run: &RunSummary) -> Result<Option<String>> {
        if run.labels.is_empty()
            && run.awaiting.is_empty()
            && run.awaiting_events.is_empty()
            && run.concurrency_key.is_none()
        {
            return Ok(None);
        }
        Ok(Some(serde_json::to_string(&Details {
            labels: Cow::Borrowed(&run.labels),
            awaiting: Cow::Borrowed(&run.awaiting),
            awaiting_events: Cow::Borrowed(&run.awaiting_events),
            concurrency_key: run.concurrency_key.as_deref().map(Cow::Borrowed),
        })?))
    }
}

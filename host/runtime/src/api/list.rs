//! Listing runs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::history::{RunStatus, RunSummary};
use stepbox_core::label::{self, MAX_LABELS, Tag};
use stepbox_store::{Filter, RunId};

use super::tenant::Tenant;
use crate::error::{Error, Result};
use crate::mask::mask_summary;
use crate::runs::stored::PAGE;

/// So that a list takes milliseconds, however many runs match.
const MAX_COUNTED: u32 = 10_000;

/// Which runs to list. The default is the newest hundred.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RunFilter {
    /// Any of these, or any at all if it is empty.
    pub status: Vec<RunStatus>,
    /// Runs of this flow.
    pub flow: Option<String>,
    /// Runs whose error is at this step.
    pub step: Option<String>,
    /// Runs whose error has this code.
    pub code: Option<String>,
    /// The run with this idempotency key.
    pub key: Option<String>,
    /// Runs that started at or after this time.
    pub since: Option<Timestamp>,
    /// Only runs with unsettled writes.
    pub unsettled: bool,
    /// Runs that have all of these labels, each a name and a value. Put the one that fewest runs have first.
    pub labels: Vec<(String, String)>,
    /// The `cursor` of the page before.
    pub cursor: Option<String>,
    /// How many, up to 1,000.
    pub limit: Option<u32>,
}

/// Some runs, newest first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RunPage {
    /// The runs.
    pub runs: Vec<RunSummary>,
    /// How many runs match, over all pages. Counting stops at 10,000.
    #[serde(default)]
    pub count: u64,
    /// Whether more match than `count` says.
    #[serde(default, rename = "countIsCapped", skip_serializing_if = "std::ops::Not::not")]
    pub count_is_capped: bool,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

/// How many of something one page has.
pub(super) fn page_size(asked: Option<u32>) -> u32 {
    asked.unwrap_or(100).clamp(1, PAGE)
}

/// For pages that go by ids.
pub(super) fn parse_cursor(cursor: Option<&str>) -> Result<Option<RunId>> {
    cursor
        .map(|cursor| RunId::parse(cursor).ok_or_else(|| Error::Invalid("this cursor is not valid".into())))
        .transpose()
}

/// `items` were read with room for one more than `limit`, which shows whether there is another page. This drops that one.
pub(super) fn next_cursor<T>(items: &mut Vec<T>, limit: u32, cursor_of: impl FnOnce(&T) -> String) -> Option<String> {
    let has_more = items.len() > limit as usize;
    items.truncate(limit as usize);
    items.last().filter(|_| has_more).map(cursor_of)
}

impl RunFilter {
    /// For all pages.
    fn for_store(&self, limit: u32) -> Result<Filter> {
        let Self { status, flow, step, code, key, since, unsettled, labels, .. } = self.clone();
        if labels.len() > MAX_LABELS {
            return Err(Error::Invalid(format!("a run has at most {MAX_LABELS} labels")));
        }
        let tag = |(name, value): &(String, String)| label::check(name, value).map(|()| Tag::label(name, value));
        let tags = labels.iter().map(tag).collect::<Result<_, _>>().map_err(Error::Invalid)?;
        Ok(Filter { statuses: status, flow, step, code, key, since, unsettled, tags, limit, ..Filter::default() })
    }
}

impl Tenant {
    /// One page of the runs that `filter` matches.
    pub async fn runs(&self, filter: &RunFilter) -> Result<RunPage> {
        let env = &self.state.env;
        let mut page = self.uncounted_runs(filter).await?;
        if filter.cursor.is_some() || page.cursor.is_some() {
            let all = filter.for_store(MAX_COUNTED + 1)?;
            let count = env.read(env.store().count_matching(self.name(), &all)).await?;
            page.count = count.min(MAX_COUNTED.into());
            page.count_is_capped = count > page.count;
        }
        Ok(page)
    }

    /// Its count is only that of the page.
    pub(super) async fn uncounted_runs(&self, filter: &RunFilter) -> Result<RunPage> {
        let env = &self.state.env;
        let limit = page_size(filter.limit);
        let filter = Filter { before: parse_cursor(filter.cursor.as_deref())?, ..filter.for_store(limit + 1)? };
        let mut runs = env.read(env.store().runs(self.name(), &filter)).await?;
        let cursor = next_cursor(&mut runs, limit, |run| run.id.clone());
        let access = env.access();
        for run in &mut runs {
            mask_summary(run, &access);
        }
        Ok(RunPage { count: runs.len() as u64, count_is_capped: false, runs, cursor })
    }
}

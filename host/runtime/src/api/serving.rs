//! For Stepbox's own server, which must charge a tenant for its requests and answers. It is no part of the stable API.
//!
//! Runs come in their exact form here, so that no `serde_json::Value` is built of them.

use std::time::Duration;

use stepbox_core::history::{ExactRun, ExactVisit, is_at_rest};
use stepbox_core::machine::{Sighting, StepRef};

use super::list::{RunFilter, RunPage};
use super::payload::read_payload;
use super::tenant::Tenant;
use crate::account::SMALL;
use crate::account::memory::Lane;
pub use crate::account::memory::Reservation;
use crate::error::{Error, Result};
use crate::mask::mask_visit;
pub use crate::runs::answer::{Answer, Encoded};
pub use crate::runs::follow::{Follower, Update};
use crate::runs::stored::{self, PAGE, parse_id};

/// How long a request waits for memory before it is refused.
const LONGEST_WAIT_FOR_MEMORY: Duration = Duration::from_secs(10);

/// A tenant, as a server uses it.
#[derive(Debug, Clone, Copy)]
pub struct Serving<'a>(pub &'a Tenant);

impl Serving<'_> {
    /// A body up to this size needs no reservation.
    pub const SMALL_BODY: u64 = SMALL;

    /// The most that a stored secret may have.
    pub const MAX_SECRET_BYTES: u64 = super::secrets::MAX_SECRET_BYTES as u64;

    /// Hears when one of the tenant's tokens may have been revoked.
    pub fn watch_tokens(self) -> tokio::sync::watch::Receiver<()> {
        self.0.state.env.tokens_changed.subscribe()
    }

    /// Waits a while for room for an answer of `bytes`.
    pub async fn reserve_answer(self, bytes: u64) -> Result<Reservation> {
        self.reserve_in(Lane::Answers, bytes).await
    }

    /// As [`Tenant::run`].
    pub async fn run(self, id: &str) -> Result<Answer<ExactRun>> {
        stored::masked_run(&self.0.state.env, parse_id(id)?).await
    }

    /// As [`Tenant::run`], with at most the newest `entries` of its history.
    pub async fn run_with_newest(self, id: &str, entries: u32) -> Result<Answer<ExactRun>> {
        stored::masked_with_newest(&self.0.state.env, parse_id(id)?, entries.min(PAGE)).await
    }

    /// As [`Tenant::if_unchanged`].
    pub fn if_unchanged(self, seen: Sighting) -> Tenant {
        let mut tenant = self.0.clone();
        tenant.requester.seen = Some(seen);
        tenant
    }

    /// As [`Tenant::steps`].
    pub async fn steps(self, id: &str, from: u64, limit: u32) -> Result<Answer<Vec<ExactVisit>>> {
        let env = &self.0.state.env;
        let places = from..from.saturating_add(limit.min(PAGE).into());
        let access = env.access();
        let mask = move |mut visits: Vec<ExactVisit>| {
            for visit in &mut visits {
                mask_visit(visit, &access);
            }
            visits
        };
        stored::visits(env, parse_id(id)?, places).await?.map(mask).await
    }

    /// Whether the run's history has an entry at `place`.
    pub async fn has_step(self, id: &str, place: u64) -> Result<bool> {
        let env = &self.0.state.env;
        let read = env.store().visits(parse_id(id)?, place..place.saturating_add(1));
        Ok(!env.read(read).await?.is_empty())
    }

    /// Waits until the run has ended or parked.
    pub async fn until_at_rest(self, id: &str) -> Result<()> {
        let id = parse_id(id)?;
        let mut watch = self.0.state.runs.events.watch(id);
        loop {
            let status = stored::version(&self.0.state.env, id).await?.status;
            if is_at_rest(status) {
                return Ok(());
            }
            watch.changed().await?;
        }
    }

    /// As [`Tenant::signal_step`], from JSON text.
    pub async fn signal_step(self, id: &str, name: &str, wait: StepRef, payload: &str) -> Result<()> {
        self.0.send_signal(id, name, read_payload(&self.0.state.env, payload).await?, Some(wait)).await
    }

    /// Follows the run.
    pub fn follow(self, id: &str) -> Result<Follower> {
        Ok(Follower::new(self.0.state.runs.clone(), parse_id(id)?))
    }

    /// As [`Tenant::runs`].
    pub async fn runs(self, filter: &RunFilter) -> Result<Answer<RunPage>> {
        let env = &self.0.state.env;
        let page = self.0.runs(filter).await?;
        let size = size_of_errors_and_labels(&page);
        if size <= SMALL {
            return Ok(Answer::small(page));
        }
        if let Some(memory) = env.account.memory.try_reserve(Lane::Answers, size) {
            return Ok(Answer::reserved(env, page, size, Some(memory)));
        }
        // It would not be counted while it waits.
        drop(page);
        let memory = self.reserve_in(Lane::Answers, size).await?;
        Ok(Answer::reserved(env, self.0.runs(filter).await?, size, Some(memory)))
    }

    /// Waits a while for room for `bytes` of a request's body, and then gives [`Error::OverQuota`].
    pub async fn reserve(self, bytes: u64) -> Result<Reservation> {
        self.reserve_in(Lane::Bodies, bytes).await
    }

    async fn reserve_in(self, lane: Lane, bytes: u64) -> Result<Reservation> {
        let reserve = self.0.state.env.account.memory.reserve(lane, bytes);
        tokio::time::timeout(LONGEST_WAIT_FOR_MEMORY, reserve).await.map_err(|_| Error::OverQuota {
            message: "the tenant's `limits.workingMemory`, or the host's, is in use".into(),
            retry_after: Duration::from_secs(1),
        })
    }

    /// Runs `work` on a background thread, in the tenant's turn.
    pub async fn compute<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        self.0.state.env.account.cpu.run(work).await
    }

    /// As [`Self::compute`] for work on `bytes`, but on this thread if those are few.
    pub async fn compute_on<T: Send + 'static>(
        self,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        self.0.state.env.account.cpu.run_on(bytes as u64, work).await
    }
}

/// Nothing else can make a page large.
fn size_of_errors_and_labels(page: &RunPage) -> u64 {
    let labels: usize =
        page.runs.iter().flat_map(|run| &run.labels).map(|(name, value)| name.len() + value.len()).sum();
    let errors = page.runs.iter().filter_map(|run| run.error.as_ref());
    errors.map(|error| (error.message.len() + error.detail.as_ref().map_or(0, String::len)) as u64).sum::<u64>()
        + labels as u64
}

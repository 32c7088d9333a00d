//! Publishing events, and reading those that are kept.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use stepbox_core::coordination::{Event, check_event_payload, event_name, key_from};
use stepbox_core::text::quote;
use stepbox_store::{Commit, CommitError, StoredAlias};

use super::list::{next_cursor, page_size};
use super::payload::to_json;
use super::tenant::Tenant;
use crate::error::{Error, Result};
use crate::mask::masked_value;
use crate::runs::operate::check_idempotency_key;
use crate::runs::start::fingerprint;
use crate::task::to_completion;

/// Each may have 256 KiB.
const MAX_PAGE: u32 = 100;

/// An event that is still kept.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PublishedEvent {
    /// Its name.
    pub name: String,
    /// Its key.
    pub key: String,
    /// Its payload, with every digit of its numbers.
    #[cfg_attr(feature = "openapi", schema(value_type = Value))]
    pub payload: Box<RawValue>,
    /// When it was published.
    pub published_at: Timestamp,
}

/// Some events, newest first.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct EventPage {
    /// The events.
    pub events: Vec<PublishedEvent>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

impl Tenant {
    /// Publishes an event, and returns once it is on disk. It reaches every run that waits for this name and key, now
    /// or while `limits.keepEvents` keeps it, and starts the flows that have a trigger for the name. With
    /// [`Tenant::with_idempotency_key`], it is published once however often it is sent.
    pub async fn publish(&self, name: &str, key: &str, payload: &(impl Serialize + ?Sized)) -> Result<()> {
        let (env, runs) = (&self.state.env, &self.state.runs);
        event_name(name).map_err(Error::Invalid)?;
        let key = key_from(&key.into()).map_err(Error::Invalid)?;
        let payload = to_json("the payload", payload)?;
        check_event_payload(&payload, env.policy().limits.payload).map_err(Error::TooLarge)?;

        let mut commit = Commit::new(env.name.clone(), Vec::new());
        let mut request = None;
        if let Some(idempotency_key) = &self.requester.idempotency_key {
            check_idempotency_key(idempotency_key)?;
            let fingerprint = fingerprint(runs, &format!("{name}/{key}"), payload.clone()).await?;
            if self.has_published(idempotency_key, &fingerprint).await? {
                return Ok(());
            }
            commit.aliases.push(StoredAlias::of_event(idempotency_key, fingerprint.clone(), env.clock().now()));
            request = Some((idempotency_key, fingerprint));
        }
        runs.quotas.check_current_storage(payload.size()).await?;
        let sequence = env.clock().now().as_microsecond();
        commit.events.push(Event { name: name.into(), key, payload: payload.to_string(), sequence, chain: 1 });

        match (self.commit_event(commit).await?, request) {
            (Err(CommitError::Duplicate), Some((key, fingerprint)))
                if self.has_published(key, &fingerprint).await? =>
            {
                Ok(())
            }
            (result, _) => result.map_err(Error::commit),
        }
    }

    /// Its waiters must be woken even if the caller leaves.
    async fn commit_event(&self, commit: Commit) -> Result<Result<(), CommitError>> {
        let runs = self.state.runs.clone();
        let open = runs.env.hold_open()?;
        let committing = async move {
            let result = runs.env.store().commit(commit).await.map(|usage| runs.quotas.committed(usage));
            runs.env.backlog.events_to_wake.notify_one();
            drop(open);
            result
        };
        to_completion(committing).await
    }

    async fn has_published(&self, idempotency_key: &str, fingerprint: &str) -> Result<bool> {
        let env = &self.state.env;
        match env.read(env.store().fingerprint_of_event(&env.name, idempotency_key)).await? {
            Some(first) if first != fingerprint => {
                Err(Error::Conflict(format!("the key {} was used for another event", quote(idempotency_key))))
            }
            first => Ok(first.is_some()),
        }
    }

    /// Up to `limit` of the kept events of this name, and of `key` if that is given: 100 by default, and at most.
    pub async fn events(
        &self,
        name: &str,
        key: Option<&str>,
        cursor: Option<&str>,
        limit: Option<u32>,
    ) -> Result<EventPage> {
        let env = &self.state.env;
        event_name(name).map_err(Error::Invalid)?;
        if let Some(key) = key {
            key_from(&key.into()).map_err(Error::Invalid)?;
        }
        let before = cursor
            .map_or(Ok(i64::MAX), str::parse)
            .map_err(|_| Error::Invalid("the cursor is not that of a page of events".into()))?;
        let limit = page_size(limit).min(MAX_PAGE);

        let read = env.store().events(&env.name, name, key, before, limit + 1);
        let mut events = env.read(read).await?;
        let cursor = next_cursor(&mut events, limit, |event| event.sequence.to_string());
        let access = env.access();
        let shown = move |mut event: Event| {
            let payload = masked_value(&serde_json::from_str(&event.payload)?, &access);
            access.mask(&mut event.key);
            Ok(PublishedEvent {
                published_at: event.published_at(),
                name: event.name,
                key: event.key,
                payload: to_raw_value(&payload)?,
            })
        };
        let events =
            env.account.cpu.run(move || events.into_iter().map(shown).collect::<serde_json::Result<_>>()).await?;
        Ok(EventPage { events: events.map_err(Error::unreadable)?, cursor })
    }
}

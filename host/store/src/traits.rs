//! What every backend offers, in parts, so that a caller can ask for only the part that it uses.

use std::ops::Range;
use std::path::Path;

use async_trait::async_trait;
use jiff::Timestamp;
use stepbox_core::coordination::{AwaitedEvent, Event, KeyOwner};
use stepbox_core::history::{RunStatus, RunSummary};
use stepbox_core::json::Digest;
use stepbox_core::kv::{Bytes, Scan, Transaction};
use stepbox_core::protocol::StoredVersion;
use tokio::sync::mpsc;

use crate::model::{
    Blocker, Commit, ComponentRow, CopyId, CostQuery, CostRow, EventStage, ExpectedVersion, Filter, FlowRow, Holder,
    InLine, Installation, Line, Notice, Outstanding, Piece, Receipt, Registry, Result, Retention, Rival, RunId,
    StoredBlob, StoredRun, StoredVisit, Usage,
};
use crate::objects::Objects;

/// Runs, their history, and what tenants use.
#[async_trait]
pub trait RunStore: Send + Sync {
    /// Queues `commit` at once, so a tenant's commits land in the order of these calls. Tenants take turns.
    fn commit(&self, commit: Commit) -> Receipt;

    /// The highest id of any tenant's run, or else the lowest id that there is.
    async fn newest_id(&self) -> Result<RunId>;

    async fn tenant_of(&self, id: RunId) -> Result<Option<String>>;

    /// The fingerprint of the start with this idempotency key, if that was debounced or skipped.
    async fn fingerprint_of_start(&self, tenant: &str, owner: KeyOwner, key: &str) -> Result<Option<String>>;

    /// The run that the idempotency key `key` of `owner` started or led to. It may have been deleted since.
    async fn run_with_key(&self, tenant: &str, owner: KeyOwner, key: &str) -> Result<Option<RunId>>;

    /// Where a run stands, without reading it. Only a shared store counts revisions.
    async fn version(&self, tenant: &str, id: RunId) -> Result<Option<StoredVersion>>;

    /// A run's whole state, with no history and no recordings.
    async fn state(&self, tenant: &str, id: RunId) -> Result<Option<StoredRun>>;

    /// What users see of a run, with up to `visits` entries of its history.
    async fn shown(&self, tenant: &str, id: RunId, visits: u32) -> Result<Option<StoredRun>>;

    /// The entries at `places` of a run's history, or as many of the first as fit in one answer.
    async fn visits(&self, id: RunId, places: Range<u64>) -> Result<Vec<StoredVisit>>;

    /// The document of one of a run's recordings.
    async fn recording(&self, id: RunId, number: u64) -> Result<Option<String>>;

    /// Those of `digests` that the tenant has stored, in any order.
    async fn pieces(&self, tenant: &str, digests: &[Digest]) -> Result<Vec<Piece>>;

    /// Up to `limit` of the pieces that a run holds.
    async fn holdings(&self, tenant: &str, id: RunId, limit: u32) -> Result<Vec<Digest>>;

    /// Frees the pieces that were written ahead of a commit that then failed, given its [`Commit::stager`].
    async fn release_staged(&self, tenant: &str, stager: i64) -> Result<()>;

    /// Newest first.
    async fn runs(&self, tenant: &str, filter: &Filter) -> Result<Vec<RunSummary>>;

    /// How many runs `filter` matches, up to its limit.
    async fn count_matching(&self, tenant: &str, filter: &Filter) -> Result<u64>;

    /// The flows that have runs which were stored as paused, and have not been woken since.
    async fn flows_with_paused_runs(&self, tenant: &str) -> Result<Vec<String>>;

    /// Makes the oldest few of those runs of `flow` due, and says whether there were any.
    async fn wake_paused(&self, tenant: &str, flow: &str) -> Result<bool>;

    /// Groups the newest 10,000 runs of `status` that are not dismissed, or else with unsettled writes, by flow, error,
    /// status and whether they are dismissed. Gives the size and the newest run of each of the 100 newest groups.
    async fn causes(&self, tenant: &str, status: Option<RunStatus>) -> Result<Vec<(u64, RunSummary)>>;

    async fn count(&self, tenant: &str, status: RunStatus) -> Result<i64>;

    /// The earliest time at which a run that no other host holds must be taken up.
    async fn next_wake(&self, tenant: &str) -> Result<Option<Timestamp>>;

    /// The `limit` runs that have been due the longest at `now`. Other hosts then leave them to this one.
    async fn claim_due(&self, tenant: &str, now: Timestamp, limit: u32) -> Result<Vec<RunId>>;

    /// The runs that are under way, and so have no time to wake at: those of the last host, or in a shared store those
    /// of this one. Other hosts' get a time when their leases end.
    async fn abandoned(&self, tenant: &str) -> Result<Vec<RunId>>;

    /// Removes some of what `retention` no longer keeps, and some of what deleted runs have left. Says whether there
    /// may be more.
    async fn sweep(&self, tenant: &str, retention: &Retention) -> Result<bool>;

    /// Deletes those of `runs` that still have the status given, have ended and have no unsettled writes, and returns
    /// them. One that ended at or after `cutoff` leaves its idempotency key behind. Their rows are left to
    /// [`RunStore::purge`].
    async fn delete(&self, tenant: &str, runs: &[(RunId, RunStatus)], cutoff: Timestamp) -> Result<Vec<RunId>>;

    /// Removes some of what deleted runs have left, and says whether there is more.
    async fn purge(&self, tenant: &str) -> Result<bool>;

    async fn usage(&self, tenant: &str) -> Result<Usage>;

    /// Every tenant that has stored something, by name.
    async fn tenants(&self) -> Result<Vec<String>>;
}

/// Who holds places, and who is queued for them. Runs change theirs through [`RunStore::commit`].
#[async_trait]
pub trait PlaceStore: Send + Sync {
    /// The first `limit` runs of the line.
    async fn front(&self, line: Line<'_>, limit: u32) -> Result<Vec<InLine>>;

    /// The run that has the line's key as its debounce key.
    async fn debounced(&self, line: Line<'_>) -> Result<Option<RunId>>;

    /// The first flow from `from` on that has runs queued for a place.
    async fn next_flow_with_queue(&self, tenant: &str, from: &str) -> Result<Option<String>>;

    /// Likewise the first key of the line's flow, from the line's own on.
    async fn next_key_with_queue(&self, from: Line<'_>) -> Result<Option<String>>;

    /// How many runs of `flow` hold a place.
    async fn holding(&self, tenant: &str, flow: &str) -> Result<u32>;

    /// The oldest few.
    async fn rivals(&self, tenant: &str, flow: &str) -> Result<Vec<Rival>>;

    /// Makes a rival an ordinary queued run.
    async fn settle_rival(&self, tenant: &str, run: RunId) -> Result<()>;

    /// The newest 100, among the newest 10,000 parked runs.
    async fn blockers(&self, tenant: &str) -> Result<Vec<Blocker>>;
}

/// Events, which [`RunStore::commit`] publishes, and the runs that wait for them.
#[async_trait]
pub trait EventStore: Send + Sync {
    async fn next_event(&self, tenant: &str, awaited: &AwaitedEvent) -> Result<Option<Event>>;

    /// Up to `limit` events with a sequence below `before`, newest first.
    async fn events(&self, tenant: &str, name: &str, key: Option<&str>, before: i64, limit: u32) -> Result<Vec<Event>>;

    /// The fingerprint of the event that was published with this idempotency key.
    async fn fingerprint_of_event(&self, tenant: &str, key: &str) -> Result<Option<String>>;

    /// The oldest few.
    async fn events_at(&self, tenant: &str, stage: EventStage) -> Result<Vec<Event>>;

    /// Makes every run due that is at rest and can take one of `events`.
    async fn wake_waiters(&self, tenant: &str, events: &[Event]) -> Result<()>;

    /// Moves the events up to the sequence `last` from one stage to another.
    async fn move_events(&self, tenant: &str, last: i64, from: EventStage, to: EventStage) -> Result<()>;
}

/// Reads of the key-value store and of the cache. Both are written by [`RunStore::commit`].
#[async_trait]
pub trait KeyStore: Send + Sync {
    async fn get(&self, tenant: &str, key: &str) -> Result<Option<Bytes>>;

    async fn keys(&self, tenant: &str, range: &Scan) -> Result<Vec<String>>;

    /// Whether all that `transaction` read is so at one moment.
    async fn reads_are_current(&self, tenant: &str, transaction: &Transaction) -> Result<bool>;

    /// The output that is cached under `key`, unless it has expired by `now`.
    async fn cached(&self, tenant: &str, key: [u8; 32], now: Timestamp) -> Result<Option<String>>;
}

/// Tenants' components and flows. A tenant's changes take turns across all hosts. Each is checked against what the one
/// before it left, and is refused as a `Conflict` if a flow would then pin something that is not stored.
#[async_trait]
pub trait CatalogStore: Send + Sync {
    async fn installation(&self) -> Result<Installation>;

    /// Every version of one component, or of all that are no plug-ins, by name and then newest first.
    async fn components(&self, tenant: &str, name: Option<&str>) -> Result<Vec<ComponentRow>>;

    /// The newest version of each of up to `limit` components whose names begin with `prefix` and sort after `after`.
    async fn newest_components(&self, tenant: &str, prefix: &str, after: &str, limit: u32)
    -> Result<Vec<ComponentRow>>;

    /// The size of a component with this digest.
    async fn component_size(&self, tenant: &str, digest: &str) -> Result<Option<u64>>;

    /// Makes `row` the newest version of its name, unless that has the same digest, and returns it as it is stored.
    /// The store gives it the next number, whatever `row.version` says. It adds none unless the newest is the `expected`
    /// one, whichever host added that.
    async fn add_component(
        &self,
        tenant: &str,
        row: &ComponentRow,
        bytes: &[u8],
        expected: ExpectedVersion,
    ) -> Result<ComponentRow>;

    /// `None` unless one of the tenant's components has this digest.
    async fn component_bytes(&self, tenant: &str, digest: &str) -> Result<Option<Vec<u8>>>;

    /// Removes every version, and any bytes that no component has, such as those of a broken-off upload.
    async fn remove_component(&self, tenant: &str, name: &str) -> Result<()>;

    /// Removes one version of a plug-in, unless a flow pins its code.
    async fn remove_version(&self, tenant: &str, name: &str, version: u32) -> Result<()>;

    /// What has been read off the WIT of the component with this digest.
    async fn signature(&self, tenant: &str, digest: &str) -> Result<Option<String>>;

    /// Keeps `signature` for as long as the tenant has a component with this digest.
    async fn add_signature(&self, tenant: &str, digest: &str, signature: &str) -> Result<()>;

    /// Every version of one flow, or of all, by name and then newest first.
    async fn flows(&self, tenant: &str, name: Option<&str>) -> Result<Vec<FlowRow>>;

    /// One version of a flow, or else its newest, with its text.
    async fn flow(&self, tenant: &str, name: &str, version: Option<u32>) -> Result<Option<(FlowRow, String)>>;

    /// Adds the next version of a flow, unless the newest has the same `source` and `pins`. It adds none unless the
    /// newest is the `expected` one, whichever host added that.
    async fn add_flow(
        &self,
        tenant: &str,
        name: &str,
        source: &str,
        pins: &str,
        at: Timestamp,
        expected: ExpectedVersion,
    ) -> Result<()>;

    /// Removes every version. Their numbers are never used again.
    async fn remove_flow(&self, tenant: &str, name: &str) -> Result<()>;
}

/// Which blobs there are, and who holds them. A run comes to hold one through [`RunStore::commit`]. Each change here
/// can be made again if its answer was lost.
#[async_trait]
pub trait BlobIndex: Send + Sync {
    async fn blob(&self, tenant: &str, digest: &Digest) -> Result<Option<StoredBlob>>;

    /// Adds a draft that counts for `size` bytes. It lasts for as long as this host's lease.
    async fn begin_blob(&self, tenant: &str, copy: CopyId, size: u64, now: Timestamp) -> Result<()>;

    /// Makes a draft count for `size` bytes. Says whether it is still there.
    async fn extend_blob(&self, tenant: &str, copy: CopyId, size: u64, now: Timestamp) -> Result<bool>;

    /// Makes a draft the copy of `digest`, and says whether it was still there. An earlier copy is discarded, so that
    /// storing a damaged blob again mends it.
    async fn publish_blob(
        &self,
        tenant: &str,
        copy: CopyId,
        digest: &Digest,
        holder: Holder,
        now: Timestamp,
    ) -> Result<bool>;

    /// Discards a draft, even one that a sweep has removed already. A published copy stays.
    async fn discard_draft(&self, tenant: &str, copy: CopyId) -> Result<()>;

    /// Ends the holds of `holder`.
    async fn release_blobs(&self, tenant: &str, holder: Holder) -> Result<()>;

    /// Ends some of the holds and drafts whose time has passed, or whose host has gone. Says whether there may be more.
    async fn expire_blobs(&self, tenant: &str, now: Timestamp) -> Result<bool>;

    /// Some of the copies whose objects are to be deleted.
    async fn discarded_blobs(&self, tenant: &str) -> Result<Vec<CopyId>>;

    /// Removes discarded copies whose objects have been deleted, and gives their room back.
    async fn forget_blobs(&self, tenant: &str, copies: &[CopyId]) -> Result<()>;
}

/// The registry, the audit log and the costs.
#[async_trait]
pub trait AdminStore: Send + Sync {
    async fn registered(&self, tenant: &str, kind: Registry, name: &str) -> Result<Option<String>>;

    /// Up to `limit` names that sort after `after`, with their values.
    async fn list_registered(
        &self,
        tenant: &str,
        kind: Registry,
        after: &str,
        limit: u32,
    ) -> Result<Vec<(String, String)>>;

    async fn count_registered(&self, tenant: &str, kind: Registry) -> Result<u64>;

    /// Every tenant that has `name`, with its value.
    async fn find_registered(&self, kind: Registry, name: &str) -> Result<Vec<(String, String)>>;

    /// Sets or removes an entry, if it still has the value `seen`, and tells all hosts. Otherwise it is a `Conflict`.
    async fn register(
        &self,
        tenant: &str,
        kind: Registry,
        name: &str,
        seen: Option<&str>,
        value: Option<&str>,
    ) -> Result<()>;

    /// Sets or removes an entry of the audit log. It works on a full disk, since deleting must.
    async fn put_audit_entry(&self, tenant: &str, id: RunId, entry: Option<&str>) -> Result<()>;

    /// Newest first.
    async fn audit_entries(&self, tenant: &str, before: Option<RunId>, limit: u32) -> Result<Vec<(RunId, String)>>;

    /// In the order of their values.
    async fn costs(&self, tenant: &str, query: &CostQuery) -> Result<Vec<CostRow>>;

    /// Removes some of all that a tenant has, and says whether there was anything. Its blobs are only discarded, and
    /// its policy stays. Nothing is removed unless that policy is still `marker`, since a slow host must not erase a
    /// new tenant of the same name.
    async fn erase(&self, tenant: &str, marker: &str) -> Result<bool>;

    /// Likewise removes its policy and its usage, once all else is gone.
    async fn forget_tenant(&self, tenant: &str, marker: &str) -> Result<()>;
}

/// How hosts share a store. For a store that one host owns, there is nothing to do.
#[async_trait]
pub trait ClusterStore: Send + Sync {
    fn is_shared(&self) -> bool;

    /// Tells this host's run ids from those that others make in the same microsecond.
    fn host(&self) -> Option<u16>;

    /// Names the lease in force. While that stays the same, no other host can have taken this one's runs.
    fn lease(&self) -> Option<i64>;

    /// Every host's notices, this one's included. Only the first call gets them.
    fn notices(&self) -> Option<mpsc::UnboundedReceiver<Notice>>;

    /// What is due by `until`, and what is under way. It takes one request, however many tenants there are.
    async fn outstanding(&self, until: Timestamp) -> Result<Outstanding>;

    /// Asks whichever host holds `run` to let go of it.
    async fn ask_for(&self, tenant: &str, run: RunId, urgent: bool) -> Result<()>;

    /// Leaves to other hosts the runs of a tenant that this one no longer drives.
    async fn release(&self, tenant: &str) -> Result<()>;
}

#[async_trait]
pub trait Store:
    RunStore + PlaceStore + EventStore + KeyStore + CatalogStore + BlobIndex + AdminStore + ClusterStore
{
    /// Writes a consistent copy to `file`, which must not exist. It has the blobs' bytes too.
    async fn backup(&self, file: &Path, objects: &Objects) -> Result<()>;

    /// Whether the store is a backup that still has the blobs' bytes in it.
    async fn has_packed_blobs(&self) -> Result<bool> {
        Ok(false)
    }

    /// Moves those out, unless the store is open for reading only.
    async fn unpack_blobs(&self, _objects: &Objects) -> Result<()> {
        Ok(())
    }

    /// Gives up to `bytes` of the room that deleting has freed back to the file system, where the store can.
    async fn shrink(&self, bytes: u64) -> Result<()>;

    /// Empties the store's own log, where it can, so that what has been deleted is not there either.
    async fn scrub(&self) -> Result<()> {
        Ok(())
    }

    /// Waits for what is queued, and gives up the folder or the lease.
    async fn close(&self);
}

//! The rows of blobs and their holds. `model/blob.rs` describes a copy's life.

use async_trait::async_trait;
use jiff::Timestamp;
use stepbox_core::json::Digest;
use stepbox_core::units::after;

use super::backend::{ADD_USAGE, Backend, free_usage};
use super::row::{Rows, last_has_rows};
use super::value::{Query, query};
use crate::model::{BLOB_OVERHEAD, CopyId, Holder, MAX_SWEPT, Result, StoredBlob, UNUSED_BLOBS_STAY};
use crate::traits::BlobIndex;

/// The row of copy `?2`, while that is a draft.
const DRAFT: &str = "tenant = ?1 AND copy = ?2 AND digest IS NULL AND expires > 0";
const DISCARDED: &str = "tenant = ?1 AND digest IS NULL AND expires = 0";
const DISCARD: &str = "UPDATE blobs SET digest = NULL, expires = 0";

#[async_trait]
impl<B: Backend> BlobIndex for B {
    async fn blob(&self, tenant: &str, digest: &Digest) -> Result<Option<StoredBlob>> {
        let query = query!("SELECT copy, size FROM blobs WHERE tenant = ?1 AND digest = ?2", tenant, digest[..]);
        Ok(self.find(query).await?.first()?.map(|(copy, size)| StoredBlob { copy: CopyId(copy), size }))
    }

    async fn begin_blob(&self, tenant: &str, copy: CopyId, size: u64, now: Timestamp) -> Result<()> {
        let mut queries = insert_if_absent(tenant, copy, self.blob_host(), after(now, UNUSED_BLOBS_STAY));
        queries.extend(resize(tenant, copy, size, now));
        self.change_blobs(tenant, queries).await?;
        Ok(())
    }

    async fn extend_blob(&self, tenant: &str, copy: CopyId, size: u64, now: Timestamp) -> Result<bool> {
        Ok(last_has_rows(&self.change_blobs(tenant, resize(tenant, copy, size, now)).await?))
    }

    async fn publish_blob(
        &self,
        tenant: &str,
        copy: CopyId,
        digest: &Digest,
        holder: Holder,
        now: Timestamp,
    ) -> Result<bool> {
        let discard_earlier =
            format!("{DISCARD} WHERE tenant = ?1 AND digest = ?3 AND EXISTS (SELECT 1 FROM blobs WHERE {DRAFT})");
        let hold = "INSERT INTO blob_holds (tenant, holder, digest, host, expires) \
            SELECT tenant, CAST(?3 AS bigint), digest, CAST(?4 AS bigint), CAST(?5 AS bigint) FROM blobs \
            WHERE tenant = ?1 AND copy = ?2 AND digest IS NOT NULL ON CONFLICT (tenant, holder, digest) DO UPDATE \
            SET host = excluded.host, expires = excluded.expires, repeated = 1 RETURNING holder";
        let host = holder.ends_with_lease().then(|| self.blob_host());
        let queries = vec![
            query!(discard_earlier, tenant, copy.0, digest[..]),
            query!(format!("UPDATE blobs SET digest = ?3 WHERE {DRAFT}"), tenant, copy.0, digest[..]),
            query!(hold, tenant, copy.0, holder.number(), host, after(now, UNUSED_BLOBS_STAY)),
        ];
        Ok(last_has_rows(&self.change_blobs(tenant, queries).await?))
    }

    async fn discard_draft(&self, tenant: &str, copy: CopyId) -> Result<()> {
        let mut queries = insert_if_absent(tenant, copy, self.blob_host(), Timestamp::UNIX_EPOCH);
        queries.push(query!(format!("{DISCARD} WHERE {DRAFT}"), tenant, copy.0));
        self.remove(tenant, queries).await?;
        Ok(())
    }

    async fn release_blobs(&self, tenant: &str, holder: Holder) -> Result<()> {
        let holds = query!(holds_where("holder = ?2"), tenant, holder.number());
        while !self.read(holds.clone()).await?.is_empty() {
            self.remove(tenant, release_holds(&holds)).await?;
        }
        Ok(())
    }

    async fn expire_blobs(&self, tenant: &str, now: Timestamp) -> Result<bool> {
        let hosts = self.live_hosts();
        // Only runs have numbers above 0.
        let is_over = format!("holder <= 0 AND (expires < ?2 OR (host IS NOT NULL AND host NOT IN ({hosts})))");
        let holds = query!(holds_where(&is_over), tenant, now);
        let is_stale =
            format!("tenant = ?1 AND digest IS NULL AND expires > 0 AND (expires < ?2 OR host NOT IN ({hosts}))");
        let drafts = query!(format!("SELECT copy FROM blobs WHERE {is_stale} LIMIT 1"), tenant, now);

        // Most sweeps find nothing, and need not hold up the writer.
        let found = self.read_all(vec![holds.clone(), drafts.clone()]).await?;
        if found.iter().all(Rows::is_empty) {
            return Ok(false);
        }
        let mut queries = release_holds(&holds);
        queries.push(drafts.with_sql(format!("{DISCARD} WHERE {is_stale}")));
        self.remove(tenant, queries).await?;
        Ok(true)
    }

    async fn discarded_blobs(&self, tenant: &str) -> Result<Vec<CopyId>> {
        let query = query!(format!("SELECT copy FROM blobs WHERE {DISCARDED} LIMIT {MAX_SWEPT}"), tenant);
        Ok(self.read(query).await?.all()?.into_iter().map(CopyId).collect())
    }

    async fn forget_blobs(&self, tenant: &str, copies: &[CopyId]) -> Result<()> {
        let row = format!("blobs WHERE {DISCARDED} AND copy = ?2");
        let mut queries = Vec::new();
        for copy in copies {
            queries.push(query!(free_usage(&format!("size + {BLOB_OVERHEAD}"), &row), tenant, copy.0));
            queries.push(query!(format!("DELETE FROM {row}"), tenant, copy.0));
        }
        self.remove(tenant, queries).await?;
        Ok(())
    }
}

/// Adds the row of a copy without bytes, and counts it.
fn insert_if_absent(tenant: &str, copy: CopyId, host: i64, expires: Timestamp) -> Vec<Query> {
    let count = format!(
        "UPDATE usage SET bytes = bytes + {BLOB_OVERHEAD} \
         WHERE tenant = ?1 AND NOT EXISTS (SELECT 1 FROM blobs WHERE tenant = ?1 AND copy = ?2)"
    );
    vec![
        query!(ADD_USAGE, tenant, 0i64, 0i64),
        query!(count, tenant, copy.0),
        query!(
            "INSERT INTO blobs VALUES (?1, ?2, NULL, 0, ?3, ?4) ON CONFLICT DO NOTHING",
            tenant,
            copy.0,
            host,
            expires
        ),
    ]
}

/// The last statement selects the draft, if it is there.
fn resize(tenant: &str, copy: CopyId, size: u64, now: Timestamp) -> Vec<Query> {
    let update = format!("UPDATE blobs SET size = ?3, expires = ?4 WHERE {DRAFT} RETURNING copy");
    vec![
        query!(free_usage("size - ?3", &format!("blobs WHERE {DRAFT}")), tenant, copy.0, size),
        query!(update, tenant, copy.0, size, after(now, UNUSED_BLOBS_STAY)),
    ]
}

/// Selects the first few of the holds of tenant `?1` that meet `condition`.
pub(super) fn holds_where(condition: &str) -> String {
    format!(
        "SELECT holder, digest FROM blob_holds WHERE tenant = ?1 AND {condition} \
         ORDER BY holder, digest LIMIT {MAX_SWEPT}"
    )
}

/// Removes the `holds` that it selects, and discards the blobs that have no others.
pub(super) fn release_holds(holds: &Query) -> Vec<Query> {
    let ending = &holds.sql;
    let discard = format!(
        "{DISCARD} WHERE tenant = ?1 AND digest IN (SELECT digest FROM ({ending}) AS ending) AND NOT EXISTS ( \
         SELECT 1 FROM blob_holds AS other WHERE other.tenant = ?1 AND other.digest = blobs.digest \
         AND (other.holder, other.digest) NOT IN ({ending}))"
    );
    let remove = format!("DELETE FROM blob_holds WHERE tenant = ?1 AND (holder, digest) IN ({ending})");
    vec![holds.with_sql(discard), holds.with_sql(remove)]
}

//! A host's lease on its runs.
//!
//! Each batch of commits begins by renewing the lease, and goes no further if that has run out. Whoever finds a
//! lease that has run out frees its runs and raises their revisions, so its host can commit none of them again.

use std::time::{Duration, Instant};

use super::notices;
use super::wire::Statement;
use crate::model::{FORMAT, Notice};
use crate::sql::query;

/// The number of a host that has not joined yet.
pub(super) const NO_HOST: i64 = 0;

#[derive(Clone, Copy)]
pub(super) struct Lease {
    /// A host that has lost its lease joins again under a new number.
    pub host: i64,
    /// By this host's clock, and never later than by the database's.
    pub until: Instant,
}

impl Lease {
    pub(super) fn is_live(&self) -> bool {
        Instant::now() < self.until
    }
}

fn microseconds(term: Duration) -> u64 {
    term.as_micros().try_into().unwrap_or(u64::MAX)
}

/// Selects the number of a new host. A store that has been migrated past this version refuses it.
pub(super) fn join(term: Duration) -> Statement {
    let sql = "INSERT INTO hosts (expires, batch, format) \
        VALUES (clock_timestamp() + ?1::int8 * interval '1 microsecond', 0, ?2) RETURNING id";
    query!(sql, microseconds(term), FORMAT).into()
}

/// Selects the host's number, unless its lease has run out. It also records `batch` as the host's last transaction.
pub(super) fn renew(host: i64, batch: i64, term: Duration) -> Statement {
    let sql = "UPDATE hosts SET expires = clock_timestamp() + ?3::int8 * interval '1 microsecond', batch = ?2 \
        WHERE id = ?1 AND expires > clock_timestamp() RETURNING id";
    query!(sql, host, batch, microseconds(term)).into()
}

/// Selects the host's last transaction. The lock makes it wait for one that is still open.
pub(super) fn last_batch(host: i64) -> Statement {
    query!("SELECT batch FROM hosts WHERE id = ?1 FOR UPDATE", host).into()
}

/// Removes the hosts whose leases have run out, and the host `also`, and frees their runs.
pub(super) fn reap(also: i64) -> Statement {
    let sql = "WITH gone AS (DELETE FROM hosts WHERE id IN \
            (SELECT id FROM hosts WHERE expires <= clock_timestamp() OR id = ?1 FOR UPDATE SKIP LOCKED) RETURNING id), \
        freed AS (UPDATE runs SET owner = NULL, revision = revision + 1, wake = coalesce(wake, started) \
            WHERE owner IN (SELECT id FROM gone)) \
        SELECT pg_notify('stepbox', ?2) FROM gone";
    query!(sql, also, notices::payload(&Notice::Due)).into()
}

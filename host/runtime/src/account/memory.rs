//! Counts what the host holds in memory for a tenant, against the tenant's budget and the host's.
//!
//! Work is let in while the count is below the budget, whatever its own size, so nothing is too large to ever get in.
//! Work of one kind can also be waiting for memory that only work of another kind would free. So each kind has a lane,
//! and a lane always lets one in at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stepbox_core::json::{Charge, Digest, Json};

use super::values::SharedValues;

/// A tenant that holds less than this is not held up by what others hold.
const ALWAYS_GRANTED: u64 = 1 << 20;
/// How often the first in a lane looks for room, and how often unused values are looked for.
const LOOK_EVERY: Duration = Duration::from_millis(4);

pub(crate) struct HostMemory {
    used: AtomicU64,
    limit: u64,
}

impl HostMemory {
    pub(super) fn new(limit: u64) -> Self {
        Self { used: AtomicU64::new(0), limit }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.used.load(Ordering::Relaxed) >= self.limit
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Lane {
    /// Of requests. Whoever holds one may go on to wait in any other lane, but not the reverse.
    Bodies,
    /// Runs that are read for a person's operation.
    Operations,
    Answers,
    Runs,
    Attempts,
}

#[derive(Default)]
struct LaneState {
    holders: AtomicUsize,
    /// Held by the first of those who wait.
    line: tokio::sync::Mutex<()>,
}

struct Ledger {
    host: Arc<HostMemory>,
    used: AtomicU64,
    limit: AtomicU64,
    lanes: [LaneState; 5],
    has_overdraft: AtomicBool,
}

impl Ledger {
    fn is_below_limits(&self) -> bool {
        let used = self.used.load(Ordering::Relaxed);
        used < self.limit.load(Ordering::Relaxed) && (used < ALWAYS_GRANTED || !self.host.is_full())
    }
}

pub(crate) struct MemoryAccount {
    ledger: Arc<Ledger>,
    values: Mutex<SharedValues>,
    last_search_for_unused: Mutex<Option<Instant>>,
}

impl MemoryAccount {
    pub(super) fn new(host: Arc<HostMemory>, limit: u64) -> Self {
        let ledger = Ledger {
            host,
            used: 0.into(),
            limit: limit.into(),
            lanes: Default::default(),
            has_overdraft: false.into(),
        };
        Self { ledger: ledger.into(), values: Mutex::default(), last_search_for_unused: Mutex::default() }
    }

    pub(crate) fn set_limit(&self, limit: u64) {
        self.ledger.limit.store(limit, Ordering::Relaxed);
    }

    pub(crate) fn used(&self) -> u64 {
        self.ledger.used.load(Ordering::Relaxed)
    }

    pub(crate) fn has_room(&self) -> bool {
        if self.ledger.is_below_limits() {
            return true;
        }
        if self.is_time_to_search() {
            self.drop_unused_values();
        }
        self.ledger.is_below_limits()
    }

    /// Says yes at most once in [`LOOK_EVERY`].
    fn is_time_to_search(&self) -> bool {
        let mut last = self.last_search_for_unused.lock();
        let is_due = last.is_none_or(|last| last.elapsed() >= LOOK_EVERY);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }

    pub(crate) fn admits(&self, lane: Lane) -> bool {
        self.has_room() || self.lane(lane).holders.load(Ordering::Relaxed) == 0
    }

    fn lane(&self, lane: Lane) -> &LaneState {
        &self.ledger.lanes[lane as usize]
    }

    /// Counts memory that is taken already.
    pub(crate) fn charge(&self, lane: Option<Lane>, bytes: u64) -> Reservation {
        if let Some(lane) = lane {
            self.lane(lane).holders.fetch_add(1, Ordering::Relaxed);
        }
        let reservation = Reservation { ledger: self.ledger.clone(), lane, bytes: 0.into(), is_overdraft: false };
        reservation.grow(bytes);
        reservation
    }

    /// As [`Self::reserve`], unless it would have to wait.
    pub(crate) fn try_reserve(&self, lane: Lane, bytes: u64) -> Option<Reservation> {
        let _first_in_line = self.lane(lane).line.try_lock().ok()?;
        self.admits(lane).then(|| self.charge(Some(lane), bytes))
    }

    /// Waits for room, behind those who came to `lane` before.
    pub(crate) async fn reserve(&self, lane: Lane, bytes: u64) -> Reservation {
        let _first_in_line = self.lane(lane).line.lock().await;
        while !self.admits(lane) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        self.charge(Some(lane), bytes)
    }

    pub(crate) fn shared_value(&self, digest: &Digest) -> Option<Json> {
        self.values.lock().get(digest)
    }

    /// Charges for a large value until its last holder drops it, and offers it to those who would read it from the
    /// store. Returns the copy that they get.
    pub(crate) fn share_value(&self, digest: Digest, value: &Json) -> Json {
        value.charge_once(|weight| Box::new(self.charge(None, weight)));
        let mut values = self.values.lock();
        let shared = values.add(digest, value);
        let is_time_to_age = values.weight_added > self.ledger.limit.load(Ordering::Relaxed) / 4;
        drop(values);
        if is_time_to_age {
            self.age_values();
        }
        shared
    }

    /// Drops the values that have gone unused since the last call.
    pub(crate) fn age_values(&self) {
        let old = self.values.lock().age();
        drop_values(old);
    }

    pub(crate) fn drop_unused_values(&self) {
        let unused = self.values.lock().take_unused();
        drop_values(unused);
    }
}

/// Text is freed at once. A parsed value can have a million parts, and is left to another thread.
fn drop_values(mut values: Vec<Json>) {
    values.retain(|value| value.weight() > 2 * value.size());
    if !values.is_empty() {
        tokio::task::spawn_blocking(move || drop(values));
    }
}

/// Memory that counts against a tenant until this is dropped.
pub struct Reservation {
    ledger: Arc<Ledger>,
    lane: Option<Lane>,
    bytes: AtomicU64,
    is_overdraft: bool,
}

impl Reservation {
    /// Counts `bytes` from now on, without waiting for room.
    pub fn resize(&mut self, bytes: u64) {
        let before = std::mem::replace(self.bytes.get_mut(), bytes);
        if bytes != before {
            // Adding wraps round, and so subtracts if it has shrunk.
            self.ledger.used.fetch_add(bytes.wrapping_sub(before), Ordering::Relaxed);
            self.ledger.host.used.fetch_add(bytes.wrapping_sub(before), Ordering::Relaxed);
        }
    }

    /// Whether its holder may stay in memory past the budget. One of a tenant's may, or a run that is larger than the
    /// whole budget would be put down and taken up again at every step.
    pub(crate) fn take_overdraft(&mut self) -> bool {
        self.is_overdraft = self.is_overdraft || !self.ledger.has_overdraft.swap(true, Ordering::Relaxed);
        self.is_overdraft
    }
}

impl Charge for Reservation {
    fn grow(&self, bytes: u64) {
        if bytes > 0 {
            self.bytes.fetch_add(bytes, Ordering::Relaxed);
            self.ledger.used.fetch_add(bytes, Ordering::Relaxed);
            self.ledger.host.used.fetch_add(bytes, Ordering::Relaxed);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
        if let Some(lane) = self.lane {
            self.ledger.lanes[lane as usize].holders.fetch_sub(1, Ordering::Relaxed);
        }
        if self.is_overdraft {
            self.ledger.has_overdraft.store(false, Ordering::Relaxed);
        }
    }
}

impl std::fmt::Debug for Reservation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reservation").field("bytes", &self.bytes).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn past_its_budget_a_tenant_gets_one_at_a_time_in_each_lane() {
        let memory = MemoryAccount::new(Arc::new(HostMemory::new(u64::MAX)), 10 * MIB);
        let small = memory.try_reserve(Lane::Bodies, MIB).unwrap();
        let vast = memory.try_reserve(Lane::Bodies, 50 * MIB).unwrap();
        assert!(memory.try_reserve(Lane::Bodies, 1).is_none());
        let attempt = memory.try_reserve(Lane::Attempts, MIB).unwrap();
        assert!(memory.try_reserve(Lane::Attempts, 1).is_none());
        drop(vast);
        assert!(memory.try_reserve(Lane::Bodies, 1).is_some());
        drop((small, attempt));
        assert_eq!(memory.used(), 0);
    }

    #[test]
    fn a_full_host_holds_up_only_the_tenants_that_hold_much() {
        let host = Arc::new(HostMemory::new(10 * MIB));
        let [greedy, quiet] = [(); 2].map(|()| MemoryAccount::new(host.clone(), 100 * MIB));
        let _held = (greedy.charge(Some(Lane::Runs), 20 * MIB), quiet.charge(Some(Lane::Runs), 1000));
        assert!(!greedy.admits(Lane::Runs) && quiet.admits(Lane::Runs));
    }

    #[test]
    fn a_value_counts_once_for_all_its_holders_and_an_unused_one_makes_way() {
        let memory = MemoryAccount::new(Arc::new(HostMemory::new(u64::MAX)), 10 * MIB);
        let value = Json::from("x".repeat(MIB as usize));
        let holders: Vec<_> = (0..100).map(|_| memory.share_value([1; 32], &value)).collect();
        assert_eq!(memory.used(), value.weight());
        drop((holders, value));
        assert!(memory.shared_value(&[1; 32]).is_some());

        let _run = memory.charge(None, 9 * MIB);
        assert!(memory.has_room() && memory.shared_value(&[1; 32]).is_none());
    }
}

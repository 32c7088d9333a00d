//! Coordinates one tenant's attempts on keys. [`KeyLedger`] has the rules; this adds the locks and the waiting.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use stepbox_core::kv::{Bytes, Transaction};
use stepbox_core::protocol::{ClaimMode, ClaimTarget, Claims, KeyLedger};
use stepbox_store::{Commit, CommitError, Store, Usage};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

#[derive(Default)]
pub(crate) struct Keys {
    ledger: Mutex<KeyLedger>,
    /// There is one for each key or prefix that an attempt has claimed or waits to claim.
    locks: Mutex<HashMap<ClaimTarget, LockInUse>>,
}

#[derive(Default)]
struct LockInUse {
    lock: Arc<RwLock<()>>,
    users: u32,
}

#[expect(dead_code, reason = "a guard is held only to be dropped")]
enum HeldLock {
    Shared(OwnedRwLockReadGuard<()>),
    Exclusive(OwnedRwLockWriteGuard<()>),
}

/// The claims of an attempt that has lost a conflict. They end when it is dropped, or when its commit is queued.
pub(crate) struct ConflictLock {
    keys: Arc<Keys>,
    claims: Claims,
    is_in_ledger: bool,
    held: Vec<HeldLock>,
}

impl ConflictLock {
    fn leave_ledger(&mut self, ledger: &mut KeyLedger) {
        if std::mem::take(&mut self.is_in_ledger) {
            ledger.release(&self.claims);
        }
    }
}

impl Drop for ConflictLock {
    fn drop(&mut self) {
        let keys = self.keys.clone();
        self.leave_ledger(&mut keys.ledger.lock());
        self.held.clear();
        let mut locks = keys.locks.lock();
        for (target, _) in self.claims.iter() {
            match locks.get_mut(target) {
                Some(entry) if entry.users > 1 => entry.users -= 1,
                _ => {
                    locks.remove(target);
                }
            }
        }
    }
}

impl Keys {
    /// Waits until no other attempt has a claim in the way of `claims`, and takes them.
    pub(crate) async fn claim(self: &Arc<Self>, claims: &Claims) -> ConflictLock {
        let claims = self.ledger.lock().with_obstacles(claims);
        let wanted = self.locks_for(&claims);
        // Made before the first wait, so that an attempt which is aborted meanwhile gives everything back.
        let mut conflict_lock = ConflictLock { keys: self.clone(), claims, is_in_ledger: false, held: Vec::new() };
        for (lock, mode) in wanted {
            conflict_lock.held.push(match mode {
                ClaimMode::Shared => HeldLock::Shared(lock.read_owned().await),
                ClaimMode::Exclusive => HeldLock::Exclusive(lock.write_owned().await),
            });
        }
        self.ledger.lock().claim(&conflict_lock.claims);
        conflict_lock.is_in_ledger = true;
        conflict_lock
    }

    fn locks_for(&self, claims: &Claims) -> Vec<(Arc<RwLock<()>>, ClaimMode)> {
        let mut locks = self.locks.lock();
        let mut wanted = Vec::new();
        for (target, mode) in claims.iter() {
            let entry = locks.entry(target.clone()).or_default();
            entry.users += 1;
            wanted.push((entry.lock.clone(), mode));
        }
        wanted
    }

    /// What a queued write will leave under `key`, if there is one.
    pub(crate) fn queued(&self, key: &str) -> Option<Option<Bytes>> {
        self.ledger.lock().queued(key)
    }

    pub(crate) fn writes_claimed_key(&self, transaction: &Transaction) -> bool {
        !transaction.writes.is_empty() && self.ledger.lock().writes_claimed_key(transaction)
    }

    /// Commits through the ledger. `rerunnable` is whether the keys are those of an attempt that can be run again.
    pub(crate) async fn commit(
        &self,
        store: &dyn Store,
        commit: Commit,
        rerunnable: bool,
        mut conflict_lock: Option<ConflictLock>,
    ) -> Result<Usage, CommitError> {
        if commit.kv.is_empty() {
            return store.commit(commit).await;
        }
        let queued = {
            // Held until the commit is queued, so that the store gets commits in the ledger's order.
            let mut ledger = self.ledger.lock();
            if let Some(conflict_lock) = &mut conflict_lock {
                conflict_lock.leave_ledger(&mut ledger);
            }
            ledger.admit(&commit.kv, rerunnable).map(|writes| (writes, store.commit(commit)))
        };
        drop(conflict_lock);
        let (writes, receipt) = queued.map_err(|_| CommitError::Conflict)?;
        let result = receipt.await;
        self.ledger.lock().settle(writes);
        result
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use stepbox_core::kv::Write;

    use super::*;

    /// Of an attempt that reads the key `settings` and updates `key`.
    fn claims_on(key: &str) -> Claims {
        let transaction = Transaction {
            reads: [("settings".into(), None), (key.into(), None)].into(),
            writes: [(key.into(), Write::Delete)].into(),
            ..Transaction::default()
        };
        let mut claims = Claims::default();
        claims.cover(&transaction);
        claims
    }

    #[test]
    fn an_attempt_waits_only_for_those_that_write_its_keys() {
        let keys = Arc::new(Keys::default());
        let claim = |key| keys.claim(&claims_on(key)).now_or_never();
        let tea = claim("tea").unwrap();
        assert!(claim("mug").is_some());
        assert!(claim("tea").is_none());
        assert!(claim("settings").is_none());
        drop(tea);
        assert!(claim("tea").is_some());
        assert!(keys.locks.lock().is_empty());
    }
}

//! Keeps attempts on a busy key from running in vain.
//!
//! The store alone decides: it applies a transaction only if all that it read still holds. But between a
//! commit's queueing and its fsync, every other attempt would read the old value and lose. So writes are
//! shown here from the moment that they are queued. If one then fails, the store refuses those that read it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use stepbox_core::kv::{Bytes, Write};
use stepbox_store::{Commit, CommitError, Store, Usage};
use tokio::sync::OwnedMutexGuard;

#[derive(Default)]
pub(crate) struct Keys {
    state: Arc<Mutex<State>>,
    turns: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct State {
    /// The newest queued value of each key, and the number of its commit.
    queued: HashMap<String, (u64, Option<Bytes>)>,
    commits: u64,
    /// What the holder of the turn has read.
    claimed: HashSet<String>,
    claimed_prefixes: Vec<String>,
}

impl State {
    fn is_claimed(&self, key: &str) -> bool {
        self.claimed.contains(key) || self.claimed_prefixes.iter().any(|prefix| key.starts_with(prefix))
    }
}

/// Given to one attempt at a time that has lost a conflict. Others may not write what it reads, so it cannot starve.
pub(crate) struct Turn {
    state: Arc<Mutex<State>>,
    _only: OwnedMutexGuard<()>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.claimed.clear();
        state.claimed_prefixes.clear();
    }
}

impl Keys {
    pub(crate) async fn turn(&self) -> Turn {
        Turn { state: self.state.clone(), _only: self.turns.clone().lock_owned().await }
    }

    /// Whether an attempt has the turn, so that writes must not slip past its claims.
    pub(crate) fn is_contended(&self) -> bool {
        self.turns.try_lock().is_err()
    }

    pub(crate) fn claim_prefix(&self, prefix: &str) {
        self.state.lock().claimed_prefixes.push(prefix.into());
    }

    /// The value of `key` if a write to it is queued.
    pub(crate) fn queued(&self, key: &str, claim: bool) -> Option<Option<Bytes>> {
        let mut state = self.state.lock();
        if claim {
            state.claimed.insert(key.into());
        }
        state.queued.get(key).map(|(_, value)| value.clone())
    }

    /// `can_lose` is whether the attempt may be run again.
    pub(crate) async fn commit(
        &self,
        store: &dyn Store,
        commit: Commit,
        can_lose: bool,
        turn: Option<Turn>,
    ) -> Result<Usage, CommitError> {
        if commit.kv.is_empty() {
            return store.commit(commit).await;
        }
        let written: Vec<String> = commit.kv.writes.keys().cloned().collect();
        let (number, receipt) = {
            let state = &mut *self.state.lock();
            let outdated =
                commit.kv.reads.iter().any(|(key, seen)| state.queued.get(key).is_some_and(|(_, value)| value != seen));
            if outdated || (can_lose && turn.is_none() && written.iter().any(|key| state.is_claimed(key))) {
                return Err(CommitError::Conflict);
            }
            state.commits += 1;
            for (key, write) in &commit.kv.writes {
                match write {
                    Write::Set(value) => state.queued.insert(key.clone(), (state.commits, Some(value.clone()))),
                    Write::Delete => state.queued.insert(key.clone(), (state.commits, None)),
                    Write::Add(_) => state.queued.remove(key),
                };
            }
            (state.commits, store.commit(commit))
        };
        drop(turn);
        let result = receipt.await;
        let queued = &mut self.state.lock().queued;
        for key in written {
            if queued.get(&key).is_some_and(|(newest, _)| *newest == number) {
                queued.remove(&key);
            }
        }
        result
    }
}

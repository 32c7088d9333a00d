//! Keeps one host's attempts on a busy key from running in vain.
//!
//! The store alone decides what is serializable: it applies a transaction only if all that it read still holds.
//! Two things here spare attempts that it would refuse.
//!
//! - **Queued writes.** Between a commit's queueing and its fsync, every other attempt would read the old value and
//!   lose. So a write is shown from the moment that it is queued. If it then fails, the store refuses its readers.
//! - **Claims.** An attempt that has lost a conflict claims the keys that it used before it runs again. No other
//!   attempt that can be run again may write those meanwhile, so a slow attempt is not starved by quick ones.

use std::collections::BTreeMap;

use crate::kv::{Bytes, Transaction, Write};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClaimTarget {
    Key(String),
    /// Every key that begins so.
    Prefix(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClaimMode {
    /// It is only read, so others may claim it for reading too.
    Shared,
    Exclusive,
}

/// What one attempt claims. Claims are taken in their order here, so two attempts cannot wait for each other.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Claims(BTreeMap<ClaimTarget, ClaimMode>);

impl Claims {
    /// Adds all that `transaction` read or wrote.
    pub fn cover(&mut self, transaction: &Transaction) {
        for key in transaction.reads.keys() {
            self.add(ClaimTarget::Key(key.clone()), ClaimMode::Shared);
        }
        for (scan, _) in &transaction.scans {
            self.add(ClaimTarget::Prefix(scan.prefix.clone()), ClaimMode::Shared);
        }
        for key in transaction.writes.keys() {
            self.add(ClaimTarget::Key(key.clone()), ClaimMode::Exclusive);
        }
        for (scan, _) in &transaction.scans {
            if self.writes_under(&scan.prefix) {
                self.add(ClaimTarget::Prefix(scan.prefix.clone()), ClaimMode::Exclusive);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ClaimTarget, ClaimMode)> {
        self.0.iter().map(|(target, mode)| (target, *mode))
    }

    fn add(&mut self, target: ClaimTarget, mode: ClaimMode) {
        let held = self.0.entry(target).or_insert(mode);
        *held = mode.max(*held);
    }

    fn writes_under(&self, prefix: &str) -> bool {
        self.0
            .range(ClaimTarget::Key(prefix.into())..)
            .take_while(|(target, _)| matches!(target, ClaimTarget::Key(key) if key.starts_with(prefix)))
            .any(|(_, mode)| *mode == ClaimMode::Exclusive)
    }
}

/// The commit would be refused by the store, or would make a claiming attempt lose again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Conflict;

/// The writes of one commit, from [`KeyLedger::admit`] until [`KeyLedger::settle`].
#[derive(Debug, Clone)]
pub struct QueuedWrites {
    commit: u64,
    keys: Vec<String>,
}

/// One tenant's queued writes and claims, on one host.
#[derive(Debug, Clone, Default)]
pub struct KeyLedger {
    /// The newest queued value of each key, and the number of its commit.
    queued: BTreeMap<String, (u64, Option<Bytes>)>,
    commits: u64,
    /// How many attempts have claimed each.
    claimed_keys: BTreeMap<String, u32>,
    claimed_prefixes: BTreeMap<String, u32>,
}

impl KeyLedger {
    /// What a queued write will leave under `key`, if there is one.
    pub fn queued(&self, key: &str) -> Option<Option<Bytes>> {
        self.queued.get(key).map(|(_, value)| value.clone())
    }

    /// `claims`, and the prefixes that others have claimed over its writes, so that it waits for those too.
    pub fn with_obstacles(&self, claims: &Claims) -> Claims {
        let mut widened = claims.clone();
        for prefix in self.claimed_prefixes.keys().filter(|prefix| claims.writes_under(prefix)) {
            widened.add(ClaimTarget::Prefix(prefix.clone()), ClaimMode::Exclusive);
        }
        widened
    }

    pub fn claim(&mut self, claims: &Claims) {
        for (target, _) in claims.iter() {
            let (counts, name) = self.counts_of(target);
            *counts.entry(name.clone()).or_default() += 1;
        }
    }

    pub fn release(&mut self, claims: &Claims) {
        for (target, _) in claims.iter() {
            let (counts, name) = self.counts_of(target);
            match counts.get_mut(name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => {
                    counts.remove(name);
                }
            }
        }
    }

    fn counts_of<'t>(&mut self, target: &'t ClaimTarget) -> (&mut BTreeMap<String, u32>, &'t String) {
        match target {
            ClaimTarget::Key(key) => (&mut self.claimed_keys, key),
            ClaimTarget::Prefix(prefix) => (&mut self.claimed_prefixes, prefix),
        }
    }

    /// Whether `transaction` writes a key that an attempt has claimed.
    pub fn writes_claimed_key(&self, transaction: &Transaction) -> bool {
        transaction.writes.keys().any(|key| {
            self.claimed_keys.contains_key(key) || self.claimed_prefixes.keys().any(|prefix| key.starts_with(prefix))
        })
    }

    /// Enters a commit's writes. The caller queues the commit before another is admitted, and has released the
    /// attempt's own claims just before. `rerunnable` is whether the attempt can be run again.
    pub fn admit(&mut self, transaction: &Transaction, rerunnable: bool) -> Result<QueuedWrites, Conflict> {
        let is_outdated = |(key, seen): (&String, _)| self.queued.get(key).is_some_and(|(_, value)| value != seen);
        if transaction.reads.iter().any(is_outdated) || (rerunnable && self.writes_claimed_key(transaction)) {
            return Err(Conflict);
        }
        self.commits += 1;
        for (key, write) in &transaction.writes {
            match write {
                Write::Set(value) => self.queued.insert(key.clone(), (self.commits, Some(value.clone()))),
                Write::Delete => self.queued.insert(key.clone(), (self.commits, None)),
                // Only the store knows the sum.
                Write::Add(_) => self.queued.remove(key),
            };
        }
        Ok(QueuedWrites { commit: self.commits, keys: transaction.writes.keys().cloned().collect() })
    }

    /// Forgets a commit's writes once the store has answered, whether or not it took them.
    pub fn settle(&mut self, writes: QueuedWrites) {
        for key in writes.keys {
            if self.queued.get(&key).is_some_and(|(newest, _)| *newest == writes.commit) {
                self.queued.remove(&key);
            }
        }
    }
}

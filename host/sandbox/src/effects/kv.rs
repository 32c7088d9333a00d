//! `kv-read` and `kv-write`: an attempt's view of the tenant's keys, with its own writes laid over them.

use std::collections::BTreeSet;
use std::ops::Bound;

use serde_json::json;
use stepbox_core::effect::{EffectKind, Isolation};
use stepbox_core::failure::Failure;
use stepbox_core::kv::{self, Bytes, Scan, Transaction, Write};
use stepbox_core::recording::Message;
use stepbox_core::text::quote;

use super::{HostResult, host, invalid};
use crate::context::Attempt;
use crate::guest::Guest;

const MAX_LISTED: u32 = 10_000;
/// Reads and writes of one attempt. All are checked or applied in one transaction, which others wait for.
const MAX_TOUCHED: usize = 10_000;

pub(crate) struct KeyView {
    transaction: Transaction,
    /// A step that writes outside is never run again for a conflict, so its reads are not checked.
    records_reads: bool,
}

impl KeyView {
    pub(crate) fn new(isolation: Isolation) -> Self {
        Self { transaction: Transaction::default(), records_reads: isolation != Isolation::ReadCommitted }
    }

    pub(crate) fn take_transaction(&mut self) -> Transaction {
        std::mem::take(&mut self.transaction)
    }

    /// Counts one more read or listing against the attempt's limits.
    fn charge_read(&self, attempt: &Attempt, bytes: usize) -> Result<(), Failure> {
        check_count(self.transaction.reads.len() + self.transaction.scans.len())?;
        attempt.charge_memory(bytes)
    }

    async fn get(&mut self, attempt: &Attempt, key: &str) -> Result<Option<Bytes>, Failure> {
        check_key(key)?;
        match self.transaction.writes.get(key) {
            Some(Write::Set(value)) => Ok(Some(value.clone())),
            Some(Write::Delete) => Ok(None),
            Some(&Write::Add(delta)) => {
                let stored = self.read_stored(attempt, key).await?;
                Ok(Some(kv::added(stored.as_deref(), delta)))
            }
            None => match self.transaction.reads.get(key) {
                Some(value) => Ok(value.clone()),
                None => self.read_stored(attempt, key).await,
            },
        }
    }

    async fn read_stored(&mut self, attempt: &Attempt, key: &str) -> Result<Option<Bytes>, Failure> {
        let value = attempt.context.host.get(key).await?;
        if self.records_reads {
            let value_bytes = value.as_ref().map_or(0, |value| value.len());
            self.charge_read(attempt, key.len() + value_bytes)?;
            self.transaction.reads.insert(key.into(), value.clone());
        }
        Ok(value)
    }

    async fn list(&mut self, attempt: &Attempt, mut scan: Scan) -> Result<Vec<String>, Failure> {
        check_key(&scan.prefix)?;
        if let Some(after) = &scan.after {
            check_key(after)?;
        }
        let mut keys = BTreeSet::new();
        let mut deleted = BTreeSet::new();
        let from_prefix = (Bound::Included(scan.prefix.as_str()), Bound::Unbounded);
        for (key, write) in self.transaction.writes.range::<str, _>(from_prefix) {
            if !key.starts_with(&scan.prefix) {
                break;
            }
            if scan.after.as_ref().is_some_and(|after| key <= after) {
                continue;
            }
            if *write == Write::Delete {
                deleted.insert(key);
            } else {
                keys.insert(key.clone());
            }
        }

        // The store still has the keys that this attempt deleted, and they must not use up the page.
        let page_size = scan.limit as usize;
        scan.limit += deleted.len() as u32;
        let stored = attempt.context.host.keys(&scan).await?;
        keys.extend(stored.iter().filter(|key| !deleted.contains(key)).cloned());
        if self.records_reads {
            let bytes = stored.iter().map(|key| key.len() + size_of::<String>()).sum();
            self.charge_read(attempt, bytes)?;
            self.transaction.scans.push((scan, stored));
        }
        Ok(keys.into_iter().take(page_size).collect())
    }

    fn write(&mut self, attempt: &Attempt, key: String, write: Write) -> Result<(), Failure> {
        check_key(&key)?;
        if write != Write::Delete && !attempt.context.host.has_room() {
            let message = "the tenant's storage is full: raise `limits.storage`, or delete keys";
            return Err(Failure::defect("too-large", message));
        }
        let earlier = self.transaction.writes.get(&key);
        if earlier.is_none() {
            check_count(self.transaction.writes.len())?;
        }
        // A write that replaces one at least as large takes no more memory.
        if earlier.is_none_or(|earlier| value_bytes(earlier) < value_bytes(&write)) {
            attempt.charge_memory(key.len() + value_bytes(&write))?;
        }
        self.transaction.writes.insert(key, write);
        Ok(())
    }

    /// Adds to a counter, and returns its new value.
    async fn add(&mut self, attempt: &Attempt, key: String, delta: i64) -> Result<i64, Failure> {
        let value = self.get(attempt, &key).await?;
        let count = kv::counter(value.as_deref())
            .ok_or_else(|| invalid(format!("the key {} does not hold a counter", quote(&key))))?;
        let overflow = || invalid(format!("the counter {} would leave the range of `s64`", quote(&key)));
        let sum = count.checked_add(delta).ok_or_else(overflow)?;
        let write = match self.transaction.writes.get(&key) {
            // Nothing checks that the count is still the one that was read, so the store must do the adding.
            None if !self.records_reads => Write::Add(delta),
            Some(Write::Add(earlier)) => Write::Add(earlier.checked_add(delta).ok_or_else(overflow)?),
            _ => Write::Set(sum.to_string().into_bytes().into()),
        };
        self.write(attempt, key, write)?;
        Ok(sum)
    }
}

fn value_bytes(write: &Write) -> usize {
    match write {
        Write::Set(value) => value.len(),
        Write::Delete | Write::Add(_) => 0,
    }
}

/// Refuses one more read or write, after `count` of its kind.
fn check_count(count: usize) -> Result<(), Failure> {
    if count >= MAX_TOUCHED {
        let message = format!("one attempt may read {MAX_TOUCHED} keys and write as many");
        return Err(Failure::permanent("too-large", message));
    }
    Ok(())
}

fn check_key(key: &str) -> Result<(), Failure> {
    kv::check_key(key).map_err(invalid)
}

impl host::kv_read::Host for Guest {
    async fn get(&mut self, key: String) -> HostResult<Option<Vec<u8>>> {
        let Self { attempt, kv, .. } = self;
        let get = async {
            attempt.require(&EffectKind::KvRead)?;
            Ok(kv.get(attempt, &key).await?.map(|value| value.to_vec()))
        };
        Ok(attempt.tape.begin("kv-read.get", &key, Message::default).answer(get).await?)
    }

    async fn keys(&mut self, prefix: String, after: Option<String>, limit: u32) -> HostResult<Vec<String>> {
        let Self { attempt, kv, .. } = self;
        let page = || Message::of_value(json!({ "after": after, "limit": limit }));
        let call = attempt.tape.begin("kv-read.keys", &prefix, page);
        let list = async {
            attempt.require(&EffectKind::KvRead)?;
            kv.list(attempt, Scan { prefix, after, limit: limit.min(MAX_LISTED) }).await
        };
        Ok(call.answer(list).await?)
    }
}

impl host::kv_write::Host for Guest {
    async fn set(&mut self, key: String, value: Vec<u8>) -> HostResult<()> {
        let Self { attempt, kv, .. } = self;
        let call = attempt.tape.begin("kv-write.set", &key, || Message::of_bytes(&value));
        let set = async {
            attempt.require(&EffectKind::KvWrite)?;
            attempt.check_payload("the value", value.len())?;
            kv.write(attempt, key, Write::Set(value.into()))
        };
        Ok(call.answer(set).await?)
    }

    async fn delete(&mut self, key: String) -> HostResult<()> {
        let Self { attempt, kv, .. } = self;
        let call = attempt.tape.begin("kv-write.delete", &key, Message::default);
        let delete = async {
            attempt.require(&EffectKind::KvWrite)?;
            kv.write(attempt, key, Write::Delete)
        };
        Ok(call.answer(delete).await?)
    }

    async fn add(&mut self, key: String, delta: i64) -> HostResult<i64> {
        let Self { attempt, kv, .. } = self;
        let call = attempt.tape.begin("kv-write.add", &key, || Message::of_value(delta));
        let add = async {
            attempt.require(&EffectKind::KvWrite)?;
            kv.add(attempt, key, delta).await
        };
        Ok(call.answer(add).await?)
    }
}

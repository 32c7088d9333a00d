//! `kv-read` and `kv-write`: an attempt's view of the tenant's keys, with its own writes laid over them.

use std::collections::BTreeSet;
use std::ops::Bound;

use stepbox_core::effect::Isolation;
use stepbox_core::failure::Failure;
use stepbox_core::kv::{self, Bytes, Scan, Transaction, Write};
use stepbox_core::text::quote;

use super::{Answer, host, invalid};
use crate::guest::{Attempt, Guest};

const MAX_KEY: usize = 1024;
const MAX_LISTED: u32 = 10_000;
/// Reads and writes of one attempt. All are checked or applied in one transaction, which others wait for.
const MAX_TOUCHED: usize = 10_000;

pub(crate) struct Keys {
    transaction: Transaction,
    /// A step that writes outside is never run again for a conflict, so its reads are not checked.
    serializable: bool,
}

impl Keys {
    pub(crate) fn new(isolation: Isolation) -> Self {
        Self { transaction: Transaction::default(), serializable: isolation != Isolation::ReadCommitted }
    }

    pub(crate) fn take(&mut self) -> Transaction {
        std::mem::take(&mut self.transaction)
    }

    fn touch(&self, attempt: &Attempt, bytes: usize, writing: Option<&str>) -> Result<(), Failure> {
        let Transaction { reads, scans, writes } = &self.transaction;
        if writing.map_or(reads.len() + scans.len(), |key| writes.len() - usize::from(writes.contains_key(key)))
            >= MAX_TOUCHED
        {
            return Err(Failure::permanent(
                "too-large",
                format!("one attempt may read {MAX_TOUCHED} keys and write as many"),
            ));
        }
        attempt.hold(bytes)
    }

    async fn get(&mut self, attempt: &Attempt, key: &str) -> Result<Option<Bytes>, Failure> {
        check_key(key)?;
        let delta = match (self.transaction.writes.get(key), self.transaction.reads.get(key)) {
            (Some(Write::Set(value)), _) => return Ok(Some(value.clone())),
            (Some(Write::Delete), _) => return Ok(None),
            (Some(Write::Add(delta)), _) => Some(*delta),
            (None, Some(value)) => return Ok(value.clone()),
            (None, None) => None,
        };
        let value = attempt.context.host.get(key).await?;
        if self.serializable {
            self.touch(attempt, key.len() + value.as_ref().map_or(0, |value| value.len()), None)?;
            self.transaction.reads.insert(key.into(), value.clone());
        }
        Ok(delta.map(|delta| kv::added(value.as_deref(), delta)).or(value))
    }

    fn write(&mut self, attempt: &Attempt, key: String, write: Write) -> Result<(), Failure> {
        check_key(&key)?;
        if write != Write::Delete && !attempt.context.host.has_room() {
            return Err(Failure::defect(
                "too-large",
                "the tenant's storage is full: raise `limits.storage`, or delete keys",
            ));
        }
        let size = |write: &Write| if let Write::Set(value) = write { value.len() } else { 0 };
        match self.transaction.writes.get(&key) {
            Some(earlier) if size(earlier) >= size(&write) => {}
            _ => self.touch(attempt, key.len() + size(&write), Some(&key))?,
        }
        self.transaction.writes.insert(key, write);
        Ok(())
    }
}

fn check_key(key: &str) -> Result<(), Failure> {
    if key.len() > MAX_KEY || key.contains('\0') {
        return Err(invalid(format!("the key {} is longer than {MAX_KEY} bytes or holds a NUL", quote(key))));
    }
    Ok(())
}

impl host::kv_read::Host for Guest {
    async fn get(&mut self, key: String) -> Answer<Option<Vec<u8>>> {
        Ok(self.kv.get(&self.attempt, &key).await?.map(|value| value.to_vec()))
    }

    async fn keys(&mut self, prefix: String, after: Option<String>, limit: u32) -> Answer<Vec<String>> {
        std::iter::once(&prefix).chain(&after).try_for_each(|key| check_key(key))?;
        let limit = limit.min(MAX_LISTED);
        let own = self.kv.transaction.writes.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        let own = own.take_while(|(key, _)| key.starts_with(&prefix)).filter(|(key, _)| Some(*key) > after.as_ref());
        let (deleted, written): (Vec<_>, Vec<_>) = own.partition(|(_, write)| **write == Write::Delete);

        let scan = Scan { prefix: prefix.clone(), after: after.clone(), limit: limit + deleted.len() as u32 };
        let stored = self.attempt.context.host.keys(&scan).await?;
        let mut keys: BTreeSet<String> =
            stored.iter().chain(written.into_iter().map(|(key, _)| key)).cloned().collect();
        deleted.into_iter().for_each(|(key, _)| _ = keys.remove(key));
        if self.kv.serializable {
            self.kv.touch(&self.attempt, stored.iter().map(|key| key.len() + size_of::<String>()).sum(), None)?;
            self.kv.transaction.scans.push((scan, stored));
        }
        Ok(keys.into_iter().take(limit as usize).collect())
    }
}

impl host::kv_write::Host for Guest {
    async fn set(&mut self, key: String, value: Vec<u8>) -> Answer<()> {
        self.attempt.payload("the value", value.len())?;
        Ok(self.kv.write(&self.attempt, key, Write::Set(value.into()))?)
    }

    async fn delete(&mut self, key: String) -> Answer<()> {
        Ok(self.kv.write(&self.attempt, key, Write::Delete)?)
    }

    async fn add(&mut self, key: String, delta: i64) -> Answer<i64> {
        let value = self.kv.get(&self.attempt, &key).await?;
        let count = kv::counter(value.as_deref())
            .ok_or_else(|| invalid(format!("the key {} does not hold a counter", quote(&key))))?;
        let overflow = || invalid(format!("the counter {} would leave the range of `s64`", quote(&key)));
        let sum = count.checked_add(delta).ok_or_else(overflow)?;
        let write = match self.kv.transaction.writes.get(&key) {
            None if !self.kv.serializable => Write::Add(delta),
            Some(Write::Add(earlier)) => Write::Add(earlier.checked_add(delta).ok_or_else(overflow)?),
            _ => Write::Set(sum.to_string().into_bytes().into()),
        };
        self.kv.write(&self.attempt, key, write)?;
        Ok(sum)
    }
}

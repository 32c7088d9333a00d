//! One tenant's blobs and their holds.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use stepbox_core::json::Digest;
use stepbox_core::units::after;

use crate::model::{BLOB_OVERHEAD, BlobHold, CopyId, Holder, StoredBlob, UNUSED_BLOBS_STAY};

/// Its methods are those of [`crate::BlobIndex`], with the number of the calling `host` where that matters.
#[derive(Debug, Clone, Default)]
pub struct MemoryBlobs {
    /// With their sizes.
    copies: BTreeMap<CopyId, (State, u64)>,
    holds: BTreeMap<(Digest, Holder), Term>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Draft(Term),
    Published(Digest),
    Discarded,
}

/// How long a draft or a hold lasts.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Term {
    host: Option<i64>,
    expires: Option<Timestamp>,
    is_repeated: bool,
}

impl Term {
    fn starting(now: Timestamp, host: Option<i64>) -> Self {
        Self { host, expires: Some(after(now, UNUSED_BLOBS_STAY)), is_repeated: false }
    }

    fn is_over(self, now: Timestamp, live_hosts: &BTreeSet<i64>) -> bool {
        self.expires.is_some_and(|expires| expires < now) || self.host.is_some_and(|host| !live_hosts.contains(&host))
    }
}

impl MemoryBlobs {
    pub fn find(&self, digest: &Digest) -> Option<StoredBlob> {
        let (copy, (_, size)) = self.copies.iter().find(|(_, (state, _))| *state == State::Published(*digest))?;
        Some(StoredBlob { copy: *copy, size: *size })
    }

    pub fn begin(&mut self, host: i64, copy: CopyId, size: u64, now: Timestamp) {
        self.copies.entry(copy).or_insert((State::Draft(Term::starting(now, Some(host))), size));
    }

    pub fn extend(&mut self, copy: CopyId, size: u64, now: Timestamp) -> bool {
        let Some((State::Draft(term), stored_size)) = self.copies.get_mut(&copy) else { return false };
        *term = Term::starting(now, term.host);
        *stored_size = size;
        true
    }

    pub fn publish(&mut self, host: i64, copy: CopyId, digest: &Digest, holder: Holder, now: Timestamp) -> bool {
        match self.copies.get(&copy) {
            Some(&(State::Draft(_), size)) => {
                self.discard(digest);
                self.copies.insert(copy, (State::Published(*digest), size));
            }
            Some((State::Published(_), _)) => {}
            Some((State::Discarded, _)) | None => return false,
        }
        let is_repeated = self.holds.contains_key(&(*digest, holder));
        let term = Term::starting(now, holder.ends_with_lease().then_some(host));
        self.holds.insert((*digest, holder), Term { is_repeated, ..term });
        true
    }

    pub fn discard_draft(&mut self, copy: CopyId) {
        if let (state @ State::Draft(_), _) = self.copies.entry(copy).or_insert((State::Discarded, 0)) {
            *state = State::Discarded;
        }
    }

    pub fn release(&mut self, holder: Holder) {
        self.end_holds(|own, _| own == holder);
    }

    pub fn discarded(&self) -> Vec<CopyId> {
        self.copies.iter().filter(|(_, (state, _))| *state == State::Discarded).map(|(copy, _)| *copy).collect()
    }

    pub fn forget(&mut self, copies: &[CopyId]) {
        self.copies.retain(|copy, (state, _)| *state != State::Discarded || !copies.contains(copy));
    }

    pub(super) fn discard_all(&mut self) {
        self.holds.clear();
        for (state, _) in self.copies.values_mut() {
            *state = State::Discarded;
        }
    }

    /// What they count for in the tenant's usage.
    pub(super) fn bytes(&self) -> i64 {
        self.copies.values().map(|(_, size)| BLOB_OVERHEAD + *size as i64).sum()
    }

    pub(super) fn hold(&mut self, hold: BlobHold) {
        let is_first_use =
            matches!(hold.holder, Holder::Run(_)) && !self.holds.contains_key(&(hold.digest, hold.holder));
        let upload = (hold.digest, Holder::Upload);
        if is_first_use && self.holds.get(&upload).is_some_and(|term| !term.is_repeated) {
            self.holds.remove(&upload);
        }
        let term = self.holds.entry((hold.digest, hold.holder)).or_default();
        term.expires = term.expires.max(hold.expires);
    }

    pub(super) fn expire(&mut self, now: Timestamp, live_hosts: &BTreeSet<i64>) -> bool {
        let mut found_any = self.end_holds(|_, term| term.is_over(now, live_hosts));
        for (state, _) in self.copies.values_mut() {
            if matches!(state, State::Draft(term) if term.is_over(now, live_hosts)) {
                *state = State::Discarded;
                found_any = true;
            }
        }
        found_any
    }

    /// Says whether any has ended.
    fn end_holds(&mut self, ends: impl Fn(Holder, Term) -> bool) -> bool {
        let ended: Vec<_> = self.holds.extract_if(.., |(_, holder), term| ends(*holder, *term)).collect();
        for ((digest, _), _) in &ended {
            if !self.holds.keys().any(|(held, _)| held == digest) {
                self.discard(digest);
            }
        }
        !ended.is_empty()
    }

    fn discard(&mut self, digest: &Digest) {
        if let Some(blob) = self.find(digest) {
            self.copies.insert(blob.copy, (State::Discarded, blob.size));
        }
    }
}

//! Remembers who has a mail that others were refused, so that trying it again does not send them a second copy.
//!
//! This is kept in memory only. If it is lost they get another copy, which at-least-once delivery allows.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::MAX_RECIPIENTS;

/// For each tenant. The oldest is forgotten first.
const MAX_MAILS: usize = 1000;

/// A hash of a mail's id, recipients and text.
pub(super) type Fingerprint = [u8; 32];

/// Some of a mail's recipients, as one bit for each position in its list.
#[derive(Clone, Copy, Default)]
pub(super) struct RecipientSet(u128);

const _: () = assert!(MAX_RECIPIENTS <= u128::BITS as usize);

impl RecipientSet {
    pub(super) fn insert(&mut self, position: usize) {
        self.0 |= 1 << position;
    }

    pub(super) fn extend(&mut self, others: Self) {
        self.0 |= others.0;
    }

    pub(super) fn contains(self, position: usize) -> bool {
        self.0 & (1 << position) != 0
    }

    pub(super) fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

#[derive(Default)]
pub(crate) struct PartialDeliveries(Mutex<VecDeque<(Fingerprint, RecipientSet)>>);

impl PartialDeliveries {
    /// The recipients for whom the relay is known to have taken this mail.
    pub(super) fn delivered(&self, mail: &Fingerprint) -> RecipientSet {
        match self.0.lock().iter().find(|(known, _)| known == mail) {
            Some((_, delivered)) => *delivered,
            None => RecipientSet::default(),
        }
    }

    pub(super) fn remember(&self, mail: Fingerprint, delivered: RecipientSet) {
        if delivered.is_empty() {
            return;
        }
        let mut mails = self.0.lock();
        mails.retain(|(known, _)| *known != mail);
        if mails.len() == MAX_MAILS {
            mails.pop_front();
        }
        mails.push_back((mail, delivered));
    }

    pub(super) fn forget(&self, mail: &Fingerprint) {
        self.0.lock().retain(|(known, _)| known != mail);
    }
}

//! The outside calls of an attempt, for the history.

use std::time::Instant;

use parking_lot::Mutex;
use stepbox_core::failure::Failure;
use stepbox_core::history::{self, OutsideCall};
use stepbox_core::text::cut;

use crate::access::Access;

/// The first half and the newest half are kept.
const MAX_LISTED: usize = 20;
/// Of what a call is aimed at, in the history and in the intent of a write.
pub(crate) const MAX_TARGET_BYTES: usize = 300;

#[derive(Default)]
pub(crate) struct OutsideCalls(Mutex<Vec<OutsideCall>>);

/// It is listed when it is dropped, which may be before its answer has come.
pub(crate) struct CallUnderWay<'a> {
    calls: &'a OutsideCalls,
    call: Option<OutsideCall>,
    began: Instant,
    has_ended: bool,
}

impl OutsideCalls {
    pub(crate) fn begin(&self, effect: &str, target: String) -> CallUnderWay<'_> {
        let call = history::outside_call(effect.into(), target);
        CallUnderWay { calls: self, call: Some(call), began: Instant::now(), has_ended: false }
    }

    pub(crate) fn take(&self, access: &Access) -> Vec<OutsideCall> {
        let mut calls = std::mem::take(&mut *self.0.lock());
        for call in &mut calls {
            // Masked before it is cut, since half of a secret would not be recognised.
            access.mask(&mut call.target);
            call.target = cut(std::mem::take(&mut call.target), MAX_TARGET_BYTES);
        }
        calls
    }
}

impl CallUnderWay<'_> {
    pub(crate) fn set_status(&mut self, status: u16) {
        if let Some(call) = &mut self.call {
            call.status = Some(status);
        }
    }

    pub(crate) fn end<T>(mut self, result: Result<T, Failure>) -> Result<T, Failure> {
        self.has_ended = true;
        if let (Some(call), Err(failure)) = (&mut self.call, &result) {
            call.error = Some(failure.code.clone());
        }
        result
    }
}

impl Drop for CallUnderWay<'_> {
    fn drop(&mut self) {
        let Some(mut call) = self.call.take() else { return };
        call.ms = history::milliseconds(self.began.elapsed());
        if !self.has_ended {
            call.error = Some("no-answer".into());
        }
        let mut calls = self.calls.0.lock();
        if calls.len() == MAX_LISTED {
            calls.remove(MAX_LISTED / 2);
        }
        calls.push(call);
    }
}

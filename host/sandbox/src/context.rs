//! What an attempt is given, and the state that its host calls share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use stepbox_core::blob::handles_in;
use stepbox_core::effect::EffectKind;
use stepbox_core::failure::Failure;
use stepbox_core::kv::{Bytes, Scan};
use stepbox_core::machine::AttemptSpec;
use stepbox_core::units::show_size;

use crate::access::Access;
use crate::blobs::{BlobHost, Handles};
use crate::deadline::Deadline;
use crate::log::Log;
use crate::outside::OutsideCalls;
use crate::stand_in::StandIn;
use crate::tape::Tape;
use crate::writes::{OutsideWrite, WriteLog};

/// Charged for each thing that the host keeps, beside its size, so that many empty things count too.
const BOOKKEEPING_BYTES: u64 = 128;
/// The least that wasmtime may copy out of a guest in one call, however small `limits.payload` is.
const MIN_HOSTCALL_BYTES: usize = 32 << 20;

/// What an attempt needs from the run that it belongs to.
#[async_trait]
pub trait AttemptHost: Send + Sync {
    /// The value under one of the tenant's keys.
    async fn get(&self, key: &str) -> Result<Option<Bytes>, Failure>;
    /// The tenant's keys that `scan` selects.
    async fn keys(&self, scan: &Scan) -> Result<Vec<String>, Failure>;
    /// Whether the tenant may store more.
    fn has_room(&self) -> bool;
    /// Returns once the intent to make this write is on disk.
    async fn intend(&self, effect: &str, target: &str) -> Result<(), Failure>;
    /// Says that an intended write is known not to have happened.
    fn withdraw(&self, effect: &str, target: &str);
    /// Called before a request leaves the host without an intent: an HTTP read, or a call of an embedder's reading
    /// function. The request may carry earlier steps' outputs, which the run can commit here first.
    async fn before_outside_read(&self) -> Result<(), Failure> {
        Ok(())
    }
    /// Called before the host parses this many bytes, so that the work can move to a thread that has time for it.
    async fn before_handling(&self, _bytes: u64) {}
    /// Says that the host holds this many bytes for the attempt, in place of any that it has said before.
    fn hold_memory(&self, _bytes: u64) {}
    /// Says that a request has had its turn at an origin that has limits.
    fn has_had_turn(&self) {}
    /// `None` for a host that keeps no blobs.
    fn blobs(&self) -> Option<&dyn BlobHost> {
        None
    }
}

/// All that one attempt is given.
pub struct AttemptContext {
    pub access: Arc<Access>,
    /// The run's id.
    pub run: Arc<str>,
    pub spec: Arc<AttemptSpec>,
    pub host: Arc<dyn AttemptHost>,
}

/// An attempt under way: what its host calls share.
pub(crate) struct Attempt {
    pub context: AttemptContext,
    pub log: Log,
    pub deadline: Deadline,
    pub writes: WriteLog,
    pub handles: Handles,
    pub tape: Tape,
    pub outside: OutsideCalls,
    /// What the host keeps in memory for the guest.
    charged_bytes: AtomicU64,
    /// How often each request has been made, by its hash.
    request_counts: Mutex<HashMap<[u8; 8], u32>>,
}

impl Attempt {
    pub(crate) fn new(context: AttemptContext) -> Arc<Self> {
        let tape = Tape::new(&context.access, context.spec.callee.export().is_some());
        Self::with_tape(context, tape)
    }

    pub(crate) fn with_tape(context: AttemptContext, tape: Tape) -> Arc<Self> {
        let handles = Handles::default();
        for blob in handles_in(&context.spec.args, context.spec.callee.input()) {
            handles.add(&blob);
        }
        Arc::new(Self {
            handles,
            log: Log::new(context.access.policy().limits.log),
            deadline: Deadline::after(context.spec.limits.timeout),
            writes: WriteLog::default(),
            tape,
            outside: OutsideCalls::default(),
            charged_bytes: AtomicU64::new(0),
            request_counts: Mutex::default(),
            context,
        })
    }

    /// Refuses an effect that the step's `effects` leave out.
    pub(crate) fn require(&self, effect: &EffectKind) -> Result<(), Failure> {
        if !self.context.spec.callee.allows(effect) {
            return Err(Failure::defect("denied", format!("the step's `effects` do not have `{}`", effect.name())));
        }
        Ok(())
    }

    pub(crate) fn stand_in(&self) -> Option<&dyn StandIn> {
        self.context.access.stand_in.as_deref()
    }

    pub(crate) fn payload_limit(&self) -> u64 {
        self.context.access.policy().limits.payload
    }

    /// How many values the guest may pass to the host at once. Each byte of a `list<u8>` counts as one.
    pub(crate) fn max_elements(&self) -> u64 {
        self.payload_limit().max((MIN_HOSTCALL_BYTES / size_of::<wasmtime::component::Val>()) as u64)
    }

    /// Refuses `what` if it is larger than a payload may be.
    pub(crate) fn check_payload(&self, what: &str, bytes: usize) -> Result<(), Failure> {
        let limit = self.payload_limit();
        if bytes as u64 > limit {
            let message = format!("{what} is larger than the {limit} bytes that `limits.payload` allows");
            return Err(Failure::permanent("too-large", message));
        }
        Ok(())
    }

    /// Counts bytes that the host keeps for the guest until the attempt ends, and refuses them past the limit.
    pub(crate) fn charge_memory(&self, bytes: usize) -> Result<(), Failure> {
        let limit = self.context.access.policy().limits.gathered();
        let charged_before = self.charged_bytes.fetch_add(bytes as u64 + BOOKKEEPING_BYTES, Ordering::Relaxed);
        if charged_before + bytes as u64 > limit {
            let message = format!(
                "the attempt has read and written more than {}, which is 16 times `limits.payload`",
                show_size(limit)
            );
            return Err(Failure::permanent("too-large", message));
        }
        Ok(())
    }

    /// The attempt's own idempotency key, which has a random part.
    pub(crate) fn key_for_guest(&self) -> &str {
        self.tape.note_chance();
        &self.context.spec.idempotency_key
    }

    /// A key that is the same for the same request in the next attempt, and differs for each within this one.
    pub(crate) fn idempotency_key(&self, request_parts: &[&[u8]]) -> Result<String, Failure> {
        // The count below is kept until the attempt ends.
        self.charge_memory(0)?;
        let hash = hash_parts(request_parts.iter().copied());
        let mut short_hash = [0; 8];
        short_hash.copy_from_slice(&hash[..8]);

        let mut counts = self.request_counts.lock();
        let count = counts.entry(short_hash).or_default();
        *count += 1;
        Ok(format!("{}-{}-{count}", self.context.spec.idempotency_key, hex::encode(short_hash)))
    }

    /// Commits the intent to make an outside write. Every such write begins here.
    pub(crate) async fn begin_write<'a>(
        &'a self,
        effect: &'a str,
        target: String,
    ) -> Result<OutsideWrite<'a>, Failure> {
        self.writes.begin(&*self.context.host, effect, target).await
    }
}

/// Each part is preceded by its length, so that no two lists of parts give the same input.
pub(crate) fn hash_parts<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; 32] {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().into()
}

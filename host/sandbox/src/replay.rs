//! Makes an attempt again from its recording.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use stepbox_core::blob::Blob;
use stepbox_core::failure::Failure;
use stepbox_core::flow::Export;
use stepbox_core::kv::{Bytes, Scan};
use stepbox_core::machine::AttemptSpec;
use stepbox_core::policy::{AttemptLimits, MAX_PAYLOAD, Policy, Secret, SecretSource};
use stepbox_core::recording::{HostCall, Message, READ_SECRET, RecordedOutcome, Recording};
use stepbox_core::text::SECRET_MASK;

use crate::access::Access;
use crate::blobs::{BlobHost, BlobReader, BlobWriter};
use crate::context::{Attempt, AttemptContext, AttemptHost};
use crate::engine::{LinkedComponent, Sandbox};
use crate::recording::hide_secret_answer;
use crate::secrets::SecretStore;
use crate::tape::{Difference, Player, Stop, Tape};

/// Fuel bounds a replay. This is for code that waits for ever, on a machine that may be much slower than the host.
const LONGEST_REPLAY: Duration = Duration::from_secs(600);

fn put_in_secrets(recording: &mut Recording, secrets: &BTreeMap<String, String>) {
    for call in recording.track.calls.iter_mut().filter(|call| call.name == READ_SECRET) {
        if let (Some(Ok(answer)), Some(value)) = (&mut call.answer, secrets.get(&call.target)) {
            *answer = Message::of_value(value.as_str());
        }
    }
    let values = Vec::from_iter(secrets.values());
    if let Ok(markers) = aho_corasick::AhoCorasick::new(secrets.keys().map(|name| recording.marker(name))) {
        recording.replace_texts(&|bytes| markers.is_match(bytes).then(|| markers.replace_all_bytes(bytes, &values)));
    }
}

/// What came of a replay. The secrets that it was given are masked.
pub struct Replayed {
    pub outcome: RecordedOutcome,
    /// Whether that is the recording's.
    pub is_same: bool,
    pub calls: Vec<HostCall>,
    pub difference: Option<Difference>,
    /// Why it has no outcome of its own.
    pub stop: Option<Stop>,
}

impl Sandbox {
    /// Calls `export`, which need not be the code that was recorded, and answers it from `recording` alone.
    pub async fn replay(
        &self,
        component: &LinkedComponent,
        export: &Export,
        mut recording: Recording,
        secrets: &BTreeMap<String, String>,
    ) -> Replayed {
        put_in_secrets(&mut recording, secrets);
        let is_exact = export.signature.digest == recording.code.digest;
        let original = std::mem::take(&mut recording.outcome);
        let track = std::mem::take(&mut recording.track);
        let notes = if is_exact { track.notes.clone() } else { Vec::new() };
        // A timeout struck when the guest had burned this much. It may have been in a call, which it must get to.
        let ends_with_fuel = is_exact && original.timed_out;
        let fuel = if ends_with_fuel { original.fuel.saturating_add(1) } else { recording.limits.fuel };

        let context = context_of(&recording, export, fuel, secrets).await;
        let access = context.access.clone();
        let began_at = recording.started_at.as_nanosecond().max(0) as u64;
        let player = Player::new(track, began_at, is_exact, original.timed_out);
        let attempt = Attempt::with_tape(context, Tape::replaying(player));
        attempt.log.interleave(notes);
        let called = self.make_attempt(component, &export.function, attempt.clone()).await;

        let mut player = attempt.tape.player().expect("its tape replays").lock();
        let (mut calls, mut difference) = player.finish();
        let mut outcome = called.as_recorded();
        let mut stop = player.stopped();
        let is_out_of_fuel = called.cut_short && outcome.fuel == fuel;
        let has_reached_timeout = is_out_of_fuel || (stop == Some(Stop::End) && !player.is_cut());
        if ends_with_fuel && has_reached_timeout {
            outcome = RecordedOutcome { log: outcome.log, fuel: outcome.fuel.min(original.fuel), ..original.clone() };
            stop = None;
        } else if stop.is_some() {
            outcome.error = None;
        }
        let is_same = stop.is_none() && difference.is_none() && outcome == original;

        let differing = difference.iter_mut().flat_map(|first| first.recorded.iter_mut().chain(&mut first.made));
        let masker = access.secrets.masker.read();
        for call in calls.iter_mut().chain(differing) {
            hide_secret_answer(call);
            call.replace_texts(&|bytes| masker.replace(bytes, &|_| SECRET_MASK.into()));
        }
        outcome.output = outcome.output.replace_scalars(&|scalar| access.masked(scalar));
        Replayed { outcome, is_same, calls, difference, stop }
    }
}

async fn context_of(
    recording: &Recording,
    export: &Export,
    fuel: u64,
    secrets: &BTreeMap<String, String>,
) -> AttemptContext {
    // It grants nothing, so a call that went round the tape would be denied.
    let mut policy = Policy::default();
    // A saved recording may have been edited.
    policy.limits.payload = recording.limits.payload.min(MAX_PAYLOAD);
    policy.limits.log = recording.limits.log.min(MAX_PAYLOAD);
    for name in secrets.keys() {
        policy.secrets.insert(name.clone(), Secret { source: SecretSource::Store(name.clone()), readable: false });
    }
    let values = secrets.clone();
    let store: SecretStore = Arc::new(move |_, name| std::future::ready(Ok(values.get(&name).cloned())).boxed());
    let access = Access::new(String::new(), policy.into(), Some(store));
    access.learn_secrets(None).await;

    let limits = AttemptLimits { fuel, timeout: LONGEST_REPLAY, memory: recording.limits.memory };
    let spec = AttemptSpec {
        number: recording.attempt,
        idempotency_key: recording.idempotency_key.clone(),
        is_fallback: recording.is_fallback,
        ..AttemptSpec::outside_a_run(&recording.step, export.clone(), recording.args.clone(), limits)
    };
    AttemptContext {
        access: access.into(),
        run: recording.run.as_str().into(),
        spec: spec.into(),
        host: Arc::new(Nowhere),
    }
}

/// The host of a replay. The tape answers first, so all that it does is to hand out writers that are never used.
struct Nowhere;

fn not_replayed<T>() -> Result<T, Failure> {
    Err(Failure::defect("denied", "a replay reaches nothing"))
}

#[async_trait]
impl AttemptHost for Nowhere {
    async fn get(&self, _key: &str) -> Result<Option<Bytes>, Failure> {
        not_replayed()
    }

    async fn keys(&self, _scan: &Scan) -> Result<Vec<String>, Failure> {
        not_replayed()
    }

    fn has_room(&self) -> bool {
        false
    }

    async fn intend(&self, _effect: &str, _target: &str) -> Result<(), Failure> {
        not_replayed()
    }

    fn withdraw(&self, _effect: &str, _target: &str) {}

    fn blobs(&self) -> Option<&dyn BlobHost> {
        Some(self)
    }
}

impl BlobHost for Nowhere {
    fn reader(&self, _blob: &Blob) -> Box<dyn BlobReader> {
        Box::new(Self)
    }

    fn writer(&self, _media_type: String) -> Box<dyn BlobWriter> {
        Box::new(Self)
    }
}

#[async_trait]
impl BlobReader for Nowhere {
    async fn read(&mut self, _offset: u64) -> Result<bytes::Bytes, Failure> {
        not_replayed()
    }
}

#[async_trait]
impl BlobWriter for Nowhere {
    async fn write(&mut self, _bytes: &[u8]) -> Result<(), Failure> {
        not_replayed()
    }

    async fn finish(self: Box<Self>) -> Result<Blob, Failure> {
        not_replayed()
    }
}

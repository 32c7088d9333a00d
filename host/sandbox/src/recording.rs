//! Makes the recording of an attempt that has ended, with markers in place of its secrets.

use std::cell::Cell;
use std::collections::BTreeSet;

use parking_lot::Mutex;
use stepbox_core::effect::EffectKind;
use stepbox_core::flow::Export;
use stepbox_core::recording::{
    HostCall, Message, READ_SECRET, RecordedCode, RecordedLimits, RecordedOutcome, Recording,
};

use crate::access::Access;
use crate::attempt::Outcome;
use crate::context::AttemptContext;
use crate::engine::LinkedComponent;

impl Outcome {
    /// `None` if the attempt was not recorded, or has read a secret that the policy keeps from recordings.
    pub fn recording(&self, component: &LinkedComponent) -> Option<Recording> {
        let AttemptContext { access, run, spec, .. } = &self.attempt.context;
        let export = spec.callee.export()?;
        let limits = &access.policy().limits;
        let recording = Recording {
            run: run.to_string(),
            step: spec.step.clone(),
            attempt: spec.number,
            idempotency_key: spec.idempotency_key.clone(),
            is_fallback: spec.is_fallback,
            started_at: jiff::Timestamp::now() - self.attempt.tape.elapsed(),
            code: recorded_code(export, component),
            args: spec.args.clone(),
            limits: RecordedLimits {
                fuel: spec.limits.fuel,
                memory: spec.limits.memory,
                payload: limits.payload,
                log: limits.log,
            },
            track: self.attempt.tape.take_track(access.policy().recording.secrets)?,
            outcome: self.as_recorded(),
            secrets: BTreeSet::new(),
            nonce: hex::encode(rand::random::<[u8; 8]>()),
        };
        take_out_secrets(recording, access)
    }

    pub(crate) fn as_recorded(&self) -> RecordedOutcome {
        RecordedOutcome {
            output: self.result.clone().unwrap_or_default(),
            error: self.result.as_ref().err().cloned(),
            log: self.log.clone(),
            fuel: self.fuel,
            timed_out: self.has_timed_out(),
        }
    }
}

fn recorded_code(export: &Export, component: &LinkedComponent) -> RecordedCode {
    let embedded = export.signature.effects.iter().filter_map(|effect| match &effect.kind {
        EffectKind::Embedded { name, class } => Some((name.clone(), *class)),
        _ => None,
    });
    RecordedCode {
        component: export.component.clone(),
        digest: export.signature.digest.clone(),
        function: export.function.long_name(),
        interfaces: embedded.collect(),
        engine: export.signature.engine.clone(),
        top_level: component.top_level(),
    }
}

/// Also where a server has echoed a header that the policy added, or an earlier step has passed a secret on.
/// `None` if the markers would take more than the recording's limit.
fn take_out_secrets(mut recording: Recording, access: &Access) -> Option<Recording> {
    let room = Cell::new(Some(access.policy().recording.limit));
    let found = Mutex::new(BTreeSet::from_iter(recording.secrets_read().into_iter().map(String::from)));
    let markers = Recording { nonce: recording.nonce.clone(), ..Recording::default() };
    let marker_of = |name: &str| {
        let Some(left) = room.get() else { return String::new() };
        found.lock().insert(name.to_owned());
        let marker = markers.marker(name);
        room.set(left.checked_sub(marker.len() as u64));
        marker
    };
    for call in &mut recording.track.calls {
        hide_secret_answer(call);
    }
    if access.has_secrets() {
        let masker = access.secrets.masker.read();
        recording.replace_texts(&|bytes| masker.replace(bytes, &marker_of));
    }
    recording.secrets = found.into_inner();
    room.get().map(|_| recording)
}

/// Empties the answer of a call that has read a secret. The masker alone would pass over a very short value.
pub(crate) fn hide_secret_answer(call: &mut HostCall) {
    if call.name == READ_SECRET
        && let Some(Ok(answer)) = &mut call.answer
    {
        *answer = Message::default();
    }
}

//! Delivers signals: to the wait that they name, through a link, or to whichever wait takes them next.

use super::operations::{Rejection, conflict};
use super::state::{Outcome, Phase, Task};
use super::step_ref::StepRef;
use super::{Env, Machine, Storage};
use crate::blob::{handles_in, names_other_blobs};
use crate::failure::Failure;
use crate::json::Json;
use crate::text::{quote, suggest};
use crate::types::Type;
use crate::value;

/// How many signals of one name may wait for their step.
const MAX_EARLY_SIGNALS: usize = 100;

fn is_open_wait(task: &Task, name: &str) -> bool {
    matches!(task.phase, Phase::Waiting) && task.awaits.as_deref() == Some(name)
}

impl Machine {
    /// Every signal that the run can wait for, with the type of its payload.
    pub(super) fn signals(&self) -> impl Iterator<Item = (&String, &Type)> {
        self.flow.iter().chain(self.grown.values()).flat_map(|flow| &flow.signals)
    }

    pub(super) fn signal(
        &mut self,
        name: &str,
        payload: &Json,
        wait: Option<&StepRef>,
        env: &Env<'_>,
    ) -> Result<String, Rejection> {
        let payload = self.admit_payload(name, payload)?;
        match wait {
            None => self.queue_signal(name, payload, env)?,
            Some(wait) => {
                let open = self.tables.tasks.keys_where(|task| is_open_wait(task, name) && wait.names(task));
                let closed = || {
                    format!(
                        "{wait} is not waiting for signal `{name}`; it may have been answered already, or have timed out"
                    )
                };
                let id = open.first().ok_or_else(|| conflict(closed()))?;
                self.answer_wait(*id, payload);
            }
        }
        Ok(format!("signal {name}"))
    }

    pub(super) fn signal_by_link(&mut self, token: &str, payload: &Json, env: &Env<'_>) -> Result<String, Rejection> {
        let (name, _) = self.open_link(token).map_err(|state| Rejection::NotFound(state.describe().into()))?;
        let blobs_before = self.outbox.blobs.len();
        let payload = self.admit_payload(&name, payload)?;
        if self.outbox.blobs.len() > blobs_before {
            return Err(Rejection::Invalid("a link cannot give a blob; send this signal with a token".into()));
        }
        match self.tables.signals.get(&name).and_then(|mailbox| mailbox.link_owner) {
            Some(owner) => self.answer_wait(owner, payload),
            None => self.queue_signal(&name, payload, env)?,
        }
        Ok(format!("signal {name} by link"))
    }

    /// What the wait `id` has been given, or else the oldest signal `name` that no step has taken yet.
    pub(super) fn take_signal(&mut self, id: u64, name: &String) -> Option<Json> {
        if let Phase::Finished(Outcome { result: Ok(payload), .. }) = &self.tables.tasks.get(&id)?.phase {
            return Some(payload.clone());
        }
        // Asking for a mailbox to change puts it in the next commit, so look first.
        if self.tables.signals.get(name)?.queue.is_empty() {
            return None;
        }
        self.tables.signals.get_mut(name)?.queue.pop_front()
    }

    /// A payload was admitted by the type that the run's own flow gives its signal. An added wait may state another.
    pub(super) fn check_blobs_of_signal(&self, frame: u64, name: &str, payload: &Json) -> Result<(), Failure> {
        let Some(stated) = self.grown.get(&frame).and_then(|grown| grown.signals.get(name)) else { return Ok(()) };
        let admitted = self.flow.as_ref().and_then(|flow| flow.signals.get(name)).unwrap_or(&Type::Json);
        if stated != admitted && *stated != Type::Json && names_other_blobs(payload, admitted) {
            return Err(Failure::defect("denied", format!("an added step cannot take a blob from signal `{name}`")));
        }
        Ok(())
    }

    /// The payload in its canonical form. The run holds its blobs from here on.
    fn admit_payload(&mut self, name: &str, payload: &Json) -> Result<Json, Rejection> {
        let Some((_, ty)) = self.signals().find(|(known, _)| *known == name) else {
            let help = suggest(name, self.signals().map(|(known, _)| known));
            return Err(Rejection::NotFound(format!("the flow waits for no signal {}; {help}", quote(name))));
        };
        self.ensure_unfinished()?;
        let payload = value::conform(payload, ty)
            .map_err(|why| Rejection::Invalid(format!("the payload does not fit signal `{name}`: {why}")))?;
        self.outbox.hold(handles_in(&payload, ty));
        Ok(payload)
    }

    fn answer_wait(&mut self, id: u64, payload: Json) {
        if let Some(task) = self.tables.tasks.get_mut(&id) {
            task.phase = Phase::Finished(Outcome::of(Ok(payload)));
        }
    }

    fn queue_signal(&mut self, name: &str, payload: Json, env: &Env<'_>) -> Result<(), Rejection> {
        if env.storage >= Storage::Full && !self.head.awaiting.iter().any(|awaited| awaited == name) {
            return Err(Rejection::StorageIsFull);
        }
        if let Some(mailbox) = self.tables.signals.get(&name.to_owned())
            && !mailbox.queue.is_empty()
        {
            let queued_bytes: u64 = mailbox.queue.iter().chain([&payload]).map(Json::size).sum();
            if mailbox.queue.len() >= MAX_EARLY_SIGNALS || queued_bytes > env.policy.limits.gathered() {
                let message = format!(
                    "the queue of early `{name}` signals is full; it holds {MAX_EARLY_SIGNALS} at most, \
                     and 16 times `limits.payload`"
                );
                return Err(conflict(message));
            }
        }
        self.tables.signals.or_default(name.into()).queue.push_back(payload);
        Ok(())
    }
}

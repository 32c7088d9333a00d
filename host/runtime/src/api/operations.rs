//! What people do to runs, besides resuming them.

use serde::Serialize;
use serde_json::Value;
use stepbox_core::history::RunStatus;
use stepbox_core::json::Json;
use stepbox_core::machine::{Machine, Operation, Start, StepRef, Verdict};

use super::payload::{read_payload, to_json};
use super::start::RunHandle;
use super::tenant::Tenant;
use crate::error::{Error, Result};
use crate::runs::operate::operate;
use crate::runs::queues;
use crate::runs::start;
use crate::runs::stored::{self, parse_id};

impl Tenant {
    pub(super) async fn operate(&self, id: &str, operation: Operation) -> Result<()> {
        operate(&self.state.runs, parse_id(id)?, operation, self.requester.clone()).await
    }

    /// Stops a run and unwinds it. An attempt that has begun an outside write finishes first, and is compensated.
    /// Like the other operations, this returns once it is on disk; [`Tenant::finished`] waits for the ending.
    pub async fn cancel(&self, id: &str) -> Result<()> {
        self.operate(id, Operation::Cancel).await
    }

    /// Gives a verdict on the first parked step or compensation, or on the first with the id `step`.
    /// [`Tenant::resolve_step`] is safer, since by now that may be another one than you saw.
    pub async fn resolve(&self, id: &str, step: Option<&str>, verdict: Verdict) -> Result<()> {
        self.give_verdict(id, step.map(StepRef::new), verdict).await
    }

    /// Gives a verdict on `step`, or fails with [`Error::Conflict`] if that is no longer parked. If the step is over
    /// and has unsettled writes, as in a run that has ended, the verdict settles those and changes nothing else.
    pub async fn resolve_step(&self, id: &str, step: StepRef, verdict: Verdict) -> Result<()> {
        self.give_verdict(id, Some(step), verdict).await
    }

    async fn give_verdict(&self, id: &str, step: Option<StepRef>, verdict: Verdict) -> Result<()> {
        if let Some(output) = verdict.output() {
            self.state.quotas.check_payload("the output", &output)?;
        }
        self.operate(id, Operation::Resolve { verdict, step }).await
    }

    /// Takes a failed run off [`Tenant::attention`], and out of [`Tenant::resume_all`]. It stays failed, and can still be resumed.
    pub async fn dismiss(&self, id: &str) -> Result<()> {
        self.operate(id, Operation::Dismiss).await
    }

    /// Delivers a signal. One that comes early waits for its step.
    pub async fn signal(&self, id: &str, name: &str, payload: Value) -> Result<()> {
        self.send_signal(id, name, payload.into(), None).await
    }

    /// As [`Tenant::signal`], from JSON text, keeping every digit of its numbers.
    pub async fn signal_exact(&self, id: &str, name: &str, payload: &str) -> Result<()> {
        self.send_signal(id, name, read_payload(&self.state.env, payload).await?, None).await
    }

    /// Delivers a signal to `wait` alone, or fails with [`Error::Conflict`] if that is not waiting for it now.
    pub async fn signal_step(
        &self,
        id: &str,
        name: &str,
        wait: StepRef,
        payload: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        let payload = to_json("the payload", payload)?;
        self.send_signal(id, name, payload, Some(wait)).await
    }

    pub(super) async fn send_signal(&self, id: &str, name: &str, payload: Json, wait: Option<StepRef>) -> Result<()> {
        self.state.quotas.check_payload("the payload", &payload)?;
        self.operate(id, Operation::Signal { name: name.into(), payload, wait }).await
    }

    /// Starts a new run of the flow's newest version, with the input of a run that has ended. Its `origin` is that run,
    /// which records the rerun and is from then on left out of [`Tenant::resume_all`].
    pub async fn rerun(&self, id: &str) -> Result<RunHandle> {
        let env = &self.state.env;
        let key = self.requester.idempotency_key.as_deref();
        let original = stored::restore(env, parse_id(id)?).await?;
        if let Some(earlier) = key.and_then(|key| original.rerun_under(key)) {
            return Ok(RunHandle::of_stored(self, earlier));
        }
        let new_run = self.prepare_rerun(&original).await?;
        let new_id = new_run.id().to_owned();
        self.operate(id, Operation::Rerun(Box::new(new_run))).await?;
        self.admit_if_queued(&new_id).await;

        // A repeat of this request may have got there first.
        let Some(key) = key else { return Ok(RunHandle::of_rerun(self, &new_id, true)) };
        let original = stored::restore(env, parse_id(id)?).await?;
        let started = original.rerun_under(key).unwrap_or(&new_id);
        Ok(RunHandle::of_rerun(self, started, started == new_id))
    }

    /// For a run that an operation may have put in a queue for a place.
    pub(super) async fn admit_if_queued(&self, id: &str) {
        let env = &self.state.env;
        if let Ok(id) = parse_id(id)
            && stored::version(env, id).await.is_ok_and(|stored| stored.status == RunStatus::Queued)
            && let Ok(run) = stored::restore(env, id).await
        {
            queues::admit_if_free(&self.state.runs, id, run.pinned().0).await;
        }
    }

    async fn prepare_rerun(&self, original: &Machine) -> Result<Machine> {
        original.can_rerun().map_err(Error::rejected)?;
        let runs = &self.state.runs;
        let run = original.view(Vec::new());
        let flow = self.state.catalog.flows.newest(&run.flow).await?;
        self.expected.check(&run.flow, Some(flow.version.version)).map_err(Error::store)?;
        let start = Start { origin: Some(run.id.clone()), labels: run.labels.clone(), ..Start::default() };
        let context = runs.clone();
        let size = run.input.size();
        let admit = move || Ok::<_, Error>((start::admit(&context, &flow, run.input, &start)?, flow, start));
        let (input, flow, mut start) = runs.env.account.cpu.run_on(size, admit).await??;
        start::prepare(runs, &flow, &input, &mut start).await?;
        runs.quotas.refresh_if_old().await;
        runs.quotas.admit_start()?;
        // Its commit is also the original's, so it cannot be tried again as a queued run if there is no place.
        start.is_queued |= start.concurrency_key.is_some();
        let (_, machine) = runs.new_run(&flow, input, start);
        Ok(machine)
    }
}

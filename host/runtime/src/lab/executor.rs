//! Holds each attempt of a play until its turn, and then answers it or has the sandbox make it.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use stepbox_core::failure::Failure;
use stepbox_core::history;
use stepbox_core::json::Json;
use stepbox_core::machine::{AttemptResult, AttemptSpec};
use stepbox_core::protocol::{AttemptStart, OutsideWrite};
use stepbox_core::units::until;
use stepbox_sandbox::StandIn;
use stepbox_store::RunId;
use tokio::sync::oneshot;

use super::clock::VirtualClock;
use crate::clock::Clock;
use crate::executor::contract::{Executor, FinishedAttempt, RunLink};
use crate::executor::sandbox::SandboxExecutor;

/// All that a play's attempts meet.
pub(super) trait World: StandIn {
    /// What the attempt comes to, and when it ends. It is asked as the attempt begins.
    fn plan(&self, run: RunId, spec: &AttemptSpec) -> (Plan, Timestamp);

    /// Called around each attempt that the sandbox makes.
    fn before_running(&self, spec: &AttemptSpec);
    fn after_running(&self, _spec: &AttemptSpec, _result: &AttemptResult) {}

    fn secret(&self, name: &str) -> String {
        placeholder_secret(name)
    }
}

pub(crate) fn placeholder_secret(name: &str) -> String {
    format!("test-secret-{name}")
}

pub(super) enum Plan {
    Run,
    Answer(Result<Json, Failure>),
    Cached(Json),
    /// Its write gets no answer.
    InDoubt(Failure),
    /// It goes on until it is aborted.
    Hang,
}

pub(super) struct PlayExecutor {
    pub clock: Arc<VirtualClock>,
    pub world: Arc<dyn World>,
    pub sandbox: Arc<SandboxExecutor>,
}

impl Executor for PlayExecutor {
    fn execute(self: Arc<Self>, start: AttemptStart, link: RunLink) -> BoxFuture<'static, FinishedAttempt> {
        let run = RunId::parse(&link.run_id).expect("the host made the id");
        let turn = self.clock.hold(run, link.attempt, Some(self.clock.now()));
        async move {
            let finished = self.attempt(turn, run, start, link).await;
            finished.unwrap_or_else(|| FinishedAttempt::new(self.result(self.clock.now(), Err(play_has_ended()))))
        }
        .boxed()
    }
}

fn play_has_ended() -> Failure {
    Failure::defect("unreachable", "the play has ended")
}

impl PlayExecutor {
    /// `None` if nobody wants its result any more.
    async fn attempt(
        &self,
        turn: oneshot::Receiver<()>,
        run: RunId,
        start: AttemptStart,
        link: RunLink,
    ) -> Option<FinishedAttempt> {
        turn.await.ok()?;
        let spec = start.spec.clone();
        let began = self.clock.now();
        let (plan, ends_at) = self.world.plan(run, &spec);

        let write = spec.callee.widest().filter(|(_, effect)| effect.writes_outside());
        if let (Some((_, effect)), Plan::Answer(_) | Plan::InDoubt(_)) = (write, &plan) {
            link.intend(OutsideWrite { effect: effect.name().into(), target: "a mock".into() }).await.ok()?;
        }
        if ends_at > began {
            self.clock.hold(run, spec.id, Some(ends_at)).await.ok()?;
        }

        let result = match plan {
            Plan::Run => {
                self.world.before_running(&spec);
                let finished = self.sandbox.clone().execute(start, link).await;
                self.world.after_running(&spec, &finished.outcome.result);
                return Some(finished);
            }
            Plan::Answer(result) => self.result(began, result),
            Plan::Cached(output) => AttemptResult::cached(output),
            Plan::InDoubt(failure) => {
                AttemptResult { lost_answer: Some(failure.message.clone()), ..self.result(began, Err(failure)) }
            }
            Plan::Hang => {
                self.clock.hold(run, spec.id, None).await.ok()?;
                return None;
            }
        };
        Some(FinishedAttempt::new(result))
    }

    fn result(&self, began: Timestamp, result: Result<Json, Failure>) -> AttemptResult {
        let entry = history::attempt(began, until(began, self.clock.now()), 0, String::new());
        AttemptResult::new(Some(entry), result)
    }
}

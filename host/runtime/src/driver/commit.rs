//! Commits a run, and then tells those who wait for it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stepbox_core::history::compensated;
use stepbox_core::kv::Transaction;
use stepbox_core::machine::{Checkpoint, Machine, Start};
use stepbox_core::value;
use stepbox_store::{Commit, CommitError, RunId, RunWrite, Usage};

use super::{Driver, Exit, Message, Unstarted};
use crate::keys::Turn;
use crate::tenant::runs::{mask_visit, masked};
use crate::{Error, RunEvent, RunStatus, RunSummary, StepStatus, Visit};

/// The longest history that a driver keeps for whoever started the run.
const MAX_REMEMBERED: usize = 32;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// What goes into a commit besides the run.
#[derive(Default)]
pub(super) struct Carried {
    pub kv: Transaction,
    pub turn: Option<Turn>,
    pub can_lose: bool,
    /// When to take up a run that is being put down while it has work to do.
    pub due: Option<Timestamp>,
}

pub(super) enum Landed {
    Yes,
    /// What the attempt read has changed, so it must run again.
    Conflict,
}

pub(super) fn as_error(refusal: CommitError) -> Error {
    match refusal {
        CommitError::Store(error) => Error::store(error),
        CommitError::Conflict | CommitError::Duplicate => Error::Conflict("another run got there first".into()),
        CommitError::Fenced => Error::Unavailable("another host has taken the run".into()),
        CommitError::Unknown => {
            Error::Unavailable("the database went away during the commit, which may or may not have landed".into())
        }
    }
}

fn run_write(
    id: RunId,
    machine: &mut Machine,
    stored: Option<RunStatus>,
    revision: i64,
    due: Option<Timestamp>,
) -> Result<RunWrite, CommitError> {
    let mut checkpoint = machine.checkpoint().map_err(|why| CommitError::Store(why.into()))?;
    checkpoint.wake = due.or(checkpoint.wake);
    let Checkpoint { state, parts, settled_bytes, summary, .. } = &checkpoint;
    let first = || state.len() + parts.iter().flat_map(|part| &part.row).map(String::len).sum::<usize>();
    let unfinished = |status: RunStatus| i64::from(!status.has_ended());
    let adds = Usage {
        bytes: *settled_bytes as i64 + stored.map_or_else(first, |_| 0) as i64,
        unfinished: unfinished(summary.status) - stored.map_or(0, unfinished),
    };
    Ok(RunWrite { id, checkpoint, is_new: stored.is_none(), revision, adds })
}

impl Driver {
    /// Keeps trying while the store fails, since what has happened outside must not be forgotten. Only a run that
    /// nobody has been told of gives up.
    pub(super) async fn commit_until_done(&mut self, mut carried: Carried) -> Result<Landed, Exit> {
        let mut pause = Duration::from_millis(20);
        loop {
            let refusal = match self.commit(&mut carried).await {
                Ok(()) => return Ok(Landed::Yes),
                Err(CommitError::Conflict) => return Ok(Landed::Conflict),
                Err(refusal) => refusal,
            };
            if let Some(acknowledge) = self.acknowledge.take() {
                let _ = acknowledge.send(Err(match refusal {
                    CommitError::Duplicate => Unstarted::Duplicate,
                    refusal => Unstarted::Failed(as_error(refusal)),
                }));
                return Err(Exit);
            }
            if let CommitError::Fenced | CommitError::Unknown = refusal {
                return Err(Exit);
            }
            *self.space.outage.lock() = Some(std::time::Instant::now());
            let error = as_error(refusal);
            let mut waited = std::pin::pin!(tokio::time::sleep(pause));
            loop {
                tokio::select! {
                    () = &mut waited => break,
                    // The next host finds the run as after a crash.
                    () = self.space.stop.cancelled() => return Err(Exit),
                    Some(message) = self.mailbox.receiver.recv() => match message {
                        Message::Operation(_, _, reply) => _ = reply.send(Err(error.clone())),
                        message => self.set_aside.push_back(message),
                    },
                }
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    pub(super) async fn commit(&mut self, carried: &mut Carried) -> Result<(), CommitError> {
        let space = self.space.clone();
        let mut runs = vec![run_write(self.id, &mut self.machine, self.stored, self.revision, carried.due)?];
        for spawn in self.machine.spawns() {
            let Some(child) = spawn
                .path
                .iter()
                .try_fold(self.deployed.as_ref(), |flow, name| Some(flow?.children.get(name)))
                .flatten()
            else {
                continue;
            };
            // An item from `json` that does not fit fails the new run where it is used, and is not lost.
            let input = value::conform(spawn.input.clone(), &child.flow.input).unwrap_or_else(|_| spawn.input.clone());
            let start = Start {
                origin: Some(self.id.to_string()),
                trace: self.machine.trace().map(String::from),
                ..Start::default()
            };
            let (id, mut machine) = space.new_run(child, input, start);
            machine.suspend();
            runs.push(run_write(id, &mut machine, None, 0, Some(Timestamp::now()))?);
        }
        let spawned: Vec<_> = runs[1..].iter().map(|run| (run.id, run.checkpoint.summary.clone())).collect();
        let summary = (space.events.receiver_count() > 0).then(|| runs[0].checkpoint.summary.clone());
        let mut kv = carried.kv.clone();
        kv.writes.extend(self.blind_writes.clone());
        let commit = Commit { tenant: space.name.clone(), runs, kv, cache: self.cache.clone() };
        space.set_usage(space.keys.commit(&*space.host.store, commit, carried.can_lose, carried.turn.take()).await?);

        for (id, summary) in spawned {
            space.counters.started.inc();
            self.publish(summary, &[]);
            if space.room() > 0 { space.take_up(id) } else { space.alarm.no_later_than(Timestamp::now()) }
        }
        self.landed(summary);
        Ok(())
    }

    fn landed(&mut self, summary: Option<RunSummary>) {
        let (visits, status, counters) = (self.machine.committed(), self.machine.status(), &self.space.counters);
        let before = self.stored.replace(status);
        self.commit_by = None;
        self.revision += 1;
        self.cache.clear();
        self.blind_writes.clear();
        self.intents.drain(..).for_each(|intent| _ = intent.send(()));

        counters.started.inc_by(before.is_none().into());
        for (.., visit) in visits.iter().filter(|(.., visit)| visit.status == StepStatus::Degraded) {
            counters.degraded.inc();
            self.space.degraded.note(self.machine.pinned().0, &visit.id, self.machine.id());
        }
        self.spans.committed(&visits);
        summary.into_iter().for_each(|summary| self.publish(summary, &visits));
        self.remember(visits);
        if status.has_ended() || status == RunStatus::Parked {
            if before != Some(status) {
                self.space.counters.became(status);
                self.spans.settled(&self.space, &self.machine);
            }
            if let Some((starter, visits)) = self.starter.take() {
                let _ = starter.send(masked(self.machine.view(visits), &self.space.access()));
            }
            self.space.watched.lock().get(&self.id).into_iter().for_each(|watch| watch.send_replace(()));
        }
        if let Some(acknowledge) = self.acknowledge.take() {
            let run = self.starter.as_ref().map(|(_, visits)| self.machine.view(visits.clone()));
            let _ = acknowledge.send(Ok(run.map(|run| masked(run, &self.space.access()).into())));
        }
    }

    fn publish(&self, mut run: RunSummary, visits: &[(u64, bool, Visit)]) {
        let access = self.space.access();
        run.error.iter_mut().for_each(|error| access.mask_failure(error));
        let mut event = RunEvent { run, steps: Vec::new(), compensations: Vec::new() };
        for (place, undoes, mut visit) in visits.iter().cloned() {
            mask_visit(&mut visit, &access);
            if undoes { &mut event.compensations } else { &mut event.steps }.push((place, visit));
        }
        event.steps.sort_by_key(|(place, _)| *place);
        let _ = self.space.events.send(Arc::new(event));
    }

    /// Keeps the history as the store now has it.
    fn remember(&mut self, mut visits: Vec<(u64, bool, Visit)>) {
        self.starter.take_if(|(starter, _)| starter.is_closed() || self.machine.step_count() > MAX_REMEMBERED as u64);
        let Some((_, history)) = &mut self.starter else { return };
        visits.sort_by_key(|(place, undoes, _)| (*undoes, *place));
        for (place, undoes, visit) in visits {
            match history.get_mut(place as usize) {
                Some(entry) if undoes => *entry = compensated(entry.clone(), Some(visit)),
                Some(entry) => *entry = visit,
                None => history.push(visit),
            }
        }
    }
}

//! Plays one test: sets its world up, does what it does to its run at the right times, and judges the outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use stepbox_core::explore::Ending;
use stepbox_core::history::{ExactRun, RunStatus};
use stepbox_core::kv::{Scan, Write};
use stepbox_core::machine::{Machine, Operation, Start};
use stepbox_core::testing::{self, Action, Given, Mismatch, Moment, ScriptedAction, Surroundings, Test};
use stepbox_core::units::{after, until};
use stepbox_store::{Commit, Holder, RunId};

use super::clock::VirtualClock;
use super::play::{Lab, Play};
use super::world::{Mounts, TestWorld};
use crate::blobs::writer::Writer;
use crate::error::{Error, Result};

/// A loop that waits in each round has only `limits.visits` to end it, which takes long.
const MAX_WAKES: usize = 10_000;

#[derive(Default)]
pub(crate) struct Played {
    /// `None` if it could not start.
    pub run: Option<ExactRun>,
    /// Where it parked, and where it came to in the end.
    pub endings: Vec<Ending>,
    pub mismatches: Vec<Mismatch>,
    /// Of the mocks and answers that were not used, although nothing cut the run short.
    pub unused_lines: Vec<usize>,
}

/// One of the test's actions that is still to be done.
struct Pending<'t> {
    scripted: &'t ScriptedAction,
    /// Known once its moment has come.
    due: Option<Timestamp>,
}

struct Director<'t> {
    lab: &'t Lab,
    test: &'t Test,
    play: Play,
    world: Arc<TestWorld>,
    pending: Vec<Pending<'t>>,
    endings: Vec<Ending>,
    mismatches: Vec<Mismatch>,
}

fn no_files(why: std::io::Error) -> Error {
    Error::Unavailable(format!("the test's files cannot be used: {why}"))
}

pub(crate) async fn play(lab: &Lab, test: &Test) -> Result<Played> {
    let began = test.given.now();
    let id = RunId::at(began);
    let clock = VirtualClock::starting_at(began);
    let world = Arc::new(TestWorld::new(test.given.clone(), clock.clone(), id));
    let mut policy = lab.policy.clone();
    let mut mounts = None;
    if !policy.files.is_empty() {
        mounts = Some(Mounts::create(Arc::make_mut(&mut policy), &test.given).map_err(no_files)?);
    }
    let play = Play::new(lab, policy, clock, world.clone(), id).await?;
    seed(&play, &test.given).await?;

    let start = Start { begins_at: test.put_off.map(|wait| after(began, wait)), ..Start::default() };
    match play.start(&lab.flow, test.input.clone(), start).await {
        Err(Error::Invalid(why)) => {
            let mismatch = Mismatch { line: test.line, message: format!("the start is refused: {why}") };
            return Ok(Played { mismatches: vec![mismatch], ..Played::default() });
        }
        started => started?,
    }

    let pending = test.actions.iter().map(|scripted| Pending {
        scripted,
        due: matches!(scripted.moment, Moment::Start).then(|| after(began, scripted.after)),
    });
    let mut director =
        Director { lab, test, play, world, pending: pending.collect(), endings: Vec::new(), mismatches: Vec::new() };
    director.direct().await?;
    let files = mounts.map_or(Ok(BTreeMap::new()), |mounts| mounts.files()).map_err(no_files)?;
    director.judge(files).await
}

async fn seed(play: &Play, given: &Given) -> Result<()> {
    let env = &play.runs.env;
    let mut commit = Commit::new(env.name.clone(), Vec::new());
    for (key, value) in &given.keys {
        if let Some(value) = value {
            commit.kv.writes.insert(key.clone(), Write::Set(value.clone()));
        }
    }
    env.store().commit(commit).await.map_err(Error::commit)?;
    for bytes in &given.blobs {
        let mut writer = Writer::new(play.runs.blobs(), Holder::Upload);
        writer.write(bytes).await?;
        writer.finish(String::new()).await?;
    }
    Ok(())
}

impl Director<'_> {
    /// Goes on until nothing more is due, or the test's clock stops.
    async fn direct(&mut self) -> Result<()> {
        let end = self.test.until.map(|limit| after(self.test.given.now(), limit));
        loop {
            let due = self.play.settle().await?;
            if self.world.seen.lock().unmocked.is_some() {
                return Ok(());
            }
            if self.play.wakes() > MAX_WAKES {
                let message =
                    format!("the run has waited {MAX_WAKES} times, and still goes on; end its loop, or give `until`");
                self.mismatches.push(Mismatch { line: self.test.line, message });
                return Ok(());
            }
            let action = self.next_action().await?.filter(|(time, _)| due.is_none_or(|due| *time <= due));
            let next = action.map(|(time, _)| time).or(due);
            match (next, action, end) {
                (_, _, Some(end)) if next.is_none_or(|next| next > end) => {
                    self.play.move_to(end);
                    return Ok(());
                }
                (_, Some((time, index)), _) => {
                    self.play.move_to(time);
                    self.act(index).await?;
                }
                (Some(time), None, _) => self.play.advance(time).await?,
                (None, None, _) => return Ok(()),
            }
        }
    }

    /// Its time, and its place among the pending ones.
    async fn next_action(&mut self) -> Result<Option<(Timestamp, usize)>> {
        if self.pending.is_empty() {
            return Ok(None);
        }
        let machine = self.play.machine().await?;
        if machine.status().has_ended() {
            return Ok(None);
        }
        // Each wait, and each time that the run parks, takes one of the actions that it wants.
        let mut is_one_wanted = self.pending.iter().any(|action| action.is_wanted_one() && action.due.is_some());
        for action in self.pending.iter_mut().filter(|action| action.due.is_none()) {
            if !(is_one_wanted && action.is_wanted_one()) && has_come(action.scripted, &machine) {
                action.due = Some(after(self.play.now(), action.scripted.after));
                is_one_wanted |= action.is_wanted_one();
            }
        }
        Ok(self.pending.iter().enumerate().filter_map(|(index, action)| Some((action.due?, index))).min())
    }

    async fn act(&mut self, index: usize) -> Result<()> {
        let ScriptedAction { action, line, .. } = self.pending.remove(index).scripted;
        let play = &self.play;
        let done = match action {
            Action::Cancel => play.operate(Operation::Cancel).await,
            Action::Signal { name, payload } => {
                play.operate(Operation::Signal { name: name.clone(), payload: payload.clone(), wait: None }).await
            }
            Action::Event { name, key, payload } => match key.clone().or(awaited_key(&play.machine().await?, name)) {
                Some(key) => play.publish(name, &key, payload).await,
                None => Err(Error::Invalid("the run does not wait for it then, so it needs a `key`".into())),
            },
            Action::Verdict { step, verdict } => {
                self.endings.push(Ending::of_run(&self.lab.flow.flow, &play.run().await?));
                play.operate(Operation::Resolve { verdict: verdict.clone(), step: step.clone() }).await
            }
        };
        match done {
            Err(error @ Error::Unavailable(_)) => return Err(error),
            Err(why) => {
                let message = format!("{} is refused: {why}", describe(action));
                self.mismatches.push(Mismatch { line: *line, message });
            }
            Ok(()) => {}
        }
        Ok(())
    }

    async fn judge(self, files: BTreeMap<String, Vec<u8>>) -> Result<Played> {
        let Self { lab, test, play, world, pending, mut endings, mut mismatches } = self;
        let run = play.run().await?;
        let is_cut_short =
            test.until.is_some() || test.actions.iter().any(|scripted| matches!(scripted.action, Action::Cancel));
        let unused_lines = if is_cut_short { Vec::new() } else { world.unused_lines(test.own_answers) };
        let seen = std::mem::take(&mut *world.seen.lock());
        if let Some(message) = seen.unmocked {
            return Ok(Played {
                run: Some(run),
                endings,
                mismatches: vec![Mismatch { line: test.line, message }],
                unused_lines,
            });
        }
        // One that only came too late is a case to test.
        for Pending { scripted, .. } in pending.iter().filter(|action| action.due.is_none()) {
            let why = match (&scripted.moment, &scripted.action) {
                (Moment::At(site, _), _) => format!("never stood at `{site}`"),
                (_, Action::Verdict { .. }) => "did not park for it".into(),
                _ => "did not wait for it".into(),
            };
            let message = format!("{} was never given, since the run {why}", describe(&scripted.action));
            mismatches.push(Mismatch { line: scripted.line, message });
        }
        let elapsed = until(run.started_at, run.ended_at.unwrap_or(play.now()));
        let surroundings =
            Surroundings { elapsed, keys: all_keys(&play).await?, files, mail: seen.mail, requests: seen.requests };
        mismatches.extend(test.expect.mismatches(&testing::view(&run, &surroundings)));
        endings.push(Ending::of_run(&lab.flow.flow, &run));
        Ok(Played { run: Some(run), endings, mismatches, unused_lines })
    }
}

impl Pending<'_> {
    fn is_wanted_one(&self) -> bool {
        matches!(self.scripted.moment, Moment::Wanted)
    }
}

fn has_come(scripted: &ScriptedAction, machine: &Machine) -> bool {
    match (&scripted.moment, &scripted.action) {
        (Moment::At(site, visit), _) => machine.is_at(site, *visit),
        (_, Action::Signal { name, .. }) => machine.summary().awaiting.contains(name),
        (_, Action::Event { name, .. }) => awaited_key(machine, name).is_some(),
        (_, Action::Verdict { .. } | Action::Cancel) => machine.status() == RunStatus::Parked,
    }
}

fn awaited_key(machine: &Machine, event: &str) -> Option<String> {
    let awaited = machine.summary().awaiting_events;
    awaited.iter().find_map(|awaited| awaited.strip_prefix(event)?.strip_prefix('/').map(String::from))
}

fn describe(action: &Action) -> String {
    match action {
        Action::Signal { name, .. } => format!("the signal `{name}`"),
        Action::Event { name, .. } => format!("the event `{name}`"),
        Action::Cancel => "the cancel".into(),
        Action::Verdict { .. } => "the verdict".into(),
    }
}

async fn all_keys(play: &Play) -> Result<BTreeMap<String, Vec<u8>>> {
    let env = &play.runs.env;
    let all = Scan { prefix: String::new(), after: None, limit: u32::MAX };
    let mut found = BTreeMap::new();
    for key in env.store().keys(&env.name, &all).await.map_err(Error::store)? {
        let value = env.store().get(&env.name, &key).await.map_err(Error::store)?;
        found.insert(key, value.unwrap_or_default().to_vec());
    }
    Ok(found)
}

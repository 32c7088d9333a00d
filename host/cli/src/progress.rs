//! Shows a local run's attempts as they are committed.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use stepbox::{Events, Run, RunEvent, RunStatus, StepStatus, Tenant, Visit};

use crate::output::{Result, note, sanitize};
use crate::show::{self, EntryKind};

/// How long to wait for an event before reading the run again.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long to wait for the last events of a run at rest. They go out a moment after their commit can be read.
const LAST_EVENTS_DELAY: Duration = Duration::from_millis(2);

/// Work on a smaller component is over before a line about it would be of use.
const SLOW_COMPONENT_BYTES: usize = 1 << 20;
/// Native code that is cached loads within this time.
const SLOW_AFTER: Duration = Duration::from_secs(2);

/// Shows slow work until it is dropped: a spinner with the time so far, or one line where there is no terminal.
pub(crate) fn announce(work: &str) -> ProgressBar {
    let bar = timed_spinner(work);
    if bar.is_hidden() {
        note(work);
    }
    bar
}

/// As [`announce`], for work that may turn out to be cached. The line is printed only once it proves slow.
pub(crate) fn compiling(name: &str, size: usize) -> ProgressBar {
    let work = format!("compiling {name}");
    let bar = timed_spinner(&work);
    if bar.is_hidden() && size > SLOW_COMPONENT_BYTES {
        let still_shown = bar.downgrade();
        tokio::spawn(async move {
            tokio::time::sleep(SLOW_AFTER).await;
            if still_shown.upgrade().is_some() {
                note(&work);
            }
        });
    }
    bar
}

fn timed_spinner(work: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}").expect("it is valid");
    spinner(work.into()).with_style(style)
}

/// Drawn on a terminal only, until it is dropped.
fn spinner(message: String) -> ProgressBar {
    let bar = ProgressBar::new_spinner().with_message(sanitize(&message)).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// One entry of a run's history.
#[derive(PartialEq, Eq, Hash)]
struct EntryId {
    run: String,
    position: u64,
    kind: EntryKind,
}

pub(crate) struct Progress {
    tenant: Tenant,
    events: Events,
    /// The lines already shown, for each entry that can still change.
    shown: HashMap<EntryId, BTreeSet<String>>,
    /// Runs that the followed ones started.
    other_runs: BTreeSet<String>,
}

impl Progress {
    pub(crate) fn new(tenant: &Tenant) -> Self {
        Self { tenant: tenant.clone(), events: tenant.subscribe(), shown: HashMap::new(), other_runs: BTreeSet::new() }
    }

    /// Shows progress until run `id`, and any that it starts, has ended, parked or waits only for signals.
    pub(crate) async fn follow(&mut self, id: &str) -> Result<Run> {
        let run = self.until_at_rest(id).await?;
        while let Some(other) = self.other_runs.pop_first() {
            self.until_at_rest(&other).await?;
        }
        Ok(run)
    }

    async fn until_at_rest(&mut self, id: &str) -> Result<Run> {
        let bar = spinner(String::new());
        loop {
            let run = self.tenant.run(id).await?;
            let at_rest = is_at_rest(&run);
            let timeout = if at_rest { LAST_EVENTS_DELAY } else { POLL_INTERVAL };
            while let Ok(Some(event)) = tokio::time::timeout(timeout, self.events.next()).await {
                bar.suspend(|| self.show_event(&event, id));
                bar.set_message(current_activity(&event));
                let may_have_come_to_rest = event.run.id == id && event.run.status != RunStatus::Running;
                if may_have_come_to_rest && !at_rest {
                    break;
                }
            }
            // Judged again, since a wait may have come due while the events were shown.
            if is_at_rest(&run) {
                self.other_runs.remove(id);
                return Ok(run);
            }
        }
    }

    fn show_event(&mut self, event: &RunEvent, followed: &str) {
        let mut prefix = String::new();
        if event.run.id != followed {
            self.other_runs.insert(event.run.id.clone());
            prefix = format!("[{}] ", event.run.flow);
        }
        for (kind, entries) in [(EntryKind::Step, &event.steps), (EntryKind::Compensation, &event.compensations)] {
            for (position, visit) in entries {
                self.show_new_lines(EntryId { run: event.run.id.clone(), position: *position, kind }, visit, &prefix);
            }
        }
    }

    fn show_new_lines(&mut self, entry: EntryId, visit: &Visit, prefix: &str) {
        let lines = show::visit(visit, entry.kind);
        let shown = self.shown.entry(entry).or_default();
        for line in lines {
            if !shown.contains(&line) {
                note(&format!("{prefix}{line}"));
                shown.insert(line);
            }
        }
    }
}

/// The step that is running, or else the run's status.
fn current_activity(event: &RunEvent) -> String {
    match event.steps.iter().find(|(_, visit)| visit.status == StepStatus::Running) {
        Some((_, visit)) => visit.id.clone(),
        None => event.run.status.to_string(),
    }
}

/// Whether the run has ended, has parked, or waits only for signals and events.
fn is_at_rest(run: &Run) -> bool {
    match run.status {
        RunStatus::Running => false,
        RunStatus::Waiting => waits_only_for_signals(run),
        _ => true,
    }
}

fn waits_only_for_signals(run: &Run) -> bool {
    let waits: Vec<_> = run.steps.iter().filter(|visit| visit.status == StepStatus::Waiting).collect();
    let awaited = run.awaiting.len() + run.awaiting_events.len();
    let all_are_for_signals = awaited > 0 && waits.len() <= awaited;
    let one_is_due = waits.iter().any(|visit| visit.next_attempt_at.is_some_and(|time| time <= Timestamp::now()));
    all_are_for_signals && !one_is_due
}

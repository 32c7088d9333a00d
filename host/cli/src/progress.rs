//! Shows a local run's attempts as they are committed.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};
use jiff::Timestamp;
use stepbox::{Events, Run, RunEvent, RunStatus, StepStatus, Tenant};

use crate::output::{Result, harmless, note};
use crate::show;

/// Drawn on a terminal only, until it is dropped.
pub(crate) fn spinner(message: String) -> ProgressBar {
    let bar = ProgressBar::new_spinner().with_message(harmless(&message)).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

pub(crate) struct Progress {
    tenant: Tenant,
    events: Events,
    /// The lines already shown, for each entry that can still change.
    shown: HashMap<(String, u64, bool), BTreeSet<String>>,
    /// Runs that the followed ones started.
    others: BTreeSet<String>,
}

impl Progress {
    pub(crate) fn new(tenant: &Tenant) -> Self {
        Self { tenant: tenant.clone(), events: tenant.subscribe(), shown: HashMap::new(), others: BTreeSet::new() }
    }

    /// Shows progress until run `id`, and any that it starts, has ended, parked or waits only for signals.
    pub(crate) async fn follow(&mut self, id: &str) -> Result<Run> {
        let run = self.until_at_rest(id).await?;
        while let Some(other) = self.others.pop_first() {
            self.until_at_rest(&other).await?;
        }
        Ok(run)
    }

    async fn until_at_rest(&mut self, id: &str) -> Result<Run> {
        let bar = spinner(String::new());
        loop {
            let run = self.tenant.run(id).await?;
            // Events go out a moment after their commit can be read.
            let patience = if is_at_rest(&run) { Duration::from_millis(2) } else { Duration::from_secs(1) };
            while let Ok(Some(event)) = tokio::time::timeout(patience, self.events.next()).await {
                bar.suspend(|| self.show(&event, id));
                let running = event.steps.iter().find(|(_, visit)| visit.status == StepStatus::Running);
                bar.set_message(running.map_or(event.run.status.to_string(), |(_, visit)| visit.id.clone()));
                if event.run.id == id && event.run.status != RunStatus::Running && !is_at_rest(&run) {
                    break;
                }
            }
            if is_at_rest(&run) {
                self.others.remove(id);
                return Ok(run);
            }
        }
    }

    fn show(&mut self, event: &RunEvent, followed: &str) {
        let mut prefix = String::new();
        if event.run.id != followed {
            self.others.insert(event.run.id.clone());
            prefix = format!("[{}] ", event.run.flow);
        }
        let steps = event.steps.iter().map(|entry| (entry, false));
        for ((place, visit), undoes) in steps.chain(event.compensations.iter().map(|entry| (entry, true))) {
            let shown = self.shown.entry((event.run.id.clone(), *place, undoes)).or_default();
            for line in show::visit(visit, undoes).into_iter().filter(|line| shown.insert(line.clone())) {
                note(&format!("{prefix}{line}"));
            }
        }
    }
}

fn is_at_rest(run: &Run) -> bool {
    let waits: Vec<_> = run.steps.iter().filter(|visit| visit.status == StepStatus::Waiting).collect();
    let none_due = waits.iter().all(|visit| visit.next_attempt_at.is_none_or(|time| time > Timestamp::now()));
    match run.status {
        RunStatus::Running => false,
        RunStatus::Waiting => !run.awaiting.is_empty() && waits.len() <= run.awaiting.len() && none_due,
        _ => true,
    }
}

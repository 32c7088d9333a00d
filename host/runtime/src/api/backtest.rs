//! Trying a new version of a flow on the runs of earlier ones.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use stepbox_core::backtest::{Parting, Past, Unjudged};
use stepbox_core::flow::FlowEffects;
use tokio_util::task::AbortOnDropHandle;

use super::list::RunFilter;
use super::serving::Serving;
use super::tenant::Tenant;
use crate::error::{Error, Result};
use crate::lab::backtest::{Backtester, Judgement};
use crate::lab::play::Lab;
use crate::runs::stored::{PAGE, no_run};

const PLAYED_AT_ONCE: usize = 16;

/// What a new version of a flow would have made of past runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Backtest {
    /// How many runs were tried.
    pub runs: u64,
    /// How many would have the same route, result and writes.
    pub same: u64,
    /// Those that would not, by where they part. The largest group comes first.
    pub changed: Vec<BacktestGroup>,
    /// Those that could not be judged, by why.
    pub unjudged: Vec<BacktestGroup>,
    /// The fuel that the steps which ran again had burned, in the runs that were judged.
    pub fuel_before: u64,
    /// The fuel that they burn now.
    pub fuel_after: u64,
    /// The effects that the new version has, and one of the runs' versions has not.
    pub effects_added: BTreeSet<String>,
    /// The other way round.
    pub effects_removed: BTreeSet<String>,
    /// The components whose code has changed, and which were answered from the history since they read or write.
    pub untried_components: BTreeSet<String>,
}

/// Runs that part in the same way, or cannot be judged for the same reason.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BacktestGroup {
    /// The step, unless it concerns the run as a whole.
    pub step: Option<String>,
    /// What would be different, or why they cannot be judged.
    pub reason: String,
    /// By step, how many more writes they would make, as far as they could be followed.
    pub writes: BTreeMap<String, i64>,
    /// The runs, newest first.
    pub runs: Vec<BacktestRun>,
}

/// One run of a [`BacktestGroup`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BacktestRun {
    /// Its id.
    pub id: String,
    /// The first value that differs.
    pub detail: Option<String>,
}

impl Tenant {
    /// Plays past runs again on this tenant's newest version of `flow`, and changes nothing. They are the newest
    /// `filter.limit` runs of `history` that match, and 1,000 by default.
    ///
    /// To try a version before it is deployed, deploy it to a tenant of a host that is
    /// [in memory](crate::HostBuilder::in_memory), and give the real tenant as `history`.
    pub async fn backtest(&self, flow: &str, history: &Tenant, filter: &RunFilter) -> Result<Backtest> {
        let mut left = filter.limit.unwrap_or(PAGE);
        let mut filter = filter.clone();
        filter.flow.get_or_insert_with(|| flow.into());
        let mut effects_by_version = HashMap::new();
        let mut runs = Vec::new();
        while left > 0 {
            filter.limit = Some(left);
            let page = history.uncounted_runs(&filter).await?;
            left = if page.cursor.is_some() { left - page.runs.len() as u32 } else { 0 };
            filter.cursor = page.cursor;
            for run in page.runs {
                let effects = match effects_by_version.entry(run.version) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(unknown) => {
                        unknown.insert(Arc::new(history.checked_flow(&run.flow, Some(run.version)).await?.effects()))
                    }
                };
                runs.push((run.id, effects.clone()));
            }
        }
        let pasts = stream::iter(runs).map(|(id, effects)| read_past(history, id, effects)).buffered(PLAYED_AT_ONCE);
        self.backtest_on(flow, pasts.try_filter_map(async |past| Ok(past))).await
    }

    /// For Stepbox's own command line, which reads the runs from a server. It is no part of the stable API.
    #[doc(hidden)]
    pub async fn backtest_on<E: From<Error>>(
        &self,
        flow: &str,
        pasts: impl Stream<Item = Result<Past, E>>,
    ) -> Result<Backtest, E> {
        let backtester =
            Arc::new(Backtester::new(Lab::new(self.state.clone(), self.state.catalog.flows.newest(flow).await?)));
        let judge = |past: Past| {
            let (backtester, past) = (backtester.clone(), Arc::new(past));
            let judging =
                AbortOnDropHandle::new(tokio::spawn(async move { Ok((backtester.judge(&past).await?, past)) }));
            async move { judging.await.unwrap_or_else(|_| Err(Error::stopping())).map_err(E::from) }
        };
        let mut judgements = std::pin::pin!(pasts.map_ok(judge).try_buffered(PLAYED_AT_ONCE));
        let mut report = Backtest::default();
        while let Some((judgement, past)) = judgements.try_next().await? {
            report.note_changes(&backtester, &past);
            report.add(&past.run.id, judgement);
        }
        for groups in [&mut report.changed, &mut report.unjudged] {
            groups.sort_by_key(|group| std::cmp::Reverse(group.runs.len()));
        }
        Ok(report)
    }
}

/// `None` if it has been deleted meanwhile.
async fn read_past(tenant: &Tenant, id: String, effects: Arc<FlowEffects>) -> Result<Option<Past>> {
    let read = async {
        let mut run = Serving(tenant).run(&id).await?.value;
        let earlier = run.step_count - run.steps.len() as u64;
        let mut steps = Vec::new();
        while (steps.len() as u64) < earlier {
            let from = steps.len() as u64;
            let page = Serving(tenant).steps(&id, from, (earlier - from).min(PAGE.into()) as u32).await?.value;
            if page.is_empty() {
                return Err(no_run(&id));
            }
            steps.extend(page);
        }
        run.steps.splice(..0, steps);
        Ok(Past { run, effects })
    };
    match read.await {
        Err(Error::NotFound(_)) => Ok(None),
        past => past.map(Some),
    }
}

impl Backtest {
    fn note_changes(&mut self, backtester: &Backtester, past: &Past) {
        let (before, now) = (&past.effects.effects, &backtester.effects.effects);
        self.effects_added.extend(now.difference(before).cloned());
        self.effects_removed.extend(before.difference(now).cloned());
        for visit in &past.run.steps {
            let untried = visit.digest.as_ref().and_then(|digest| backtester.untried_component(&visit.id, digest));
            self.untried_components.extend(untried.map(String::from));
        }
    }

    fn add(&mut self, id: &str, judgement: Judgement) {
        self.runs += 1;
        let run = |detail| BacktestRun { id: id.into(), detail };
        match judgement {
            Judgement::Unjudged(Unjudged { step, reason }) => {
                group_of(&mut self.unjudged, step, reason).runs.push(run(None))
            }
            Judgement::Refused(why) => {
                group_of(&mut self.changed, None, "would be refused at its start").runs.push(run(Some(why)))
            }
            Judgement::Judged { comparison, fuel } => {
                self.fuel_before += fuel.before;
                self.fuel_after += fuel.after;
                let Some(Parting { step, change, detail }) = comparison.parting else {
                    self.same += 1;
                    return;
                };
                let group = group_of(&mut self.changed, step, &change);
                group.runs.push(run(detail));
                for (step, more) in comparison.writes {
                    *group.writes.entry(step).or_default() += more;
                }
            }
        }
    }
}

fn group_of<'g>(groups: &'g mut Vec<BacktestGroup>, step: Option<String>, reason: &str) -> &'g mut BacktestGroup {
    let place = groups.iter().position(|group| group.step == step && group.reason == reason).unwrap_or_else(|| {
        groups.push(BacktestGroup { step, reason: reason.into(), ..BacktestGroup::default() });
        groups.len() - 1
    });
    &mut groups[place]
}

//! The commits that wait for a writer. Tenants take turns, by what their commits cost.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::Batches;
use crate::model::{Commit, MAX_PIECES, Reply, Staging};

/// The most commits in one transaction.
const MAX_BATCH: usize = 1024;
/// The cost of one transaction, which the waiting tenants share. One commit that is above its share may come on top.
const BATCH_COST: usize = 512 << 10;
/// However many tenants wait, one that gets a turn may commit this much.
const LEAST_SHARE: usize = 16 << 10;

/// A tenant with this much in a batch has made it long.
const HEAVY: usize = 200 << 10;
/// How long heavy tenants wait for the next commit of one that has just had its answer. A run's commits follow closely.
const LINGER: Duration = Duration::from_millis(6);

/// A tenant gets whole batches only once it has had this many to itself, since others are likely to come again.
const BATCHES_UNTIL_ALONE: u32 = 100;

struct Waiting {
    commit: Box<Commit>,
    reply: Reply,
    cost: usize,
}

#[derive(Default)]
pub(crate) struct CommitQueue {
    by_tenant: HashMap<Arc<str>, VecDeque<Waiting>>,
    /// The tenants that have commits waiting, the next one first.
    turns: VecDeque<Arc<str>>,
    /// The tenants that were heavy in the last batch that had any.
    heavy: Vec<Arc<str>>,
    last_batch: LastBatch,
    /// Whose commit came last, and how many batches ago another tenant's did.
    last_tenant: Option<Arc<str>>,
    batches_alone: u32,
}

/// After a heavy batch, the other tenants have the writer to themselves for as long as that batch took, if they use it.
#[derive(Default)]
enum LastBatch {
    #[default]
    Ordinary,
    Heavy {
        began: Instant,
    },
    /// One that the heavy tenants were kept out of.
    Light {
        until: Instant,
        ended: Option<Instant>,
    },
}

pub(crate) enum Turn {
    Write(Batches),
    /// Ask again then, or as soon as another commit comes.
    WaitUntil(Instant),
}

impl CommitQueue {
    pub(crate) fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub(crate) fn push(&mut self, commit: Box<Commit>, reply: Reply) {
        if self.last_tenant.as_ref() != Some(&commit.tenant) {
            self.last_tenant = Some(commit.tenant.clone());
            self.batches_alone = 0;
        }
        let waiting = self.by_tenant.entry(commit.tenant.clone()).or_default();
        if waiting.is_empty() {
            self.turns.push_back(commit.tenant.clone());
        }
        waiting.push_back(Waiting { cost: commit.cost(), commit, reply });
    }

    /// What the writer is to do, now that it has written the last batch. Some commit must be waiting.
    pub(crate) fn next_turn(&mut self, now: Instant) -> Turn {
        let others_wait = self.turns.iter().any(|tenant| !self.heavy.contains(tenant));
        let light_until = match &mut self.last_batch {
            LastBatch::Heavy { began } if others_wait => Some(now + (now - *began)),
            LastBatch::Light { until, .. } if others_wait && now < *until => Some(*until),
            LastBatch::Light { until, ended } => {
                let linger_until = (*ended.get_or_insert(now) + LINGER).min(*until);
                if now < linger_until {
                    return Turn::WaitUntil(linger_until);
                }
                None
            }
            LastBatch::Heavy { .. } | LastBatch::Ordinary => None,
        };

        let kept_out = if light_until.is_some() { self.heavy.clone() } else { Vec::new() };
        let (batch, heavy) = self.take_batch(&kept_out);
        self.last_batch = match light_until {
            Some(until) => LastBatch::Light { until, ended: None },
            None if heavy.is_empty() => LastBatch::Ordinary,
            None => LastBatch::Heavy { began: now },
        };
        self.heavy = [kept_out, heavy].concat();
        Turn::Write(batch)
    }

    /// The commits of one transaction, and the tenants that are heavy in it.
    fn take_batch(&mut self, kept_out: &[Arc<str>]) -> (Batches, Vec<Arc<str>>) {
        self.batches_alone = self.batches_alone.saturating_add(1);
        let sharers = self.turns.len().max(if self.batches_alone > BATCHES_UNTIL_ALONE { 1 } else { 2 });
        let share = (BATCH_COST / sharers).max(LEAST_SHARE);
        let mut batch = Batches::default();
        let mut shared_cost = 0;
        let mut has_oversized = false;
        let mut passed_over = VecDeque::new();
        let mut served = Vec::new();
        let mut heavy = Vec::new();
        while shared_cost < BATCH_COST
            && batch.len() < MAX_BATCH
            && let Some(tenant) = self.turns.pop_front()
            && let Some(waiting) = self.by_tenant.get_mut(&tenant)
        {
            if kept_out.contains(&tenant) {
                passed_over.push_back(tenant);
                continue;
            }
            let mut spent = 0;
            let size_before = batch.len();
            while let Some(next) = waiting.pop_front_if(|next| spent + next.cost <= share && batch.len() < MAX_BATCH) {
                spent += next.cost;
                batch.push(*next.commit, next.reply);
            }
            shared_cost += spent;
            if batch.len() == size_before
                && let Some(oversized) = waiting.pop_front_if(|_| !has_oversized)
            {
                has_oversized = true;
                spent = oversized.cost;
                batch.push(*oversized.commit, oversized.reply);
            }
            if spent >= HEAVY {
                heavy.push(tenant.clone());
            }

            if waiting.is_empty() {
                self.by_tenant.remove(&tenant);
            } else if batch.len() == size_before {
                passed_over.push_back(tenant);
            } else {
                served.push(tenant);
            }
        }
        passed_over.append(&mut self.turns);
        passed_over.extend(served);
        self.turns = passed_over;
        (batch, heavy)
    }

    /// Takes out every commit, for its reply.
    pub(crate) fn take_replies(&mut self) -> impl Iterator<Item = Reply> {
        self.turns.clear();
        self.by_tenant.drain().flat_map(|(_, waiting)| waiting).map(|waiting| waiting.reply)
    }
}

/// If `commit` has many pieces, this moves them into commits of their own, which must be queued before it.
pub(crate) fn stage_pieces(commit: &mut Commit) -> Vec<Commit> {
    if !commit.needs_staging() {
        return Vec::new();
    }
    let holder = commit.stager;
    commit.staging = Some(Staging { holder, pieces: Vec::new() });

    let mut stages = Vec::new();
    let mut pieces = commit.runs.iter_mut().flat_map(|run| std::mem::take(&mut run.pieces)).peekable();
    while pieces.peek().is_some() {
        let mut staging = Staging { holder, pieces: Vec::new() };
        let mut bytes = 0;
        while let Some(piece) = pieces.next_if(|_| bytes < MAX_PIECES) {
            bytes += piece.bytes.len();
            staging.pieces.push(piece);
        }
        stages.push(Commit { staging: Some(staging), ..Commit::new(commit.tenant.clone(), Vec::new()) });
    }
    stages
}

#[cfg(test)]
mod tests {
    use stepbox_core::kv::Write;

    use super::*;
    use crate::model::Receipt;

    fn push(queue: &mut CommitQueue, tenant: &str, bytes: usize) {
        let mut commit = Commit::new(tenant.into(), Vec::new());
        commit.kv.writes.insert("key".into(), Write::Set(vec![0; bytes].into()));
        queue.push(Box::new(commit), Receipt::pending().0);
    }

    fn tenants_of_next_batch(queue: &mut CommitQueue) -> Vec<String> {
        tenants_of(queue.take_batch(&[]).0)
    }

    fn tenants_of(batches: Batches) -> Vec<String> {
        batches.next_batch().unwrap().iter().map(|commit| commit.tenant.to_string()).collect()
    }

    #[test]
    fn after_a_heavy_batch_others_have_the_writer_for_as_long_as_it_took_unless_they_leave_it() {
        let began = Instant::now();
        let turn_at = |queue: &mut CommitQueue, ms| match queue.next_turn(began + Duration::from_millis(ms)) {
            Turn::Write(batches) => tenants_of(batches).join(" "),
            Turn::WaitUntil(time) => format!("wait until {}", (time - began).as_millis()),
        };
        let mut queue = CommitQueue::default();
        for _ in 0..9 {
            push(&mut queue, "heavy", 2 << 20);
        }
        for (ms, quiet_commits, expected) in [
            (0, false, "heavy"),
            (20, false, "heavy"),
            (40, true, "quiet"),
            (42, false, "wait until 48"),
            (43, true, "quiet"),
            (59, false, "wait until 60"),
            (60, true, "heavy quiet"),
            (80, true, "quiet"),
            (81, false, "wait until 87"),
            (87, false, "heavy"),
        ] {
            if quiet_commits {
                push(&mut queue, "quiet", 100);
            }
            assert_eq!(turn_at(&mut queue, ms), expected, "at {ms}");
        }
    }

    #[test]
    fn a_small_commit_is_in_the_next_batch_and_large_ones_take_turns() {
        let mut queue = CommitQueue::default();
        for tenant in ["a", "b"] {
            for _ in 0..100 {
                push(&mut queue, tenant, 2 << 20);
            }
        }
        push(&mut queue, "quiet", 100);
        assert_eq!(tenants_of_next_batch(&mut queue), ["a", "quiet"]);
        assert_eq!(tenants_of_next_batch(&mut queue), ["b"]);
        assert_eq!(tenants_of_next_batch(&mut queue), ["a"]);
    }

    #[test]
    fn many_small_commits_do_not_make_a_long_batch() {
        let mut queue = CommitQueue::default();
        for _ in 0..1000 {
            push(&mut queue, "busy", 10_000);
        }
        push(&mut queue, "quiet", 100);
        let tenants = tenants_of_next_batch(&mut queue);
        assert!(tenants.len() < 30 && tenants.contains(&"quiet".into()), "{tenants:?}");
    }
}

//! A run as a pure state machine.
//!
//! A driver gives it what happened ([`Machine::apply`], [`Machine::operate`]), then calls
//! [`Machine::advance`] with the time. That walks the tree of work under way, moves all that can move,
//! and says what to commit and which attempts to start. Walking again changes nothing, so a cancel, a
//! timer and a restart need no code path of their own: each alters the state, and the next walk follows.

mod attempt;
mod batches;
mod call;
mod checkpoint;
mod condition;
mod cursor;
mod doubt;
mod evaluate;
mod events;
mod exploring;
mod fan_out;
mod footprint;
mod frame;
mod future;
mod links;
mod operations;
mod outbox;
mod parallel;
mod plain;
mod plugins;
mod queue;
mod reads;
mod receipts;
mod recovery;
mod reopen;
mod resolve;
mod rows;
mod savepoint;
mod settle;
mod sighting;
mod signals;
mod start;
mod state;
mod step_ref;
mod table;
mod view;
mod walk;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

pub use self::attempt::{AttemptEvent, AttemptId, AttemptResult, AttemptSpec, Stale};
pub use self::checkpoint::{Checkpoint, Part};
pub(crate) use self::evaluate::LINK_PATH;
pub(crate) use self::exploring::{FAIL_STEP_MESSAGE, MAX_ITEMS, Question};
use self::footprint::Footprint;
pub use self::footprint::{Resize, RowSizes};
pub use self::links::LinkState;
pub use self::operations::{Operation, Rejection, Requester, Upgrade};
use self::outbox::Outbox;
pub use self::outbox::{Spawn, Urgency};
pub use self::plugins::{PluginCall, PluginCode, PluginVersion};
pub use self::queue::LaterStart;
use self::reads::Read;
pub use self::resolve::Verdict;
pub use self::savepoint::Savepoint;
pub use self::sighting::Sighting;
pub use self::start::Start;
use self::state::{Head, Tables};
pub use self::step_ref::StepRef;
pub use self::view::SHOWN_TABLES;
use self::walk::{Parked, Progress, Walk, WalkContext};
use crate::coordination::AwaitedEvent;
use crate::failure::Failure;
use crate::flow::Flow;
use crate::flow::expr::LongWork;
use crate::flow::rows::BatchRequest;
use crate::history::RunStatus;
use crate::policy::Policy;
use crate::trace::TraceContext;

/// The world outside the run, at one moment.
#[derive(Debug, Clone, Copy)]
pub struct Env<'a> {
    pub now: Timestamp,
    pub policy: &'a Policy,
    /// Where signal links point, without a final slash.
    pub public_url: &'a str,
    pub storage: Storage,
    pub long_work: &'a dyn LongWork,
}

/// How much of `limits.storage` the tenant has used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Storage {
    HasRoom,
    /// Nothing new is taken on, but runs under way may finish.
    Full,
    /// It has stored twice the limit, so runs park.
    Exhausted,
}

impl Storage {
    /// Why a run parks once it is [`Storage::Exhausted`].
    pub fn failure() -> Failure {
        Failure::defect("storage", "the tenant has stored twice what `limits.storage` allows; delete runs, or raise it")
    }
}

#[derive(Debug, Clone)]
pub enum Command {
    Attempt(Arc<AttemptSpec>),
    /// The attempt's outcome is no longer wanted, and it has begun no outside write.
    Abort(AttemptId),
    /// To be answered with [`Machine::batch_was_read`].
    ReadBatch(AttemptId, Box<BatchRequest>),
    /// To be answered with [`Machine::event_was_read`].
    ReadEvent(AttemptId, Box<AwaitedEvent>),
}

#[derive(Debug, Clone)]
pub struct Advance {
    pub commands: Vec<Command>,
    /// It stopped to let others run, and should be advanced again at once.
    pub again: bool,
}

#[derive(Debug, Clone)]
pub struct Machine {
    head: Head,
    tables: Tables,
    /// Absent until it is bound, or if it could not be loaded.
    flow: Option<Arc<Flow>>,
    /// By frame, the flows that have had steps added.
    grown: BTreeMap<u64, Arc<Flow>>,
    /// By task.
    reads: BTreeMap<u64, Read>,
    outbox: Outbox,
    footprint: Footprint,
    /// As of the last commit.
    tables_weight: u64,
    /// What the last walk found to be waiting for a person.
    parked: Vec<Parked>,
    /// Whether it was parked at a limit of the policy, and has gone on by itself because that now has room. Taking a
    /// run up for a resume does that, so the resume finds nothing parked.
    has_left_parking: bool,
    wake: Option<Timestamp>,
    /// There only while the run is being explored.
    explorer: Option<Box<exploring::Explorer>>,
}

impl Machine {
    fn unbound(head: Head, tables: Tables) -> Self {
        Self {
            head,
            tables,
            flow: None,
            grown: BTreeMap::new(),
            reads: BTreeMap::new(),
            outbox: Outbox::default(),
            footprint: Footprint::default(),
            tables_weight: 0,
            parked: Vec::new(),
            has_left_parking: false,
            wake: None,
            explorer: None,
        }
    }

    pub fn id(&self) -> &str {
        &self.head.id
    }

    pub fn status(&self) -> RunStatus {
        self.head.status
    }

    /// The name and version of its flow, and the digests that `resume --upgrade` swapped in.
    pub fn pinned(&self) -> (&str, u32, &BTreeMap<String, String>) {
        (&self.head.flow, self.head.version, &self.head.upgrades)
    }

    pub fn trace(&self) -> TraceContext {
        TraceContext { parent: self.head.trace.clone(), state: self.head.trace_state.clone() }
    }

    /// When it must be advanced even if nothing has happened.
    pub fn wake(&self) -> Option<Timestamp> {
        self.wake
    }

    /// When it must be taken up from the store, once it is at rest.
    pub fn due(&self) -> Option<Timestamp> {
        match self.head.status {
            RunStatus::Running => None,
            RunStatus::Queued => self.head.begins_at,
            _ => self.wake,
        }
    }

    pub fn urgency(&self) -> Urgency {
        self.outbox.urgency
    }

    pub fn advance(&mut self, env: &Env<'_>) -> Advance {
        let mut advance = Advance { commands: Vec::new(), again: false };
        if self.head.status.has_ended() {
            return advance;
        }
        let Some(flow) = self.flow.clone() else { return advance };
        if self.must_stay_queued() {
            return advance;
        }
        let Some(mut root) = self.head.root.take() else { return advance };
        // Only in the first walk of a stored run has no walk yet found what is parked.
        let is_stored_as_parked = self.head.status == RunStatus::Parked && self.parked.is_empty();
        let context = WalkContext::root(&flow, self.head.cancel);
        let mut walk = Walk::new(self, env, &mut advance);
        let progress = walk.advance_frame(&mut root, &context);
        let Walk { busy, awaiting, awaiting_events, bytes_built, .. } = walk;
        self.outbox.grow(bytes_built.get());
        self.head.root = Some(root);
        self.head.awaiting = awaiting;
        self.head.awaiting_events = awaiting_events;
        self.has_left_parking = (self.has_left_parking || is_stored_as_parked) && self.parked.is_empty();
        let (status, error) = match progress {
            Progress::Pending if busy || advance.again => (RunStatus::Running, None),
            Progress::Pending => match self.parked.first() {
                Some(parked) => (RunStatus::Parked, Some(parked.failure.clone())),
                None => (RunStatus::Waiting, None),
            },
            Progress::Done(_) => (RunStatus::Completed, None),
            Progress::Failed(failed) => (RunStatus::Failed, Some(failed.failure)),
            Progress::Stopped => (RunStatus::Cancelled, None),
        };
        self.head.error = error.or_else(|| self.head.routed.clone());
        self.head.status = status;
        if status == RunStatus::Running {
            self.poll_for_events();
        } else {
            self.outbox.raise_urgency(Urgency::Now);
        }
        if status.has_ended() {
            self.end(env.now);
        }
        advance
    }

    fn end(&mut self, now: Timestamp) {
        self.head.ended_at = Some(now);
        self.wake = None;
        self.head.awaiting_events.clear();
        self.leave_place();
        // A failed run keeps its position, since it may be resumed.
        if self.head.status != RunStatus::Failed {
            self.head.root = None;
            self.head.routed = None;
            self.close_links();
            for id in self.tables.tasks.keys_where(|_| true) {
                self.list_unsettled_writes(id);
                if let Some(task) = self.tables.tasks.remove(&id) {
                    self.outbox.retired.push((id, task));
                }
            }
            self.tables.drop_working_state();
        }
    }
}

//! Where a run is: its frames, and the work under way in each.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Tables, is_default};
use crate::failure::Failure;
use crate::flow::{Flow, Target};
use crate::history::RunStatus;
use crate::json::{Json, Object};
use crate::machine::batches::Rest;
use crate::units::after;

/// One run of a flow: the root, or a child.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct Frame {
    pub id: u64,
    pub main: Cursor,
    pub deadline: Option<Timestamp>,
    pub expired: bool,
    /// Whether the last walk found something parked in it, which holds its deadline off.
    pub parked: bool,
    pub closing: Option<Box<Closing>>,
}

impl Frame {
    pub(in crate::machine) fn open(id: u64, flow: &Flow, input: Json, tables: &mut Tables, now: Timestamp) -> Self {
        tables.inputs.insert(id, input);
        tables.records.insert(id, Json::Object(Object::default()));
        let deadline = flow.deadline.map(|deadline| after(now, deadline));
        Self { id, main: Cursor::at(flow.first.clone()), deadline, expired: false, parked: false, closing: None }
    }

    /// Whether a compensation or `finally` has begun in it, or in a child that it still holds.
    pub(in crate::machine) fn is_irreversible(&self) -> bool {
        self.closing.as_ref().is_some_and(|closing| closing.irreversible) || self.main.holds_irreversible_frame()
    }
}

/// A frame whose main steps are over.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct Closing {
    pub ending: Ending,
    /// The compensation under way.
    pub undoing: Option<u64>,
    pub finally: Cursor,
    /// Whether a compensation or a `finally` step has begun, after which there is no way back.
    #[serde(rename = "touched")]
    pub irreversible: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) enum Ending {
    Completed,
    Failed(Failure),
    Cancelled,
}

impl Ending {
    pub(in crate::machine) fn status(&self) -> RunStatus {
        match self {
            Self::Completed => RunStatus::Completed,
            Self::Failed(_) => RunStatus::Failed,
            Self::Cancelled => RunStatus::Cancelled,
        }
    }
}

/// A position in a list of steps.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct Cursor {
    pub at: Target,
    pub work: Option<Work>,
    /// The step whose output is the list's.
    pub last: Option<String>,
}

impl Cursor {
    pub(in crate::machine) fn at(at: Target) -> Self {
        Self { at, work: None, last: None }
    }

    fn holds_irreversible_frame(&self) -> bool {
        match &self.work {
            Some(Work::One { child: Some(child), .. }) => child.is_irreversible(),
            Some(Work::Parallel { branches, .. }) => branches.iter().any(Self::holds_irreversible_frame),
            Some(Work::FanOut(items)) => items.children.values().any(|child| child.is_irreversible()),
            _ => false,
        }
    }
}

/// A visit that is under way, or that has failed and may be resumed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) enum Work {
    One {
        task: u64,
        child: Option<Box<Frame>>,
    },
    /// `winner` is the branch that has decided the step: by its success under `join: any`, or else by its failure.
    Parallel {
        task: u64,
        branches: Vec<Cursor>,
        winner: Option<usize>,
    },
    FanOut(Items),
}

/// The progress of a fan-out.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct Items {
    /// The task of the first item.
    pub first: u64,
    pub visit: u32,
    /// How many items have been started.
    pub started: u64,
    /// The tasks of the items that have no result yet.
    pub active: Vec<u64>,
    /// The size of the results so far.
    pub bytes: u64,
    /// How many more items may fail.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerated: u64,
    /// By task, the frames of the active items that are child flows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub children: BTreeMap<u64, Box<Frame>>,
    /// There if it walks a blob, and so has no list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rest: Option<Rest>,
}

impl Items {
    /// Whether a further item is known to follow. `listed` is the length of its list.
    pub(in crate::machine) fn has_next(&self, listed: usize) -> bool {
        self.started < listed as u64 || matches!(self.rest, Some(Rest::Next(_)))
    }

    /// Where its results are in [`Tables::results`].
    pub(in crate::machine) fn result_keys(&self) -> Range<(u64, u64)> {
        (self.first, 0)..(self.first + 1, 0)
    }
}

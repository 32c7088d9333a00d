//! What a run keeps: a [`Head`], and the [`Tables`] that grow with it.
//!
//! All of it is stored, so a change to a serialized name or shape in these modules changes the store's format.

mod head;
mod position;
mod task;

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

pub(super) use self::head::{Head, Place, Standing};
pub(super) use self::position::{Closing, Cursor, Ending, Frame, Items, Work};
pub(super) use self::task::{Outcome, Phase, Task};
use super::table::{Rows, Table};
use crate::failure::Failure;
use crate::flow::Addition;
use crate::history::{Action, PluginChoice, Unsettled};
use crate::json::Json;

/// The frame of the flow that the run was started with.
pub(super) const ROOT_FRAME: u64 = 0;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

macro_rules! tables {
    ($($(#[$doc:meta])* $name:ident: $key:ty => $row:ty,)*) => {
        /// The parts that grow with the run. A commit writes only the rows that changed.
        #[derive(Debug, Clone, Default, Serialize, Deserialize)]
        pub(super) struct Tables {
            $($(#[$doc])* #[serde(default, skip_serializing_if = "Table::is_empty")] pub $name: Table<$key, $row>,)*
        }

        impl Tables {
            pub(super) fn all(&mut self) -> impl Iterator<Item = (&'static str, &mut dyn Rows)> {
                [$((stringify!($name), &mut self.$name as &mut dyn Rows)),*].into_iter()
            }
        }
    };
}

tables! {
    /// By frame.
    inputs: u64 => Json,
    records: u64 => Json,
    errors: u64 => Json,
    flow_outputs: u64 => Json,
    /// By frame and step.
    outputs: (u64, String) => Json,
    /// By a fan-out's first task.
    lists: u64 => Json,
    /// By a fan-out's first task, and item.
    results: (u64, u64) => Json,
    tasks: u64 => Box<Task>,
    /// How often each step has been visited.
    visits: String => u32,
    /// The registered compensations, oldest first.
    undo: u64 => Arc<Compensation>,
    /// By task.
    unsettled: u64 => Vec<Unsettled>,
    signals: String => Mailbox,
    stages: u64 => Stage,
    actions: u64 => Action,
    /// Of the operations that came with an idempotency key, oldest first.
    receipts: u64 => Receipt,
    /// By `NAME/OWNER`.
    plugins: String => PluginChoice,
    /// By `NAME/KEY`, the sequence of the last such event that a wait has taken.
    taken_events: String => i64,
}

impl Tables {
    /// Keeps only what a view of the run reads, and what answers a late link or a repeated operation.
    pub(super) fn drop_working_state(&mut self) {
        for (name, table) in self.all() {
            if !super::SHOWN_TABLES.contains(&name) && !["signals", "receipts"].contains(&name) {
                table.clear();
            }
        }
        self.inputs.remove_range(ROOT_FRAME + 1..);
        self.records.remove_range(ROOT_FRAME + 1..);
        self.flow_outputs.remove_range(ROOT_FRAME + 1..);
    }
}

/// A registered compensation.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Compensation {
    /// The frame that runs it if that unwinds. A child that completes hands its own to its parent.
    pub owner: u64,
    /// The frame, the flow and the step that registered it.
    pub frame: u64,
    pub path: Vec<String>,
    pub step: String,
    /// The entry that it undoes.
    pub task: u64,
    pub entry: VisitKey,
    pub args: Result<Json, Failure>,
    /// Whose plug-in it calls, if it calls one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plugin_owner: Option<Result<String, Failure>>,
}

/// What people know an entry of the history by. It is stored as a list of its three fields.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct VisitKey {
    pub label: String,
    pub visit: u32,
    pub item: Option<u64>,
}

impl Serialize for VisitKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.label, self.visit, self.item).serialize(serializer)
    }
}

/// The links of one signal, and its payloads that no step has taken yet.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Mailbox {
    /// The number of its current link. That belongs to the oldest open wait, or else to the next one to open.
    pub generation: u32,
    /// The open wait that the current link belongs to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub link_owner: Option<u64>,
    /// Those of its recent links whose waits ended without an answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expired: Vec<u32>,
    pub queue: VecDeque<Json>,
}

/// Shows that an operation with an idempotency key has been carried out.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub key: String,
    /// A hash of the operation, which tells a repeat from another use of the key.
    pub fingerprint: String,
    /// The run that it started, if it was a rerun.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started: Option<String>,
}

/// Steps that an attempt added to a frame's flow.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Stage {
    pub frame: u64,
    pub path: Vec<String>,
    pub addition: Addition,
}

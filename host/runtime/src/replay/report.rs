//! A recording, and what came of its replay, as programs see them.

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use stepbox_core::failure::Failure;
use stepbox_core::recording::{self, HostCall};
use stepbox_sandbox::{Replayed, Stop};

use crate::error::{Error, Result};

/// All that one attempt was given and told, without the values of secrets. It can be saved as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Recording(#[doc(hidden)] pub recording::Recording);

/// What came of making an attempt again.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Replay {
    /// Its output, if it has succeeded.
    pub output: Option<Box<RawValue>>,
    /// Its failure, if it has failed.
    pub error: Option<Failure>,
    /// Why it has neither: the recording has no answer to one of its calls.
    pub stopped: Option<String>,
    /// What it printed.
    pub log: String,
    /// The fuel that it burned.
    pub fuel: u64,
    /// Whether its calls, result, log and fuel are all those of the recording.
    pub is_same: bool,
    /// Its calls to the host.
    pub calls: Vec<ReplayedCall>,
    /// Where they first differ from the recording's.
    pub difference: Option<CallDifference>,
}

/// One call to the host. Long values are cut.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReplayedCall {
    /// What the guest asked.
    pub call: String,
    /// What it was told.
    pub answer: String,
}

/// The first call that is not the same in a replay as in its recording.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallDifference {
    /// Which call it is, from 1.
    pub number: usize,
    /// `None` if the recording has no further call.
    pub recorded: Option<String>,
    /// `None` if the replay has made none.
    pub made: Option<String>,
}

pub(super) fn describe_replay(replayed: Replayed, is_cut: bool) -> Result<Replay> {
    let Replayed { outcome, is_same, calls, difference, stop } = replayed;
    let last_call = calls.last().map(HostCall::describe).unwrap_or_default();
    let stopped = stop.map(|stop| match stop {
        Stop::NoAnswer => format!("the recording has no answer to {last_call}"),
        Stop::End if is_cut => "the recording ends here, since it had reached `recording.limit`".into(),
        Stop::End => "the recording ends here, where its attempt timed out".into(),
    });
    let has_succeeded = stopped.is_none() && outcome.error.is_none();
    Ok(Replay {
        output: has_succeeded.then(|| to_raw_value(&outcome.output)).transpose().map_err(Error::unreadable)?,
        error: outcome.error,
        stopped,
        log: outcome.log,
        fuel: outcome.fuel,
        is_same,
        calls: calls
            .iter()
            .map(|call| ReplayedCall { call: call.describe(), answer: call.describe_answer() })
            .collect(),
        difference: difference.map(|first| CallDifference {
            number: first.place + 1,
            recorded: first.recorded.as_ref().map(HostCall::describe),
            made: first.made.as_ref().map(HostCall::describe),
        }),
    })
}

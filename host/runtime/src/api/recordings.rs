//! The recordings of attempts, and making an attempt again from one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stepbox_core::failure::Failure;
use stepbox_core::recording;

use super::serving::Serving;
use super::tenant::Tenant;
use crate::catalog::engines;
use crate::error::Result;
use crate::replay::Replayer;
use crate::runs::answer::Answer;
use crate::runs::stored::{self, parse_id};

/// All that one attempt was given and told, without the values of secrets. It can be saved as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Recording(#[doc(hidden)] pub recording::Recording);

/// What [`Tenant::replay`] takes besides the recording.
#[derive(Clone, Default)]
#[must_use]
pub struct ReplayOptions {
    component: Option<Vec<u8>>,
    secrets: BTreeMap<String, String>,
}

impl ReplayOptions {
    /// Other code to try: a component, or the tar archive of a script. It is compiled in this process.
    pub fn component(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.component = Some(bytes.into());
        self
    }

    /// The value of a secret that the attempt read.
    pub fn secret(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.secrets.insert(name.into(), value.into());
        self
    }
}

impl std::fmt::Debug for ReplayOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ReplayOptions").field("secrets", &self.secrets.keys()).finish_non_exhaustive()
    }
}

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

impl Tenant {
    /// The recording that an attempt of run `id` names in [`Attempt::recording`](crate::Attempt::recording).
    pub async fn recording(&self, id: &str, number: u64) -> Result<Recording> {
        Ok(Recording(Serving(self).recording(id, number).await?.value))
    }

    /// Makes a recorded attempt again. Every call that it makes is answered from the recording, so it reaches nothing.
    pub async fn replay(&self, recording: &Recording, options: ReplayOptions) -> Result<Replay> {
        let env = &self.state.env;
        let code = &recording.0.code;
        let component = match options.component {
            Some(bytes) => bytes,
            None => self.download(&code.digest).await?,
        };
        let mut engine = None;
        if let Some(digest) = &code.engine {
            engine = Some(Serving(self).engine(digest).await?);
        }
        let settings = env.settings();
        let replayer = Replayer {
            artifacts: settings.artifacts_of(&env.name),
            engine_artifacts: settings.artifacts_of_engines(),
            engine_dir: settings.engine_dir.clone(),
            engine,
        };
        replayer.replay(recording.clone(), component, &options.secrets).await
    }
}

impl Serving<'_> {
    /// As [`Tenant::recording`].
    pub async fn recording(self, id: &str, number: u64) -> Result<Answer<recording::Recording>> {
        stored::recording(&self.0.state.env, parse_id(id)?, number).await
    }

    /// The bytes of a stored engine of scripts.
    pub async fn engine(self, digest: &str) -> Result<Vec<u8>> {
        let env = &self.0.state.env;
        Ok(env.account.read(engines::stored_bytes(env, digest)).await?.to_vec())
    }
}

//! The recordings of attempts, and making an attempt again from one.

use std::collections::BTreeMap;

use stepbox_core::recording;

use super::serving::Serving;
use super::tenant::Tenant;
use crate::catalog::engines;
use crate::error::Result;
use crate::replay::replayer::Replayer;
use crate::replay::report::{Recording, Replay};
use crate::runs::answer::Answer;
use crate::runs::stored::{self, parse_id};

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

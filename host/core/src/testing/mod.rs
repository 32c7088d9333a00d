//! Tests of flows: reading a test file against its flow, judging a run, and drafting the tests that are missing.
//!
//! The runtime runs them. `docs/testing.md` describes the file.

mod actions;
mod draft;
mod expect;
mod expression;
mod http;
mod mocks;
mod read;
mod sample;
mod values;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

pub use self::actions::{Action, Moment, ScriptedAction};
pub use self::draft::{Drafter, yaml};
pub use self::expect::{Expectation, Mismatch};
pub use self::http::{HttpMock, HttpReply};
pub use self::mocks::{Mock, MockOutcome, MockResult};
pub use self::read::{Outline, ReadFile, ReplayTest, outline, read, read_replay};
pub use self::view::{Surroundings, view};
use crate::json::Json;

/// When a test begins, unless it gives `now`.
const DEFAULT_NOW: Timestamp = Timestamp::constant(1_767_225_600, 0);

/// One test file.
#[derive(Debug)]
pub struct Suite {
    pub tests: Vec<Test>,
    /// Its `defaults`.
    defaults: Given,
}

#[derive(Debug)]
pub struct Test {
    pub name: String,
    pub line: usize,
    /// It fits the flow.
    pub input: Json,
    pub given: Given,
    pub own_answers: OwnAnswers,
    /// How long the start is put off.
    pub put_off: Option<Duration>,
    pub actions: Vec<ScriptedAction>,
    /// When the clock stops, from the start.
    pub until: Option<Duration>,
    pub expect: Expectation,
}

/// How many of the mocks and HTTP answers in a test's [`Given`] are its own. They come before its file's defaults.
#[derive(Debug, Clone, Copy)]
pub struct OwnAnswers {
    pub mocks: usize,
    pub http: usize,
}

/// The world of one test. What the test gives itself comes before its file's defaults.
#[derive(Debug, Clone, Default)]
pub struct Given {
    input: Option<Json>,
    now: Option<Timestamp>,
    /// The first that fits an attempt answers it.
    pub mocks: Vec<Mock>,
    pub http: Vec<HttpMock>,
    /// `None` is a key, or a file, that is not there.
    pub keys: BTreeMap<String, Option<Arc<[u8]>>>,
    pub files: BTreeMap<String, Option<Arc<[u8]>>>,
    pub secrets: BTreeMap<String, String>,
    /// The bytes of the blobs that its values name.
    pub blobs: Vec<Arc<[u8]>>,
}

impl Given {
    pub fn now(&self) -> Timestamp {
        self.now.unwrap_or(DEFAULT_NOW)
    }

    fn or(mut self, defaults: &Self) -> Self {
        let defaults = defaults.clone();
        self.mocks.extend(defaults.mocks);
        self.http.extend(defaults.http);
        self.blobs.extend(defaults.blobs);
        Self {
            input: self.input.or(defaults.input),
            now: self.now.or(defaults.now),
            keys: defaults.keys.into_iter().chain(self.keys).collect(),
            files: defaults.files.into_iter().chain(self.files).collect(),
            secrets: defaults.secrets.into_iter().chain(self.secrets).collect(),
            ..self
        }
    }
}

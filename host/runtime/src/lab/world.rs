//! The world of one test: its mocks, its answers to requests, its files, and what the run has sent to it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use stepbox_core::failure::Failure;
use stepbox_core::json::Json;
use stepbox_core::machine::AttemptSpec;
use stepbox_core::policy::Policy;
use stepbox_core::testing::{Given, HttpMock, HttpReply, MockResult, OwnAnswers};
use stepbox_core::text::quote;
use stepbox_core::units::after;
use stepbox_sandbox::{StandIn, Unanswered};
use stepbox_store::RunId;
use tempfile::TempDir;
use url::Url;

use super::clock::VirtualClock;
use super::executor::{Plan, World, placeholder_secret};
use crate::clock::Clock;

pub(super) struct TestWorld {
    given: Given,
    clock: Arc<VirtualClock>,
    run: RunId,
    pub seen: Mutex<Seen>,
}

#[derive(Default)]
pub(super) struct Seen {
    pub mail: Vec<Json>,
    pub requests: Vec<Json>,
    /// The first outside call that the test has no answer to.
    pub unmocked: Option<String>,
    /// The attempt that the sandbox is making.
    site: String,
    attempts_run: u64,
    /// How often each mock, and the first of each series of HTTP answers, has been used.
    mock_turns: BTreeMap<usize, usize>,
    http_turns: BTreeMap<usize, usize>,
    written_files: BTreeSet<String>,
}

/// The last one is repeated.
fn take_turn(turns: &mut BTreeMap<usize, usize>, series: usize, length: usize) -> usize {
    let taken = turns.entry(series).or_default();
    *taken += 1;
    length.min(*taken) - 1
}

impl TestWorld {
    pub(super) fn new(given: Given, clock: Arc<VirtualClock>, run: RunId) -> Self {
        Self { given, clock, run, seen: Mutex::default() }
    }

    /// The lines of the test's own mocks and series of answers that nothing has used.
    pub(super) fn unused_lines(&self, own: OwnAnswers) -> Vec<usize> {
        let (seen, http) = (self.seen.lock(), &self.given.http);
        let unused_mocks = (0..own.mocks)
            .filter(|index| !seen.mock_turns.contains_key(index))
            .map(|index| self.given.mocks[index].line);
        let is_used = |answer: &&HttpMock| seen.http_turns.keys().any(|first| http[*first].takes_turns_with(answer));
        unused_mocks
            .chain(http[..own.http].iter().filter(|answer| !is_used(answer)).map(|answer| answer.line))
            .collect()
    }

    fn unmocked(&self, call: &str, advice: &str) -> Failure {
        let mut seen = self.seen.lock();
        let message = format!("step `{}` made {call}, which the test does not answer: {advice}", seen.site);
        Failure::defect("unmocked", seen.unmocked.get_or_insert(message).clone())
    }

    fn reply_to(&self, method: &str, url: &Url) -> Option<&HttpReply> {
        let mocks = &self.given.http;
        let first = mocks.iter().position(|mock| mock.answers(method, url))?;
        let series = Vec::from_iter(mocks.iter().filter(|mock| mock.takes_turns_with(&mocks[first])));
        Some(&series[take_turn(&mut self.seen.lock().http_turns, first, series.len())].reply)
    }
}

impl World for TestWorld {
    fn plan(&self, run: RunId, spec: &AttemptSpec) -> (Plan, Timestamp) {
        // The mocks name the steps of the flow under test, and not those of a run that it starts.
        let found = self.given.mocks.iter().enumerate().find(|(_, mock)| run == self.run && mock.answers(spec));
        let Some((index, mock)) = found else { return (Plan::Run, self.now()) };
        let outcome = &mock.outcomes[take_turn(&mut self.seen.lock().mock_turns, index, mock.outcomes.len())];
        let plan = match &outcome.result {
            MockResult::Run => Plan::Run,
            MockResult::Output(output) => Plan::Answer(Ok(output.clone())),
            MockResult::Fail(failure) => Plan::Answer(Err(failure.clone())),
            MockResult::InDoubt => Plan::InDoubt(lost_answer()),
        };
        (plan, after(self.now(), outcome.after))
    }

    fn before_running(&self, spec: &AttemptSpec) {
        let mut seen = self.seen.lock();
        seen.site = spec.site().to_string();
        seen.attempts_run += 1;
    }

    fn secret(&self, name: &str) -> String {
        self.given.secrets.get(name).cloned().unwrap_or_else(|| placeholder_secret(name))
    }
}

fn lost_answer() -> Failure {
    Failure::temporary("unreachable", "the test has lost the answer")
}

impl StandIn for TestWorld {
    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    fn seed(&self) -> [u8; 32] {
        Sha256::digest(self.seen.lock().attempts_run.to_le_bytes()).into()
    }

    fn note_chance(&self) {}

    fn answer(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, Unanswered> {
        let (method, url) = (request.method().as_str(), request.uri().to_string());
        let Some(reply) = Url::parse(&url).ok().and_then(|url| self.reply_to(method, &url)) else {
            let advice = "add it under `http`, or mock the step";
            return Err(Unanswered::NotSent(self.unmocked(&format!("the request {method} {url}"), advice)));
        };
        if !matches!(reply, HttpReply::Refused) {
            self.seen.lock().requests.push(describe(&request));
        }
        match reply {
            HttpReply::Refused => {
                Err(Unanswered::NotSent(Failure::temporary("unreachable", "the test has refused the connection")))
            }
            HttpReply::Lost => Err(Unanswered::Lost(lost_answer())),
            HttpReply::Answer { status, headers, body } => {
                let mut response = http::Response::builder().status(*status);
                for (name, value) in headers {
                    response = response.header(name, value);
                }
                let invalid = |why: http::Error| Unanswered::NotSent(Failure::defect("invalid", why.to_string()));
                response.body(Bytes::copy_from_slice(body)).map_err(invalid)
            }
        }
    }

    fn take_mail(&self, mail: Json) {
        self.seen.lock().mail.push(mail);
    }

    fn before_using_file(&self, path: &str, is_write: bool) -> Result<(), Failure> {
        let mut seen = self.seen.lock();
        if is_write {
            seen.written_files.insert(path.into());
        }
        if self.given.files.keys().chain(&seen.written_files).any(|known| Path::new(known).starts_with(path)) {
            return Ok(());
        }
        drop(seen);
        Err(self.unmocked(&format!("a read of {}", quote(path)), "add it under `files`, as null if it is not there"))
    }

    fn refuse(&self, call: &str) -> Failure {
        self.unmocked(call, "mock the step")
    }
}

fn describe(request: &http::Request<Bytes>) -> Json {
    let headers =
        request.headers().iter().map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())));
    json!({
        "method": request.method().as_str(),
        "url": request.uri().to_string(),
        "headers": BTreeMap::from_iter(headers),
        "body": String::from_utf8_lossy(request.body()),
    })
    .into()
}

/// A folder in place of each of the policy's mounts. They are deleted when this is dropped.
pub(super) struct Mounts(TempDir);

impl Mounts {
    /// Points the mounts of `policy` at folders that hold the test's files.
    pub(super) fn create(policy: &mut Policy, given: &Given) -> std::io::Result<Self> {
        let root = tempfile::tempdir()?;
        for (name, mount) in &mut policy.files {
            mount.path = root.path().join(name);
            std::fs::create_dir(&mount.path)?;
        }
        for (path, contents) in &given.files {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap_or(root.path()))?;
            if let Some(contents) = contents {
                std::fs::write(path, contents)?;
            }
        }
        Ok(Self(root))
    }

    /// By `MOUNT/PATH`.
    pub(super) fn files(&self) -> std::io::Result<BTreeMap<String, Vec<u8>>> {
        let mut files = BTreeMap::new();
        for entry in walkdir::WalkDir::new(&self.0) {
            let entry = entry?;
            if entry.file_type().is_file()
                && let Ok(path) = entry.path().strip_prefix(&self.0)
            {
                files.insert(path.to_string_lossy().into(), std::fs::read(entry.path())?);
            }
        }
        Ok(files)
    }
}

//! What came of one test, as programs see it.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use stepbox_core::history::{Run, milliseconds};
use stepbox_core::testing::Mismatch;

/// What came of one test.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TestResult {
    /// Its name.
    pub name: String,
    /// Where it stands in its file, from 1.
    pub line: usize,
    /// The real time that it took, in milliseconds.
    pub ms: f64,
    /// It has passed if there are none.
    pub problems: Vec<TestProblem>,
    /// The mocks and answers that it gives, and its run has not used.
    pub warnings: Vec<TestProblem>,
    /// Its run, if it has failed.
    pub run: Option<Run>,
}

/// One way in which a test has failed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TestProblem {
    /// The line of the file that it concerns.
    pub line: usize,
    /// What was expected, and what was found.
    pub message: String,
}

impl TestResult {
    pub(crate) fn new(name: String, line: usize, began: Instant, mismatches: Vec<Mismatch>) -> Self {
        let problems = mismatches.into_iter().map(|Mismatch { line, message }| TestProblem { line, message }).collect();
        Self { name, line, ms: milliseconds(began.elapsed()), problems, warnings: Vec::new(), run: None }
    }
}

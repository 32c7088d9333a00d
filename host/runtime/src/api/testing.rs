//! Running a flow's tests.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use stepbox_core::explore::{BUDGET, Ending, explore};
use stepbox_core::history::{Run, RunStatus};
use stepbox_core::testing::{self, Drafter, Suite};
use stepbox_core::text::quote;

use super::tenant::Tenant;
use crate::error::{Error, Result};
use crate::lab::play::Lab;
use crate::lab::result::{TestProblem, TestResult};
use crate::lab::{endings, test};

/// For each file that a test names. It is held in memory.
const MAX_FILE: u64 = 64 << 20;
const MAX_DRAFTED_ENDINGS: usize = 100;

/// What [`Tenant::test`] takes besides the tests.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct TestOptions {
    folder: Option<PathBuf>,
    filter: Option<String>,
    drafts_missing: bool,
}

impl TestOptions {
    /// Where the paths of the files that the tests name start. Without it, they may name none.
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// Runs only the tests whose names hold `text`, and reports no endings.
    pub fn filter(mut self, text: impl Into<String>) -> Self {
        self.filter = Some(text.into());
        self
    }

    /// Drafts a test for each of the first 100 endings that none has reached.
    pub fn draft_missing(mut self) -> Self {
        self.drafts_missing = true;
        self
    }
}

/// What came of the tests of one file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TestReport {
    /// In the order of the file.
    pub tests: Vec<TestResult>,
    /// The endings that `stepbox explore` lists.
    pub endings: Vec<TestedEnding>,
}

impl TestReport {
    /// Whether no test has failed.
    pub fn has_passed(&self) -> bool {
        self.tests.iter().all(|test| test.problems.is_empty())
    }
}

/// One way that a run can end: its status, and what has become of its writes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TestedEnding {
    /// Parked counts as an ending.
    pub status: RunStatus,
    /// The steps whose writes stand.
    pub standing: Vec<String>,
    /// Those whose writes were compensated.
    pub undone: Vec<String>,
    /// Those whose writes have an unknown outcome.
    pub in_doubt: Vec<String>,
    /// Whether a test that passed came to it.
    pub reached: bool,
    /// A test for it, as an item of a YAML list. See [`TestOptions::draft_missing`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draft: Option<String>,
}

impl Tenant {
    /// Runs the tests in `text`, which is that of a `*.test.yaml` file, on the newest version of `flow` and under this
    /// tenant's policy. The file's own `flow`, `policy` and `plugins` are for the command line.
    ///
    /// Each test has a store of its own and virtual time. None reaches outside, or reads or changes the tenant's runs,
    /// keys, files or secrets. A file that does not fit the flow is [refused](Error::Refused).
    ///
    /// ```no_run
    /// # async fn example(acme: stepbox::Tenant, tests: &str) -> stepbox::Result<()> {
    /// let report = acme.test("order", tests, stepbox::TestOptions::default()).await?;
    /// assert!(report.has_passed(), "{report:#?}");
    /// # Ok(()) }
    /// ```
    pub async fn test(&self, flow: &str, text: &str, options: TestOptions) -> Result<TestReport> {
        let cpu = &self.state.env.account.cpu;
        let lab = Lab::new(self.state.clone(), self.state.catalog.flows.newest(flow).await?);
        let (flow, policy) = (lab.flow.flow.clone(), lab.policy.clone());
        let (text, folder) = (text.to_owned(), options.folder.clone());
        let read = move || testing::read(&text, &flow, &policy, &|path| read_file(folder.as_deref(), path));
        let suite = cpu.run(read).await?.map_err(Error::Refused)?;

        let mut report = TestReport::default();
        let mut reached = Vec::new();
        let mut drafter = Drafter::new(lab.flow.flow.clone(), &lab.policy, &suite);
        for test in suite.tests.iter().filter(|test| test.name.contains(options.filter.as_deref().unwrap_or_default()))
        {
            let began = Instant::now();
            let played = Box::pin(test::play(&lab, test)).await?;
            let mut result = TestResult::new(test.name.clone(), test.line, began, played.mismatches);
            let unused = |line| TestProblem { line, message: "nothing has used this".into() };
            result.warnings = played.unused_lines.into_iter().map(unused).collect();
            if !result.problems.is_empty() {
                result.run = played.run.map(Run::from);
            } else if let Some(run) = &played.run {
                drafter.learn_from(run);
                reached.extend(played.endings);
            }
            report.tests.push(result);
        }
        if options.filter.is_none() {
            report.endings = self.endings(&lab, &suite, &reached, options.drafts_missing.then_some(&drafter)).await?;
        }
        Ok(report)
    }

    async fn endings(
        &self,
        lab: &Lab,
        suite: &Suite,
        reached: &[Ending],
        drafter: Option<&Drafter>,
    ) -> Result<Vec<TestedEnding>> {
        let (flow, policy) = (lab.flow.flow.clone(), lab.policy.clone());
        let exploration = self.state.env.account.cpu.run(move || explore(&flow, &policy, BUDGET)).await?;
        let mut tested = Vec::new();
        let mut drafted = 0;
        for ending in exploration.endings {
            let reached = reached.iter().any(|other| other.is_same_as(&ending));
            let mut draft = None;
            if let Some(drafter) = drafter
                && !reached
                && drafted < MAX_DRAFTED_ENDINGS
            {
                draft = Some(Box::pin(endings::find_test(lab, suite, drafter, &ending)).await?);
                drafted += 1;
            }
            let Ending { status, standing, undone, in_doubt, .. } = ending;
            tested.push(TestedEnding { status, standing, undone, in_doubt, reached, draft });
        }
        Ok(tested)
    }
}

fn read_file(folder: Option<&Path>, path: &str) -> Result<Arc<[u8]>, String> {
    let folder = folder.ok_or("these tests have no folder, so they can name no file")?;
    let mut bytes = Vec::new();
    let read = std::fs::File::open(folder.join(path)).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes));
    match read {
        Err(why) => Err(format!("{} cannot be read: {why}", quote(path))),
        Ok(size) if size as u64 > MAX_FILE => Err(format!("{} is larger than {MAX_FILE} bytes", quote(path))),
        Ok(_) => Ok(bytes.into()),
    }
}

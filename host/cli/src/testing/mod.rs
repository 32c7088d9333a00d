//! `stepbox test`: finds test files, and runs each on a host of its own that is in memory.

mod junit;
mod report;

use std::path::{Path, PathBuf};

use clap::Args;
use serde::Serialize;
use stepbox::{Recording, TestOptions, TestReport};
use stepbox_core::testing::{self, Outline};
use walkdir::{DirEntry, WalkDir};

use crate::args::DEFAULT_DATA_DIR;
use crate::given::{self, GivenPlugins};
use crate::output::{Exit, LocatedDiagnostic, Output, Refusal, Result, locate, print};
use crate::project::{self, Inspector, Project, TenantPolicy};
use crate::watch::Watched;
use crate::{disk, local, runs};

pub(crate) const TEST_FILE_SUFFIX: &str = ".test.yaml";

#[derive(Args)]
pub(crate) struct TestArgs {
    /// Test files, or folders to look for `*.test.yaml` in
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
    /// Run only the tests whose names hold this text
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Print a test for each ending that none reaches
    #[arg(long, conflicts_with = "filter")]
    missing: bool,
    /// Write the results to this file too, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Run again whenever a test or one of its files is saved
    #[arg(long)]
    pub watch: bool,
}

/// What came of one test file.
#[derive(Default, Serialize)]
struct FileReport {
    file: PathBuf,
    /// The name of its flow.
    #[serde(skip_serializing_if = "Option::is_none")]
    flow: Option<String>,
    #[serde(skip)]
    flow_file: Option<PathBuf>,
    #[serde(flatten)]
    report: TestReport,
    /// Why it was refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    diagnostics: Vec<LocatedDiagnostic>,
}

/// Adds the files that it reads to `seen`.
pub(crate) async fn run(args: &TestArgs, seen: &mut Watched, output: Output) -> Result<Exit> {
    let mut reports = Vec::new();
    for file in find_files(&args.paths, seen)? {
        let mut report = FileReport { file: file.clone(), ..FileReport::default() };
        match run_file(&file, args, &mut report, seen).await {
            Ok(Exit::Unfinished) => return Ok(Exit::Unfinished),
            Ok(_) => {}
            Err(refusal) => report.diagnostics = refusal.into_diagnostics(),
        }
        if !output.json {
            report::print_file(&report);
        }
        reports.push(report);
    }
    report::share_reached_endings(&mut reports);

    let tests = reports.iter().flat_map(|file| &file.report.tests);
    let failed = tests.clone().filter(|test| !test.problems.is_empty()).count();
    let passed = tests.count() - failed;
    let refused = reports.iter().filter(|file| !file.diagnostics.is_empty()).count();
    if let Some(filter) = args.filter.as_ref().filter(|_| passed + failed + refused == 0) {
        return Err(format!("no test has `{filter}` in its name").into());
    }
    if let Some(path) = &args.junit {
        junit::write(path, &reports).map_err(|why| disk::unwritable(path, why))?;
    }
    if output.json {
        #[derive(Serialize)]
        struct Summary<'a> {
            passed: usize,
            failed: usize,
            refused: usize,
            files: &'a [FileReport],
        }
        output.result(&Summary { passed, failed, refused, files: &reports }, String::new);
    } else {
        let endings = if failed == 0 || args.missing { report::endings(&reports, args.missing) } else { String::new() };
        let refusals = if refused > 0 { format!(" Files refused: {refused}.") } else { String::new() };
        print(&format!("{endings}\nTests passed: {passed}. Failed: {failed}.{refusals}"));
    }
    Ok(if refused > 0 {
        Exit::Refused
    } else if failed > 0 {
        Exit::Failed
    } else {
        Exit::Success
    })
}

fn find_files(paths: &[PathBuf], seen: &mut Watched) -> Result<Vec<PathBuf>> {
    let is_searched = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || ["node_modules", "target"].contains(&&*name))
    };
    let mut files = Vec::new();
    for entry in
        paths.iter().flat_map(|path| WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_searched))
    {
        let entry = entry.map_err(Refusal::message)?;
        let path = entry.path().strip_prefix(".").unwrap_or(entry.path());
        let is_test = entry.depth() == 0 || path.to_string_lossy().ends_with(TEST_FILE_SUFFIX);
        if is_test && !entry.path().is_dir() && !files.iter().any(|file| file == path) {
            seen.add(path);
            files.push(path.to_owned());
        }
    }
    if files.is_empty() {
        return Err(format!("there is no `*{TEST_FILE_SUFFIX}` file here").into());
    }
    Ok(files)
}

async fn run_file(file: &Path, args: &TestArgs, report: &mut FileReport, seen: &mut Watched) -> Result<Exit> {
    let text = project::read_text(file)?;
    let folder = file.parent().unwrap_or(file);
    let refuse = |diagnostics| Refusal::Diagnostics(locate(diagnostics, file, &text));
    let Outline::Flow { flow, policy, plugins } = testing::outline(&text).map_err(refuse)? else {
        let test = testing::read_replay(&text).map_err(refuse)?;
        if test.name.contains(args.filter.as_deref().unwrap_or_default()) {
            let recording = read_recording(&folder.join(&test.recording))?;
            let component = project::read_component(&folder.join(&test.component), None, seen)?;
            report.report.tests.push(runs::replayer(None).test(test, recording, component).await?);
        }
        return Ok(Exit::Success);
    };

    let policy = policy.map(|path| folder.join(path));
    if let Some(path) = &policy {
        seen.add(path);
    }
    let tenant = TenantPolicy::read(policy.as_deref())?;
    let project = Project::read_and_watch(&folder.join(flow), Some(&tenant.policy), seen)?;
    let data = Path::new(DEFAULT_DATA_DIR);
    let mut inspector = Inspector::for_local_host(&local::artifact_dir(data));
    let (flow, _warnings) = project.check(Some(&tenant.policy), &mut inspector)?;
    let files = plugins.into_iter().map(|(name, path)| (name, folder.join(path))).collect();
    let plugins = GivenPlugins { files }.check(&flow, &mut inspector, seen)?;
    report.flow = Some(flow.name.clone());
    report.flow_file = project.path.canonicalize().ok();

    let mut options = TestOptions::default().folder(folder);
    if let Some(filter) = &args.filter {
        options = options.filter(filter);
    }
    if args.missing {
        options = options.draft_missing();
    }
    local::with_host(local::host_builder(data).in_memory(), tenant, async |_, tenant| {
        local::deploy(&tenant, &project).await?;
        given::give(&tenant, plugins).await?;
        report.report =
            tenant.test(&flow.name, &text, options).await.map_err(|why| Refusal::from(why).in_file(file, &text))?;
        Ok(Exit::Success)
    })
    .await
}

fn read_recording(path: &Path) -> Result<Recording> {
    let unreadable = |why: &dyn std::fmt::Display| format!("`{}` cannot be read as a recording: {why}", path.display());
    let text = std::fs::read_to_string(path).map_err(|why| unreadable(&why))?;
    Ok(serde_json::from_str(stepbox_core::document::source(&text)).map_err(|why| unreadable(&why))?)
}

//! The results of tests, for people.

use std::path::PathBuf;

use stepbox::{TestResult, TestedEnding};
use stepbox_core::explore::describe_ending;

use super::FileReport;
use crate::output::{draw_diagnostics, print};
use crate::show;

/// The first and the last half of this many lines are shown of a run's way.
const MAX_WAY: usize = 60;
const MAX_ENDINGS_LISTED: usize = 10;

pub(super) fn print_file(file: &FileReport) {
    if file.report.tests.is_empty() && file.diagnostics.is_empty() {
        return;
    }
    let mut lines = vec![file.file.display().to_string()];
    for test in &file.report.tests {
        lines.push(format!("  {} {}", if test.problems.is_empty() { '✓' } else { '✗' }, test.name));
        for warning in &test.warnings {
            lines.push(format!("      ! {}:{}: {}", file.file.display(), warning.line, warning.message));
        }
        lines.extend(failure(file, test).lines().map(|line| format!("      {line}")));
    }
    print(&lines.join("\n"));
    draw_diagnostics(&file.diagnostics);
}

/// What differs, and the way that the run took. It is empty if the test has passed.
pub(super) fn failure(file: &FileReport, test: &TestResult) -> String {
    let mut lines = Vec::from_iter(
        test.problems.iter().map(|problem| format!("{}:{}: {}", file.file.display(), problem.line, problem.message)),
    );
    if let Some(run) = &test.run {
        let mut way = show::history(run);
        if way.len() > MAX_WAY {
            let left_out = format!("({} lines are left out)", way.len() - MAX_WAY);
            way.splice(MAX_WAY / 2..way.len() - MAX_WAY / 2, [left_out]);
        }
        lines.push(format!("The run came to `{}` this way:", run.status));
        lines.extend(way.iter().flat_map(|entry| entry.lines()).map(|line| format!("  {line}")));
    }
    lines.join("\n")
}

fn describe(ending: &TestedEnding) -> String {
    describe_ending(ending.status, &ending.standing, &ending.undone, &ending.in_doubt)
}

/// An ending that one file reaches counts as reached in all the files of its flow.
pub(super) fn share_reached_endings(files: &mut [FileReport]) {
    let mut reached = Vec::<(Option<PathBuf>, String)>::new();
    for file in files.iter() {
        let endings = file.report.endings.iter().filter(|ending| ending.reached);
        reached.extend(endings.map(|ending| (file.flow_file.clone(), describe(ending))));
    }
    for file in files {
        for ending in &mut file.report.endings {
            ending.reached = reached.contains(&(file.flow_file.clone(), describe(ending)));
            if ending.reached {
                ending.draft = None;
            }
        }
    }
}

/// For each flow, the endings that no test has reached, or else with `shows_drafts` their tests.
pub(super) fn endings(files: &[FileReport], shows_drafts: bool) -> String {
    let mut text = String::new();
    let mut described = Vec::new();
    for FileReport { file, flow, flow_file, report, .. } in files {
        let Some(flow) = flow.as_ref().filter(|_| !report.endings.is_empty() && !described.contains(&flow_file)) else {
            continue;
        };
        described.push(flow_file);
        let missing = Vec::from_iter(report.endings.iter().filter(|ending| !ending.reached));
        let total = report.endings.len();
        text += &format!("\nEndings of `{flow}` reached: {} of {total}.", total - missing.len());
        if missing.is_empty() {
            continue;
        }
        if shows_drafts {
            text += &format!(" Add these to `tests` in {}:\n", file.display());
            for draft in missing.iter().filter_map(|ending| ending.draft.as_ref()) {
                text.extend(draft.lines().map(|line| format!("\n  {line}")));
                text += "\n";
            }
        } else {
            text += " `--missing` prints tests for the others:";
            text.extend(missing.iter().take(MAX_ENDINGS_LISTED).map(|ending| format!("\n  {}", describe(ending))));
            if missing.len() > MAX_ENDINGS_LISTED {
                text += &format!("\n  and {} more", missing.len() - MAX_ENDINGS_LISTED);
            }
        }
    }
    text
}

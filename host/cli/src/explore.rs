//! `stepbox explore`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use stepbox::RunStatus;
use stepbox_core::explore::graph::Graph;
use stepbox_core::explore::{BUDGET, Ending, Exploration, explore};
use stepbox_core::text::list;
use stepbox_core::units::{MAX_DURATION, show_duration};

use crate::args::Interfaces;
use crate::output::{Exit, Output, Result, note, print};
use crate::project::{Inspector, Project, TenantPolicy};

/// How many endings are listed without `--all`.
const DEFAULT_ENDINGS_SHOWN: usize = 20;

#[derive(Args)]
pub(crate) struct ExploreArgs {
    flow: PathBuf,
    /// The tenant's policy, whose limits the worst case is worked out from [default: grants what the flow needs]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    interfaces: Interfaces,
    /// Draw the flow with its failure routes, as Mermaid
    #[arg(long, conflicts_with_all = ["json", "deny", "all"])]
    mermaid: bool,
    /// Exit with 1 if a failed run can leave a write standing that `allow` does not cover
    #[arg(long, value_name = "WHAT")]
    deny: Option<Deny>,
    /// List every ending, and not just the first twenty
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Deny {
    Standing,
}

pub(crate) fn run(args: &ExploreArgs, output: Output) -> Result<Exit> {
    let policy = TenantPolicy::read(args.policy.as_deref())?.policy;
    // Nothing runs, so without a policy nothing needs granting.
    let grants = args.policy.is_some().then_some(&policy);
    let project = Project::read(&args.flow, grants)?;
    let (flow, _warnings) = project.check(grants, &mut Inspector::offering(&args.interfaces)?)?;
    if args.mermaid {
        print(&Graph::of(&flow, policy.rules()).mermaid());
        return Ok(Exit::Success);
    }
    let exploration = explore(&flow, policy.rules(), BUDGET);
    let max_shown = if args.all { usize::MAX } else { DEFAULT_ENDINGS_SHOWN };
    output.result(&exploration, || report(&flow.name, &exploration, max_shown));
    let standing: BTreeSet<_> = exploration.endings.iter().flat_map(|ending| ending.unanswered(&flow)).collect();
    if args.deny.is_some() && !standing.is_empty() {
        note(&format!(
            "Denied: a failed run can leave standing the writes of {}. Add `compensate`, route the later failure with `onError`, or `allow` `write-not-compensated`.",
            list(standing)
        ));
        return Ok(Exit::Failed);
    }
    Ok(Exit::Success)
}

fn fails_with_standing_write(ending: &Ending) -> bool {
    ending.status == RunStatus::Failed && !ending.standing.is_empty()
}

fn report(flow: &str, exploration: &Exploration, max_shown: usize) -> String {
    let endings = &exploration.endings;
    let with_standing_write = endings.iter().filter(|ending| fails_with_standing_write(ending)).count();
    let mut text = format!(
        "Endings of flow `{flow}`: {}. Failed with a write left standing: {with_standing_write}.\n",
        endings.len()
    );
    for ending in endings.iter().take(max_shown) {
        text += &describe_ending(ending);
    }
    if endings.len() > max_shown {
        text += &format!("\n`--all` lists the other {}.\n", endings.len() - max_shown);
    }
    text += &describe_worst_case(exploration);
    for bound in &exploration.bounds {
        text += &format!("Not complete: {bound}.\n");
    }
    text
}

fn describe_ending(ending: &Ending) -> String {
    let marker = if fails_with_standing_write(ending) { "!" } else { "•" };
    let mut text = format!("\n{marker} {}\n", ending.status);
    let rows = [
        ("standing", &ending.standing, ", "),
        ("undone", &ending.undone, ", "),
        ("in doubt", &ending.in_doubt, ", "),
        ("way", &ending.path, " → "),
    ];
    for (label, steps, separator) in rows {
        if !steps.is_empty() {
            text += &format!("    {label:9} {}\n", steps.join(separator));
        }
    }
    text
}

fn describe_worst_case(exploration: &Exploration) -> String {
    let worst_case = &exploration.worst_case;
    // The cap keeps the sum of many long waits within what a `Duration` holds.
    let longest_shown = 100.0 * MAX_DURATION.as_secs_f64();
    let time = match worst_case.seconds {
        Some(seconds) => show_duration(Duration::from_secs_f64(seconds.min(longest_shown))),
        None => "no limit on time".into(),
    };
    let caveat = if worst_case.per_round { ", counting each loop and fan-out once" } else { "" };
    format!("\nWorst case: {time}, and {} fuel{caveat}.\n", worst_case.fuel)
}

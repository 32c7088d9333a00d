//! `stepbox explore`.

use std::collections::BTreeSet;
use std::time::Duration;

use stepbox::RunStatus;
use stepbox_core::explore::graph::Graph;
use stepbox_core::explore::{BUDGET, Ending, Exploration, explore};
use stepbox_core::text::list;
use stepbox_core::units::{MAX_DURATION, show_duration};

use crate::args::ExploreArgs;
use crate::output::{Exit, Out, Result, note, print};
use crate::project::{self, Project};

const SHOWN: usize = 20;

pub(crate) fn run(args: &ExploreArgs, out: Out) -> Result<Exit> {
    let (_, policy) = project::policy(args.policy.as_deref())?;
    // Nothing runs, so without a policy nothing needs granting.
    let grants = args.policy.as_ref().map(|_| &policy);
    let (flow, _) = Project::read(&args.flow, grants)?.check(grants, &project::interfaces(&args.interfaces)?)?;
    if args.mermaid {
        print(&Graph::of(&flow, policy.rules()).mermaid());
        return Ok(Exit::Success);
    }
    let found = explore(&flow, policy.rules(), BUDGET);
    out.result(&found, || report(&flow.name, &found, if args.all { usize::MAX } else { SHOWN }));
    let standing: BTreeSet<_> = found.endings.iter().flat_map(|ending| ending.unanswered(&flow)).collect();
    if args.deny.is_some() && !standing.is_empty() {
        note(&format!(
            "Denied: a failed run can leave standing the writes of {}. Add `compensate`, route the later failure with `onError`, or `allow` `write-not-compensated`.",
            list(standing)
        ));
        return Ok(Exit::Failed);
    }
    Ok(Exit::Success)
}

fn is_exposed(ending: &Ending) -> bool {
    ending.status == RunStatus::Failed && !ending.standing.is_empty()
}

fn report(name: &str, Exploration { endings, bounds, worst_case, .. }: &Exploration, shown: usize) -> String {
    let mut text = format!(
        "Endings of flow `{name}`: {}. Failed with a write left standing: {}.\n",
        endings.len(),
        endings.iter().filter(|ending| is_exposed(ending)).count()
    );
    for ending in endings.iter().take(shown) {
        text += &format!("\n{} {}\n", if is_exposed(ending) { "!" } else { "•" }, ending.status);
        for (label, steps, between) in [
            ("standing", &ending.standing, ", "),
            ("undone", &ending.undone, ", "),
            ("in doubt", &ending.in_doubt, ", "),
            ("way", &ending.path, " → "),
        ] {
            text.extend((!steps.is_empty()).then(|| format!("    {label:9} {}\n", steps.join(between))));
        }
    }
    text.extend(
        endings
            .len()
            .checked_sub(shown)
            .filter(|more| *more > 0)
            .map(|more| format!("\n`--all` lists the other {more}.\n")),
    );
    let time = worst_case.seconds.map_or("no limit on time".into(), |seconds| {
        show_duration(Duration::from_secs_f64(seconds.min(100.0 * MAX_DURATION.as_secs_f64())))
    });
    text += &format!(
        "\nWorst case: {time}, and {} fuel{}.\n",
        worst_case.fuel,
        if worst_case.per_round { ", counting each loop and fan-out once" } else { "" }
    );
    text.extend(bounds.iter().map(|bound| format!("Not complete: {bound}.\n")));
    text
}

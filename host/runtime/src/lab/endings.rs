//! Finds a test for an ending that none has reached, by playing drafts until one gets there.

use std::collections::HashSet;
use std::sync::Arc;

use stepbox_core::explore::Ending;
use stepbox_core::history::ExactRun;
use stepbox_core::testing::{Drafter, Suite};

use super::play::Lab;
use super::test;
use crate::error::Result;

const MAX_DRAFTS: u32 = 400;
/// Some drafts go round a loop for ever. One may make this many visits, and four for each step of the way.
const SPARE_VISITS: u64 = 50;

/// If no draft gets there, it gives the first, under a comment that says so.
pub(crate) async fn find_test(lab: &Lab, suite: &Suite, drafter: &Drafter, ending: &Ending) -> Result<String> {
    let mut lab = lab.clone();
    let visits = &mut Arc::make_mut(&mut lab.policy).limits.visits;
    *visits = (*visits).min(SPARE_VISITS + 4 * ending.path.len() as u64);
    let lab = &lab;

    let mut tried = HashSet::new();
    for number in 0..MAX_DRAFTS {
        let draft = drafter.draft(ending, number, None);
        if tried.insert(draft.clone())
            && let Some(run) = run_if_it_reaches(lab, suite, &draft, ending).await?
        {
            let detailed = drafter.draft(ending, number, Some(&run));
            let holds = run_if_it_reaches(lab, suite, &detailed, ending).await?.is_some();
            return Ok(if holds { detailed } else { draft });
        }
    }
    let way = ending.path.join(", ").replace(char::is_control, " ");
    Ok(format!("# No values were found that lead this way, so choose them: {way}\n{}", drafter.draft(ending, 0, None)))
}

async fn run_if_it_reaches(lab: &Lab, suite: &Suite, draft: &str, ending: &Ending) -> Result<Option<ExactRun>> {
    let Some(test) = suite.read_draft(draft, &lab.flow.flow, &lab.policy) else { return Ok(None) };
    let played = test::play(lab, &test).await?;
    let reaches = played.mismatches.is_empty() && played.endings.last().is_some_and(|last| last.is_same_as(ending));
    Ok(played.run.filter(|run| reaches && run.step_count < lab.policy.limits.visits))
}

//! The commits of many runs as one transaction of two round trips: one locks and reads, and the other writes.

mod coordination;
mod questions;
mod view;
mod writes;

use self::questions::Question;
pub(super) use self::questions::ask;
use self::view::BatchView;
use self::writes::Writes;
use super::wire::Statement;
use crate::judge::judge;
use crate::model::{Commit, CommitError, Result};
use crate::sql::Rows;

pub(super) struct Plan {
    /// Whether each commit is accepted.
    pub verdicts: Vec<Result<(), CommitError>>,
    /// Writes those that are. The last statement selects the usage of their tenants.
    pub writes: Vec<Statement>,
}

/// Judges `commits` by the answers to [`ask`].
pub(super) fn plan<'a>(
    commits: &'a [Commit],
    host: i64,
    answers: impl Iterator<Item = (Question<'a>, Rows)>,
) -> Result<Plan> {
    let mut view = BatchView::new(answers)?;
    let mut writes = Writes::default();
    let mut verdicts = Vec::with_capacity(commits.len());
    for commit in commits {
        verdicts.push(match judge(&view, commit) {
            Ok(changes) => {
                writes.add(commit, &changes, host)?;
                view.apply(commit, changes);
                Ok(())
            }
            Err(refusal) => Err(refusal),
        });
    }
    Ok(Plan { verdicts, writes: writes.into_statements(view.written) })
}

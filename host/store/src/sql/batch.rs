//! Group commit: many commits share one transaction, but one that cannot be written must not take the others with it.

use std::collections::VecDeque;

use crate::model::{Commit, CommitError, CommitResult, Reply};

/// Commits on their way into transactions. At first they are one batch. A batch that fails for a reason other than
/// an outage is tried again in halves, until the commit at fault is alone.
#[derive(Default)]
pub(crate) struct Batches {
    commits: Vec<Commit>,
    replies: VecDeque<Reply>,
    /// How many of `commits` have been answered.
    answered: usize,
    /// Where in `commits` the halves end that are yet to be tried, the next one last.
    ends: Vec<usize>,
}

impl Batches {
    pub(crate) fn push(&mut self, commit: Commit, reply: Reply) {
        self.commits.push(commit);
        self.replies.push_back(reply);
    }

    pub(crate) fn len(&self) -> usize {
        self.commits.len()
    }

    fn next_end(&self) -> usize {
        self.ends.last().copied().unwrap_or(self.commits.len())
    }

    /// The commits of the next transaction, in the order in which they were queued.
    pub(crate) fn next_batch(&self) -> Option<&[Commit]> {
        let batch = &self.commits[self.answered..self.next_end()];
        (!batch.is_empty()).then_some(batch)
    }

    /// Takes in how the transaction of [`Batches::next_batch`] went: a result for each commit, or one error for all.
    pub(crate) fn finish_batch(&mut self, outcome: Result<Vec<CommitResult>, CommitError>) {
        let size = self.next_end() - self.answered;
        let results = match outcome {
            Ok(results) => results,
            Err(CommitError::Store(error)) if !error.is_outage() && size > 1 => {
                self.ends.push(self.answered + size / 2);
                return;
            }
            Err(error) => vec![Err(error); size],
        };
        for (reply, result) in self.replies.drain(..size).zip(results) {
            reply.send(result);
        }
        self.answered += size;
        self.ends.pop();
    }
}

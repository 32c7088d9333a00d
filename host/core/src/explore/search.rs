//! A breadth-first search over what can happen next. States that have the same future are merged.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::Ending;
use super::attempts::unforeseeable;
use super::state::{MAX_REPEATS, State, VISIT_COST};
use crate::flow::Flow;
use crate::policy::Policy;

/// The most states that may wait to be expanded.
const MAX_QUEUED: usize = 20_000;
/// The most ids and moves in all endings together.
const MAX_LISTED: usize = 1_000_000;
/// How many ways to one ending are kept for drafting its test, and for how many endings.
const MAX_WAYS: usize = 8;
const MAX_ENDINGS_WITH_WAYS: usize = 200;

/// The endings in the order of their shortest ways, and what bounded the search.
pub(super) fn search(flow: &Arc<Flow>, budget: usize, is_wanted: &dyn Fn() -> bool) -> (Vec<Ending>, Vec<String>) {
    // A retry ends as some single attempt could have, so none is made. Its backoff matters only beside a parked
    // branch, where it brings the run to rest.
    let without_retries = policy_with_retries(0);
    let with_one_retry = policy_with_retries(1);
    let mut search = Search::default();
    search.queue.push_back(State::initial(flow));
    'search: while let Some(mut state) = search.queue.pop_front() {
        let moves = state.moves(flow);
        let moves_with_backoff = if state.machine.has_parked() { moves.clone() } else { Vec::new() };
        let plain = moves.into_iter().map(|(next, description)| (next, description, &without_retries));
        let with_backoff = moves_with_backoff
            .into_iter()
            .map(|(next, description)| (next, format!("{description}, and waits to retry"), &with_one_retry));
        // One state can have thousands of moves, each of which makes hundreds of visits.
        for (next, description, policy) in plain.chain(with_backoff) {
            if search.spent > budget || search.queue.len() > MAX_QUEUED || search.listed > MAX_LISTED || !is_wanted() {
                search.bounds.insert("the flow has too many ways to follow them all; the shortest came first".into());
                break 'search;
            }
            let reached = state.after(next, description, flow, policy);
            let further_visits = (reached.machine.step_count() - state.machine.step_count()).saturating_sub(1);
            search.spent += state.move_cost() + VISIT_COST * further_visits as usize;
            search.reach(reached, flow);
        }
    }
    (search.endings, search.bounds.into_iter().collect())
}

fn policy_with_retries(retries: u32) -> Policy {
    let mut policy = Policy::default();
    policy.limits.retries = retries;
    policy.limits.visits = u64::MAX / 2;
    policy
}

#[derive(Default)]
struct Search {
    queue: VecDeque<State>,
    seen_states: HashSet<u64>,
    /// With the places of their endings.
    seen_outcomes: HashMap<u64, usize>,
    endings: Vec<Ending>,
    /// Why the endings may not be all that there are.
    bounds: BTreeSet<String>,
    /// How much of the budget is gone.
    spent: usize,
    /// How many ids and moves the endings hold.
    listed: usize,
}

impl Search {
    fn note_ending(&mut self, state: &State) {
        match self.seen_outcomes.entry(state.outcome()) {
            Entry::Vacant(unseen) => {
                unseen.insert(self.endings.len());
                let ending = state.ending();
                self.listed += ending.path.len() + ending.standing.len() + ending.undone.len();
                self.endings.push(ending);
            }
            Entry::Occupied(seen) => {
                let ways = &mut self.endings[*seen.get()].ways;
                if ways.len() < MAX_WAYS && *seen.get() < MAX_ENDINGS_WITH_WAYS {
                    ways.push(state.happenings());
                }
            }
        }
    }

    /// Lists `state` if it is a new ending, and queues it if it has a new future.
    fn reach(&mut self, state: State, flow: &Flow) {
        self.bounds.extend(state.in_flight.iter().filter_map(|spec| unforeseeable(flow, spec)));
        if state.is_at_rest() {
            self.note_ending(&state);
        }
        // A wait beside a parked branch ends with no person's help, and at once if its signal came early.
        let can_go_on = !state.is_at_rest() || !state.machine.questions().is_empty();
        if !can_go_on || !self.seen_states.insert(state.fingerprint()) {
            return;
        }
        if let Some(label) = state.repeated_write() {
            self.bounds.insert(format!("the loop through step `{label}` was followed up to {MAX_REPEATS} writes"));
        } else {
            self.queue.push_back(state);
        }
    }
}

//! A semaphore that is fair between lanes, however many wait in each.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Whatever comes free goes to the waiting lane that holds least, and in turn among equals.
#[derive(Clone)]
pub(crate) struct Fair(Arc<Mutex<State>>);

struct State {
    free: u32,
    /// The last few go only to lanes that hold nothing, so a newcomer never waits for a slow holder.
    reserve: u32,
    lanes: HashMap<u64, Lane>,
    /// The lanes that have someone waiting.
    turns: VecDeque<u64>,
}

#[derive(Default)]
struct Lane {
    held: u32,
    limit: u32,
    waiting: VecDeque<(u32, oneshot::Sender<Permit>)>,
}

pub(crate) struct Permit {
    fair: Fair,
    lane: u64,
    weight: u32,
}

impl State {
    fn admits(&self, lane: &Lane, weight: u32) -> bool {
        lane.held < lane.limit && self.free >= weight + if lane.held == 0 { 0 } else { self.reserve }
    }

    fn take(&mut self, lane: u64, weight: u32) {
        self.free -= weight;
        self.lanes.entry(lane).or_default().held += 1;
    }

    /// The next waiter that can be served.
    fn next(&mut self) -> Option<(u64, u32, oneshot::Sender<Permit>)> {
        let Self { lanes, turns, .. } = self;
        turns.retain(|id| {
            lanes.get_mut(id).is_some_and(|lane| {
                while lane.waiting.pop_front_if(|(_, waiter)| waiter.is_closed()).is_some() {}
                !lane.waiting.is_empty()
            })
        });
        let ready = self
            .turns
            .iter()
            .enumerate()
            .map(|(turn, id)| (turn, &self.lanes[id]))
            .filter(|(_, lane)| self.admits(lane, lane.waiting[0].0));
        let (turn, _) = ready.min_by_key(|(_, lane)| lane.held)?;
        let id = self.turns.remove(turn)?;
        self.turns.push_back(id);
        let (weight, waiter) = self.lanes.get_mut(&id)?.waiting.pop_front()?;
        self.take(id, weight);
        Some((id, weight, waiter))
    }
}

impl Fair {
    pub(crate) fn new(capacity: u32, reserve: u32) -> Self {
        Self(Arc::new(Mutex::new(State { free: capacity, reserve, lanes: HashMap::new(), turns: VecDeque::new() })))
    }

    /// Takes `weight` of the capacity, as one of at most `limit` permits that `lane` holds.
    pub(crate) async fn acquire(&self, lane: u64, weight: u32, limit: u32) -> Permit {
        let permit = {
            let state = &mut *self.0.lock();
            state.lanes.entry(lane).or_default().limit = limit;
            if state.lanes[&lane].waiting.is_empty() && state.admits(&state.lanes[&lane], weight) {
                state.take(lane, weight);
                return Permit { fair: self.clone(), lane, weight };
            }
            let (waiter, permit) = oneshot::channel();
            state.lanes.entry(lane).or_default().waiting.push_back((weight, waiter));
            if !state.turns.contains(&lane) {
                state.turns.push_back(lane);
            }
            permit
        };
        // Those ahead may all have given up, or the limit may have risen.
        self.serve();
        permit.await.expect("a waiter is dropped only once it has given up")
    }

    fn serve(&self) {
        // Sent outside the lock, since a permit that nobody receives comes straight back.
        while let Some((lane, weight, waiter)) = { self.0.lock().next() } {
            let _ = waiter.send(Permit { fair: self.clone(), lane, weight });
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.fair.0.lock();
        state.free += self.weight;
        state.lanes.entry(self.lane).or_default().held -= 1;
        let anyone_waits = !state.turns.is_empty();
        drop(state);
        if anyone_waits {
            self.fair.serve();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_newcomer_goes_before_a_long_queue() {
        let fair = Fair::new(2, 0);
        let mut held = vec![fair.acquire(1, 1, 9).now_or_never(), fair.acquire(1, 1, 9).now_or_never()];
        let mut queue: Vec<_> = [1, 1, 1, 2].map(|lane| fair.acquire(lane, 1, 9).boxed()).into();
        assert!(queue.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
        held.pop();
        let served: Vec<_> = queue.iter_mut().map(|waiter| waiter.now_or_never()).collect();
        assert_eq!(served.iter().map(Option::is_some).collect::<Vec<_>>(), [false, false, false, true]);
    }

    #[test]
    fn the_reserve_and_the_limit_hold() {
        let fair = Fair::new(3, 1);
        let held = [1, 1, 1, 2].map(|lane| fair.acquire(lane, 1, 9).now_or_never());
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, false, true]);
        drop(held);
        assert_eq!(
            [1, 1].map(|lane| fair.acquire(lane, 1, 1).now_or_never()).map(|permit| permit.is_some()),
            [true, false]
        );
    }
}

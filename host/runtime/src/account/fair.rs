//! A semaphore that is fair between tenants, however many wait for each.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::prune::prune_if_full;

/// Stands for a tenant wherever tenants take turns. A tenant that is removed and added again gets a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TenantId(u64);

impl TenantId {
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// For a semaphore in which all take turns by name. The hash is keyed, so nobody can choose a name that collides.
    pub(crate) fn of_name(name: &str) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one(name))
    }
}

/// Whatever comes free goes to the waiting tenant that holds least, then to the one whose turns have cost least, and
/// round-robin among equals.
#[derive(Clone)]
pub(crate) struct FairSemaphore(Arc<Mutex<State>>);

struct State {
    free: u32,
    /// The last few go only to tenants that hold nothing, so a newcomer never waits for a slow holder.
    reserve: u32,
    shares: HashMap<TenantId, Share>,
    /// The tenants that have someone waiting, in round-robin order.
    queue: VecDeque<TenantId>,
    /// What the tenant that was last served had spent. One that comes back from a pause goes on from here, so it
    /// cannot save up.
    least_spent: Duration,
}

/// What one tenant holds and waits for.
#[derive(Default)]
struct Share {
    held: u32,
    limit: u32,
    spent: Duration,
    waiters: VecDeque<Waiter>,
}

struct Waiter {
    weight: u32,
    permit: oneshot::Sender<Permit>,
}

pub(crate) struct Permit {
    semaphore: FairSemaphore,
    tenant: TenantId,
    weight: u32,
    /// What its holder says that the turn has cost.
    pub cost: Duration,
}

impl State {
    fn admits(&self, share: &Share, weight: u32) -> bool {
        let reserve = if share.held == 0 { 0 } else { self.reserve };
        share.held < share.limit && self.free >= weight + reserve
    }

    fn take(&mut self, tenant: TenantId, weight: u32) {
        self.free -= weight;
        let share = self.shares.entry(tenant).or_default();
        share.held += 1;
        share.spent = share.spent.max(self.least_spent);
    }

    /// A tenant that holds nothing, waits for nothing and has spent no more than `least_spent` is like a newcomer.
    fn prune_idle_shares(&mut self) {
        prune_if_full(&mut self.shares, |share| {
            share.held > 0 || !share.waiters.is_empty() || share.spent > self.least_spent
        });
    }

    fn drop_waiters_that_gave_up(&mut self) {
        self.queue.retain(|tenant| {
            let Some(share) = self.shares.get_mut(tenant) else { return false };
            while share.waiters.pop_front_if(|waiter| waiter.permit.is_closed()).is_some() {}
            !share.waiters.is_empty()
        });
    }

    /// Takes capacity for the next waiter that can be served.
    fn serve_next(&mut self) -> Option<(TenantId, Waiter)> {
        self.drop_waiters_that_gave_up();
        let shares = self.queue.iter().map(|tenant| &self.shares[tenant]).enumerate();
        let ready = shares.filter(|(_, share)| self.admits(share, share.waiters[0].weight));
        let (position, _) = ready.min_by_key(|(_, share)| (share.held, share.spent))?;

        let tenant = self.queue.remove(position)?;
        self.queue.push_back(tenant);
        let waiter = self.shares.get_mut(&tenant)?.waiters.pop_front()?;
        self.take(tenant, waiter.weight);
        self.least_spent = self.shares[&tenant].spent;
        Some((tenant, waiter))
    }
}

impl FairSemaphore {
    pub(crate) fn new(capacity: u32, reserve: u32) -> Self {
        let state = State {
            free: capacity,
            reserve,
            shares: HashMap::new(),
            queue: VecDeque::new(),
            least_spent: Duration::ZERO,
        };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Takes `weight` of the capacity, as one of at most `limit` permits that `tenant` holds.
    pub(crate) async fn acquire(&self, tenant: TenantId, weight: u32, limit: u32) -> Permit {
        let permit = {
            let mut state = self.0.lock();
            state.prune_idle_shares();
            state.shares.entry(tenant).or_default().limit = limit;
            let share = &state.shares[&tenant];
            if share.waiters.is_empty() && state.admits(share, weight) {
                state.take(tenant, weight);
                if state.queue.is_empty() {
                    // What was spent while nobody else waited is not held against anyone.
                    state.least_spent = state.shares[&tenant].spent;
                }
                return self.permit(tenant, weight);
            }
            let (sender, permit) = oneshot::channel();
            state.shares.entry(tenant).or_default().waiters.push_back(Waiter { weight, permit: sender });
            if !state.queue.contains(&tenant) {
                state.queue.push_back(tenant);
            }
            permit
        };
        // Those ahead may all have given up, or the limit may have risen.
        self.serve();
        permit.await.expect("a waiter is dropped only once it has given up")
    }

    fn permit(&self, tenant: TenantId, weight: u32) -> Permit {
        Permit { semaphore: self.clone(), tenant, weight, cost: Duration::ZERO }
    }

    fn serve(&self) {
        loop {
            let Some((tenant, waiter)) = self.0.lock().serve_next() else { return };
            // Sent outside the lock, since a permit that nobody receives is dropped and comes straight back.
            let _ = waiter.permit.send(self.permit(tenant, waiter.weight));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.semaphore.0.lock();
        state.free += self.weight;
        let share = state.shares.entry(self.tenant).or_default();
        share.held -= 1;
        share.spent += self.cost;
        let anyone_waits = !state.queue.is_empty();
        drop(state);
        if anyone_waits {
            self.semaphore.serve();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_newcomer_goes_before_a_long_queue() {
        let fair = FairSemaphore::new(2, 0);
        let [busy, newcomer] = [TenantId::unique(), TenantId::unique()];
        let mut held = vec![fair.acquire(busy, 1, 9).now_or_never(), fair.acquire(busy, 1, 9).now_or_never()];
        let mut queue: Vec<_> = [busy, busy, busy, newcomer].map(|tenant| fair.acquire(tenant, 1, 9).boxed()).into();
        assert!(queue.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
        held.pop();
        let served: Vec<_> = queue.iter_mut().map(|waiter| waiter.now_or_never()).collect();
        assert_eq!(served.iter().map(Option::is_some).collect::<Vec<_>>(), [false, false, false, true]);
    }

    #[test]
    fn a_tenant_whose_turns_cost_ten_times_as_much_gets_a_tenth_as_many() {
        let fair = FairSemaphore::new(1, 0);
        let tenants = [TenantId::unique(), TenantId::unique()];
        let mut waiters = tenants.map(|tenant| fair.acquire(tenant, 1, 9).boxed());
        let mut turns = [0, 0];
        while turns[0] + turns[1] < 110 {
            for (index, milliseconds) in [10, 1].into_iter().enumerate() {
                if let Some(mut permit) = (&mut waiters[index]).now_or_never() {
                    turns[index] += 1;
                    permit.cost = Duration::from_millis(milliseconds);
                    waiters[index] = fair.acquire(tenants[index], 1, 9).boxed();
                    assert!((&mut waiters[index]).now_or_never().is_none());
                    if turns[1] == 0 {
                        assert!((&mut waiters[1]).now_or_never().is_none());
                    }
                }
            }
        }
        assert!((9..=12).contains(&turns[0]), "{turns:?}");
    }

    #[test]
    fn idle_tenants_are_forgotten_but_not_those_that_hold_wait_or_have_spent_more() {
        let fair = FairSemaphore::new(2, 0);
        let [busy, spender] = [TenantId::unique(), TenantId::unique()];
        let held = fair.acquire(busy, 1, 1).now_or_never().unwrap();
        let mut waiter = fair.acquire(busy, 1, 1).boxed();
        assert!((&mut waiter).now_or_never().is_none());
        let mut costly = fair.acquire(spender, 1, 1).now_or_never().unwrap();
        costly.cost = Duration::from_secs(1);
        drop(costly);

        for _ in 0..1000 {
            assert!(fair.acquire(TenantId::unique(), 1, 1).now_or_never().is_some());
        }
        assert!(fair.0.lock().shares.len() < 20);
        assert_eq!(fair.0.lock().shares[&spender].spent, Duration::from_secs(1));
        assert!((&mut waiter).now_or_never().is_none());
        drop(held);
        assert!(waiter.now_or_never().is_some());
    }

    #[test]
    fn the_reserve_and_the_limit_hold() {
        let fair = FairSemaphore::new(3, 1);
        let [busy, newcomer] = [TenantId::unique(), TenantId::unique()];
        let held = [busy, busy, busy, newcomer].map(|tenant| fair.acquire(tenant, 1, 9).now_or_never());
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, false, true]);
        drop(held);
        let held = [busy, busy].map(|tenant| fair.acquire(tenant, 1, 1).now_or_never());
        assert_eq!(held.each_ref().map(Option::is_some), [true, false]);
    }
}

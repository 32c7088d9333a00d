//! Shares a tenant's slots among the owners of its plug-ins.

use parking_lot::Mutex;

use crate::account::fair::{FairSemaphore, Permit, TenantId};

#[derive(Default)]
pub(crate) struct OwnerSlots(Mutex<Option<Pool>>);

struct Pool {
    /// The `limits.concurrency` that it was made for.
    concurrency: u32,
    /// Owners take turns in it as tenants do in the host's.
    slots: FairSemaphore,
}

impl OwnerSlots {
    /// All owners together get three quarters of the tenant's `concurrency`, and one gets `limit`, or else an eighth.
    pub(crate) async fn acquire(&self, owner: &str, limit: Option<u32>, concurrency: u32) -> Permit {
        let slots = {
            let mut pool = self.0.lock();
            pool.take_if(|pool| pool.concurrency != concurrency);
            let pool = pool.get_or_insert_with(|| {
                let capacity = (concurrency - concurrency / 4).max(1);
                Pool { concurrency, slots: FairSemaphore::new(capacity, capacity / 4) }
            });
            pool.slots.clone()
        };
        slots.acquire(TenantId::of_name(owner), 1, limit.unwrap_or(concurrency / 8).max(1)).await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn busy_owners_leave_slots_for_a_newcomer_and_for_the_tenant() {
        let slots = OwnerSlots::default();
        let take_all = |owner: u32| {
            std::iter::from_fn(|| slots.acquire(&owner.to_string(), None, 64).now_or_never()).collect::<Vec<_>>()
        };
        let held: Vec<_> = (0..20).map(take_all).collect();
        assert_eq!(held.iter().map(Vec::len).collect::<Vec<_>>(), [&[8, 8, 8, 8, 4][..], &[1; 12], &[0; 3]].concat());
    }
}

//! A bounded cache that loads a key once, however many callers wait for it.

use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering};

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, Equivalent, OptionsBuilder, Weighter};

use crate::error::Result;

/// Only sizes the cache's bookkeeping. It may hold more.
const EXPECTED_ENTRIES: usize = 64;

#[derive(Clone)]
struct Scale<V> {
    weigh: fn(&V) -> u64,
    capacity: u64,
}

impl<K, V> Weighter<K, Result<V>> for Scale<V> {
    fn weight(&self, _: &K, entry: &Result<V>) -> u64 {
        // The cache refuses an entry that would fill it, and that one would then be loaded for each use.
        let heaviest = (self.capacity / 10 * 9).max(1);
        entry.as_ref().map_or(1, |value| (self.weigh)(value).clamp(1, heaviest))
    }
}

pub(crate) struct LoadingCache<K, V> {
    /// An error stays just long enough to reach those who waited for its load.
    entries: Cache<K, Result<V>, Scale<V>>,
    /// Counts the calls of [`Self::forget_where`], so that a load which began before one is not kept.
    purges: AtomicU64,
}

impl<K: Hash + Eq + Clone, V: Clone> LoadingCache<K, V> {
    pub(crate) fn of_entries(capacity: u64) -> Self {
        Self::weighted(capacity, |_| 1)
    }

    pub(crate) fn weighted(capacity: u64, weigh: fn(&V) -> u64) -> Self {
        // Below this, two entries of the greatest weight would fit.
        let capacity = capacity.max(10);
        // Shards would divide the capacity, and so the size of the largest entry.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(EXPECTED_ENTRIES)
            .weight_capacity(capacity)
            .build()
            .expect("both capacities are given");
        let scale = Scale { weigh, capacity };
        let entries = Cache::with_options(options, scale, DefaultHashBuilder::default(), DefaultLifecycle::default());
        Self { entries, purges: AtomicU64::new(0) }
    }

    pub(crate) fn get(&self, key: &(impl Hash + Equivalent<K> + ?Sized)) -> Option<V> {
        self.entries.get(key)?.ok()
    }

    /// If a load of `key` is under way, this waits for that one and shares its outcome.
    pub(crate) async fn get_or_load(&self, key: K, load: impl Future<Output = Result<V>>) -> Result<V> {
        let vacancy = match self.entries.get_value_or_guard_async(&key).await {
            Ok(entry) => return entry,
            Err(vacancy) => vacancy,
        };
        let purges = self.purges.load(Ordering::SeqCst);
        let loaded = load.await;
        // The insert fails if the key was forgotten meanwhile.
        let is_kept = vacancy.insert(loaded.clone()).is_ok();
        if is_kept && (loaded.is_err() || self.purges.load(Ordering::SeqCst) != purges) {
            self.entries.remove(&key);
        }
        loaded
    }

    pub(crate) fn insert(&self, key: K, value: V) {
        self.entries.insert(key, Ok(value));
    }

    /// No later caller gets what is cached under `key` now, or what is being loaded for it.
    pub(crate) fn forget(&self, key: &(impl Hash + Equivalent<K> + ?Sized)) {
        self.entries.remove(key);
    }

    pub(crate) fn forget_where(&self, is_stale: impl Fn(&K) -> bool) {
        self.purges.fetch_add(1, Ordering::SeqCst);
        self.entries.retain(|key, _| !is_stale(key));
    }

    pub(crate) fn clear(&self) {
        self.entries.clear();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;
    use crate::error::Error;

    /// Has 150 callers ask at once, and returns how many loads they caused.
    async fn loads_for_a_crowd(cache: &LoadingCache<u32, u64>, outcome: Result<u64>) -> u64 {
        let loads = AtomicU64::new(0);
        let load = async || {
            loads.fetch_add(1, Ordering::SeqCst);
            tokio::task::yield_now().await;
            outcome.clone()
        };
        let answers = join_all((0..150).map(|_| cache.get_or_load(1, load()))).await;
        assert!(answers.iter().all(|answer| answer.is_ok() == outcome.is_ok()));
        loads.into_inner()
    }

    #[tokio::test]
    async fn a_crowd_shares_one_load_and_an_error_is_not_kept() {
        let cache = LoadingCache::of_entries(10);
        assert_eq!(loads_for_a_crowd(&cache, Err(Error::stopping())).await, 1);
        assert_eq!(loads_for_a_crowd(&cache, Ok(7)).await, 1);
        assert_eq!(loads_for_a_crowd(&cache, Ok(7)).await, 0);
    }

    #[tokio::test]
    async fn an_entry_larger_than_the_cache_stays_until_another_needs_the_room() {
        let cache = LoadingCache::weighted(100, |size: &u64| *size);
        assert_eq!(loads_for_a_crowd(&cache, Ok(1000)).await, 1);
        assert_eq!(cache.get(&1), Some(1000));
        cache.insert(2, 50);
        assert!(cache.get(&1).is_none() || cache.get(&2).is_none());
    }

    #[tokio::test]
    async fn a_load_that_began_before_its_key_was_forgotten_is_not_kept() {
        let cache = LoadingCache::of_entries(10);
        let forgetters: [&dyn Fn(); 2] = [&|| cache.forget(&1), &|| cache.forget_where(|key| *key == 1)];
        for forget in forgetters {
            let load = async {
                forget();
                Ok(7)
            };
            assert_eq!(cache.get_or_load(1, load).await.unwrap(), 7);
            assert_eq!(cache.get(&1), None);
        }
    }
}

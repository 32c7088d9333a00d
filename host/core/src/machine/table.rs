//! A map that knows which rows the next commit must write, and can go back to a savepoint.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::json::Json;
use crate::stored::{Contents, Encoder, Row};

/// What any row takes in memory, with its key.
const ROW_WEIGHT: u64 = 100;

/// The memory that `row` takes. Large values are charged for by themselves, since many rows can share one.
fn weight_of(row: &impl Row) -> u64 {
    ROW_WEIGHT + row.own_weight() + row.values().map(Json::small_weight).sum::<u64>()
}

#[derive(Debug, Clone)]
pub(super) struct Table<K, V> {
    rows: BTreeMap<K, V>,
    changed: BTreeSet<K>,
    /// Of the rows that have not changed.
    weight: u64,
    /// While there is a savepoint: what each row that has changed since then held before.
    before: Option<BTreeMap<K, Option<V>>>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), changed: BTreeSet::new(), weight: 0, before: None }
    }
}

impl<K: Ord + Clone, V: Row> Table<K, V> {
    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn get(&self, key: &K) -> Option<&V> {
        self.rows.get(key)
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.rows.iter()
    }

    pub(super) fn range(&self, range: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.rows.range(range)
    }

    pub(super) fn keys_where(&self, wanted: impl Fn(&V) -> bool) -> Vec<K> {
        self.rows.iter().filter(|(_, row)| wanted(row)).map(|(key, _)| key.clone()).collect()
    }

    /// The rows that have changed since the last commit and still exist.
    pub(super) fn changed(&self) -> impl Iterator<Item = (&K, &V)> {
        self.changed.iter().filter_map(|key| self.rows.get_key_value(key))
    }

    fn mark_changed(&mut self, key: &K) {
        if let Some(before) = &mut self.before
            && !before.contains_key(key)
        {
            before.insert(key.clone(), self.rows.get(key).cloned());
        }
        if !self.changed.contains(key) {
            self.changed.insert(key.clone());
            self.weight = self.weight.saturating_sub(self.rows.get(key).map_or(0, weight_of));
        }
    }

    pub(super) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        if !self.rows.contains_key(key) {
            return None;
        }
        self.mark_changed(key);
        self.rows.get_mut(key)
    }

    pub(super) fn or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.mark_changed(&key);
        self.rows.entry(key).or_default()
    }

    pub(super) fn insert(&mut self, key: K, row: V) {
        self.mark_changed(&key);
        self.rows.insert(key, row);
    }

    /// Inserts a row, and removes the one with the lowest key if there are then more than `max_rows`.
    pub(super) fn insert_keeping_newest(&mut self, key: K, row: V, max_rows: usize) {
        self.insert(key, row);
        if self.rows.len() > max_rows
            && let Some(oldest) = self.rows.keys().next().cloned()
        {
            self.remove(&oldest);
        }
    }

    /// Only the rows that are `wanted` go into the next commit.
    pub(super) fn change_where(&mut self, wanted: impl Fn(&V) -> bool, change: impl Fn(&mut V)) {
        for key in self.keys_where(wanted) {
            if let Some(row) = self.get_mut(&key) {
                change(row);
            }
        }
    }

    pub(super) fn remove(&mut self, key: &K) -> Option<V> {
        if !self.rows.contains_key(key) {
            return None;
        }
        self.mark_changed(key);
        self.rows.remove(key)
    }

    pub(super) fn remove_range(&mut self, range: impl RangeBounds<K>) -> Vec<V> {
        let keys: Vec<K> = self.rows.range(range).map(|(key, _)| key.clone()).collect();
        keys.iter().filter_map(|key| self.remove(key)).collect()
    }
}

/// What checkpoints need of a table, whatever it holds.
pub(super) trait Rows {
    fn clear(&mut self);
    /// Marks every row as changed, and nothing else.
    fn mark_all_changed(&mut self);
    fn has_changed_large_value(&self) -> bool;
    /// The changed rows, as JSON keys and documents. A removed row has no document.
    fn changes(&self, encoder: &mut Encoder<'_>) -> serde_json::Result<Vec<(String, Option<String>)>>;
    fn load(&mut self, key: &str, document: &str, contents: &Contents) -> serde_json::Result<()>;
    /// Returns the table's weight.
    fn committed(&mut self) -> u64;
    fn savepoint(&mut self);
    fn roll_back(&mut self);
}

impl<K, V> Rows for Table<K, V>
where
    K: Ord + Clone + Serialize + DeserializeOwned,
    V: Row + Serialize + DeserializeOwned,
{
    fn clear(&mut self) {
        self.remove_range(..);
    }

    fn mark_all_changed(&mut self) {
        self.changed = self.rows.keys().cloned().collect();
        self.weight = 0;
    }

    fn has_changed_large_value(&self) -> bool {
        self.changed().any(|(_, row)| row.values().any(Json::is_large))
    }

    fn changes(&self, encoder: &mut Encoder<'_>) -> serde_json::Result<Vec<(String, Option<String>)>> {
        let mut changes = Vec::with_capacity(self.changed.len());
        for key in &self.changed {
            let row = self.rows.get(key).map(|row| encoder.encode(row)).transpose()?;
            changes.push((serde_json::to_string(key)?, row));
        }
        Ok(changes)
    }

    fn load(&mut self, key: &str, document: &str, contents: &Contents) -> serde_json::Result<()> {
        let row = contents.decode(document)?;
        self.weight += weight_of(&row);
        self.rows.insert(serde_json::from_str(key)?, row);
        Ok(())
    }

    fn committed(&mut self) -> u64 {
        self.weight += self.changed().map(|(_, row)| weight_of(row)).sum::<u64>();
        self.changed.clear();
        self.before = None;
        self.weight
    }

    fn savepoint(&mut self) {
        self.before = Some(BTreeMap::new());
    }

    fn roll_back(&mut self) {
        for (key, row) in self.before.take().unwrap_or_default() {
            match row {
                Some(row) => self.rows.insert(key.clone(), row),
                None => self.rows.remove(&key),
            };
            self.changed.insert(key);
        }
    }
}

impl<K: Serialize, V: Serialize> Serialize for Table<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&self.rows)
    }
}

impl<'de, K: Ord + Deserialize<'de>, V: Row + Deserialize<'de>> Deserialize<'de> for Table<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let rows: BTreeMap<K, V> = Vec::deserialize(deserializer)?.into_iter().collect();
        Ok(Self { weight: rows.values().map(weight_of).sum(), rows, ..Self::default() })
    }
}

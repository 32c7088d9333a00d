//! Changes the JSON in one column, in bounded memory however large the store is.

use super::transaction::Transaction;
use crate::model::Result;
use crate::sql::{Query, Value};

/// Only keys are read in batches. The JSON, which can be large, is read one row at a time.
const KEYS_AT_ONCE: usize = 500;

pub(super) struct Rewrite {
    pub table: &'static str,
    /// The columns of the table's primary key.
    pub key: &'static [&'static str],
    pub column: &'static str,
    /// Where the new JSON goes, if not back into `column`.
    pub target: Option<&'static str>,
    /// A condition that at least the rows to be changed meet. No other row leaves the database.
    pub candidates: &'static str,
    /// The new JSON, or `None` if it stays.
    pub change: fn(&str) -> serde_json::Result<Option<String>>,
}

impl Rewrite {
    pub(super) async fn apply(&self, store: &impl Transaction) -> Result<()> {
        let mut last_key = None;
        loop {
            let mut keys = store.run(self.keys_after(last_key)).await?.into_values();
            for key in &keys {
                self.apply_to_row(store, key).await?;
            }
            if keys.len() < KEYS_AT_ONCE {
                return Ok(());
            }
            last_key = keys.pop();
        }
    }

    /// Compares a row's key with the first parameters.
    fn key_is(&self, operator: &str) -> String {
        let placeholders: Vec<_> = (1..=self.key.len()).map(|number| format!("?{number}")).collect();
        format!("({}) {operator} ({})", self.key.join(", "), placeholders.join(", "))
    }

    fn keys_after(&self, last_key: Option<Vec<Value>>) -> Query {
        let Self { table, candidates, .. } = self;
        let key = self.key.join(", ");
        let is_later = if last_key.is_some() { self.key_is(">") } else { "TRUE".into() };
        let sql =
            format!("SELECT {key} FROM {table} WHERE {is_later} AND {candidates} ORDER BY {key} LIMIT {KEYS_AT_ONCE}");
        Query { sql: sql.into(), params: last_key.unwrap_or_default() }
    }

    async fn apply_to_row(&self, store: &impl Transaction, key: &[Value]) -> Result<()> {
        let Self { table, column, .. } = self;
        let is_this_row = self.key_is("=");
        let select =
            Query { sql: format!("SELECT {column} FROM {table} WHERE {is_this_row}").into(), params: key.into() };
        let mut update = select.clone();
        let Some(json) = store.run(select).await?.first::<String>()? else { return Ok(()) };
        match (self.change)(&json) {
            Ok(Some(changed)) => {
                let target = self.target.unwrap_or(column);
                update.sql =
                    format!("UPDATE {table} SET {target} = {} WHERE {is_this_row}", update.bind(changed)).into();
                store.run(update).await?;
            }
            Ok(None) => {}
            // One damaged run must not keep all the others from being opened. Reading it will report the damage.
            Err(error) => tracing::warn!(%error, table, column, ?key, "an unreadable row is left as it is"),
        }
        Ok(())
    }
}

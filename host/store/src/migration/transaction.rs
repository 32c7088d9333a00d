//! What a migration needs of a database.

use crate::model::Result;
use crate::sql::{Query, Rows};

/// Statements without parameters, in each database's own words.
pub(crate) struct Script {
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

/// An open transaction that has the store to itself.
pub(crate) trait Transaction {
    async fn script(&self, script: Script) -> Result<()>;

    async fn run(&self, query: Query) -> Result<Rows>;
}

//! Brings a SQL store from any earlier format up to date.
//!
//! All of it runs in one transaction, which also records the new format, so a host that is killed meanwhile leaves the
//! store as it was. A format's migration is a function here: scripts for the tables, and Rust for what is in them. That
//! Rust reads stored JSON without the machine's types, since those move on and an old format's shapes do not.

mod awaiting;
mod doubt;
mod json;
mod rewrite;
mod transaction;

pub(crate) use self::transaction::{Script, Transaction};
use crate::model::Result;

/// The oldest format that can be read as it is. A store that is opened for reading only is not migrated.
pub(crate) const OLDEST_READABLE: i64 = 1;
/// Gives one SQLite connection the tables and columns that today's queries read and format 1 lacks. The file stays as
/// it is.
pub(crate) const FORMAT_1_VIEWS: &str = "CREATE TEMP VIEW components AS \
    SELECT tenant, name, version, digest, size, at, 0 AS for_deploy FROM main.components; \
    CREATE TEMP VIEW signatures AS SELECT '' AS tenant, '' AS digest, '' AS wit WHERE FALSE; \
    CREATE TEMP VIEW blobs AS SELECT '' AS tenant, 0 AS copy, NULL AS digest, 0 AS size WHERE FALSE; \
    CREATE TEMP VIEW tags AS SELECT '' AS tenant, '' AS tag, 0 AS run WHERE FALSE; \
    CREATE TEMP VIEW registry AS SELECT '' AS tenant, '' AS kind, '' AS name, '' AS value WHERE FALSE; \
    CREATE TEMP VIEW places AS SELECT 0 AS run, '' AS tenant, '' AS flow, '' AS key, 0 AS turn WHERE FALSE; \
    CREATE TEMP VIEW aliases AS SELECT '' AS tenant, '' AS key, 0 AS run, '' AS fingerprint WHERE FALSE; \
    CREATE TEMP VIEW events AS SELECT '' AS tenant, 0 AS sequence, '' AS name, '' AS key, 0 AS chain, \
    '' AS payload WHERE FALSE; \
    CREATE TEMP VIEW audit AS SELECT '' AS tenant, 0 AS id, '' AS entry WHERE FALSE; \
    CREATE TEMP VIEW costs AS SELECT '' AS tenant, 0 AS period, '' AS flow, '' AS component, '' AS owner, \
    0 AS attempts, 0 AS fuel, 0 AS micros WHERE FALSE";

/// The script in the files `NAME.sqlite.sql` and `NAME.postgres.sql`.
macro_rules! script {
    ($name:literal) => {
        Script {
            sqlite: include_str!(concat!($name, ".sqlite.sql")),
            postgres: include_str!(concat!($name, ".postgres.sql")),
        }
    };
}

/// `from` is 0 for an empty store.
pub(crate) async fn upgrade(store: &impl Transaction, from: i64) -> Result<()> {
    if from < 1 {
        store.script(script!("1")).await?;
    }
    if from < 2 {
        to_format_2(store).await?;
    }
    Ok(())
}

async fn to_format_2(store: &impl Transaction) -> Result<()> {
    store.script(script!("2")).await?;
    for rewrite in &doubt::REWRITES {
        rewrite.apply(store).await?;
    }
    store.script(script!("2.storage")).await?;
    store.script(script!("2.administration")).await?;
    awaiting::REWRITE.apply(store).await?;
    store.script(script!("2.coordination")).await?;
    let recount = include_str!("2.usage.sql");
    store.script(Script { sqlite: recount, postgres: recount }).await
}

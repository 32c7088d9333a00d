//! Checks that the database suits a store, and creates its tables or brings them up to date.

use deadpool_postgres::Object;

use super::pool::BEGIN_WRITE;
use super::wire::{self, Statement};
use crate::migration::{self, Script};
use crate::model::{Error, FORMAT, Result};
use crate::sql::{FromRow, Query, Rows, query};

/// A store that this version cannot use is refused untouched. After an error the connection is inside a transaction,
/// and must be closed.
pub(super) async fn prepare(client: &Object) -> Result<()> {
    let setup = Setup(client);
    // The lock makes hosts that start together take turns.
    client.batch_execute(&format!("{BEGIN_WRITE}; SELECT pg_advisory_xact_lock(hashtext('stepbox'))")).await?;
    // Behind a transaction pooler the session's settings are lost, and the tables must not land in `public`.
    client.batch_execute("SET LOCAL search_path = stepbox").await?;
    setup.check_settings().await?;
    let format = setup.format().await?;
    if !(0..=FORMAT).contains(&format) {
        return Err(Error::newer(format));
    }
    if format < FORMAT {
        if format == 0 {
            setup.create_schema().await?;
        } else {
            setup.keep_hosts_out(format).await?;
        }
        migration::upgrade(&setup, format).await?;
        client.execute("UPDATE format SET version = $1", &[&FORMAT]).await?;
    }
    Ok(client.batch_execute("COMMIT").await?)
}

/// A connection inside the transaction of [`prepare`].
struct Setup<'a>(&'a Object);

impl Setup<'_> {
    async fn select<T: FromRow>(&self, sql: &'static str) -> Result<Option<T>> {
        migration::Transaction::run(self, query!(sql)).await?.first()
    }

    async fn check_settings(&self) -> Result<()> {
        let sql =
            "SELECT current_setting('server_encoding') = 'UTF8' AND current_setting('synchronous_commit') <> 'off'";
        if self.select(sql).await? != Some(true) {
            let message = "the database must have the encoding UTF8, and `synchronous_commit` must not be off";
            return Err(Error::Unusable(message.into()));
        }
        Ok(())
    }

    /// 0 if there are no tables yet.
    async fn format(&self) -> Result<i64> {
        let sql = "SELECT true FROM pg_tables WHERE schemaname = 'stepbox' AND tablename = 'format'";
        if self.select::<bool>(sql).await?.is_none() {
            return Ok(0);
        }
        let format = self.select("SELECT version FROM stepbox.format").await?;
        format.ok_or_else(|| Error::Damaged("the table `format` is empty".into()))
    }

    /// Even `CREATE SCHEMA IF NOT EXISTS` needs the right to create one, so a schema that is there is left alone.
    async fn create_schema(&self) -> Result<()> {
        let may_use = "SELECT has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE') \
            FROM pg_namespace WHERE nspname = 'stepbox'";
        let may_create = "SELECT has_database_privilege(current_database(), 'CREATE')";
        match self.select(may_use).await? {
            Some(true) => Ok(()),
            Some(false) => Err(Error::Unusable("the role needs USAGE and CREATE on the schema `stepbox`".into())),
            None if self.select(may_create).await? == Some(true) => {
                Ok(self.0.batch_execute("CREATE SCHEMA stepbox").await?)
            }
            None => {
                let message = "the role may not create the schema `stepbox`; \
                    have an administrator run `CREATE SCHEMA stepbox AUTHORIZATION <role>`";
                Err(Error::Unusable(message.into()))
            }
        }
    }

    /// An older host would go on writing the older format, so none may be running, and none may join meanwhile.
    async fn keep_hosts_out(&self, format: i64) -> Result<()> {
        self.0.batch_execute("LOCK hosts").await?;
        let live: Option<i64> = self.select("SELECT count(*) FROM hosts WHERE expires > clock_timestamp()").await?;
        match live {
            Some(live @ 1..) => Err(Error::Unusable(
                format!(
                    "the store must go from format {format} to {FORMAT}, but older hosts are using it ({live} with a \
                     live lease); stop them all, and if one crashed, wait until its lease has run out"
                )
                .into(),
            )),
            _ => Ok(()),
        }
    }
}

impl migration::Transaction for Setup<'_> {
    async fn script(&self, script: Script) -> Result<()> {
        Ok(self.0.batch_execute(script.postgres).await?)
    }

    async fn run(&self, query: Query) -> Result<Rows> {
        let mut answers = wire::pipeline(self.0, "", &[Statement::from(query)], "").await?;
        Ok(answers.pop().unwrap_or_default())
    }
}

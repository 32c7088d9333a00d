//! The database's format, and bringing it up to date.

use deadpool_postgres::Object;

use crate::model::{Error, FORMAT, Result};

/// Entry `n` takes a store from format `n` to the next.
const MIGRATIONS: [&str; FORMAT as usize] = [include_str!("schema.sql")];

/// Creates the tables or brings them up to date. A store that this version cannot read is refused untouched.
pub(super) async fn prepare(client: &mut Object) -> Result<()> {
    let transaction = client.transaction().await?;
    let sql = "SELECT current_setting('server_encoding') = 'UTF8' AND current_setting('synchronous_commit') <> 'off', pg_advisory_xact_lock(hashtext('stepbox'))";
    if !transaction.query_one(sql, &[]).await?.try_get::<_, bool>(0)? {
        return Err(Error::Unusable(
            "the database must have the encoding UTF8, and `synchronous_commit` must not be off".into(),
        ));
    }
    let exists = "SELECT 1 FROM pg_tables WHERE schemaname = 'stepbox' AND tablename = 'format'";
    let format: i64 = match transaction.query_opt(exists, &[]).await? {
        Some(_) => transaction.query_one("SELECT version FROM format", &[]).await?.try_get(0)?,
        None => 0,
    };
    for migration in
        usize::try_from(format).ok().and_then(|format| MIGRATIONS.get(format..)).ok_or(Error::newer(format))?
    {
        transaction.batch_execute(&format!("{migration}; UPDATE format SET version = version + 1")).await?;
    }
    Ok(transaction.commit().await?)
}

//! Connections, and time limits on their use.

use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Manager, Object, PoolError};

use super::address::Address;
use super::wire::{Statement, cause, pipeline};
use crate::model::{Error, Result};
use crate::sql::Rows;

/// Each statement sees all that was committed before it, so one that follows a lock sees what the lock waited for.
pub(super) const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
pub(super) const BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

#[derive(Clone)]
pub(super) struct Pool(deadpool_postgres::Pool);

impl Pool {
    pub(super) fn new(address: &Address, size: usize) -> Result<Self> {
        let manager = Manager::new(address.config.clone(), address.tls.clone());
        let settings = address.settings.clone();
        let apply_settings = Hook::async_fn(move |client, _| {
            let settings = settings.clone();
            Box::pin(async move { client.batch_execute(&settings).await.map_err(HookError::Backend) })
        });
        let pool = deadpool_postgres::Pool::builder(manager).max_size(size).post_create(apply_settings).build();
        pool.map(Self).map_err(|why| Error::Unusable(cause(why)))
    }

    /// The connection with which a host starts. If the server refuses it, the set-up may be at fault.
    pub(super) async fn first_connection(&self) -> Result<Object> {
        self.0.get().await.map_err(|why| match why {
            PoolError::Backend(why) | PoolError::PostCreateHook(HookError::Backend(why)) => why.into(),
            why => Error::Unavailable(cause(why)),
        })
    }

    /// The same address has worked before, so whatever keeps it from working now counts as an outage.
    pub(super) async fn connection(&self, limit: Duration) -> Result<Connection> {
        let get = async {
            self.0.get().await.map_err(|why| match why {
                PoolError::Backend(why) | PoolError::PostCreateHook(HookError::Backend(why)) => {
                    Error::Unavailable(cause(why))
                }
                why => Error::Unavailable(cause(why)),
            })
        };
        Ok(Connection { client: Some(within(limit, get).await?), is_reusable: true })
    }

    pub(super) fn close(&self) {
        self.0.close();
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| Error::Unavailable("the database does not answer".into()))?
}

/// A borrowed connection. If it is dropped after an error, or when it may be inside a transaction, it is closed and
/// not reused, which makes the server roll back.
pub(super) struct Connection {
    /// `None` only while it is being dropped.
    client: Option<Object>,
    is_reusable: bool,
}

impl Connection {
    /// Runs each statement as a transaction of its own.
    pub(super) async fn run_each(mut self, statements: &[Statement], limit: Duration) -> Result<Vec<Rows>> {
        // No transaction stays open, so a caller that stops waiting does not cost the connection.
        let answers = self.round_trip("", statements, "", limit).await;
        self.is_reusable = answers.is_ok();
        answers
    }

    /// Runs a whole transaction, which `begin` opens, in one round trip.
    pub(super) async fn transact(
        mut self,
        begin: &str,
        statements: &[Statement],
        limit: Duration,
    ) -> Result<Vec<Rows>> {
        self.is_reusable = false;
        let answers = self.round_trip(begin, statements, "COMMIT", limit).await?;
        self.is_reusable = true;
        Ok(answers)
    }

    /// Opens a transaction with `statements`, and leaves it open for [`Connection::commit`].
    pub(super) async fn begin(&mut self, statements: &[Statement], limit: Duration) -> Result<Vec<Rows>> {
        self.is_reusable = false;
        self.round_trip(BEGIN_WRITE, statements, "", limit).await
    }

    /// Ends the open transaction with `statements`.
    pub(super) async fn commit(self, statements: &[Statement], limit: Duration) -> Result<Vec<Rows>> {
        self.transact("", statements, limit).await
    }

    async fn round_trip(
        &self,
        before: &str,
        statements: &[Statement],
        after: &str,
        limit: Duration,
    ) -> Result<Vec<Rows>> {
        let client = self.client.as_ref().ok_or_else(Error::closed)?;
        within(limit, pipeline(client, before, statements, after)).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.is_reusable
            && let Some(client) = self.client.take()
        {
            drop(Object::take(client));
        }
    }
}

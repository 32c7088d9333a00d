//! Statements and rows, in a form that suits both databases and can cross threads.

use std::borrow::Cow;

use jiff::Timestamp;
use rusqlite::types::{FromSql, Value, ValueRef};

use crate::postgres::Postgres;
use crate::sqlite::Sqlite;
use crate::{Error, Result};

/// Runs statements that both databases understand.
pub(crate) enum Db {
    Sqlite(Sqlite),
    Postgres(Postgres),
}

impl Db {
    /// The one row, if any, of a look-up by key.
    pub(crate) async fn find(&self, query: Query) -> Result<Option<Row>> {
        match self {
            Self::Sqlite(db) => db.find(&query),
            Self::Postgres(db) => Ok(Box::pin(db.read(query)).await?.pop()),
        }
    }

    pub(crate) async fn read(&self, query: Query) -> Result<Vec<Row>> {
        match self {
            Self::Sqlite(db) => db.read(query).await,
            Self::Postgres(db) => Box::pin(db.read(query)).await,
        }
    }

    /// Runs `queries` on one snapshot, and returns the rows of each.
    pub(crate) async fn read_all(&self, queries: Vec<Query>) -> Result<Vec<Vec<Row>>> {
        match self {
            Self::Sqlite(db) => db.read_all(queries).await,
            Self::Postgres(db) => {
                Box::pin(db.transact("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", queries)).await
            }
        }
    }

    /// Runs `queries` in one transaction.
    pub(crate) async fn write(&self, queries: Vec<Query>) -> Result<Vec<Vec<Row>>> {
        match self {
            Self::Sqlite(db) => db.write(queries).await,
            Self::Postgres(db) => Box::pin(db.transact("BEGIN ISOLATION LEVEL READ COMMITTED", queries)).await,
        }
    }
}

pub(crate) struct Query {
    pub sql: Cow<'static, str>,
    pub params: Vec<Value>,
}

/// A statement with `?1`-style parameters.
macro_rules! query {
    ($sql:expr $(, $param:expr)* $(,)?) => {
        $crate::sql::Query { sql: $sql.into(), params: vec![$($param.to_owned().into()),*] }
    };
}
pub(crate) use query;

pub(crate) struct Row(pub Vec<Value>);

impl Row {
    pub(crate) fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        let value = self.0.get(column).map_or(ValueRef::Null, ValueRef::from);
        T::column_result(value).map_err(Error::unreadable)
    }

    pub(crate) fn time(&self, column: usize) -> Result<Option<Timestamp>> {
        Ok(self.get::<Option<i64>>(column)?.and_then(|micros| Timestamp::from_microsecond(micros).ok()))
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

pub(crate) fn closed() -> Error {
    Error::Unavailable("it is closed, or open for reading only".into())
}

/// Adds `?2` bytes and `?3` unfinished runs to the usage of tenant `?1`.
pub(crate) const ADD_USAGE: &str = "INSERT INTO usage VALUES (?1, ?2, ?3) ON CONFLICT (tenant) DO UPDATE \
    SET bytes = usage.bytes + excluded.bytes, unfinished = usage.unfinished + excluded.unfinished";

//! Statements and rows, in a form that can cross threads.

use std::borrow::Cow;

use jiff::Timestamp;
use rusqlite::types::{FromSql, Value, ValueRef};

use crate::{Error, Result};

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
        T::column_result(value).map_err(|why| Error::Unusable(format!("the store holds something unreadable: {why}")))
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

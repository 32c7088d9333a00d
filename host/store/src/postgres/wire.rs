//! The store's statements, rows and errors as PostgreSQL takes and gives them.

use std::borrow::Cow;
use std::error::Error as _;

use bytes::BytesMut;
use deadpool_postgres::Object;
use futures_util::future::{try_join_all, try_join3};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, WrongType, to_sql_checked};

use crate::model::{Cause, Error, Result};
use crate::sql::{Query, Row, Rows, Value};

type ConversionError = Box<dyn std::error::Error + Send + Sync>;

impl ToSql for Value {
    fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull, ConversionError> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(ty, out),
            Self::Blob(bytes) => bytes.to_sql_checked(ty, out),
            // PostgreSQL's text has no NUL. JSON escapes its own, so this meets only a failure's code, or a filter.
            Self::Text(text) if text.contains('\0') => text.replace('\0', "\u{fffd}").to_sql_checked(ty, out),
            Self::Text(text) => text.to_sql_checked(ty, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(ty: &Type, raw: &[u8]) -> Result<Self, ConversionError> {
        Ok(match *ty {
            Type::INT8 => Self::Integer(i64::from_sql(ty, raw)?),
            Type::INT4 => Self::Integer(i32::from_sql(ty, raw)?.into()),
            Type::BOOL => Self::Integer(bool::from_sql(ty, raw)?.into()),
            Type::TEXT => Self::Text(String::from_sql(ty, raw)?),
            _ => Self::Blob(raw.into()),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, ConversionError> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

enum Param {
    One(Value),
    Array(Vec<Value>),
}

impl Param {
    fn as_sql(&self) -> &(dyn ToSql + Sync) {
        match self {
            Self::One(value) => value,
            Self::Array(values) => values,
        }
    }
}

pub(crate) struct Statement {
    sql: Cow<'static, str>,
    params: Vec<Param>,
}

impl From<Query> for Statement {
    fn from(Query { sql, params }: Query) -> Self {
        Self { sql: sql.replace('?', "$").into(), params: params.into_iter().map(Param::One).collect() }
    }
}

/// Makes a row for [`Columns::push`].
macro_rules! row {
    ($($value:expr),* $(,)?) => { [$($crate::sql::ToValue::to_value(&$value)),*] };
}
pub(super) use row;

/// Rows for one statement, which takes each column as an array.
#[derive(Default)]
pub(super) struct Columns(Vec<Vec<Value>>);

impl Columns {
    pub(super) fn push<const N: usize>(&mut self, row: [Value; N]) {
        self.0.resize_with(N, Vec::new);
        for (column, value) in self.0.iter_mut().zip(row) {
            column.push(value);
        }
    }

    /// `None` without rows.
    pub(super) fn statement(self, sql: &'static str) -> Option<Statement> {
        if self.0.is_empty() {
            return None;
        }
        Some(Statement { sql: sql.into(), params: self.0.into_iter().map(Param::Array).collect() })
    }
}

/// Sends `before`, `statements` and `after` in that order, in one round trip, and returns the rows of each of
/// `statements`. The two ends may be empty. After an error the connection may be inside a transaction.
pub(super) async fn pipeline(
    client: &Object,
    before: &str,
    statements: &[Statement],
    after: &str,
) -> Result<Vec<Rows>> {
    let mut prepared = Vec::with_capacity(statements.len());
    for statement in statements {
        prepared.push(client.prepare_cached(&statement.sql).await?);
    }
    // A request is sent when its future is first polled.
    let queries: Vec<_> = statements
        .iter()
        .zip(&prepared)
        .map(|(statement, prepared)| query(client, prepared, &statement.params))
        .collect();
    let ((), answers, ()) = try_join3(plain(client, before), try_join_all(queries), plain(client, after)).await?;
    Ok(answers)
}

async fn plain(client: &Object, sql: &str) -> Result<()> {
    if !sql.is_empty() {
        client.batch_execute(sql).await?;
    }
    Ok(())
}

async fn query(client: &Object, statement: &tokio_postgres::Statement, params: &[Param]) -> Result<Rows> {
    let params: Vec<_> = params.iter().map(Param::as_sql).collect();
    let mut rows = Vec::new();
    for row in client.query(statement, &params).await? {
        let values = (0..row.len()).map(|column| row.try_get(column)).collect::<Result<_, _>>();
        rows.push(Row::new(values.map_err(Error::unreadable)?));
    }
    Ok(Rows(rows))
}

/// Names the error with all its causes, since the outermost says little.
pub(super) fn cause(error: impl std::error::Error + Send + Sync + 'static) -> Cause {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |&error| error.source());
    let message = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    Cause::new(message, error)
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let kind = match error.code() {
            Some(state) => kind_of(state),
            None if error.source().is_some_and(|source| source.is::<WrongType>()) => Self::Damaged,
            // The server said nothing, so the connection is at fault.
            None => Self::Unavailable,
        };
        kind(cause(error))
    }
}

/// The first two characters of a SQLSTATE are its class.
fn kind_of(state: &SqlState) -> fn(Cause) -> Error {
    if *state == SqlState::INSUFFICIENT_PRIVILEGE {
        return Error::Unusable;
    }
    match state.code().get(..2) {
        // An unsupported feature, a refused login, no such database, no such schema.
        Some("0A" | "28" | "3D" | "3F") => Error::Unusable,
        // Cardinality, bad data, a constraint, a missing table or column, a row too large, a trigger, corruption.
        Some("21" | "22" | "23" | "42" | "54" | "P0" | "XX") => Error::Damaged,
        // Connections, deadlocks, a standby, lack of resources, shutdowns, and I/O.
        _ => Error::Unavailable,
    }
}

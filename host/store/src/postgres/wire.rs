//! The store's statements and rows as PostgreSQL takes and gives them.

use std::borrow::Cow;

use bytes::BytesMut;
use deadpool_postgres::Object;
use futures_util::future::{try_join_all, try_join3};
use rusqlite::types::Value;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::sql::{Query, Row};
use crate::{Error, Result};

type Failed = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug)]
pub(super) enum Param {
    One(Value),
    Array(Vec<Param>),
}

impl ToSql for Param {
    fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull, Failed> {
        match self {
            Self::Array(items) => items.to_sql_checked(ty, out),
            Self::One(Value::Null) => Ok(IsNull::Yes),
            Self::One(Value::Integer(n)) => n.to_sql_checked(ty, out),
            Self::One(Value::Real(n)) => n.to_sql_checked(ty, out),
            Self::One(Value::Blob(bytes)) => bytes.to_sql_checked(ty, out),
            // PostgreSQL's text has no NUL. JSON escapes its own, so this meets only a failure's code, or a filter.
            Self::One(Value::Text(text)) if text.contains('\0') => {
                text.replace('\0', "\u{fffd}").to_sql_checked(ty, out)
            }
            Self::One(Value::Text(text)) => text.to_sql_checked(ty, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

struct Cell(Value);

impl FromSql<'_> for Cell {
    fn from_sql(ty: &Type, raw: &[u8]) -> Result<Self, Failed> {
        Ok(Self(match *ty {
            Type::INT8 => i64::from_sql(ty, raw)?.into(),
            Type::INT4 => i32::from_sql(ty, raw)?.into(),
            Type::BOOL => bool::from_sql(ty, raw)?.into(),
            Type::TEXT => String::from_sql(ty, raw)?.into(),
            _ => raw.to_vec().into(),
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Failed> {
        Ok(Self(Value::Null))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

pub(super) struct Statement {
    sql: Cow<'static, str>,
    params: Vec<Param>,
}

impl From<Query> for Statement {
    fn from(Query { sql, params }: Query) -> Self {
        Self { sql: sql.replace('?', "$").into(), params: params.into_iter().map(Param::One).collect() }
    }
}

/// Rows for one statement, which takes each column as an array.
#[derive(Default)]
pub(super) struct Columns(Vec<Vec<Param>>);

impl Columns {
    pub(super) fn push<const N: usize>(&mut self, row: [Value; N]) {
        self.0.resize_with(N, Vec::new);
        self.0.iter_mut().zip(row).for_each(|(column, value)| column.push(Param::One(value)));
    }

    /// `None` without rows.
    pub(super) fn statement(self, sql: &'static str) -> Option<Statement> {
        (!self.0.is_empty())
            .then(|| Statement { sql: sql.into(), params: self.0.into_iter().map(Param::Array).collect() })
    }
}

/// Sends `before`, `statements` and `after` in that order, in one round trip. The two ends may be empty.
/// After an error the connection may be inside a transaction.
pub(super) async fn pipeline(
    client: &Object,
    before: &str,
    statements: &[Statement],
    after: &str,
) -> Result<Vec<Vec<Row>>> {
    let mut prepared = Vec::with_capacity(statements.len());
    for statement in statements {
        prepared.push(client.prepare_cached(&statement.sql).await?);
    }
    // A request is sent when its future is first polled.
    let plain = async |sql: &str| if sql.is_empty() { Ok(()) } else { client.batch_execute(sql).await };
    let queries =
        statements.iter().zip(&prepared).map(|(statement, prepared)| query(client, prepared, &statement.params));
    let ((), answers, ()) = try_join3(plain(before), try_join_all(queries.collect::<Vec<_>>()), plain(after)).await?;
    Ok(answers)
}

async fn query(
    client: &Object,
    statement: &tokio_postgres::Statement,
    params: &[Param],
) -> Result<Vec<Row>, tokio_postgres::Error> {
    let params: Vec<_> = params.iter().map(|param| param as &(dyn ToSql + Sync)).collect();
    let cells = |row: &tokio_postgres::Row| {
        (0..row.len()).map(|n| row.try_get(n).map(|Cell(value)| value)).collect::<Result<_, _>>().map(Row)
    };
    client.query(statement, &params).await?.iter().map(cells).collect()
}

/// The error with its causes, since the outermost says little.
pub(super) fn unavailable(error: &dyn std::error::Error) -> Error {
    let causes = std::iter::successors(Some(error), |error| error.source());
    Error::Unavailable(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        unavailable(&error)
    }
}

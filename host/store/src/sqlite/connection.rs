//! The store's statements, rows and errors as SQLite takes and gives them.

use std::path::Path;
use std::time::Duration;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, Null, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, params_from_iter};

use crate::model::{Cause, Error, Result};
use crate::sql::{Query, Row, Rows, Value};

pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(128);
    Ok(connection)
}

pub(super) fn run(connection: &Connection, query: &Query) -> Result<Rows> {
    // SQLite compiles a statement anew whenever a limit that is a bare parameter is bound.
    let mut statement = connection.prepare_cached(&query.sql.replace("LIMIT ?", "LIMIT +?"))?;
    let rows = statement.query_map(params_from_iter(&query.params), |row| values(row).map(Row::new))?;
    Ok(Rows(rows.collect::<Result<_, _>>()?))
}

pub(super) fn run_in_transaction(connection: &mut Connection, queries: &[Query]) -> Result<Vec<Rows>> {
    let transaction = connection.transaction()?;
    let answers = queries.iter().map(|query| run(&transaction, query)).collect::<Result<_>>()?;
    transaction.commit()?;
    Ok(answers)
}

pub(super) fn values(row: &rusqlite::Row<'_>) -> rusqlite::Result<Vec<Value>> {
    (0..row.as_ref().column_count()).map(|column| row.get(column)).collect()
}

impl ToSql for Value {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => Null.to_sql(parameter),
            Self::Integer(number) => number.to_sql(parameter),
            Self::Text(text) => text.to_sql(parameter),
            Self::Blob(bytes) => bytes.to_sql(parameter),
        }
    }
}

impl FromSql for Value {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value {
            ValueRef::Null => Ok(Self::Null),
            ValueRef::Integer(number) => Ok(Self::Integer(number)),
            ValueRef::Text(_) => String::column_result(value).map(Self::Text),
            ValueRef::Blob(bytes) => Ok(Self::Blob(bytes.into())),
            ValueRef::Real(_) => Err(FromSqlError::InvalidType),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let kind = match error.sqlite_error_code() {
            Some(
                ErrorCode::DatabaseBusy
                | ErrorCode::DatabaseLocked
                | ErrorCode::DiskFull
                | ErrorCode::SystemIoFailure
                | ErrorCode::OutOfMemory
                | ErrorCode::OperationInterrupted
                | ErrorCode::OperationAborted
                | ErrorCode::FileLockingProtocolFailed
                | ErrorCode::SchemaChanged
                // The process has no file descriptor left, say, or the disk was remounted after an error.
                | ErrorCode::CannotOpen
                | ErrorCode::ReadOnly,
            ) => Self::Unavailable,
            Some(ErrorCode::PermissionDenied | ErrorCode::NoLargeFileSupport) => Self::Unusable,
            // A corrupt page, a broken constraint, a missing table, or a column of another type.
            _ => Self::Damaged,
        };
        kind(Cause::new(error.to_string(), error))
    }
}

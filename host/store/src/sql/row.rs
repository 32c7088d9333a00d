//! The rows that statements give, and the types that they are read into.

use jiff::Timestamp;
use stepbox_core::history::{RunStatus, RunSummary};
use stepbox_core::json::Digest;
use stepbox_core::kv::Bytes;
use stepbox_core::machine::Part;

use super::value::Value;
use crate::model::{ComponentRow, Details, Error, FlowRow, Piece, Result, RunId, StoredVisit, Usage, run_key};

/// The answer to one statement.
#[derive(Default)]
pub(crate) struct Rows(pub Vec<Row>);

impl Rows {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn all<T: FromRow>(self) -> Result<Vec<T>> {
        self.0.into_iter().map(|mut row| row.read()).collect()
    }

    pub(crate) fn into_values(self) -> Vec<Vec<Value>> {
        self.0.into_iter().map(|row| row.0.collect()).collect()
    }

    pub(crate) fn first<T: FromRow>(self) -> Result<Option<T>> {
        self.0.into_iter().next().map(|mut row| row.read()).transpose()
    }
}

/// Whether the last of several statements has selected anything.
pub(super) fn last_has_rows(answers: &[Rows]) -> bool {
    answers.last().is_some_and(|rows| !rows.is_empty())
}

/// The columns of a row that have not been read yet.
pub(crate) struct Row(std::vec::IntoIter<Value>);

impl Row {
    pub(crate) fn new(values: Vec<Value>) -> Self {
        Self(values.into_iter())
    }

    /// Reads as many of the next columns as `T` takes.
    pub(crate) fn read<T: FromRow>(&mut self) -> Result<T> {
        T::from_row(self)
    }

    fn next_value(&mut self) -> Result<Value> {
        self.0.next().ok_or_else(|| Error::Damaged("a row has too few columns".into()))
    }
}

pub(crate) trait FromRow: Sized {
    fn from_row(row: &mut Row) -> Result<Self>;
}

fn unexpected(wanted: &str) -> Error {
    Error::Damaged(format!("it holds something unreadable: a column is not {wanted}").into())
}

impl FromRow for i64 {
    fn from_row(row: &mut Row) -> Result<Self> {
        match row.next_value()? {
            Value::Integer(number) => Ok(number),
            _ => Err(unexpected("an integer")),
        }
    }
}

impl FromRow for String {
    fn from_row(row: &mut Row) -> Result<Self> {
        match row.next_value()? {
            Value::Text(text) => Ok(text),
            _ => Err(unexpected("text")),
        }
    }
}

impl FromRow for Vec<u8> {
    fn from_row(row: &mut Row) -> Result<Self> {
        match row.next_value()? {
            Value::Blob(bytes) => Ok(bytes),
            _ => Err(unexpected("bytes")),
        }
    }
}

/// One column that may be null.
impl<T: FromRow> FromRow for Option<T> {
    fn from_row(row: &mut Row) -> Result<Self> {
        if row.0.as_slice().first() == Some(&Value::Null) {
            row.next_value()?;
            return Ok(None);
        }
        row.read().map(Some)
    }
}

impl<A: FromRow, B: FromRow> FromRow for (A, B) {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok((row.read()?, row.read()?))
    }
}

impl<A: FromRow, B: FromRow, C: FromRow> FromRow for (A, B, C) {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok((row.read()?, row.read()?, row.read()?))
    }
}

impl FromRow for u32 {
    fn from_row(row: &mut Row) -> Result<Self> {
        row.read::<i64>()?.try_into().map_err(Error::unreadable)
    }
}

impl FromRow for u64 {
    fn from_row(row: &mut Row) -> Result<Self> {
        row.read::<i64>()?.try_into().map_err(Error::unreadable)
    }
}

impl FromRow for bool {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(row.read::<i64>()? != 0)
    }
}

impl FromRow for Bytes {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(row.read::<Vec<u8>>()?.into())
    }
}

impl FromRow for RunId {
    fn from_row(row: &mut Row) -> Result<Self> {
        row.read().map(Self)
    }
}

impl FromRow for Timestamp {
    fn from_row(row: &mut Row) -> Result<Self> {
        Self::from_microsecond(row.read()?).map_err(Error::unreadable)
    }
}

impl FromRow for RunStatus {
    fn from_row(row: &mut Row) -> Result<Self> {
        row.read::<String>()?.parse().map_err(|_| unexpected("a run's status"))
    }
}

/// `bytes, unfinished`
impl FromRow for Usage {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { bytes: row.read()?, unfinished: row.read()? })
    }
}

/// `name, key, value`
impl FromRow for Part {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { table: row.read()?, key: row.read()?, row: row.read()? })
    }
}

/// `visit, compensation`
impl FromRow for StoredVisit {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { visit: row.read()?, compensation: row.read()? })
    }
}

impl FromRow for Digest {
    fn from_row(row: &mut Row) -> Result<Self> {
        row.read::<Vec<u8>>()?.try_into().map_err(|_| unexpected("a digest"))
    }
}

/// `digest, bytes`
impl FromRow for Piece {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { digest: row.read()?, bytes: row.read()?, padding: 0 })
    }
}

/// `id, flow, version, key, status, started, ended, error, wake, details, dismissed`
impl FromRow for RunSummary {
    fn from_row(row: &mut Row) -> Result<Self> {
        // The type is not exhaustive, so serde is the only way to make one from here.
        let mut summary: Self = serde_json::from_value(serde_json::json!({
            "id": row.read::<RunId>()?.to_string(),
            "flow": row.read::<String>()?,
            "version": row.read::<u32>()?,
            "key": row.read::<Option<String>>()?.as_deref().map(run_key::unmarked),
            "status": row.read::<RunStatus>()?,
            "startedAt": row.read::<Timestamp>()?,
            "endedAt": row.read::<Option<Timestamp>>()?,
        }))?;
        summary.error = row.read::<Option<String>>()?.as_deref().map(serde_json::from_str).transpose()?;
        summary.wakes_at = row
            .read::<Option<Timestamp>>()?
            .filter(|_| matches!(summary.status, RunStatus::Waiting | RunStatus::Queued));
        if let Some(details) = row.read::<Option<String>>()? {
            let details: Details<'_> = serde_json::from_str(&details)?;
            summary.labels = details.labels.into_owned();
            summary.awaiting = details.awaiting.into_owned();
            summary.awaiting_events = details.awaiting_events.into_owned();
            summary.concurrency_key = details.concurrency_key.map(String::from);
        }
        summary.dismissed_at = row.read()?;
        Ok(summary)
    }
}

/// `name, version, digest, size, at, for_deploy`
impl FromRow for ComponentRow {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            name: row.read()?,
            version: row.read()?,
            digest: row.read()?,
            size: row.read()?,
            at: row.read()?,
            for_deploy: row.read()?,
        })
    }
}

/// `name, version, at, pins`
impl FromRow for FlowRow {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { name: row.read()?, version: row.read()?, at: row.read()?, pins: row.read()? })
    }
}

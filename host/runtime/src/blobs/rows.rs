//! A blob as rows: lines of text, or CSV records as maps by their header.

use std::collections::HashSet;

use csv_core::{ReadFieldResult, ReaderBuilder};
use stepbox_core::blob::Blob;
use stepbox_core::failure::Failure;
use stepbox_core::flow::rows::{INVALID_ROW, RowFormat, RowSyntax};
use stepbox_core::json::Json;
use stepbox_core::text::quote;

use super::lines::{Line, Lines, too_long};
use super::storage::Blobs;
use crate::account::cpu;

const MAX_COLUMNS: usize = 16_384;
const LINES_BETWEEN_PAUSES: u64 = 128;

pub(super) struct Rows {
    pub lines: Lines,
    /// Absent for plain lines.
    csv: Option<csv_core::Reader>,
    header: Vec<String>,
}

pub(super) struct Row {
    pub line: u64,
    /// An error here is of this row alone.
    pub value: Result<Json, Failure>,
}

/// One CSV record, which may have several lines.
struct Record {
    line: u64,
    cells: Vec<String>,
    malformed_line: Option<u64>,
}

fn bad_row(line: u64, problem: &str) -> Failure {
    Failure::permanent(INVALID_ROW, format!("line {line} {problem}"))
}

impl Rows {
    /// It stands at the first row.
    pub(super) async fn open(blobs: &Blobs, blob: &Blob, format: &RowFormat) -> Result<Self, Failure> {
        let mut rows = Self { lines: Lines::open(blobs, blob, format.encoding).await?, csv: None, header: Vec::new() };
        if let RowSyntax::Csv { delimiter } = format.syntax {
            let delimiter = rows.read_delimiter_line().await?.or(delimiter);
            rows.csv = Some(ReaderBuilder::new().delimiter(delimiter.unwrap_or(b',')).build());
            if let Some(header) = rows.next_record().await? {
                rows.header = rows.check_header(header, delimiter.is_some())?;
            }
        }
        Ok(rows)
    }

    /// Excel's `sep=;`, if the file begins with that.
    async fn read_delimiter_line(&mut self) -> Result<Option<u8>, Failure> {
        let start = self.lines.position;
        if let Some(line) = self.lines.next().await?
            && let [b's', b'e', b'p', b'=', delimiter] = line.text.as_bytes()
        {
            return Ok(Some(*delimiter));
        }
        self.lines.seek(start);
        Ok(None)
    }

    fn check_header(&self, header: Record, has_delimiter: bool) -> Result<Vec<String>, Failure> {
        let Record { line, cells, malformed_line } = header;
        if let Some(line) = malformed_line {
            return Err(self.malformed(line));
        }
        if cells.iter().any(|name| name.contains('\0')) {
            return Err(bad_row(
                line,
                "is not text, or is UTF-16 without a byte order mark; if so, set `encoding: utf-16le`",
            ));
        }
        if let [only] = &cells[..]
            && let Some(other) = only.chars().find(|character| ";\t|".contains(*character)).filter(|_| !has_delimiter)
        {
            return Err(bad_row(
                line,
                &format!("has no comma, but has {other:?}; set `delimiter` to that, or to \",\""),
            ));
        }
        let mut names: Vec<String> = cells.iter().map(|name| name.trim().to_owned()).collect();
        // Spreadsheets add empty columns at the end.
        names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
        let mut seen = HashSet::new();
        if let Some(name) = names.iter().find(|name| !seen.insert(*name)) {
            return Err(bad_row(line, &format!("is the header, and has two columns called {}", quote(name))));
        }
        Ok(names)
    }

    fn malformed(&self, line: u64) -> Failure {
        bad_row(line, &format!("is not {}; set `encoding`, such as to `windows-1252`", self.lines.encoding.name()))
    }

    /// Forgets the record in which an error has left it.
    pub(super) fn restart_record(&mut self) {
        if let Some(parser) = &mut self.csv {
            parser.reset();
        }
    }

    /// After an error it is not known where the next row begins.
    pub(super) async fn next(&mut self) -> Result<Option<Row>, Failure> {
        if self.csv.is_none() {
            let Some(line) = self.next_line().await? else { return Ok(None) };
            let value = if line.is_malformed { Err(self.malformed(line.number)) } else { Ok(line.text.into()) };
            return Ok(Some(Row { line: line.number, value }));
        }
        let record = self.next_record().await?;
        Ok(record.map(|record| Row { line: record.line, value: self.by_header(record) }))
    }

    fn by_header(&self, record: Record) -> Result<Json, Failure> {
        let Record { line, cells, malformed_line } = record;
        if let Some(line) = malformed_line {
            return Err(self.malformed(line));
        }
        let columns = self.header.len();
        if cells.get(columns..).is_none_or(|extra| extra.iter().any(|cell| !cell.is_empty())) {
            return Err(bad_row(line, &format!("has {} fields, and the header has {columns}", cells.len())));
        }
        Ok(self.header.iter().map(String::as_str).zip(cells.into_iter().map(Json::from)).collect())
    }

    async fn next_line(&mut self) -> Result<Option<Line>, Failure> {
        if self.lines.position.line.is_multiple_of(LINES_BETWEEN_PAUSES) {
            cpu::pause().await;
        }
        self.lines.next().await
    }

    /// Passes over records that have nothing in them, as spreadsheets write below their last row.
    async fn next_record(&mut self) -> Result<Option<Record>, Failure> {
        loop {
            match self.next_record_even_if_blank().await? {
                Some(record) if record.cells.iter().all(|cell| cell.trim().is_empty()) => {}
                record => return Ok(record),
            }
        }
    }

    async fn next_record_even_if_blank(&mut self) -> Result<Option<Record>, Failure> {
        let start = self.lines.position;
        let mut record = Record { line: start.line, cells: Vec::new(), malformed_line: None };
        let mut cell = Vec::new();
        loop {
            let is_first_line = self.lines.position == start;
            let Some(mut line) = self.next_line().await? else {
                return if is_first_line {
                    Ok(None)
                } else {
                    Err(bad_row(start.line, "has a quote that is never closed"))
                };
            };
            if is_first_line && line.text.is_empty() {
                return Ok(Some(record));
            }
            if self.lines.position.offset - start.offset > self.lines.max_bytes {
                let mut failure = too_long(start.line, self.lines.max_bytes);
                failure.message += ", or has a quote that is never closed";
                return Err(failure);
            }
            if line.is_malformed {
                record.malformed_line.get_or_insert(line.number);
            }
            line.text.push('\n');
            let parser = self.csv.as_mut().expect("only CSV has records");
            if parse_line(parser, line.text.as_bytes(), &mut cell, &mut record.cells) {
                return Ok(Some(record));
            }
            if record.cells.len() > MAX_COLUMNS {
                return Err(bad_row(start.line, &format!("has more than {MAX_COLUMNS} fields")));
            }
        }
    }
}

/// Says whether the record ends with this line. If not, `cell` has the start of a quoted one.
fn parse_line(parser: &mut csv_core::Reader, mut line: &[u8], cell: &mut Vec<u8>, cells: &mut Vec<String>) -> bool {
    let mut output = [0; 512];
    while !line.is_empty() && cells.len() <= MAX_COLUMNS {
        let (result, read, written) = parser.read_field(line, &mut output);
        line = &line[read..];
        cell.extend_from_slice(&output[..written]);
        if let ReadFieldResult::Field { record_end } = result {
            cells.push(String::from_utf8_lossy(cell).into_owned());
            cell.clear();
            if record_end {
                return true;
            }
        }
    }
    false
}

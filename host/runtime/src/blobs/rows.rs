//! A blob as rows: lines of text, or CSV records as maps by their header.

use std::collections::HashSet;

use stepbox_core::blob::Blob;
use stepbox_core::body::media_type;
use stepbox_core::failure::Failure;
use stepbox_core::flow::rows::{INVALID_ROW, RowFormat, RowSyntax};
use stepbox_core::json::Json;
use stepbox_core::text::quote;

use super::lines::{Line, Lines, too_long};
use super::records::{MAX_CELLS, RecordParser};
use super::storage::Blobs;
use crate::account::cpu;

/// How much work is done between two pauses, in bytes that are read or built.
const WORK_BETWEEN_PAUSES: u64 = 16 << 10;
const WORK_OF_A_LINE: u64 = 64;

pub(super) struct Rows {
    pub lines: Lines,
    /// Absent for plain lines.
    parser: Option<RecordParser>,
    header: Vec<String>,
    work_since_pause: u64,
}

pub(super) struct Row<T = Json> {
    pub line: u64,
    /// An error here is of this row alone.
    pub value: Result<T, Failure>,
}

fn bad_row(line: u64, problem: &str) -> Failure {
    Failure::permanent(INVALID_ROW, format!("line {line} {problem}"))
}

impl Rows {
    /// It stands at the first row.
    pub(super) async fn open(blobs: &Blobs, blob: &Blob, format: &RowFormat) -> Result<Self, Failure> {
        let lines = Lines::open(blobs, blob, format.encoding).await?;
        let mut rows = Self { lines, parser: None, header: Vec::new(), work_since_pause: 0 };
        for _ in 0..format.skip {
            rows.next_line().await?;
        }
        let RowSyntax::Csv { delimiter } = format.syntax else { return Ok(rows) };
        let by_type = (media_type(blob.media_type()) == "text/tab-separated-values").then_some(b'\t');
        let delimiter = rows.read_delimiter_line().await?.or(delimiter).or(by_type);
        rows.parser = Some(RecordParser::new(delimiter.unwrap_or(b',')));
        if let Some(Row { line, value }) = rows.next_record().await? {
            rows.header = read_header(&value?, delimiter).map_err(|problem| bad_row(line, &problem))?;
        }
        Ok(rows)
    }

    /// Excel's `sep=;`, if that comes next.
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

    /// After an error it is not known where the next row begins.
    pub(super) async fn next(&mut self) -> Result<Option<Row>, Failure> {
        if self.parser.is_none() {
            let Some(line) = self.next_line().await? else { return Ok(None) };
            return Ok(Some(Row { line: line.number, value: self.check_text(&line).map(|()| line.text.into()) }));
        }
        let Some(Row { line, value }) = self.next_record().await? else { return Ok(None) };
        let value = value.and_then(|cells| self.by_header(line, cells));
        self.work_since_pause += value.as_ref().map_or(0, Json::size);
        Ok(Some(Row { line, value }))
    }

    fn by_header(&self, line: u64, cells: Vec<String>) -> Result<Json, Failure> {
        let columns = self.header.len();
        if cells.get(columns..).is_none_or(|extra| extra.iter().any(|cell| !cell.is_empty())) {
            let fields = if cells.len() == 1 { "1 field".into() } else { format!("{} fields", cells.len()) };
            let hint = if columns == 1 { "; if the file begins with a title, set `skip`" } else { "" };
            return Err(bad_row(line, &format!("has {fields}, and the header has {columns}{hint}")));
        }
        Ok(self.header.iter().map(String::as_str).zip(cells.into_iter().map(Json::from)).collect())
    }

    fn check_text(&self, line: &Line) -> Result<(), Failure> {
        if line.number == 1 && line.text.contains('\0') {
            let problem =
                "is not text; unpack a zip, gzip or Excel file in a step, or for UTF-16 set `encoding: utf-16le`";
            return Err(bad_row(1, problem));
        }
        if line.is_malformed {
            let problem = format!("is not {}; set `encoding`, such as to `windows-1252`", self.lines.encoding.name());
            return Err(bad_row(line.number, &problem));
        }
        Ok(())
    }

    async fn next_line(&mut self) -> Result<Option<Line>, Failure> {
        if self.work_since_pause > WORK_BETWEEN_PAUSES {
            self.work_since_pause = 0;
            cpu::pause().await;
        }
        let line = self.lines.next().await?;
        self.work_since_pause += WORK_OF_A_LINE + line.as_ref().map_or(0, |line| line.text.len() as u64);
        Ok(line)
    }

    /// Passes over records that have nothing in them, as spreadsheets write below their last row.
    async fn next_record(&mut self) -> Result<Option<Row<Vec<String>>>, Failure> {
        loop {
            match self.next_record_even_if_blank().await? {
                Some(Row { value: Ok(cells), .. }) if cells.iter().all(|cell| cell.trim().is_empty()) => {}
                record => return Ok(record),
            }
        }
    }

    async fn next_record_even_if_blank(&mut self) -> Result<Option<Row<Vec<String>>>, Failure> {
        let start = self.lines.position;
        let Some(mut line) = self.next_line().await? else { return Ok(None) };
        if line.text.is_empty() {
            return Ok(Some(Row { line: start.line, value: Ok(Vec::new()) }));
        }
        let mut record = self.parser().begin_record();
        let mut text_check = Ok(());
        loop {
            text_check = text_check.and_then(|()| self.check_text(&line));
            line.text.push('\n');
            let has_ended = self.parser().add_line(&mut record, line.text.as_bytes());
            if record.is_misquoted && line.number > start.line {
                let problem = format!("has a quote that is not closed before the quote in line {}", line.number);
                return text_check.and(Err(bad_row(start.line, &problem)));
            }
            if has_ended {
                break;
            }
            if record.cells.len() > MAX_CELLS {
                return Err(bad_row(start.line, &format!("has more than {MAX_CELLS} fields")));
            }
            if self.lines.position.offset - start.offset > self.lines.max_bytes {
                let mut failure = too_long(start.line, self.lines.max_bytes);
                failure.message += ", or has a quote that is never closed";
                return Err(failure);
            }
            line = self.next_line().await?.ok_or_else(|| bad_row(start.line, "has a quote that is never closed"))?;
        }
        let misquoted =
            || bad_row(start.line, "has text after a closing quote; a quote within quotes is written twice");
        let value = text_check.and_then(|()| if record.is_misquoted { Err(misquoted()) } else { Ok(record.cells) });
        Ok(Some(Row { line: start.line, value }))
    }

    fn parser(&mut self) -> &mut RecordParser {
        self.parser.as_mut().expect("only CSV has records")
    }
}

/// The columns' names, or what is wrong with the header's line.
fn read_header(cells: &[String], delimiter: Option<u8>) -> Result<Vec<String>, String> {
    let unlikely = match (delimiter, cells.len()) {
        (Some(b','), _) => "",
        (None, 2..) => ";\t",
        (None, _) => ";\t|",
        (Some(_), 1) => ",;\t|",
        (Some(_), _) => "",
    };
    if let Some(other) = cells.iter().flat_map(|cell| cell.chars()).find(|character| unlikely.contains(*character)) {
        return Err(format!("is the header, and has {other:?} in a name; set `delimiter` to that, or to \",\""));
    }
    // Spreadsheets add empty columns at the end.
    let count = cells.iter().rposition(|name| !name.trim().is_empty()).map_or(0, |last| last + 1);
    let name_of = |(number, cell): (usize, &String)| match cell.trim() {
        "" => format!("column-{number}"),
        name => name.to_owned(),
    };
    let names: Vec<String> = (1..).zip(&cells[..count]).map(name_of).collect();
    let mut seen = HashSet::new();
    if let Some(name) = names.iter().find(|name| !seen.insert(*name)) {
        return Err(format!("is the header, and has two columns called {}", quote(name)));
    }
    Ok(names)
}

//! Splits lines into the cells of CSV records.

use csv_core::{ReadFieldResult, ReaderBuilder};

pub(super) const MAX_CELLS: usize = 16_384;

pub(super) struct RecordParser {
    reader: csv_core::Reader,
    /// The cell that is being read, as it is written and as it is meant.
    written: Vec<u8>,
    meant: Vec<u8>,
}

/// One CSV record, which may have several lines.
#[derive(Default)]
pub(super) struct Record {
    pub cells: Vec<String>,
    /// Whether a cell goes on after its closing quote. The parser lets that pass, though one stray quote can then
    /// join several rows into one.
    pub is_misquoted: bool,
}

impl RecordParser {
    pub(super) fn new(delimiter: u8) -> Self {
        Self { reader: ReaderBuilder::new().delimiter(delimiter).build(), written: Vec::new(), meant: Vec::new() }
    }

    pub(super) fn begin_record(&mut self) -> Record {
        self.reader.reset();
        self.written.clear();
        self.meant.clear();
        Record::default()
    }

    /// `line` ends with LF. Says whether the record ends there too. It stops early at too many cells.
    pub(super) fn add_line(&mut self, record: &mut Record, mut line: &[u8]) -> bool {
        let mut output = [0; 512];
        while !line.is_empty() && record.cells.len() <= MAX_CELLS {
            let (result, read, length) = self.reader.read_field(line, &mut output);
            self.written.extend_from_slice(&line[..read]);
            self.meant.extend_from_slice(&output[..length]);
            line = &line[read..];
            if let ReadFieldResult::Field { record_end } = result {
                self.end_cell(record);
                if record_end {
                    return true;
                }
            }
        }
        false
    }

    fn end_cell(&mut self, record: &mut Record) {
        // Without its delimiter or line break.
        self.written.pop();
        if self.written.starts_with(b"\"") {
            let doubled_quotes = self.meant.iter().filter(|byte| **byte == b'"').count();
            let is_well_formed =
                self.written.ends_with(b"\"") && self.written.len() == self.meant.len() + doubled_quotes + 2;
            record.is_misquoted |= !is_well_formed;
        }
        record.cells.push(String::from_utf8_lossy(&self.meant).into_owned());
        self.written.clear();
        self.meant.clear();
    }
}

//! An attempt's log: its standard output and error, and `context.log`.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

/// How much of the end is kept even when the log is cut, since that is where a guest says why it died.
const TAIL_BYTES: usize = 4 << 10;
/// The most that a guest may write in one call.
const MAX_WRITE_BYTES: usize = 1 << 20;

/// Takes any amount, and keeps the beginning.
#[derive(Clone)]
pub(crate) struct Log(Arc<Mutex<Buffer>>);

#[derive(Default)]
struct Buffer {
    limit: usize,
    /// The first `limit` bytes.
    head: Vec<u8>,
    /// At least the last [`TAIL_BYTES`].
    tail: Vec<u8>,
    /// All bytes, kept or not.
    written: u64,
    /// See [`Log::interleave`].
    due_lines: VecDeque<(u64, String)>,
}

impl Buffer {
    fn push(&mut self, bytes: &[u8]) {
        self.append(bytes);
        self.append_due_lines();
    }

    fn append(&mut self, bytes: &[u8]) {
        self.written += bytes.len() as u64;
        let room = self.limit - self.head.len();
        self.head.extend(&bytes[..bytes.len().min(room)]);
        self.tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        // Trimming only at twice the size keeps small writes cheap.
        if self.tail.len() > 2 * TAIL_BYTES {
            let excess = self.tail.len() - TAIL_BYTES;
            self.tail.drain(..excess);
        }
    }

    fn append_line(&mut self, text: &str) {
        self.append(text.as_bytes());
        self.append(b"\n");
    }

    fn append_due_lines(&mut self) {
        while let Some((_, line)) = self.due_lines.pop_front_if(|(offset, _)| *offset <= self.written) {
            self.append_line(&line);
        }
    }
}

impl Log {
    pub(crate) fn new(limit: u64) -> Self {
        Self(Arc::new(Mutex::new(Buffer { limit: limit as usize, ..Buffer::default() })))
    }

    fn push(&self, bytes: &[u8]) {
        self.0.lock().push(bytes);
    }

    /// Returns how many bytes came before it.
    pub(crate) fn line(&self, text: &str) -> u64 {
        let mut buffer = self.0.lock();
        let offset = buffer.written;
        buffer.append_line(text);
        buffer.append_due_lines();
        offset
    }

    /// For a replay: has each line appear once as many bytes have been written as came before it.
    pub(crate) fn interleave(&self, lines: Vec<(u64, String)>) {
        let mut buffer = self.0.lock();
        buffer.due_lines = lines.into();
        buffer.append_due_lines();
    }

    pub(crate) fn tail(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().tail).into()
    }

    pub(crate) fn text(&self) -> String {
        let buffer = self.0.lock();
        let text = String::from_utf8_lossy(&buffer.head);
        if buffer.written > buffer.head.len() as u64 {
            // The cut may have split a character.
            let kept = text.trim_end_matches(char::REPLACEMENT_CHARACTER);
            return format!(
                "{kept}\n[log cut: {} bytes were written, and `limits.log` is {}]",
                buffer.written, buffer.limit
            );
        }
        text.into()
    }
}

impl IsTerminal for Log {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Log {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this, and that is not linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

#[async_trait::async_trait]
impl Pollable for Log {
    async fn ready(&mut self) {}
}

impl OutputStream for Log {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.push(&bytes);
        Ok(())
    }

    fn write_zeroes(&mut self, count: usize) -> StreamResult<()> {
        self.write(vec![0; count.min(MAX_WRITE_BYTES)].into())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_WRITE_BYTES)
    }
}

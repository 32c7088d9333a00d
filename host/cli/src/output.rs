//! What commands print, and how they exit.

use std::io::{IsTerminal, Write};
use std::ops::Range;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource};
use serde::Serialize;
use serde_json::json;
use stepbox::{Diagnostic, RunStatus, Severity};
use stepbox_core::diagnostic::{Code, diagnostic};

/// A line longer than this is not worth drawing, and costs much to.
const MAX_DRAWN_LINE: usize = 2000;

/// A command's exit status.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exit {
    Success = 0,
    Failed = 1,
    Refused = 2,
    Unfinished = 3,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl From<RunStatus> for Exit {
    fn from(status: RunStatus) -> Self {
        match status {
            RunStatus::Completed => Self::Success,
            RunStatus::Failed | RunStatus::Cancelled => Self::Failed,
            _ => Self::Unfinished,
        }
    }
}

/// A diagnostic, with the name and text of the file that it is about.
#[derive(Clone, Serialize)]
pub(crate) struct LocatedDiagnostic {
    #[serde(flatten)]
    pub diagnostic: Diagnostic,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip)]
    text: Arc<str>,
}

impl LocatedDiagnostic {
    /// The part of the file to underline, if there is one and its line is short enough to draw.
    fn underlined_span(&self) -> Option<Range<usize>> {
        let span = self.diagnostic.span.as_ref().filter(|span| span.end > 0)?;
        let line = self.text.lines().nth(self.diagnostic.line? - 1)?;
        if line.len() > MAX_DRAWN_LINE {
            return None;
        }
        let end = span.end.min(span.start + MAX_DRAWN_LINE).min(self.text.len());
        Some(span.start..end)
    }

    /// `FILE:LINE:COLUMN: `, or as much of it as is known.
    fn location_prefix(&self) -> String {
        match (&self.file, self.diagnostic.line, self.diagnostic.column) {
            (Some(file), Some(line), Some(column)) => format!("{file}:{line}:{column}: "),
            (Some(file), _, _) => format!("{file}: "),
            (None, _, _) => String::new(),
        }
    }

    fn to_report(&self) -> miette::Report {
        let diagnostic = &self.diagnostic;
        let severity =
            if diagnostic.severity == Severity::Warning { miette::Severity::Warning } else { miette::Severity::Error };
        let span = self.underlined_span();
        // The drawing of a span names the place itself.
        let prefix = if span.is_some() { String::new() } else { self.location_prefix() };
        let report = MietteDiagnostic::new(sanitize(&format!("{prefix}{}", diagnostic.message)))
            .with_code(&diagnostic.code)
            .with_severity(severity)
            .with_help(sanitize(&diagnostic.help))
            .with_labels(span.map(LabeledSpan::underline));
        // Control characters are replaced byte for byte, so that spans keep their places.
        let source = self.text.replace(|c: char| c.is_ascii_control() && !"\r\n\t".contains(c), "?");
        let file = self.file.as_deref().unwrap_or_default();
        miette::Report::new(report).with_source_code(NamedSource::new(file, source))
    }
}

/// Ties diagnostics to the file at `path`, whose content is `text`.
pub(crate) fn locate(diagnostics: Vec<Diagnostic>, path: &Path, text: &str) -> Vec<LocatedDiagnostic> {
    let text: Arc<str> = stepbox_core::document::source(text).into();
    diagnostics
        .into_iter()
        .map(|diagnostic| LocatedDiagnostic { diagnostic, file: Some(path.display().to_string()), text: text.clone() })
        .collect()
}

/// Why a command did nothing.
pub(crate) enum Refusal {
    Diagnostics(Vec<LocatedDiagnostic>),
    Message(String),
}

pub(crate) type Result<T> = std::result::Result<T, Refusal>;

impl Refusal {
    pub(crate) fn message(message: impl ToString) -> Self {
        Self::Message(message.to_string())
    }

    /// For diagnostics that are not yet tied to a file.
    pub(crate) fn diagnostics(diagnostics: Vec<Diagnostic>) -> Self {
        let without_file = |diagnostic| LocatedDiagnostic { diagnostic, file: None, text: "".into() };
        Self::Diagnostics(diagnostics.into_iter().map(without_file).collect())
    }

    pub(crate) fn into_diagnostics(self) -> Vec<LocatedDiagnostic> {
        match self {
            Self::Diagnostics(found) => found,
            Self::Message(message) => Self::from(diagnostic(Code::InvalidValue, message, "")).into_diagnostics(),
        }
    }

    /// Says that its diagnostics are about the file `path`.
    pub(crate) fn in_file(self, path: &Path, text: &str) -> Self {
        let Self::Diagnostics(located) = self else { return self };
        let diagnostics = located.into_iter().map(|located| located.diagnostic).collect();
        Self::Diagnostics(locate(diagnostics, path, text))
    }
}

impl From<stepbox::Error> for Refusal {
    fn from(error: stepbox::Error) -> Self {
        match error {
            stepbox::Error::Refused(diagnostics) => Self::diagnostics(diagnostics),
            other => Self::message(other),
        }
    }
}

impl From<Diagnostic> for Refusal {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::diagnostics(vec![diagnostic])
    }
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self::Message(message)
    }
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        Self::Message(error.to_string())
    }
}

/// `text` with nothing in it that a terminal would act on.
pub(crate) fn sanitize(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// A failed write is ignored: the reader has gone, as in `stepbox runs list | head`, and nobody is left to tell.
fn write_line(mut stream: impl Write, text: &str) {
    let _ = writeln!(stream, "{text}");
}

/// Prints on standard output.
pub(crate) fn print(text: &str) {
    write_line(std::io::stdout(), &sanitize(text.trim_end()));
}

/// Prints on standard error.
pub(crate) fn note(text: &str) {
    write_line(std::io::stderr(), &sanitize(text.trim_end()));
}

/// `text` as a literal of TypeScript or Python.
pub(crate) fn string_literal(text: &str) -> String {
    json!(text).to_string()
}

pub(crate) fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).unwrap_or_default()
}

/// Prints a command's result, either as JSON or for people.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub json: bool,
}

impl Output {
    pub(crate) fn result(self, value: &impl Serialize, for_people: impl FnOnce() -> String) {
        if self.json {
            write_line(std::io::stdout(), &pretty(value));
        } else {
            print(&for_people());
        }
    }

    /// The result of a command that has saved `size` bytes to `file`.
    pub(crate) fn file_written(self, file: &Path, size: usize) {
        self.result(&json!({ "file": file, "size": size }), || format!("Wrote {size} bytes to `{}`.", file.display()));
    }

    pub(crate) fn refuse(self, refusal: &Refusal) -> Exit {
        match refusal {
            Refusal::Diagnostics(found) if self.json => self.result(&json!({ "diagnostics": found }), String::new),
            Refusal::Diagnostics(found) => draw_diagnostics(found),
            Refusal::Message(message) if self.json => {
                self.result(&json!({ "diagnostics": [diagnostic(Code::InvalidValue, message, "")] }), String::new);
            }
            Refusal::Message(message) => note(&format!("error: {message}")),
        }
        Exit::Refused
    }
}

/// Draws diagnostics on standard error, each with its underlined source.
pub(crate) fn draw_diagnostics(diagnostics: &[LocatedDiagnostic]) {
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let theme = if colour { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
    let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false).with_context_lines(1);
    for located in diagnostics {
        let mut drawing = String::new();
        match handler.render_report(&mut drawing, located.to_report().as_ref()) {
            Ok(()) => write_line(std::io::stderr(), &drawing),
            Err(_) => note(&format!("{}{}", located.location_prefix(), located.diagnostic.message)),
        }
    }
    if let Some(first) = diagnostics.iter().find(|located| located.diagnostic.severity == Severity::Error) {
        note(&format!("Refused. `stepbox explain {}` gives the reasoning.", first.diagnostic.code));
    }
}

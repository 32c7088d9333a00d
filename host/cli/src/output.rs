//! What commands print, and how they exit.

use std::io::{IsTerminal, Write};
use std::path::Path;

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource};
use serde::Serialize;
use serde_json::json;
use stepbox::{Diagnostic, RunStatus, Severity};
use stepbox_core::diagnostic::{Code, diagnostic};

/// A line longer than this is not worth drawing, and costs much to.
const MAX_DRAWN_LINE: usize = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exit {
    Success = 0,
    Failed = 1,
    Refused = 2,
    Unfinished = 3,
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
pub(crate) struct Located {
    #[serde(flatten)]
    pub diagnostic: Diagnostic,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip)]
    text: std::sync::Arc<str>,
}

pub(crate) fn locate(diagnostics: Vec<Diagnostic>, path: &Path, text: &str) -> Vec<Located> {
    let text: std::sync::Arc<str> = stepbox_core::document::source(text).into();
    diagnostics
        .into_iter()
        .map(|diagnostic| Located { diagnostic, file: Some(path.display().to_string()), text: text.clone() })
        .collect()
}

/// Why a command did nothing.
pub(crate) enum Refusal {
    Diagnostics(Vec<Located>),
    Message(String),
}

pub(crate) type Result<T> = std::result::Result<T, Refusal>;

impl Refusal {
    pub(crate) fn of(diagnostics: Vec<Diagnostic>) -> Self {
        Self::Diagnostics(
            diagnostics.into_iter().map(|diagnostic| Located { diagnostic, file: None, text: "".into() }).collect(),
        )
    }

    /// Says that its diagnostics are about the file `path`.
    pub(crate) fn in_file(self, path: &Path, text: &str) -> Self {
        match self {
            Self::Diagnostics(found) => {
                Self::Diagnostics(locate(found.into_iter().map(|found| found.diagnostic).collect(), path, text))
            }
            message => message,
        }
    }
}

impl From<stepbox::Error> for Refusal {
    fn from(error: stepbox::Error) -> Self {
        if let stepbox::Error::Refused(diagnostics) = error {
            Self::of(diagnostics)
        } else {
            Self::Message(error.to_string())
        }
    }
}

impl From<Diagnostic> for Refusal {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::of(vec![diagnostic])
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
pub(crate) fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// To standard output. A reader that has gone is no error.
pub(crate) fn print(text: &str) {
    let _ = writeln!(std::io::stdout(), "{}", harmless(text.trim_end()));
}

/// To standard error.
pub(crate) fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", harmless(text.trim_end()));
}

pub(crate) fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).unwrap_or_default()
}

#[derive(Clone, Copy)]
pub(crate) struct Out {
    pub json: bool,
}

impl Out {
    pub(crate) fn result(self, value: &impl Serialize, for_people: impl FnOnce() -> String) {
        if self.json { _ = writeln!(std::io::stdout(), "{}", pretty(value)) } else { print(&for_people()) }
    }

    pub(crate) fn refuse(self, refusal: &Refusal) -> Exit {
        match refusal {
            Refusal::Diagnostics(found) if self.json => self.result(&json!({ "diagnostics": found }), String::new),
            Refusal::Diagnostics(found) => draw(found),
            Refusal::Message(message) if self.json => {
                self.result(&json!({ "diagnostics": [diagnostic(Code::InvalidValue, message, "")] }), String::new);
            }
            Refusal::Message(message) => note(&format!("error: {message}")),
        }
        Exit::Refused
    }
}

/// Draws diagnostics on standard error, each with its underlined source.
pub(crate) fn draw(found: &[Located]) {
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let theme = if colour { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
    let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false).with_context_lines(1);
    for Located { diagnostic, file, text } in found {
        let severity =
            if diagnostic.severity == Severity::Warning { miette::Severity::Warning } else { miette::Severity::Error };
        let line = diagnostic.line.and_then(|line| text.lines().nth(line - 1));
        let span = diagnostic
            .span
            .clone()
            .filter(|span| span.end > 0 && line.is_some_and(|line| line.len() <= MAX_DRAWN_LINE));
        let place = match (file, diagnostic.line.zip(diagnostic.column)) {
            _ if span.is_some() => String::new(),
            (Some(file), Some((line, column))) => format!("{file}:{line}:{column}: "),
            (Some(file), None) => format!("{file}: "),
            (None, _) => String::new(),
        };
        let report = MietteDiagnostic::new(harmless(&format!("{place}{}", diagnostic.message)))
            .with_code(&diagnostic.code)
            .with_severity(severity)
            .with_help(harmless(&diagnostic.help))
            .with_labels(span.map(|span| {
                LabeledSpan::underline(span.start..span.end.min(span.start + MAX_DRAWN_LINE).min(text.len()))
            }));
        // One byte for one, so that spans keep their places.
        let source = text.replace(|c: char| c.is_ascii_control() && !"\r\n\t".contains(c), "?");
        let report =
            miette::Report::new(report).with_source_code(NamedSource::new(file.as_deref().unwrap_or_default(), source));
        let mut drawn = String::new();
        let _ = handler.render_report(&mut drawn, report.as_ref());
        let _ = writeln!(std::io::stderr(), "{drawn}");
    }
    if let Some(first) = found.iter().find(|found| found.diagnostic.severity == Severity::Error) {
        note(&format!("Refused. `stepbox explain {}` gives the reasoning.", first.diagnostic.code));
    }
}

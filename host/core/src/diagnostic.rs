//! Problems found in a flow, a policy, a component or an input before anything runs.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::text::named_enum;

macro_rules! codes {
    ($($case:ident = $text:literal $severity:ident,)*) => {
        named_enum! {
            /// A kind of problem. Each has a page in `explain/`.
            pub enum Code { $($case = $text,)* }
        }

        impl Code {
            pub fn severity(self) -> Severity {
                match self { $(Self::$case => Severity::$severity,)* }
            }

            /// The reasoning behind it, with a wrong and a right example.
            pub fn explanation(self) -> &'static str {
                match self { $(Self::$case => include_str!(concat!("explain/", $text, ".md")),)* }
            }
        }
    };
}

codes! {
    FallbackOnWritingStep = "fallback-on-writing-step" Error,
    FallbackWrites = "fallback-writes" Error,
    CacheOnWritingStep = "cache-on-writing-step" Error,
    RaceOnWritingStep = "race-on-writing-step" Error,
    RetryNotIdempotent = "retry-not-idempotent" Error,
    KeyNeverFires = "key-never-fires" Error,
    ErrorOutsideRoute = "error-outside-route" Error,
    TypeMismatch = "type-mismatch" Error,
    ValueMayBeMissing = "value-may-be-missing" Error,
    UnknownStep = "unknown-step" Error,
    UnknownFunction = "unknown-function" Error,
    UnknownKey = "unknown-key" Error,
    DuplicateStep = "duplicate-step" Error,
    InvalidValue = "invalid-value" Error,
    InvalidExpression = "invalid-expression" Error,
    NeedsFormat2 = "needs-format-2" Error,
    Syntax = "syntax" Error,
    InvalidComponent = "invalid-component" Error,
    UnknownImport = "unknown-import" Error,
    EffectNotGranted = "effect-not-granted" Error,
    LimitAbovePolicy = "limit-above-policy" Error,
    InvalidAllow = "invalid-allow" Error,
    UnreachableStep = "unreachable-step" Warning,
    DeadlineTooShort = "deadline-too-short" Warning,
    NothingToCompensate = "nothing-to-compensate" Warning,
    WriteNotCompensated = "write-not-compensated" Warning,
    ErrorLoopRepeatsWrite = "error-loop-repeats-write" Warning,
    OnErrorTakesDoubt = "on-error-takes-doubt" Warning,
    LooksLikeExpression = "looks-like-expression" Warning,
    ChildNotLimited = "child-not-limited" Warning,
    HeaderNameCase = "header-name-case" Warning,
}

named_enum! {
    /// Whether a problem stops the flow.
    #[non_exhaustive]
    pub enum Severity {
        /// Nothing runs until it is fixed.
        Error = "error",
        /// The flow runs, but may not do what its author meant.
        Warning = "warning",
    }
}

/// A place in a source text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    #[must_use]
    pub fn moved_by(self, offset: usize) -> Self {
        Self { start: self.start + offset, end: self.end + offset }
    }
}

/// One problem, and how to fix it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Diagnostic {
    /// The name that `stepbox explain` takes.
    pub code: String,
    /// Whether it stops the flow.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
    /// How to fix it.
    pub help: String,
    /// The line, from 1, where the problem has a place in a text.
    pub line: Option<usize>,
    /// The column in characters, from 1.
    pub column: Option<usize>,
    /// The bytes to underline, counted from after any byte-order mark.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<Object>))]
    pub span: Option<Range<usize>>,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Some(line), Some(column)) = (self.line, self.column) {
            write!(f, "line {line}, column {column}: ")?;
        }
        write!(f, "{} [{}]; {}", self.message, self.code, self.help)
    }
}

/// A problem with no place in a text.
pub fn diagnostic(code: Code, message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
    Diagnostic {
        code: code.to_string(),
        severity: code.severity(),
        message: message.into(),
        help: help.into(),
        line: None,
        column: None,
        span: None,
    }
}

/// How many errors, and how many warnings, one pass reports.
const MAX_REPORTED: usize = 200;
/// How many errors one pass looks for, counting repeats.
const MAX_ERRORS_WITH_REPEATS: usize = 5 * MAX_REPORTED;

/// The problems found so far in one text.
#[derive(Debug, Default)]
pub struct Problems {
    found: Vec<Diagnostic>,
    errors: usize,
    warnings: usize,
    /// An alias in YAML repeats an error. That is reported once, but costs as much to find each time.
    errors_with_repeats: usize,
}

impl Problems {
    pub fn add(&mut self, code: Code, span: Span, message: impl Into<String>, help: impl Into<String>) {
        let problem = Diagnostic { span: Some(span.start..span.end), ..diagnostic(code, message, help) };
        let reported = match code.severity() {
            Severity::Error => {
                self.errors_with_repeats += 1;
                &mut self.errors
            }
            Severity::Warning => &mut self.warnings,
        };
        if *reported < MAX_REPORTED && !self.found.contains(&problem) {
            *reported += 1;
            self.found.push(problem);
        }
    }

    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    /// Whether so many errors were found that looking for more is wasted work.
    pub fn is_full(&self) -> bool {
        self.errors >= MAX_REPORTED || self.errors_with_repeats >= MAX_ERRORS_WITH_REPEATS
    }

    /// The problems in the order of `source`, with lines and columns.
    pub fn locate(mut self, source: &str) -> Vec<Diagnostic> {
        for found in &mut self.found {
            let Some(span) = &mut found.span else { continue };
            *span = source.floor_char_boundary(span.start)..source.floor_char_boundary(span.end.max(span.start));
            let before = &source[..span.start];
            found.line = Some(before.matches('\n').count() + 1);
            found.column = before.rsplit('\n').next().map(|line| line.chars().count() + 1);
        }
        self.found.sort_by_key(|found| (found.line, found.column));
        self.found
    }
}

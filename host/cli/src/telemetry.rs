//! Logs, and the export of spans over OTLP.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use parking_lot::Mutex;
use tracing::Level;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::{EnvFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::output::Result;

const FAILURE_LOG_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Sends the last spans when it is dropped.
pub(crate) struct Telemetry {
    provider: Option<SdkTracerProvider>,
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = &self.provider
            && let Err(error) = provider.shutdown()
        {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

fn log_filter(default: &str) -> EnvFilter {
    EnvFilter::try_from_env("STEPBOX_LOG").unwrap_or_else(|_| EnvFilter::new(default))
}

/// A command shows its runs itself, and logs only what is wrong with the host.
pub(crate) fn for_command() -> Telemetry {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .without_time()
        .with_target(false)
        .with_env_filter(log_filter("error"))
        .init();
    Telemetry { provider: None }
}

pub(crate) fn for_server(format: LogFormat) -> Result<Telemetry> {
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let logs = match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => logs.json().flatten_event(true).boxed(),
    };
    let filter = log_filter("warn,stepbox::serve=info");
    if !is_export_enabled() {
        // Logs carry their own fields, so without an exporter the filter is global and no span is made at all.
        tracing_subscriber::registry().with(logs).with(filter).init();
        return Ok(Telemetry { provider: None });
    }
    let provider = otlp_provider()?;
    let spans = tracing_opentelemetry::layer()
        .with_tracer(provider.tracer("stepbox"))
        .with_filter(Targets::new().with_target("stepbox::runs", Level::INFO));
    tracing_subscriber::registry().with(logs.with_filter(filter)).with(spans).init();
    Ok(Telemetry { provider: Some(provider) })
}

/// As the OpenTelemetry specification says, an empty variable counts as unset, and `true` may be in any case.
fn is_export_enabled() -> bool {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let is_disabled = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
    endpoint.is_some() && !is_disabled
}

fn otlp_provider() -> Result<SdkTracerProvider> {
    let exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .build()
        .map_err(|why| format!("OTLP export cannot be set up: {why}"))?;
    let exporter = LoggingExporter { exporter, failures: Mutex::default() };
    let service_name = std::env::var("OTEL_SERVICE_NAME").unwrap_or("stepbox".into());
    let resource = Resource::builder().with_service_name(service_name).build();
    Ok(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource).build())
}

/// Logs failed exports, which the SDK would drop in silence.
#[derive(Debug)]
struct LoggingExporter<E> {
    exporter: E,
    failures: Mutex<FailureLog>,
}

/// Logs at most one failure in each `FAILURE_LOG_INTERVAL`, however the collector comes and goes.
#[derive(Debug, Default)]
struct FailureLog {
    last_logged: Option<Instant>,
    /// Whether the last line that was logged says that exports fail.
    is_outage_logged: bool,
    /// Since the process started.
    spans_lost: usize,
}

impl FailureLog {
    fn export_failed(&mut self, error: &OTelSdkError, spans: usize) {
        self.spans_lost += spans;
        if self.last_logged.is_none_or(|time| time.elapsed() >= FAILURE_LOG_INTERVAL) {
            tracing::warn!(%error, spans_lost = self.spans_lost, "cannot export spans to the OTLP collector");
            self.last_logged = Some(Instant::now());
            self.is_outage_logged = true;
        }
    }

    fn export_succeeded(&mut self) {
        if self.is_outage_logged {
            tracing::warn!(spans_lost = self.spans_lost, "exporting spans again");
            self.is_outage_logged = false;
        }
    }
}

impl<E: SpanExporter> SpanExporter for LoggingExporter<E> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let spans = batch.len();
        let result = self.exporter.export(batch).await;
        match &result {
            Ok(()) => self.failures.lock().export_succeeded(),
            Err(error) => self.failures.lock().export_failed(error, spans),
        }
        result
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.exporter.force_flush()
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

/// Makes a run's span a child of its caller's.
pub(crate) fn link(span: &tracing::Span, traceparent: &str, tracestate: Option<&str>) {
    let mut headers = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
    if let Some(tracestate) = tracestate {
        headers.insert("tracestate".to_owned(), tracestate.to_owned());
    }
    // This fails only for a span that is not exported, which needs no parent.
    let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
}

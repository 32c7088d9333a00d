//! Logs, and the export of spans over OTLP.

use std::collections::HashMap;
use std::io::IsTerminal;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Level;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::{EnvFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::args::LogFormat;
use crate::output::Result;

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
    if !has_otlp_endpoint() {
        // Logs carry their own fields, so without an exporter the filter is global and no span is made at all.
        tracing_subscriber::registry().with(logs).with(filter).init();
        return Ok(Telemetry { provider: None });
    }
    let provider = otlp_provider()?;
    let spans = tracing_opentelemetry::layer()
        .with_tracer(provider.tracer("stepbox"))
        .with_filter(Targets::new().with_target("stepbox::driver", Level::INFO));
    tracing_subscriber::registry().with(logs.with_filter(filter)).with(spans).init();
    Ok(Telemetry { provider: Some(provider) })
}

fn has_otlp_endpoint() -> bool {
    let is_set = |name| std::env::var_os(name).is_some();
    is_set("OTEL_EXPORTER_OTLP_ENDPOINT") || is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
}

fn otlp_provider() -> Result<SdkTracerProvider> {
    let exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .build()
        .map_err(|why| format!("OTLP export cannot be set up: {why}"))?;
    let service_name = std::env::var("OTEL_SERVICE_NAME").unwrap_or("stepbox".into());
    let resource = Resource::builder().with_service_name(service_name).build();
    Ok(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource).build())
}

/// Makes a run's span a child of its caller's.
pub(crate) fn link(span: &tracing::Span, traceparent: &str) {
    let headers = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
    // This fails only for a span that is not exported, which needs no parent.
    let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
}

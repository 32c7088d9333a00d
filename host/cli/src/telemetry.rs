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
pub(crate) struct Telemetry(Option<SdkTracerProvider>);

impl Drop for Telemetry {
    fn drop(&mut self) {
        self.0.iter().for_each(|provider| _ = provider.shutdown());
    }
}

fn filter(default: &str) -> EnvFilter {
    EnvFilter::try_from_env("STEPBOX_LOG").unwrap_or_else(|_| EnvFilter::new(default))
}

/// A command shows its runs itself, and logs only what is wrong with the host.
pub(crate) fn for_command() -> Telemetry {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .without_time()
        .with_target(false)
        .with_env_filter(filter("error"))
        .init();
    Telemetry(None)
}

pub(crate) fn for_server(format: LogFormat) -> Result<Telemetry> {
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let logs = match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => logs.json().flatten_event(true).boxed(),
    };
    let wanted = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    let exporter = wanted.then(|| opentelemetry_otlp::SpanExporter::builder().with_http().build()).transpose();
    let provider = exporter.map_err(|why| format!("OTLP export cannot be set up: {why}"))?.map(|exporter| {
        let service =
            Resource::builder().with_service_name(std::env::var("OTEL_SERVICE_NAME").unwrap_or("stepbox".into()));
        SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(service.build()).build()
    });
    let spans = provider.as_ref().map(|provider| {
        tracing_opentelemetry::layer()
            .with_tracer(provider.tracer("stepbox"))
            .with_filter(Targets::new().with_target("stepbox::driver", Level::INFO))
    });
    // Logs carry their own fields, so without an exporter no span is made at all.
    let logged = filter("warn,stepbox::serve=info");
    match spans {
        Some(spans) => tracing_subscriber::registry().with(logs.with_filter(logged)).with(spans).init(),
        None => tracing_subscriber::registry().with(logs).with(logged).init(),
    }
    Ok(Telemetry(provider))
}

/// Makes a run's span a child of its caller's.
pub(crate) fn link(span: &tracing::Span, traceparent: &str) {
    let headers = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
    let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
}

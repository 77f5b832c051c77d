//! Sends spans to an OTLP receiver, if the standard `OTEL_*` variables name one.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter},
};

/// How long a stopping server tries to send its last spans.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// None while traces are off.
pub(super) fn tracer() -> Option<&'static SdkTracer> {
    TRACER.get()
}

pub struct Exporter(Option<SdkTracerProvider>);

impl Exporter {
    /// Sends the spans that are still waiting.
    pub async fn finish(self) {
        if let Some(provider) = self.0 {
            let flush = move || provider.shutdown_with_timeout(FLUSH_PATIENCE);
            // A failure has been logged by the export itself.
            let _ = tokio::task::spawn_blocking(flush).await;
        }
    }
}

/// The variables may be meant for other programs too, so one that cannot be honoured is logged and
/// leaves traces off, and the server starts all the same.
pub fn export_traces() -> Exporter {
    let provider = provider().inspect_err(|cause| tracing::warn!("traces are off: {cause}"));
    let provider = provider.ok().flatten();
    if let Some(provider) = &provider {
        TRACER.get_or_init(|| provider.tracer("mwa"));
        tracing::info!("traces are on");
    }
    Exporter(provider)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn provider() -> Result<Option<SdkTracerProvider>, &'static str> {
    let otlp = |name| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    if otlp("ENDPOINT").is_none()
        || variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
        || variable("OTEL_TRACES_EXPORTER").is_some_and(|names| !names.contains("otlp"))
    {
        return Ok(None);
    }
    if otlp("PROTOCOL").is_some_and(|protocol| protocol != "http/protobuf") {
        return Err("set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, usually on port 4318");
    }
    // The library's message could quote credentials.
    let otlp = opentelemetry_otlp::SpanExporter::builder().with_http().build().map_err(
        |_| "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL, and OTEL_EXPORTER_OTLP_COMPRESSION unset",
    )?;
    let mut resource = Resource::builder()
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let attributes = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    if variable("OTEL_SERVICE_NAME").is_none() && !attributes.contains("service.name") {
        resource = resource.with_service_name("mwa");
    }
    let exporter = Reporting { otlp, is_failing: AtomicBool::new(false) };
    let provider = SdkTracerProvider::builder().with_batch_exporter(exporter);
    Ok(Some(provider.with_resource(resource.build()).build()))
}

/// Logs when the receiver stops taking spans, which the library would keep to itself.
#[derive(Debug)]
struct Reporting {
    otlp: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.otlp.export(batch).await;
        match (self.is_failing.swap(result.is_err(), Ordering::Relaxed), &result) {
            (false, Err(_)) => {
                tracing::warn!("the OTLP receiver takes no spans, so they are dropped")
            }
            (true, Ok(())) => tracing::info!("the OTLP receiver takes spans again"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

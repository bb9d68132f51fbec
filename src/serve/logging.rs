//! Structured logs on standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Text,
}

pub fn init(format: Format, level: LevelFilter) {
    // The client libraries log every failed request, which for a dead apiserver is twice a second.
    let registry = tracing_subscriber::registry().with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level));
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match format {
        Format::Json => registry.with(layer.json().flatten_event(true)).init(),
        Format::Text => registry.with(layer).init(),
    }
}

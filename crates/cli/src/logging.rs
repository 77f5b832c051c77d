//! The server's log on standard error, which holds no values and no secrets.

use std::io::IsTerminal;

use mwa_protocol::Problem;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// Only MWA's own lines are logged, since libraries trace URLs, queries and values.
pub fn start(level: Option<String>, json: bool) -> Result<(), Problem> {
    let level = level.map_or(Ok(LevelFilter::INFO), |level| level.trim().parse());
    let wrong = |_| Problem::invalid("MWA_LOG must be off, error, warn, info, debug or trace");
    let ours = Targets::new().with_target("mwa", level.map_err(wrong)?);
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match json {
        true => lines.json().flatten_event(true).boxed(),
        false => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
    };
    tracing_subscriber::registry().with(ours).with(lines).init();
    // The message of a panic may quote a value.
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string);
        tracing::error!(place, "a task panicked; please report this");
    }));
    Ok(())
}

//! `mwa up`: NATS, Neo4j and the server on this machine, in the foreground.

use std::io::IsTerminal;

use anyhow::Result;
use mwa_arbiter::Configuration;
use mwa_client::Project;
use mwa_protocol::connection::DEFAULT_PORT;
use mwa_stack::{Options, Stack};
use serde_json::json;

use super::connection::{browser_link, dashboard_link, row};
use crate::{
    exit::Exit,
    options::Shared,
    output::{self, Line, Tone},
};

/// Run NATS, Neo4j and the server on this machine, until Ctrl-C
///
/// The first run installs NATS and Neo4j into your cache. A service that dies is restarted.
#[derive(clap::Args)]
#[group(id = "up")]
pub struct Args {
    /// The server's port; with 0, it and the services' ports are all free ones
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
}

impl Args {
    pub fn options(&self, shared: &Shared) -> Result<Options> {
        // The server inherits this folder and environment. It would find a mistake in them only
        // after the services have started, and tell only its log.
        Configuration::load(Project::path().as_deref())?;
        Ok(Options { data: shared.data_folder()?, port: self.port })
    }
}

pub async fn run(args: Args, shared: &Shared) -> Result<Exit> {
    Stack::run(&args.options(shared)?, async |stack| {
        // Nobody reading the output is no reason to stop serving.
        let _ = greet(stack, shared);
        std::future::pending::<()>().await;
    })
    .await?;
    Ok(Exit::Success)
}

fn greet(Stack { folder, admin, .. }: &Stack, shared: &Shared) -> Result<()> {
    let (url, has_graph) = (&admin.url, !admin.neo4j_url.is_empty());
    if shared.json {
        let data = folder.to_string_lossy();
        return output::json_line(&json!({"url": url, "data": data, "graph": has_graph}));
    }
    Line::new(Tone::Good, "MWA is up").plain(format!(" at {url}")).print()?;
    // Anything but a terminal may be a log, where no secret belongs.
    if std::io::stdout().is_terminal() {
        row("Dashboard", &dashboard_link(admin))?;
    }
    if has_graph {
        row("Neo4j Browser", &browser_link(admin))?;
    }
    row("Data and logs", &folder.to_string_lossy())?;
    if shared.data.is_some() {
        output::line("Give other commands the same --data, or set MWA_DATA.")?;
    }
    output::line(
        "`mwa connection` prints the dashboard link and the secrets. Ctrl-C stops everything.",
    )
}

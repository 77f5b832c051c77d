//! `mwa rotate`: new secrets for `mwa up`.

use anyhow::Result;
use clap::ValueEnum;
use mwa_protocol::Problem;
use mwa_stack::{Holder, Rotated};
use serde::Serialize;
use serde_json::json;

use crate::{
    exit::Exit,
    options::Shared,
    output::{self, Line, Tone},
};

/// Replace the tokens and passwords that `mwa up` generated
///
/// A running `mwa up` restarts its services on the same ports, which ends every connection. Issued
/// tokens go on working; `mwa token rotate` replaces those.
#[derive(clap::Args)]
pub struct Args {
    /// Whose secrets to replace [default: all]
    whose: Vec<Whose>,
}

#[derive(Clone, Copy, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Whose {
    /// The token and the NATS password in admin.json
    Admin,
    /// The token and the NATS password in connection.json
    Agents,
    /// Neo4j's password
    Neo4j,
}

pub async fn run(Args { whose }: Args, shared: &Shared) -> Result<Exit> {
    // Somebody who names a server must not be told that its secrets have changed.
    let names_a_server = std::env::var_os("MWA_URL").is_some_and(|url| !url.is_empty());
    if shared.url.is_some() || names_a_server && shared.data.is_none() {
        let detail = "`mwa rotate` works on the data folder of a local `mwa up`, not on a URL; \
                      name the folder with --data. For `mwa serve`, see MWA_OLD_TOKEN in its help";
        return Err(Problem::invalid(detail).into());
    }
    let whose = if whose.is_empty() { Whose::value_variants() } else { &whose };
    let holder = |whose: &Whose| match whose {
        Whose::Admin => Holder::Admin,
        Whose::Agents => Holder::Agents,
        Whose::Neo4j => Holder::Neo4j,
    };
    let holders: Vec<_> = whose.iter().map(holder).collect();
    let in_use = mwa_stack::rotate(&shared.data_folder()?, &holders).await? == Rotated::Now;
    let told = match in_use {
        true => "The old secrets no longer work. `mwa connection` prints the new ones.",
        false => "The new secrets take effect at the next start.",
    };
    let answer = json!({"rotated": whose, "in_use": in_use});
    output::either(shared.json, &answer, [Line::new(Tone::Plain, told)])?;
    Ok(Exit::Success)
}

//! `mwa claim`: leases on nodes and skills.

mod check;

use anyhow::Result;
use mwa_protocol::{Acquire, Acquired, AgentName, GetClaims, NodeName, Release, Renew, Revision};

use crate::{
    exit::Exit,
    input::{self, Author},
    narration,
    options::Shared,
    output::{self, Line, Tone},
};

/// Take, renew, release, list or check claims on nodes and skills
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Claim a node, so that nobody else can write it; exit 3 if it is taken
    Take {
        #[arg(required_unless_present = "skill")]
        node: Option<NodeName>,
        /// Claim a skill instead
        #[arg(long, conflicts_with = "node")]
        skill: Option<String>,
        #[command(flatten)]
        author: Author,
        #[command(flatten)]
        term: Term,
    },
    /// Make a claim last longer
    Renew {
        token: Revision,
        #[command(flatten)]
        author: Author,
        #[command(flatten)]
        term: Term,
    },
    /// Give a claim up; `user` may release anybody's
    Release {
        token: Revision,
        #[command(flatten)]
        author: Author,
    },
    /// List the claims in force
    List {
        /// Only the claim on this node
        node: Option<NodeName>,
        /// Only this agent's
        #[arg(long, short, value_name = "NAME")]
        agent: Option<AgentName>,
    },
    Check(check::Args),
}

#[derive(clap::Args)]
struct Term {
    /// How long from now the claim lasts, such as 10m [default: 30s]
    #[arg(long = "ttl", value_name = "SPAN", value_parser = input::milliseconds)]
    ttl_ms: Option<u64>,
}

pub async fn run(args: Args, shared: &Shared) -> Result<Exit> {
    match args.command {
        Command::Take { node, skill, author: Author { agent }, term: Term { ttl_ms } } => {
            let request = Acquire { agent, node, skill, ttl_ms, id: None };
            show(&shared.world().await?.call(request).await?, shared)
        }
        Command::Renew { token, author: Author { agent }, term: Term { ttl_ms } } => {
            show(&shared.world().await?.call(Renew { agent, token, ttl_ms }).await?, shared)
        }
        Command::Release { token, author: Author { agent } } => {
            let answer = shared.world().await?.call(Release { agent, token }).await?;
            let outcome = if answer.changed { "was released" } else { "is not in force" };
            let line = Line::new(Tone::Plain, format!("Claim {token} {outcome}."));
            output::either(shared.json, &answer, [line])?;
            Ok(Exit::Success)
        }
        Command::List { node, agent } => {
            list(GetClaims { node, agent, ..GetClaims::default() }, shared).await
        }
        Command::Check(args) => Ok(check::run(args, shared).await),
    }
}

fn show(answer: &Acquired, shared: &Shared) -> Result<Exit> {
    let Acquired { granted, claim } = answer;
    let (tone, outcome, exit) = match granted {
        true => (Tone::Good, "granted", Exit::Success),
        false => (Tone::Bad, "refused", Exit::Refused),
    };
    let (what, end) = (narration::claimed(claim), narration::time(claim.expires_at));
    let holding = format!(": {} holds {what} until {end}, with token {}", claim.agent, claim.token);
    output::either(shared.json, answer, [Line::new(tone, outcome).plain(holding)])?;
    Ok(exit)
}

async fn list(request: GetClaims, shared: &Shared) -> Result<Exit> {
    let answer = shared.world().await?.all(request).await?;
    if shared.json {
        output::json(&answer)?;
    } else if answer.claims.is_empty() {
        output::line("No claim is in force.")?;
    } else {
        let rows = answer.claims.iter().map(|claim| {
            let (what, end) = (narration::claimed(claim), narration::time(claim.expires_at));
            [claim.token.to_string(), what, claim.agent.to_string(), end]
        });
        output::table(["TOKEN", "ON", "HOLDER", "UNTIL"], rows)?;
    }
    Ok(Exit::Success)
}

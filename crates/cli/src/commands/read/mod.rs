//! `mwa read`: the facts of a world, of a family or of one node.

mod told;

use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;
use mwa_client::World;
use mwa_map::HarnessMap;
use mwa_protocol::{
    AgentName, Fact, GetFact, GetMap, GetWorld, NodeName, Reading, Revision, Time, Waiting,
    WorldView,
};

use crate::{
    exit::Exit,
    input, narration,
    options::Shared,
    output::{self, Line, Tone, count},
};

/// Root causes come first, and the rest mostly wait on them.
const WAITING_SHOWN: usize = 20;

/// Show the standing facts: all, a family's, or one node's
#[derive(clap::Args)]
pub struct Args {
    /// A node, or a family by its bare name
    node: Option<NodeName>,
    /// What was known at this revision
    #[arg(long, value_name = "REVISION")]
    at: Option<Revision>,
    /// What was true at this time, such as 2026-03-01T09:00:00Z
    #[arg(long, value_name = "TIME")]
    valid_at: Option<Time>,
    /// First wait for the world to settle, for a minute or as in --wait=10s; exit 4 if it does not
    #[arg(long, value_name = "SPAN", value_parser = input::milliseconds, conflicts_with = "at")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1m")]
    wait: Option<u64>,
    /// Print only the node's value, for scripts: text without quotes, anything else as JSON
    ///
    /// Control codes in text are spelt out. With --json the value is exact.
    #[arg(long, requires = "node")]
    value: bool,
    /// What this agent had been told, beside what really held
    #[arg(long = "as", value_name = "AGENT", conflicts_with_all = ["valid_at", "wait", "value"])]
    agent: Option<AgentName>,
}

pub async fn run(args: Args, shared: &Shared) -> Result<Exit> {
    let world = shared.world().await?;
    if let Some(agent) = args.agent {
        told::show(&world, agent, args.node, args.at, shared.json).await?;
        return Ok(Exit::Success);
    }
    let unsettled = match args.wait {
        Some(wait_ms) => Some(settle(&world, wait_ms).await?).filter(|view| !view.settled),
        None => None,
    };
    let exit = if unsettled.is_some() { Exit::Pending } else { Exit::Success };
    let Args { at, valid_at, .. } = args;
    let family = match args.node {
        Some(node) if args.value || !is_family(&world, &node, at).await? => {
            let reading = world.call(GetFact { node, at, valid_at }).await?;
            show_one(&reading, args.value, shared.json)?;
            if let Some(view) = unsettled {
                output::note(format!(
                    "Not settled: waiting on {}.",
                    narration::some(view.waiting.iter().map(|waiting| &waiting.node))
                ));
            } else if reading.fact.is_none() {
                return Ok(Exit::NotFound);
            }
            return Ok(exit);
        }
        family => family.map(|family| family.split().0.parse()).transpose()?,
    };
    let view = world.all(GetWorld { at, valid_at, family, ..GetWorld::default() }).await?;
    if shared.json { output::json(&view) } else { show_all(&view) }?;
    Ok(exit)
}

/// Waits until the world is settled or the time is up. A server cuts long waits short.
pub async fn settle(world: &World, wait_ms: u64) -> Result<WorldView> {
    let (start, allowed) = (Instant::now(), Duration::from_millis(wait_ms));
    loop {
        let wait_ms = Some(allowed.saturating_sub(start.elapsed()).as_millis().try_into()?);
        let view = world.call(GetWorld { wait_ms, limit: Some(1), ..GetWorld::default() }).await?;
        if view.settled || start.elapsed() >= allowed {
            return Ok(view);
        }
    }
}

/// A name that the map lacks may be a node that it once had, so the server is left to judge it.
async fn is_family(world: &World, name: &NodeName, at: Option<Revision>) -> Result<bool> {
    let map = HarnessMap::from_document(&world.call(GetMap { at }).await?.map)?;
    Ok(matches!(map.select(name), Ok((id, None)) if map.declaration(id).family))
}

fn state(fact: &Fact) -> String {
    let stale = fact.stale.then(|| format!("stale: {}", fact.stale_path.iter().join(" → ")));
    let marks = fact.contested.then(|| "contested".to_owned()).into_iter().chain(stale).join(", ");
    if marks.is_empty() { "fresh".to_owned() } else { marks }
}

fn show_one(reading: &Reading, only_value: bool, json: bool) -> Result<()> {
    let fact = match &reading.fact {
        Some(fact) if only_value => {
            return match fact.value.as_str() {
                Some(text) if !json => output::text(text),
                _ => output::json_line(&fact.value),
            };
        }
        _ if json && !only_value => return output::json(reading),
        Some(fact) => fact,
        None => {
            output::note(format!("{} is unset.", reading.node));
            return Ok(());
        }
    };
    output::text(format!("{} = {:#}", output::clean(&reading.node), fact.value))?;
    let until = fact.valid_to.map(|end| format!(" until {}", narration::time(end)));
    let inputs = fact.inputs.iter().map(|(node, revision)| format!("{node}={revision}"));
    let others = fact.supporters.iter().filter(|supporter| **supporter != fact.agent);
    let rows = [
        ("state", state(fact)),
        ("revision", fact.revision.to_string()),
        ("by", format!("{}, with confidence {}", fact.agent, fact.confidence)),
        ("backed by", narration::some(others)),
        ("reason", fact.reason.clone().unwrap_or_default()),
        ("based on", narration::some(inputs)),
        (
            "valid",
            format!("from {}{}", narration::time(fact.valid_from), until.unwrap_or_default()),
        ),
    ];
    output::fields(rows)
}

pub fn show_all(view: &WorldView) -> Result<()> {
    if !view.facts.is_empty() {
        let rows = view.facts.iter().map(|(node, fact)| {
            let (value, revision) = (narration::value(&fact.value), fact.revision.to_string());
            [node.to_string(), value, fact.agent.to_string(), revision, state(fact)]
        });
        output::table(["NODE", "VALUE", "BY", "REV", "STATE"], rows)?;
        output::line("")?;
    }
    let facts = count(view.facts.len(), "fact");
    let (tone, state) =
        if view.settled { (Tone::Good, "settled") } else { (Tone::Warning, "not settled") };
    Line::new(Tone::Plain, format!("{facts} at revision {}; ", view.revision))
        .then(tone, state)
        .print()?;
    show_waiting(&view.waiting)
}

pub fn show_waiting(waiting: &[Waiting]) -> Result<()> {
    for Waiting { node, detail, .. } in waiting.iter().take(WAITING_SHOWN) {
        Line::new(Tone::Strong, format!("  {node}")).plain(format!(": {detail}")).print()?;
    }
    match waiting.len().saturating_sub(WAITING_SHOWN) {
        0 => Ok(()),
        more => output::line(format!("  and {more} more; `mwa read --json` lists them")),
    }
}

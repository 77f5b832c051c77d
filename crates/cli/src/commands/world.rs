//! `mwa world`: creates, lists, changes and deletes worlds.

use std::path::{Path, PathBuf};

use anyhow::Result;
use mwa_client::World;
use mwa_protocol::{ApplyMap, Create, Created, GetSummary, MapChange, Problem, Value, WorldName};

use serde_json::json;

use crate::{
    exit::Exit,
    input, narration,
    options::Shared,
    output::{self, Line, Tone, count},
};

const VIOLATIONS_SHOWN: usize = 20;

/// Create, list, change or delete worlds
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a world from a map. The same map again changes nothing
    ///
    /// Without NAME, the world is named by --world, MWA_WORLD or mwa.toml, or else by the map's
    /// domain.
    Create {
        /// The world's name, and a JSON file or a shipped map's name [default: the map of mwa.toml]
        #[arg(value_name = "[NAME] MAP", num_args = 0..=2)]
        words: Vec<PathBuf>,
        /// The same as MAP
        #[arg(long)]
        map: Option<PathBuf>,
    },
    /// List the worlds on the server
    List,
    /// Change the map of a live world, after showing what that would do
    ///
    /// It asks first if facts would be closed.
    Apply {
        /// A JSON file or a shipped map's name [default: the map of mwa.toml]
        map: Option<PathBuf>,
        /// Only show what would happen
        #[arg(long)]
        preview: bool,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Delete a world with all of its history
    Delete {
        name: WorldName,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

pub async fn run(args: Args, shared: &Shared) -> Result<Exit> {
    match args.command {
        Command::Create { mut words, map } => {
            let map = map.or_else(|| words.pop());
            let name = match &words[..] {
                [] => shared.world.clone(),
                [name] => Some(name.to_string_lossy().parse()?),
                _ => return Err(Problem::invalid("give the map once, as MAP or with --map").into()),
            };
            let (world, map) =
                world_of(map.as_deref(), &Shared { world: name, ..shared.clone() }).await?;
            let Created { created, revision } = world.call(Create { map }).await?;
            let answer = json!({"world": world.name(), "created": created, "revision": revision});
            let outcome = if created { " was created" } else { " exists already, with this map" };
            let line = Line::new(Tone::Plain, "The world ").then(Tone::Strong, world.name());
            output::either(shared.json, &answer, [line.plain(outcome).plain(".")])?;
            Ok(Exit::Success)
        }
        Command::List => list(shared).await,
        Command::Apply { map, preview, yes } => {
            let (world, map) = world_of(map.as_deref(), shared).await?;
            apply(&world, map, preview, yes, shared.json).await
        }
        Command::Delete { name, yes } => delete(&shared.client()?.world(name), yes, shared).await,
    }
}

async fn world_of(map: Option<&Path>, shared: &Shared) -> Result<(World, Value)> {
    let map = Value::from(input::map(map)?.document().clone());
    Ok((shared.client()?.find_world(shared.world.clone(), Some(&map)).await?, map))
}

async fn list(shared: &Shared) -> Result<Exit> {
    let worlds = shared.client()?.worlds().await?;
    if worlds.is_empty() && !shared.json {
        output::note("There is no world yet. Make one with `mwa init`.");
    }
    let lines = worlds.iter().map(|world| Line::new(Tone::Plain, world));
    output::either(shared.json, &json!({"worlds": worlds}), lines)?;
    Ok(Exit::Success)
}

async fn apply(world: &World, map: Value, preview: bool, yes: bool, json: bool) -> Result<Exit> {
    let mut change =
        world.call(ApplyMap { map: map.clone(), if_match: None, preview: true }).await?;
    if !json {
        consequences(&change).try_for_each(|line| line.print())?;
    }
    let (outcome, exit) = if !change.violations.is_empty() {
        ("Nothing changed. Retract or rewrite those facts first.".to_owned(), Exit::Refused)
    } else if preview {
        ("This was a preview; nothing changed.".to_owned(), Exit::Success)
    } else if change.closed.is_empty()
        || yes
        || output::confirm(&format!("Close {}?", count(change.closed.len(), "fact")))?
    {
        let if_match = Some(change.revision);
        change = world.call(ApplyMap { map, if_match, preview: false }).await?;
        (format!("The world has this map since revision {}.", change.revision), Exit::Success)
    } else {
        ("Nothing changed.".to_owned(), Exit::Refused)
    };
    output::either(json, &change, [Line::new(Tone::Plain, outcome)])?;
    Ok(exit)
}

fn consequences(change: &MapChange) -> impl Iterator<Item = Line> {
    let differences = change.difference.iter().map(|text| Line::new(Tone::Plain, text));
    let touched = [("Goes stale: ", &change.stale), ("Is closed: ", &change.closed)];
    let touched = touched.into_iter().filter(|(_, nodes)| !nodes.is_empty());
    let touched =
        touched.map(|(label, nodes)| Line::new(Tone::Warning, label).plain(narration::some(nodes)));
    let violations = change.violations.iter().take(VIOLATIONS_SHOWN);
    let violations = violations.map(|text| Line::new(Tone::Bad, "Violation: ").plain(text));
    let unshown = change.violations.len().saturating_sub(VIOLATIONS_SHOWN);
    let more = (unshown > 0).then(|| format!("And {unshown} more, which --json lists."));
    differences.chain(touched).chain(violations).chain(more.map(|it| Line::new(Tone::Bad, it)))
}

async fn delete(world: &World, yes: bool, shared: &Shared) -> Result<Exit> {
    let name = world.name();
    if !yes {
        let summary = world.call(GetSummary {}).await?;
        let facts = count(summary.facts + summary.texts + summary.statements, "fact");
        if !output::confirm(&format!("Delete {name}, with {facts} and all history, for good?"))? {
            return Ok(Exit::Refused);
        }
    }
    world.delete().await?;
    let line = Line::new(Tone::Plain, format!("The world {name} was deleted."));
    output::either(shared.json, &json!({"world": name, "deleted": true}), [line])?;
    Ok(Exit::Success)
}

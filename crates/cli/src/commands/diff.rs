//! `mwa diff`: how two revisions, or two worlds, differ.

use std::str::FromStr;

use anyhow::Result;
use mwa_client::Method;
use mwa_protocol::{Diff, Fact, Moment, Problem, Revision, WorldName};

use crate::{
    exit::Exit,
    narration,
    options::Shared,
    output::{self, count},
};

/// Compare two revisions or two worlds
///
/// Each side is a REVISION of this world, a WORLD as it is now, or WORLD@REVISION.
#[derive(clap::Args)]
pub struct Args {
    from: Side,
    /// [default: this world as it is now]
    to: Option<Side>,
}

#[derive(Clone, Default)]
struct Side {
    world: Option<WorldName>,
    revision: Option<Revision>,
}

impl FromStr for Side {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let (world, revision) = match text.split_once('@') {
            None if text.parse::<Revision>().is_ok() => ("", text),
            None => (text, ""),
            Some(both) => both,
        };
        let no_revision = |_| Problem::invalid(format!("{revision:?} is not a revision"));
        Ok(Self {
            world: (!world.is_empty()).then(|| world.parse()).transpose()?,
            revision: (!revision.is_empty())
                .then(|| revision.parse().map_err(no_revision))
                .transpose()?,
        })
    }
}

pub async fn run(Args { from, to }: Args, shared: &Shared) -> Result<Exit> {
    let (client, to) = (shared.client()?, to.unwrap_or_default());
    let world = client.find_world(from.world.or(shared.world.clone()), None).await?;
    let other = client.find_world(to.world.or(shared.world.clone()), None).await?;
    let page = async |from: Option<Revision>, to: Option<Revision>, cursor: Option<String>| {
        let request =
            client.route(Method::GET, &world.path("/diff")).query(&[("from", from), ("to", to)]);
        client
            .send::<Diff>(request.query(&[("with", other.name())]).query(&[("cursor", cursor)]))
            .await
    };
    let mut diff = page(from.revision, to.revision, None).await?;
    while diff.next.is_some() {
        let more = page(Some(diff.from.revision), Some(diff.to.revision), diff.next).await?;
        diff.changes.extend(more.changes);
        diff.next = more.next;
    }
    if shared.json { output::json(&diff) } else { show(&diff) }?;
    Ok(Exit::Success)
}

fn show(Diff { from, to, map, changes, .. }: &Diff) -> Result<()> {
    let title = |side: &Moment| format!("{}@{}", side.world, side.revision);
    map.iter().try_for_each(|line| output::line(format!("Map: {line}")))?;
    if changes.is_empty() {
        return output::line(format!("{} and {} have the same facts.", title(from), title(to)));
    }
    let cell = |fact: &Option<Fact>| match fact {
        None => "unset".to_owned(),
        Some(fact) => {
            let marks = [(fact.stale, ", stale"), (fact.contested, ", contested")];
            let marks: String =
                marks.iter().filter(|(applies, _)| *applies).map(|(_, mark)| *mark).collect();
            format!("{} ({}{marks})", narration::value(&fact.value), fact.agent)
        }
    };
    let rows = changes
        .iter()
        .map(|change| [change.node.to_string(), cell(&change.before), cell(&change.after)]);
    output::table(["NODE".to_owned(), title(from), title(to)], rows)?;
    output::line("")?;
    output::line(format!("{}.", count(changes.len(), "difference")))
}

//! Turns links into the statements that create and close their relationships.

use std::{collections::BTreeMap, iter::once};

use mwa_protocol::{Link, fold_name};
use neo4rs::{BoltType, Query};

use crate::database::{cypher, with_rows};
use crate::property::{Properties, Property, record};
use crate::vertex::Vertex;

/// The lists that `assertions.cypher` and `nodes.cypher` take.
const WINDOW_COLUMNS: [&str; 4] = ["valid_from", "asserted_at", "valid_to", "ended_at"];

/// Takes the links that a statement can create itself, which saves looking up where each begins.
/// For those, `place_of` gives that vertex's place among the ones that the statement has in hand.
pub(crate) fn take_placed(
    new: &mut BTreeMap<Link, Vec<Properties>>,
    place_of: impl Fn(&Link) -> Option<usize>,
) -> BoltType {
    let mut ends = BTreeMap::<_, Vec<BoltType>>::new();
    new.retain(|link, windows| {
        let Some(place) = place_of(link) else { return true };
        let row = |window: &Properties| {
            let place = BoltType::from(&Property::from(place));
            once(place)
                .chain(WINDOW_COLUMNS.map(|key| window.get(key).into()))
                .collect::<BoltType>()
        };
        ends.entry(Relationship::of(link).to).or_default().extend(windows.iter().map(row));
        false
    });
    ends.into_iter().map(ending_at).collect()
}

/// Each link comes with its windows. Closing comes first, since it finds a relationship by its
/// being open.
pub(crate) fn statements(
    closed: Vec<(Link, Properties)>,
    new: BTreeMap<Link, Vec<Properties>>,
) -> impl Iterator<Item = Option<Query>> {
    let (mut closing, mut creating) = (Grouped::default(), Grouped::default());
    for (link, window) in closed {
        let relationship = Relationship::of(&link);
        if let Some(close) = relationship.close {
            closing.add(close, &relationship, window);
        }
    }
    for (link, windows) in new {
        let relationship = Relationship::of(&link);
        for window in relationship.close.map_or_else(|| vec![Properties::default()], |_| windows) {
            creating.add(relationship.create, &relationship, window);
        }
    }
    closing.statements().chain(creating.statements())
}

/// By statement, and then by where they end. Many end at one family or input, which is then looked
/// up once.
#[derive(Default)]
struct Grouped(BTreeMap<&'static str, BTreeMap<Vertex, Vec<BoltType>>>);

impl Grouped {
    fn add(
        &mut self,
        statement: &'static str,
        relationship: &Relationship,
        mut window: Properties,
    ) {
        window.extend(&relationship.properties);
        let link =
            record([("from", relationship.from.key().into()), ("properties", window.into())]);
        self.0.entry(statement).or_default().entry(relationship.to.clone()).or_default().push(link);
    }

    fn statements(self) -> impl Iterator<Item = Option<Query>> {
        self.0
            .into_iter()
            .map(|(statement, rows)| with_rows(statement, rows.into_iter().map(ending_at)))
    }
}

fn ending_at((to, links): (Vertex, Vec<BoltType>)) -> BoltType {
    record([("to", to.key().into()), ("links", links.into())])
}

/// How a link is stored.
struct Relationship {
    from: Vertex,
    to: Vertex,
    /// Besides its window.
    properties: Properties,
    create: &'static str,
    /// Only one that can be closed has a window.
    close: Option<&'static str>,
}

/// The statements that create and close one kind of relationship.
macro_rules! windowed {
    ($name:literal) => {
        (cypher!("project/", $name), Some(cypher!("project/close_", $name)))
    };
}

impl Relationship {
    fn of(link: &Link) -> Self {
        use Vertex::{Agent, Conflict, Entity, Episode, Fact, Node};
        let (from, to, (create, close)) = match link.clone() {
            Link::Supports { episode, fact } => {
                let fact = Vertex::fact(&episode.node, fact);
                (Episode(episode), fact, (cypher!("project/supports"), None))
            }
            Link::Retracted { episode, fact } => {
                (Episode(episode), Fact(fact), (cypher!("project/retracted"), None))
            }
            Link::RivalIn { episode, conflict } => {
                (Episode(episode), Conflict(conflict), (cypher!("project/rival_in"), None))
            }
            Link::DerivedFrom { fact, input } => {
                (Fact(fact), Fact(input), windowed!("derived_from"))
            }
            Link::Gathers { fact, family, .. } => (Fact(fact), Node(family), windowed!("gathers")),
            Link::Affects { parent, child } => (Node(parent), Node(child), windowed!("affects")),
            Link::MemberOf { member, family } => {
                (Node(member), Node(family), windowed!("member_of"))
            }
            Link::InGroup { member, group } => (Node(member), Node(group), windowed!("in_group")),
            Link::Informs { input, reader } => (Node(input), Node(reader), windowed!("informs")),
            Link::WatchesEntity { agent, entity, .. } => {
                (Agent(agent), Entity(fold_name(&entity)), windowed!("watches_entity"))
            }
            Link::Watches { agent, node } => (Agent(agent), Node(node), windowed!("watches")),
            Link::Produces { agent, node } => (Agent(agent), Node(node), windowed!("produces")),
        };
        let properties = match link {
            Link::Gathers { revision, .. } => Properties::default().with("revision", *revision),
            Link::WatchesEntity { entity, hops, .. } => {
                Properties::default().with("entity", entity.as_str()).with("hops", *hops)
            }
            _ => Properties::default(),
        };
        Self { from, to, properties, create, close }
    }
}

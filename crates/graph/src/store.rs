//! Writes what a batch changed in the model, with one statement for each kind of change.

use std::collections::BTreeMap;

use mwa_protocol::Time;
use mwa_protocol::event::FactRef;
use neo4rs::{BoltType, Query};

use crate::database::{cypher, with_rows};
use crate::model::{Link, Model, Relation, State, Vertex};
use crate::property::{Property, record};

/// In the order in which they must run.
pub(crate) fn statements(model: &Model) -> Vec<Query> {
    let mut steps: BTreeMap<(u8, &str), Vec<BoltType>> = BTreeMap::new();
    for (vertex, element) in &model.vertices {
        let step = match (vertex, element.state) {
            (_, State::Loaded) => continue,
            (Vertex::Episode(it), _) if is_assertion(model, it) => continue,
            (Vertex::Fact(it), _) if is_assertion(model, it) => {
                let rows = steps.entry((3, cypher!("project/assertions"))).or_default();
                rows.push(assertion(model, it));
                continue;
            }
            (Vertex::Node(_), _) => (0, cypher!("project/nodes")),
            (Vertex::Agent(_), _) => (0, cypher!("project/agents")),
            (Vertex::Conflict(_), _) => (0, cypher!("project/conflicts")),
            (Vertex::Episode(_), State::Changed) => (0, cypher!("project/episode_changes")),
            (Vertex::Fact(_), State::Changed) => (0, cypher!("project/fact_changes")),
            (Vertex::Episode(_), State::New) => (1, cypher!("project/episodes")),
            (Vertex::Fact(_), State::New) => (2, cypher!("project/facts")),
        };
        steps.entry(step).or_default().push((&element.properties).into());
    }
    for ((from, relation), links) in &model.links {
        let Some(create) = creation(*relation) else { continue };
        if let (Vertex::Fact(it), Relation::Supersedes | Relation::DerivedFrom) = (from, relation)
            && is_assertion(model, it)
        {
            continue;
        }
        for link in links {
            let (statement, row) = match &link.stored {
                Some(_) if link.is_open() => continue,
                Some(id) => {
                    let valid_to = link.properties.get("valid_to").into();
                    let row = record([("id", id.as_str().into()), ("valid_to", valid_to)]);
                    (cypher!("project/close"), row)
                }
                None => {
                    let (from, to) = (from.key().into(), link.to.key().into());
                    let properties = (&link.properties).into();
                    (create, record([("from", from), ("to", to), ("properties", properties)]))
                }
            };
            steps.entry((4, statement)).or_default().push(row);
        }
    }
    steps.into_iter().filter_map(|((_, statement), rows)| with_rows(statement, rows)).collect()
}

/// Brings every window back to `time`, after the clock was set back.
pub(crate) fn redating(time: Time) -> Query {
    Query::from(cypher!("project/redate")).param("time", &Property::Time(time))
}

/// Whether an episode and its fact are both new, as after nearly every write. Storing them together
/// saves Neo4j looking up what it has just made.
fn is_assertion(model: &Model, it: &FactRef) -> bool {
    let is_new = |vertex| model.vertices.get(&vertex).is_some_and(|it| it.state == State::New);
    is_new(Vertex::Episode(it.clone())) && is_new(Vertex::Fact(it.clone()))
}

fn assertion(model: &Model, it: &FactRef) -> BoltType {
    let (episode, fact) = (Vertex::Episode(it.clone()), Vertex::Fact(it.clone()));
    let links = |relation| model.links.get(&(fact.clone(), relation)).into_iter().flatten();
    let input = |Link { to, properties, .. }: &Link| {
        record([("to", to.key().into()), ("properties", properties.into())])
    };
    record([
        ("episode", (&model.vertices[&episode].properties).into()),
        ("fact", (&model.vertices[&fact].properties).into()),
        ("supersedes", links(Relation::Supersedes).map(|link| link.to.key()).collect()),
        ("inputs", links(Relation::DerivedFrom).map(input).collect()),
    ])
}

fn creation(relation: Relation) -> Option<&'static str> {
    Some(match relation {
        // These are created together with their episode or fact.
        Relation::Wrote | Relation::On | Relation::Asserted | Relation::Of => return None,
        Relation::Supersedes => cypher!("project/supersedes"),
        Relation::DerivedFrom => cypher!("project/derived_from"),
        Relation::Gathers => cypher!("project/gathers"),
        Relation::Supports => cypher!("project/supports"),
        Relation::Retracted => cypher!("project/retracted"),
        Relation::RivalIn => cypher!("project/rival_in"),
        Relation::About => cypher!("project/about"),
        Relation::Affects => cypher!("project/affects"),
        Relation::MemberOf => cypher!("project/member_of"),
        Relation::Watches => cypher!("project/watches"),
        Relation::Produces => cypher!("project/produces"),
    })
}

//! Writes what a batch changed in the model, with one statement for each kind of change.

use std::collections::BTreeMap;

use neo4rs::{BoltType, Query};

use crate::database::{cypher, with_rows};
use crate::model::{Model, Relation, State, Vertex};
use crate::property::record;

/// In the order in which they must run.
pub(crate) fn statements(model: &Model) -> Vec<Query> {
    let mut steps: BTreeMap<(u8, &str), Vec<BoltType>> = BTreeMap::new();
    for (vertex, element) in &model.vertices {
        let step = match (vertex, element.state) {
            (_, State::Loaded) => continue,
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
            steps.entry((3, statement)).or_default().push(row);
        }
    }
    steps.into_iter().filter_map(|((_, statement), rows)| with_rows(statement, rows)).collect()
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

//! Fetches the part of the stored graph that folding a batch will read, each part by an index.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use mwa_protocol::event::{Body, Episode, Event, FactRef, Input, Outcome, Verdict};
use mwa_protocol::{AgentName, NodeName, Revision, Time};
use neo4rs::{BoltType, Query, Row};

use crate::Error;
use crate::database::{Transaction, cypher, with_rows};
use crate::model::{Element, LINKED_MEMBERS, Link, Model, Relation, State, Vertex};
use crate::property::{Properties, Property};

#[derive(Default)]
pub(crate) struct Needs {
    /// The map changes, which may touch every node, registration and standing fact.
    structure: bool,
    agents: BTreeSet<AgentName>,
    /// Members, which may be new, and the nodes of conflicts.
    nodes: BTreeSet<NodeName>,
    /// Each input and the revisions at which it was read. Only the graph knows which are families.
    pub(crate) inputs: BTreeMap<NodeName, BTreeSet<Revision>>,
    refreshed: BTreeSet<FactRef>,
    /// Lists that are edited, and so needed with their values.
    edited: BTreeSet<FactRef>,
    pub(crate) winners: BTreeSet<FactRef>,
    conflicts: BTreeSet<Revision>,
    /// Spans of a node's past that a fact takes over.
    pub(crate) cuts: BTreeSet<(NodeName, Time, Time)>,
}

impl Needs {
    pub(crate) fn note(&mut self, event: &Event) {
        match &event.body {
            Body::MapChanged { voided, .. } => {
                self.structure = true;
                self.conflicts.extend(voided);
            }
            Body::Registered { agent, watches, produces, .. } => {
                self.agents.insert(agent.clone());
                watches.iter().chain(produces).for_each(|node| self.note_node(node));
            }
            Body::Written(written) => {
                self.conflicts.extend(&written.effects.voided);
                written.episodes.iter().for_each(|episode| self.note_episode(episode, event.time));
            }
            Body::Judged(verdict) => self.note_verdict(verdict, event.time),
            Body::Rested { node, fact, inputs } => {
                self.note_inputs(inputs);
                self.refreshed.insert(FactRef { node: node.clone(), revision: *fact });
            }
            _ => {}
        }
    }

    fn note_node(&mut self, node: &NodeName) {
        if node.split().1.is_some() {
            self.nodes.insert(node.clone());
        }
    }

    pub(crate) fn note_inputs(&mut self, inputs: &[Input]) {
        for input in inputs {
            self.inputs.entry(input.node.clone()).or_default().insert(input.revision);
        }
    }

    fn note_episode(&mut self, episode: &Episode, time: Time) {
        let node = &episode.node;
        self.note_node(node);
        self.note_inputs(&episode.inputs);
        let valid_from = episode.valid_from.unwrap_or(time);
        match episode.outcome {
            Outcome::Applied { replaces: Revision::UNSET, .. } => {
                self.note_cut(node, valid_from, time);
            }
            Outcome::Applied { replaces, .. } if episode.whole_value().is_none() => {
                self.edited.insert(FactRef { node: node.clone(), revision: replaces });
            }
            Outcome::Backdated { valid_to } => self.note_cut(node, valid_from, valid_to),
            Outcome::Agreed { fact, refreshes: true } => {
                self.refreshed.insert(FactRef { node: node.clone(), revision: fact });
            }
            Outcome::Contested { conflict, .. } => {
                self.conflicts.insert(conflict);
                self.nodes.insert(node.clone());
            }
            _ => {}
        }
    }

    fn note_verdict(&mut self, verdict: &Verdict, time: Time) {
        self.conflicts.insert(verdict.conflict);
        self.nodes.insert(verdict.node.clone());
        self.conflicts.extend(&verdict.effects.voided);
        if let Some(inputs) = &verdict.inputs {
            self.note_inputs(inputs);
            self.refreshed.extend(verdict.winner.clone());
        }
        if let Some(assertion) = &verdict.asserts {
            self.winners.extend(verdict.winner.clone());
            if assertion.replaces == Revision::UNSET {
                self.note_cut(&verdict.node, assertion.valid_from, time);
            }
        }
    }

    fn note_cut(&mut self, node: &NodeName, after: Time, until: Time) {
        if after < until {
            self.cuts.insert((node.clone(), after, until));
        }
    }
}

/// `stored` is the last revision in the graph; what is newer comes from the batch itself.
pub(crate) async fn load(
    transaction: &mut Transaction<'_>,
    stored: Revision,
    events: &[Event],
) -> Result<Model, Error> {
    let mut needs = Needs::default();
    events.iter().for_each(|event| needs.note(event));
    let mut loader = Loader { transaction, model: Model::default(), stored };
    if stored != Revision::UNSET {
        loader.conflicts(&mut needs).await?;
        loader.structure(&needs).await?;
        loader.facts(&needs).await?;
    }
    Ok(loader.model)
}

struct Loader<'a, 'b> {
    transaction: &'a mut Transaction<'b>,
    model: Model,
    stored: Revision,
}

impl Loader<'_, '_> {
    /// Comes first, because a winner's inputs are known only from its episode.
    async fn conflicts(&mut self, needs: &mut Needs) -> Result<(), Error> {
        let ids = needs.conflicts.range(..=self.stored).map(|id| id.0.cast_signed());
        self.links(with_rows(cypher!("read/conflicts"), ids)).await?;
        self.vertices(with_rows(cypher!("read/episodes"), self.keys(&needs.winners))).await?;
        for element in self.model.vertices.values() {
            needs.note_inputs(&element.properties.json::<Vec<Input>>("inputs").unwrap_or_default());
        }
        Ok(())
    }

    async fn structure(&mut self, needs: &Needs) -> Result<(), Error> {
        if needs.structure {
            self.vertices(Some(cypher!("read/all_nodes").into())).await?;
            return self.links(Some(cypher!("read/structure").into())).await;
        }
        let bare_inputs = needs.inputs.keys().filter(|input| input.split().1.is_none());
        let names = needs.nodes.iter().chain(bare_inputs);
        let bases: BTreeSet<_> = names.map(|name| name.split().0).collect();
        self.vertices(with_rows(cypher!("read/families"), bases)).await?;
        let nodes = needs.nodes.iter().map(NodeName::as_str);
        self.vertices(with_rows(cypher!("read/nodes"), nodes)).await?;
        let gathered =
            needs.inputs.keys().filter(|input| self.model.families.contains_key(input.as_str()));
        let prefixes = gathered.map(|base| format!("{base}["));
        let query = with_rows(cypher!("read/members"), prefixes);
        // The family's own node has the prefix too, and one more shows that there are too many.
        self.vertices(query.map(|query| query.param("limit", LINKED_MEMBERS as i64 + 2))).await?;
        let agents = needs.agents.iter().map(AgentName::as_str);
        self.links(with_rows(cypher!("read/registrations"), agents)).await
    }

    async fn facts(&mut self, needs: &Needs) -> Result<(), Error> {
        // A fact that stands now may be closed and then cut within this batch.
        let mut wanted: BTreeSet<_> = needs.cuts.iter().map(|cut| (&cut.0, self.stored)).collect();
        let mut read = BTreeSet::new();
        for (input, revisions) in &needs.inputs {
            let set = revisions.range(Revision(1)..);
            read.extend(set.map(|&revision| FactRef { node: input.clone(), revision }));
            let revisions = revisions.iter().map(|&at| at.min(self.stored)).dedup();
            let members = self.model.linked_members(input.as_str());
            wanted.extend(members.into_iter().cartesian_product(revisions));
        }
        let on = |node: &NodeName| Properties::default().with("node", node);
        let wanted = wanted.into_iter().map(|(node, at)| on(node).with("at", at));
        self.vertices(with_rows(cypher!("read/facts_at"), wanted)).await?;
        self.vertices(with_rows(cypher!("read/facts"), self.keys(&read))).await?;
        self.vertices(with_rows(cypher!("read/values"), self.keys(&needs.edited))).await?;
        let cuts = needs.cuts.iter();
        let spans = cuts.map(|cut| on(&cut.0).with("after", cut.1).with("until", cut.2));
        self.vertices(with_rows(cypher!("read/windows"), spans)).await?;
        let mut refreshed = needs.refreshed.clone();
        if needs.structure {
            refreshed.extend(self.model.standing());
        }
        self.links(with_rows(cypher!("read/inputs"), self.keys(&refreshed))).await
    }

    fn keys(&self, facts: &BTreeSet<FactRef>) -> Vec<Properties> {
        let stored = facts.iter().filter(|fact| fact.revision <= self.stored);
        stored.map(|fact| Vertex::Fact(fact.clone()).key()).collect()
    }

    async fn vertices(&mut self, query: Option<Query>) -> Result<(), Error> {
        let Some(query) = query else { return Ok(()) };
        let read = |row: Row| keep(&mut self.model, &column(&row, "vertex")?).map(drop);
        self.transaction.each(query, read).await
    }

    async fn links(&mut self, query: Option<Query>) -> Result<(), Error> {
        let Some(query) = query else { return Ok(()) };
        let read = |row: Row| {
            let (from, to) = (column(&row, "from")?, column(&row, "to")?);
            let relation = serde_json::from_value(row.get::<String>("relation")?.into());
            let relation = relation.map_err(|error| Error::Damaged(error.to_string()))?;
            // Other statements give only the keys of the ends, which must not pass for all of them.
            let (from, to) = match relation {
                Relation::RivalIn => (keep(&mut self.model, &from)?, keep(&mut self.model, &to)?),
                _ => (identify(&from)?, identify(&to)?),
            };
            let (properties, stored) = (column(&row, "properties")?, Some(row.get("id")?));
            self.model.add(&from, relation, Link { to, properties, stored });
            Ok(())
        };
        self.transaction.each(query, read).await
    }
}

pub(crate) fn column(row: &Row, name: &str) -> Result<Properties, Error> {
    Ok(row.get::<BoltType>(name)?.into())
}

fn identify(row: &Properties) -> Result<Vertex, Error> {
    Vertex::identify(row).ok_or_else(|| Error::Damaged("a graph node has lost its key".into()))
}

/// Adds what a statement returned to what is known of a vertex.
fn keep(model: &mut Model, row: &Properties) -> Result<Vertex, Error> {
    let vertex = identify(row)?;
    if let (Vertex::Node(name), Some(base)) = (&vertex, row.text("base")) {
        model.families.insert(base.to_owned(), name.clone());
    }
    let unknown = || Element { state: State::Loaded, properties: Properties::default() };
    let known = &mut model.vertices.entry(vertex.clone()).or_insert_with(unknown).properties;
    for (key, property) in row.iter().filter(|it| it.0 != "label" && *it.1 != Property::Null) {
        known.set(key, property.clone());
    }
    Ok(vertex)
}

//! A world's graph in memory, or the part of it that one batch touches.
//!
//! Neo4j's nodes are called vertices here and its relationships links, since a node is something
//! else in MWA.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use itertools::Itertools;
use mwa_protocol::{AgentName, NodeName, Revision, Time, event::FactRef};
use serde::{Deserialize, Serialize};

use crate::property::Properties;

/// A fact that reads a family with more members than this is linked to the family alone. Otherwise
/// a summary of a thousand files would add a thousand relationships each time it is redone.
pub(crate) const LINKED_MEMBERS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Vertex {
    Node(NodeName),
    Agent(AgentName),
    Episode(FactRef),
    Fact(FactRef),
    Conflict(Revision),
}

impl Vertex {
    pub(crate) fn fact(node: &NodeName, revision: Revision) -> Self {
        Self::Fact(FactRef { node: node.clone(), revision })
    }

    pub(crate) fn episode(node: &NodeName, revision: Revision) -> Self {
        Self::Episode(FactRef { node: node.clone(), revision })
    }

    /// The properties that identify it within its world.
    pub(crate) fn key(&self) -> Properties {
        let key = Properties::default();
        match self {
            Self::Node(name) => key.with("name", name),
            Self::Agent(name) => key.with("name", name),
            Self::Episode(it) | Self::Fact(it) => {
                key.with("node", &it.node).with("revision", it.revision)
            }
            Self::Conflict(id) => key.with("id", *id),
        }
    }

    /// The vertex that a statement returned, as its key and `label`.
    pub(crate) fn identify(row: &Properties) -> Option<Self> {
        let node = |key| NodeName::new(row.text(key)?).ok();
        Some(match row.text("label")? {
            "Node" => Self::Node(node("name")?),
            "Agent" => Self::Agent(AgentName::new(row.text("name")?).ok()?),
            "Episode" => Self::episode(&node("node")?, row.revision("revision")?),
            "Fact" => Self::fact(&node("node")?, row.revision("revision")?),
            "Conflict" => Self::Conflict(row.revision("id")?),
            _ => return None,
        })
    }
}

impl fmt::Display for Vertex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => write!(f, "node {name:?}"),
            Self::Agent(name) => write!(f, "agent {name}"),
            Self::Episode(it) => write!(f, "episode {} on {:?}", it.revision, it.node),
            Self::Fact(it) => write!(f, "fact {} on {:?}", it.revision, it.node),
            Self::Conflict(id) => write!(f, "conflict {id}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Relation {
    Wrote,
    On,
    Asserted,
    Of,
    Supersedes,
    DerivedFrom,
    Gathers,
    Supports,
    Retracted,
    RivalIn,
    About,
    Affects,
    MemberOf,
    Watches,
    Produces,
}

/// What has to be stored of a vertex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Loaded,
    /// It exists already, and the model may have only some of its properties.
    Changed,
    New,
}

#[derive(Debug)]
pub(crate) struct Element {
    pub(crate) state: State,
    pub(crate) properties: Properties,
}

#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) to: Vertex,
    pub(crate) properties: Properties,
    /// Its element id, if it was loaded. Of windowed links only open ones are.
    pub(crate) stored: Option<String>,
}

impl Link {
    pub(crate) fn is_open(&self) -> bool {
        self.properties.time("valid_to").is_none()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Model {
    pub(crate) vertices: BTreeMap<Vertex, Element>,
    pub(crate) links: BTreeMap<(Vertex, Relation), Vec<Link>>,
    /// The declared name of each family, by its bare name.
    pub(crate) families: BTreeMap<String, NodeName>,
    /// The episodes that are `RIVAL_IN` each conflict.
    pub(crate) rivals: BTreeMap<Revision, BTreeSet<Vertex>>,
}

impl Model {
    pub(crate) fn get(&self, vertex: &Vertex) -> Option<&Properties> {
        self.vertices.get(vertex).map(|element| &element.properties)
    }

    /// The vertex, to be created unless the model has it.
    pub(crate) fn create(&mut self, vertex: &Vertex) -> &mut Properties {
        self.element(vertex, State::New)
    }

    /// The vertex, which exists whether the model has it or not.
    pub(crate) fn change(&mut self, vertex: &Vertex) -> &mut Properties {
        self.element(vertex, State::Changed)
    }

    fn element(&mut self, vertex: &Vertex, state: State) -> &mut Properties {
        let fresh = || Element { state, properties: vertex.key() };
        let element = self.vertices.entry(vertex.clone()).or_insert_with(fresh);
        if element.state == State::Loaded {
            element.state = State::Changed;
        }
        &mut element.properties
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = (&NodeName, &Properties)> {
        // Nodes sort before all other vertices.
        self.vertices.iter().map_while(|(vertex, element)| match vertex {
            Vertex::Node(name) => Some((name, &element.properties)),
            _ => None,
        })
    }

    pub(crate) fn standing(&self) -> impl Iterator<Item = FactRef> {
        self.nodes().filter_map(|(node, properties)| {
            Some(FactRef { node: node.clone(), revision: properties.revision("revision")? })
        })
    }

    /// A family's own node and all members that it ever had, or none if they are too many.
    pub(crate) fn linked_members(&self, base: &str) -> Vec<&NodeName> {
        let Ok(prefix) = NodeName::new(&format!("{base}[")) else { return Vec::new() };
        let from_prefix = self.vertices.range(Vertex::Node(prefix.clone())..);
        let members = from_prefix.map_while(|(vertex, _)| match vertex {
            Vertex::Node(name) if name.as_str().starts_with(prefix.as_str()) => Some(name),
            _ => None,
        });
        let members = members.take(LINKED_MEMBERS + 2).collect_vec();
        if members.len() > LINKED_MEMBERS + 1 { Vec::new() } else { members }
    }

    /// The facts on a node that the model has, by revision.
    pub(crate) fn facts_on(
        &self,
        node: &NodeName,
    ) -> impl DoubleEndedIterator<Item = (&Vertex, &Properties)> + use<'_> {
        let span = Vertex::fact(node, Revision::UNSET)..=Vertex::fact(node, Revision(u64::MAX));
        self.vertices.range(span).map(|(vertex, element)| (vertex, &element.properties))
    }

    /// Adds a link that holds for good.
    pub(crate) fn link(&mut self, from: &Vertex, relation: Relation, to: &Vertex) {
        let link = Link { to: to.clone(), properties: Properties::default(), stored: None };
        self.add(from, relation, link);
    }

    pub(crate) fn add(&mut self, from: &Vertex, relation: Relation, link: Link) {
        if let (Relation::RivalIn, Vertex::Conflict(id)) = (relation, &link.to) {
            self.rivals.entry(*id).or_default().insert(from.clone());
        }
        let links = self.links.entry((from.clone(), relation));
        links.or_insert_with(|| Vec::with_capacity(1)).push(link);
    }

    /// From `time` on, `from` is linked to `targets` and nothing else. A target may come with the
    /// revision at which it was read. Links that are still wanted keep their window.
    pub(crate) fn relink(
        &mut self,
        from: &Vertex,
        relation: Relation,
        targets: impl IntoIterator<Item = (Vertex, Option<Revision>)>,
        time: Time,
    ) {
        let mut wanted: BTreeSet<_> = targets.into_iter().collect();
        let links = self.links.get_mut(&(from.clone(), relation)).into_iter().flatten();
        for link in links.filter(|link| link.is_open()) {
            if !wanted.remove(&(link.to.clone(), link.properties.revision("revision"))) {
                link.properties.set("valid_to", time);
            }
        }
        for (to, revision) in wanted {
            let mut properties = Properties::default().with("valid_from", time);
            if let Some(revision) = revision {
                properties.set("revision", revision);
            }
            self.add(from, relation, Link { to, properties, stored: None });
        }
    }
}

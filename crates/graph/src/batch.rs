//! Turns events, and what the rules say that they changed, into statements. It reads nothing from
//! the graph, so a batch can be prepared while the one before it is being stored.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use mwa_protocol::event::{Action, Body, Episode, Event, FactRef, Outcome, Verdict};
use mwa_protocol::{
    AgentName, Change, EndCause, Link, NodeName, Revision, STATEMENTS, Statement, Time, Value,
    fold_name,
};
use neo4rs::{BoltType, Query};

use crate::database::{cypher, with_rows};
use crate::property::{Properties, Property, record};
use crate::statement::{UNTYPED, caption, relationship_type};
use crate::vertex::Vertex;
use crate::{Error, Position, links};

/// The lists that `assertions.cypher` takes.
#[rustfmt::skip]
const EPISODE_COLUMNS: [&str; 13] = [
    "revision", "confidence", "reason", "value", "name", "time", "action", "status", "removed",
    "inputs", "conflict", "rule_applied", "verdict",
];
const FACT_COLUMNS: [&str; 7] =
    ["value", "name", "valid_from", "valid_to", "asserted_at", "ended_at", "ended_by"];

/// The statements that take a graph from one position to another. The same events always give the
/// same statements.
pub struct Batch {
    pub from: Position,
    pub to: Position,
    pub(crate) statements: Vec<Query>,
}

impl Batch {
    /// `events` are those of the commits after `from`, up to `sequence`.
    pub fn new(
        from: Position,
        sequence: u64,
        events: &[Event],
        changes: &[(Revision, Vec<Change>)],
    ) -> Result<Self, Error> {
        let (mut rows, mut statements) = (Rows::default(), Vec::new());
        let (mut changes, mut revision) = (changes.iter().peekable(), from.revision);
        for event in events {
            revision = revision.next();
            if event.revision != revision {
                return Err(Error::Damaged(format!("revision {revision} is not the next event")));
            }
            rows.add_event(event);
            for change in changes.next_if(|(at, _)| *at == revision).iter().flat_map(|it| &it.1) {
                rows.add_change(event, change);
            }
            if event.sets_clock_back() {
                statements.extend(std::mem::take(&mut rows).statements());
                let redate = Query::from(cypher!("project/redate"));
                statements.push(redate.param("time", &Property::Time(event.time)));
            }
        }
        statements.extend(rows.statements());
        Ok(Self { from, to: Position { sequence, revision }, statements })
    }
}

/// What is to be stored. Whatever both begins and changes within a batch is stored once, as it ends.
#[derive(Default)]
struct Rows {
    agents: BTreeSet<AgentName>,
    /// Each with the time from which it is valid, should it be new.
    nodes: BTreeMap<NodeName, (Time, Properties)>,
    conflicts: BTreeMap<Revision, Properties>,
    new_episodes: BTreeMap<FactRef, Properties>,
    changed_episodes: BTreeMap<FactRef, Properties>,
    /// Each with the fact that it supersedes.
    new_facts: BTreeMap<FactRef, (Properties, Revision)>,
    changed_facts: BTreeMap<FactRef, Properties>,
    /// New facts that never stood.
    backdated: BTreeSet<FactRef>,
    /// Whole lists that were logged beside the items that their episodes add.
    merged: BTreeMap<FactRef, Value>,
    entities: BTreeMap<String, Properties>,
    /// Those of the new facts that are statements.
    statements: BTreeMap<FactRef, Properties>,
    /// A link that is undone and made again has several windows.
    new_links: BTreeMap<Link, Vec<Properties>>,
    closed_links: Vec<(Link, Properties)>,
}

impl Rows {
    fn add_event(&mut self, event: &Event) {
        match &event.body {
            Body::Registered { agent, .. } => _ = self.agents.insert(agent.clone()),
            Body::Written(written) => {
                self.agents.insert(written.agent.clone());
                written.episodes.iter().for_each(|it| self.add_episode(event, &written.agent, it));
                if let Some(conflict) = written.overturns {
                    self.conflict(conflict).set("overturned", event.revision);
                }
            }
            Body::Judged(verdict) => {
                let Verdict { conflict, resolution, winner, .. } = &**verdict;
                self.conflict(*conflict)
                    .set("decision", Property::variant(resolution.decision))
                    .set("rule_applied", Property::variant(resolution.rule_applied))
                    .set("verdict", resolution.reason.as_str())
                    .set("confidence", resolution.confidence)
                    .set("scoring", Property::json(&resolution.scoring))
                    .set("leader", winner.as_ref().map(|winner| winner.revision))
                    .set("judged_at", event.revision);
            }
            _ => {}
        }
    }

    fn add_episode(&mut self, event: &Event, agent: &AgentName, episode: &Episode) {
        let value = (episode.action == Action::Write).then_some(&episode.value);
        let caption =
            value.map_or_else(|| "retraction".to_owned(), |it| caption(&episode.node, it));
        let mut properties = Properties::default()
            .with("node", &episode.node)
            .with("revision", event.revision)
            .with("name", format!("#{} {caption}", event.revision))
            .with("agent", agent)
            .with("time", event.time)
            .with("action", Property::variant(episode.action))
            .with("status", Property::variant(episode.outcome.status()))
            .with("confidence", episode.confidence)
            .with("value", value)
            .with("removed", episode.removed.as_ref())
            .with("reason", episode.reason.as_deref())
            .with("inputs", Property::inputs(&episode.inputs));
        if let Some(resolution) = &episode.resolution {
            properties
                .set("rule_applied", Property::variant(resolution.rule_applied))
                .set("verdict", resolution.reason.as_str());
        }
        let key = FactRef { node: episode.node.clone(), revision: event.revision };
        match &episode.outcome {
            Outcome::Backdated { .. } => _ = self.backdated.insert(key.clone()),
            Outcome::Applied { merged: Some(list), .. } => {
                _ = self.merged.insert(key.clone(), list.clone())
            }
            _ => {}
        }
        self.new_episodes.insert(key, properties);
    }

    fn add_change(&mut self, event: &Event, change: &Change) {
        let (revision, time) = (event.revision, event.time);
        match change {
            Change::Asserted { fact, valid_from, replaces, value, .. } => {
                let value = self.merged.remove(fact).or_else(|| value.clone());
                // An episode's caption is its revision, and then that of its value.
                let logged = || Some(self.new_episodes.get(fact)?.text("name")?.split_once(' ')?.1);
                let name = value
                    .as_ref()
                    .map(|it| caption(&fact.node, it))
                    .or_else(|| logged().map(str::to_owned));
                let properties = Properties::default()
                    .with("name", name)
                    .with("value", value.as_ref())
                    .with("valid_from", *valid_from)
                    .with("asserted_at", revision);
                self.new_facts.insert(fact.clone(), (properties, *replaces));
                if fact.node.split().0 == STATEMENTS {
                    self.add_statement(fact, value.as_ref());
                }
                if !self.backdated.contains(fact) {
                    self.node(&fact.node, time).set("revision", fact.revision);
                }
            }
            Change::Ended { fact, valid_to, by } => {
                self.fact(fact)
                    .set("valid_to", *valid_to)
                    .set("ended_at", revision)
                    .set("ended_by", Property::variant(by));
                if *by != EndCause::Backdated {
                    self.node(&fact.node, time).set("revision", Property::Null);
                }
            }
            Change::Cut { fact, valid_to } => _ = self.fact(fact).set("valid_to", *valid_to),
            Change::Episode { episode, status, conflict } => {
                let properties = match self.new_episodes.get_mut(episode) {
                    Some(new) => new,
                    None => self.changed_episodes.entry(episode.clone()).or_default(),
                };
                properties.set("status", Property::variant(status)).set("conflict", *conflict);
            }
            Change::Conflict { id, node, status } => {
                let conflict = self.conflict(*id).set("status", Property::variant(status));
                if *id == revision {
                    conflict
                        .set("name", format!("conflict {id}"))
                        .set("node", node)
                        .set("time", time);
                }
            }
            Change::Node { name, kind, declared } => {
                let declared = declared.as_ref();
                self.node(name, time)
                    .set("kind", Property::variant(kind))
                    .set("valid_to", Property::Null)
                    .set("impact", declared.map(|it| it.impact.as_str()))
                    .set("strategy", declared.map(|it| it.strategy.as_str()))
                    .set("description", declared.map(|it| it.description.as_str()));
            }
            Change::NodeRemoved(name) => _ = self.node(name, time).set("valid_to", time),
            Change::RarePredicate(fact) => {
                if let Some(statement) =
                    self.statements.get_mut(fact).filter(|it| it.text("type") != Some("SAME_AS"))
                {
                    statement.set("type", UNTYPED);
                }
            }
            Change::Linked(link) => {
                if let Link::WatchesEntity { entity, .. } = link {
                    let row = self.entity(entity);
                    row.set("watched", row.text("watched").unwrap_or(entity).to_owned());
                }
                let windows = self.new_links.entry(link.clone()).or_default();
                windows.push(
                    Properties::default().with("valid_from", time).with("asserted_at", revision),
                );
            }
            Change::Unlinked(link) => {
                if !self.new_links.contains_key(link) {
                    self.closed_links.push((link.clone(), Properties::default()));
                }
                let new = self.new_links.get_mut(link).and_then(|windows| windows.last_mut());
                if let Some(window) = new.or(self.closed_links.last_mut().map(|it| &mut it.1)) {
                    window.set("valid_to", time).set("ended_at", revision);
                }
            }
        }
    }

    /// `value` is None if it is that of the fact's episode.
    fn add_statement(&mut self, fact: &FactRef, value: Option<&Value>) {
        let logged = || serde_json::from_str(self.new_episodes.get(fact)?.text("value")?).ok();
        let value = value.cloned().or_else(logged);
        // After an erasure the value may no longer be a valid statement.
        let Some(statement) = value.and_then(|value| Statement::of(&fact.node, &value)) else {
            return;
        };
        statement.entities().for_each(|name| _ = self.entity(name).set("stated", name));
        let row = Vertex::Fact(fact.clone())
            .key()
            .with("type", relationship_type(&statement))
            .with("subject_key", fold_name(&statement.subject))
            .with("object_key", statement.object.as_deref().map(fold_name))
            .with("predicate", statement.predicate.as_str())
            .with("value", statement.value.as_ref());
        self.statements.insert(fact.clone(), row);
    }

    fn entity(&mut self, name: &str) -> &mut Properties {
        self.entities
            .entry(fold_name(name))
            .or_insert_with_key(|key| Vertex::Entity(key.clone()).key())
    }

    fn node(&mut self, name: &NodeName, time: Time) -> &mut Properties {
        &mut self.nodes.entry(name.clone()).or_insert((time, Properties::default())).1
    }

    fn conflict(&mut self, id: Revision) -> &mut Properties {
        self.conflicts.entry(id).or_insert_with(|| Vertex::Conflict(id).key())
    }

    fn fact(&mut self, fact: &FactRef) -> &mut Properties {
        match self.new_facts.get_mut(fact) {
            Some((new, _)) => new,
            None => self.changed_facts.entry(fact.clone()).or_default(),
        }
    }

    /// In the order in which they must run: vertices before the relationships between them.
    fn statements(mut self) -> Vec<Query> {
        let nodes = self.node_changes();
        let changes = |changed: &BTreeMap<FactRef, Properties>| {
            changed.iter().map(|(key, changes)| keyed(key, changes)).collect_vec()
        };
        let mut statements = vec![
            with_rows(cypher!("project/agents"), self.agents.iter().map(AgentName::as_str)),
            nodes,
            with_rows(cypher!("project/conflicts"), self.conflicts.values()),
            with_rows(cypher!("project/episode_changes"), changes(&self.changed_episodes)),
            with_rows(cypher!("project/fact_changes"), changes(&self.changed_facts)),
        ];
        let restated = self.changed_facts.keys().filter(|fact| fact.node.split().0 == STATEMENTS);
        let restated = restated.map(|fact| Vertex::Fact(fact.clone()).key());
        statements.push(with_rows(cypher!("project/statement_changes"), restated));
        statements.extend(self.creations());
        statements.push(with_rows(cypher!("project/entities"), self.entities.values()));
        statements.push(with_rows(cypher!("project/statements"), self.statements.values()));
        statements.extend(links::statements(self.closed_links, self.new_links));
        statements.into_iter().flatten().collect()
    }

    fn node_changes(&mut self) -> Option<Query> {
        // A member that leaves and comes back must wait until its old link is closed.
        let closed: BTreeSet<_> = self.closed_links.iter().map(|(link, _)| link).collect();
        let names = self.nodes.keys().collect_vec();
        let families = links::take_placed(&mut self.new_links, |link| match link {
            Link::MemberOf { member, .. } if !closed.contains(link) => {
                names.binary_search(&member).ok()
            }
            _ => None,
        });
        let rows = self.nodes.iter().enumerate().map(|(place, (name, (time, changes)))| {
            let (time, place) = (&Property::Time(*time), &Property::from(place));
            vec![BoltType::from(name.as_str()), time.into(), changes.into(), place.into()]
        });
        Some(with_rows(cypher!("project/nodes"), rows)?.param("families", families))
    }

    /// New episodes and facts. Nearly every write brings both, and storing them together, node by
    /// node, saves the database from looking up what it has just made.
    fn creations(&mut self) -> [Option<Query>; 4] {
        let (mut assertions, mut facts, mut supersedes) = (Vec::new(), Vec::new(), Vec::new());
        let (agents, mut made) = (self.agents.iter().map(AgentName::as_str).collect_vec(), vec![]);
        for (node, on_node) in &self.new_facts.iter().chunk_by(|(fact, _)| &fact.node) {
            let (mut writes, mut last) = (Vec::new(), None);
            for (fact, (properties, replaces)) in on_node {
                let episode = self.new_episodes.remove(fact);
                let replaces_last = episode.is_some() && last == Some(*replaces);
                if *replaces != Revision::UNSET && !replaces_last {
                    let replaced = Properties::default().with("replaces", *replaces);
                    supersedes.push(keyed(fact, &replaced));
                }
                let Some(episode) = episode else {
                    facts.push(keyed(fact, properties));
                    continue;
                };
                last = Some(fact.revision);
                let agent = agents.partition_point(|&it| Some(it) < episode.text("agent"));
                writes.push(BoltType::from(vec![
                    (&Property::from(agent)).into(),
                    replaces_last.into(),
                    columns(&episode, &EPISODE_COLUMNS),
                    columns(properties, &FACT_COLUMNS),
                    (&Property::from(made.len())).into(),
                ]));
                made.push(fact);
            }
            assertions.push(vec![BoltType::from(node.as_str()), writes.into()]);
        }
        let inputs = links::take_placed(&mut self.new_links, |link| match link {
            Link::DerivedFrom { fact, .. } => made.binary_search(&fact).ok(),
            _ => None,
        });
        [
            with_rows(cypher!("project/episodes"), self.new_episodes.values()),
            with_rows(cypher!("project/facts"), facts),
            with_rows(cypher!("project/assertions"), assertions)
                .map(|statement| statement.param("agents", agents).param("inputs", inputs)),
            with_rows(cypher!("project/supersedes"), supersedes),
        ]
    }
}

fn keyed(key: &FactRef, properties: &Properties) -> BoltType {
    let revision = (&Property::from(key.revision)).into();
    record([("node", key.node.as_str().into()), ("revision", revision), ("set", properties.into())])
}

fn columns(properties: &Properties, keys: &[&str]) -> BoltType {
    keys.iter().map(|key| BoltType::from(properties.get(key))).collect()
}

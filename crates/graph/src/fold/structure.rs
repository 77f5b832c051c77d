//! The map and the registrations: nodes, families, agents and the edges between them.

use std::collections::BTreeSet;

use itertools::Itertools;
use mwa_map::{Declaration, HarnessMap};
use mwa_protocol::{AgentName, NodeName, Value, event::FactRef};

use super::Fold;
use crate::model::{Relation, Vertex};
use crate::property::{Properties, Property};
use crate::search;

impl Fold<'_> {
    pub(super) fn set_map(&mut self, document: &Value) {
        let map = HarnessMap::from_log(document);
        let families = map.declarations().iter().filter(|declaration| declaration.family);
        self.model.families = families.map(|it| (it.base.to_string(), it.name.clone())).collect();
        self.move_registrations(&map);
        self.drop_cut_inputs(&map);
        let open_nodes = self.model.nodes().filter(|(_, node)| node.time("valid_to").is_none());
        for (name, node) in open_nodes.map(|(name, it)| (name.clone(), it.clone())).collect_vec() {
            self.keep_or_close(&map, &name, &node);
        }
        for declaration in map.declarations() {
            self.declare(&map, declaration);
        }
    }

    fn declare(&mut self, map: &HarnessMap, declaration: &Declaration) {
        let kind = if declaration.family { "family" } else { "plain" };
        let node = self.open(&declaration.name, kind);
        describe(node, Some(declaration));
        let vertex = Vertex::Node(declaration.name.clone());
        let children = declaration.children.iter().map(|&id| map.declaration(id).name.clone());
        self.link_nodes(&vertex, Relation::Affects, children);
        self.link_nodes(&vertex, Relation::MemberOf, None);
    }

    /// Deals with a node of the old map, unless the new one declares it.
    fn keep_or_close(&mut self, map: &HarnessMap, name: &NodeName, node: &Properties) {
        let declared = map.find(name).map(|id| &map.declaration(id).name);
        if declared == Some(name) {
            return;
        }
        let vertex = Vertex::Node(name.clone());
        let standing = node.revision("revision");
        // The old name of a family that was renamed is also the name of a possible member.
        let family = declared.filter(|_| node.text("kind") == Some("member") || standing.is_some());
        self.link_nodes(&vertex, Relation::Affects, None);
        self.link_nodes(&vertex, Relation::MemberOf, family.cloned());
        if family.is_none() {
            if let Some(standing) = standing {
                self.unset(name, standing, self.time, "map_change");
            }
            self.model.change(&vertex).set("valid_to", self.time).set("base", Property::Null);
        } else if node.text("kind") != Some("member") {
            describe(self.open(name, "member"), None);
        }
    }

    /// A standing fact no longer rests on a parent whose edge is gone. If the parent itself is
    /// gone, it does: that is what makes it stale.
    fn drop_cut_inputs(&mut self, map: &HarnessMap) {
        let mut cut = BTreeSet::new();
        for ((parent, _), links) in self.model.links.iter().filter(|it| it.0.1 == Relation::Affects)
        {
            let Vertex::Node(parent) = parent else { continue };
            let Some(parent) = map.find(parent).map(|id| map.declaration(id)) else { continue };
            for link in links.iter().filter(|link| link.is_open()) {
                let Vertex::Node(child) = &link.to else { continue };
                let child = map.find(child).filter(|child| !parent.children.contains(child));
                cut.extend(child.map(|child| (parent.base.as_str(), child)));
            }
        }
        for fact in self.model.standing().collect_vec() {
            let Some(child) = map.find(&fact.node) else { continue };
            // Between two families an edge joins the members with the same key.
            let is_cut = |input: &NodeName| match (input.split(), fact.node.split().1) {
                ((_, Some(key)), Some(own)) if key != own => false,
                ((base, _), _) => cut.contains(&(base, child)),
            };
            for relation in [Relation::DerivedFrom, Relation::Gathers] {
                let links = self.model.links.get_mut(&(Vertex::Fact(fact.clone()), relation));
                for link in links.into_iter().flatten().filter(|link| link.is_open()) {
                    if let Vertex::Node(node) | Vertex::Fact(FactRef { node, .. }) = &link.to
                        && is_cut(node)
                    {
                        link.properties.set("valid_to", self.time);
                    }
                }
            }
        }
    }

    /// Registrations lose the nodes that are gone, and follow a declaration by its bare name.
    fn move_registrations(&mut self, map: &HarnessMap) {
        let mut moved = Vec::new();
        for ((agent, relation), links) in &self.model.links {
            if !matches!(relation, Relation::Watches | Relation::Produces) {
                continue;
            }
            let nodes = links.iter().filter(|link| link.is_open()).filter_map(|link| {
                let Vertex::Node(name) = &link.to else { return None };
                let is_member = self.model.get(&link.to)?.text("kind") == Some("member");
                let name = if is_member { name.clone() } else { name.split().0.parse().ok()? };
                let (id, key) = map.select(&name).ok()?;
                Some(if key.is_some() { name } else { map.declaration(id).name.clone() })
            });
            moved.push((agent.clone(), *relation, nodes.collect_vec()));
        }
        for (agent, relation, nodes) in moved {
            self.link_nodes(&agent, relation, nodes);
        }
    }

    pub(super) fn register(
        &mut self,
        agent: &AgentName,
        watches: &[NodeName],
        produces: &[NodeName],
    ) {
        let agent = Vertex::Agent(agent.clone());
        self.model.create(&agent);
        for (relation, nodes) in [(Relation::Watches, watches), (Relation::Produces, produces)] {
            nodes.iter().for_each(|node| self.admit_member(node));
            self.link_nodes(&agent, relation, nodes.iter().cloned());
        }
    }

    /// A member of a family enters the graph when it is first written or registered.
    pub(super) fn admit_member(&mut self, name: &NodeName) {
        let (base, Some(_)) = name.split() else { return };
        let vertex = Vertex::Node(name.clone());
        if self.model.get(&vertex).is_none_or(|node| node.time("valid_to").is_some()) {
            describe(self.open(name, "member"), None);
            self.link_nodes(&vertex, Relation::MemberOf, self.model.families.get(base).cloned());
        }
    }

    /// A node that comes back keeps its first `valid_from`; its edges show the gap.
    fn open(&mut self, name: &NodeName, kind: &str) -> &mut Properties {
        let node = self.model.create(&Vertex::Node(name.clone()));
        let valid_from = node.time("valid_from").unwrap_or(self.time);
        node.set("kind", kind)
            .set("valid_from", valid_from)
            .set("valid_to", Property::Null)
            .set("search_world", search::world_term(self.world))
            .set("search_name", search::words(name.as_str()))
    }

    fn link_nodes(
        &mut self,
        from: &Vertex,
        relation: Relation,
        nodes: impl IntoIterator<Item = NodeName>,
    ) {
        let targets = nodes.into_iter().map(|node| (Vertex::Node(node), None));
        self.model.relink(from, relation, targets, self.time);
    }
}

/// A member has no declaration of its own: its family's node holds that.
fn describe(node: &mut Properties, declaration: Option<&Declaration>) {
    node.set("base", declaration.filter(|it| it.family).map(|it| it.base.as_str()))
        .set("impact", declaration.map(|it| it.impact.as_str()))
        .set("strategy", declaration.map(|it| it.strategy.as_str()))
        .set("description", declaration.map(|it| it.description.as_str()))
        .set("search_description", declaration.map(|it| search::words(&it.description)));
}

//! Reads a map's `nodes` into declarations joined by their edges, and looks them up by name.

use std::collections::HashMap;
use std::sync::OnceLock;

use itertools::Itertools;
use mwa_protocol::{AgentName, EXTRACTIONS, NodeName, TEXTS};
use petgraph::graph::{DiGraph, NodeIndex};
use smol_str::SmolStr;

use super::built_in;
use super::field::{Faults, Field};
use super::order::components_in_order;
use super::settings::{agent_name, read_strategy};
use crate::declaration::{Declaration, DeclarationId, Impact, Strategy};
use crate::error::Fault;
use crate::grouping::Grouping;
use crate::schema::Schema;
use crate::wording::{closest, did_you_mean, one_of, quote};

const KEYS: [&str; 9] = [
    "impact",
    "affects",
    "order",
    "description",
    "schema",
    "strategy",
    "writers",
    "guidance",
    "partial",
];
const LARGEST_ORDER: i64 = 999_999_999;

#[derive(Debug)]
pub(crate) struct Nodes {
    /// The map's own, then the built-in families.
    pub(crate) declarations: Vec<Declaration>,
    own: usize,
    /// A node's index is its [`DeclarationId`].
    pub(crate) graph: DiGraph<(), ()>,
    by_base: foldhash::HashMap<SmolStr, DeclarationId>,
    /// Only sentences need it. `None` marks a spelling that several nodes share.
    by_loose_base: OnceLock<HashMap<String, Option<DeclarationId>>>,
}

impl Nodes {
    pub(super) fn read(root: &Field<'_>, default_strategy: Strategy, faults: &mut Faults) -> Self {
        let mut declared = Vec::new();
        let mut names = HashMap::new();
        for (name, field) in root.read("nodes", faults, Field::entries).unwrap_or_default() {
            let name =
                faults.attempt(&field, |_| claim_name(name, &mut names).map_err(Fault::on_key));
            if let Some(name) = name {
                faults.attempt(&field, |_| built_in::check_is_free(&name).map_err(Fault::on_key));
                declared.push((read_declaration(name, &field, default_strategy, faults), field));
            }
        }
        declared.sort_by(|(a, _), (b, _)| (a.order, &a.name).cmp(&(b.order, &b.name)));
        let (declarations, fields): (_, Vec<_>) = declared.into_iter().unzip();

        let mut nodes = Self::unconnected(declarations);
        let mut grouped = Vec::new();
        for (parent, field) in fields.iter().enumerate() {
            for target in field.list("affects", faults) {
                if target.value.is_object() {
                    target.expect_keys(&["node", "by"], faults);
                }
                let name = target.get("node");
                let name = name.as_ref().unwrap_or(&target);
                let child = faults.attempt(name, |name| nodes.declared(name.text()?));
                if let Some((child, by)) = child.zip(target.get("by")) {
                    let ends = [parent, child.0].map(|end| nodes.declarations[end].base.clone());
                    grouped.push((ends, by));
                }
                // A node is never its own input, so an edge to itself has nothing to say.
                if let Some(child) = child.filter(|child| child.0 != parent) {
                    nodes.graph.add_edge(NodeIndex::new(parent), NodeIndex::new(child.0), ());
                }
            }
        }
        let mut nodes = nodes.into_dependency_order();
        for (ends, by) in grouped {
            faults.attempt(&by, |by| nodes.add_grouping(&ends, by.text()?));
        }
        nodes
    }

    fn add_grouping(&mut self, bases: &[SmolStr; 2], by: &str) -> Result<(), Fault> {
        let [from, to] = bases.each_ref().map(|base| self.by_base[base]);
        let (parent, child) = (&self.declarations[from.0], &self.declarations[to.0]);
        let base = SmolStr::from(bases.join(" in "));
        let (message, fix) = if !(parent.family && child.family) {
            ("`by` joins the members of two families", "Leave it out, or name both like a[key].")
        } else if from == to || parent.cycle.is_some() && parent.cycle == child.cycle {
            ("an edge with `by` can't lie on a cycle", "Give each level a family of its own.")
        } else if parent.grouping(to).is_some() {
            ("this edge has a `by` already", "Keep one.")
        } else if self.named(&base).is_some() {
            ("another node has the name of this edge's groups", "Rename that node.")
        } else {
            let grouping = Grouping::compile(by, to, base)?;
            self.declarations[from.0].groupings.push(grouping);
            return Ok(());
        };
        Err(Fault::new(message, fix))
    }

    fn unconnected(declarations: Vec<Declaration>) -> Self {
        let mut graph = DiGraph::default();
        let by_base = declarations
            .iter()
            .map(|declaration| {
                (declaration.base.clone(), DeclarationId(graph.add_node(()).index()))
            })
            .collect();
        let own = declarations.len();
        Self { declarations, own, graph, by_base, by_loose_base: OnceLock::new() }
    }

    /// A map of an earlier release may have a node with such a name. That one keeps it.
    pub(super) fn add_built_ins(&mut self, default_strategy: Strategy) {
        for declaration in built_in::declarations(default_strategy) {
            if self.named(&declaration.base).is_none() {
                let id = DeclarationId(self.graph.add_node(()).index());
                self.by_base.insert(declaration.base.clone(), id);
                self.declarations.push(declaration);
            }
        }
        let ends = [TEXTS, EXTRACTIONS].map(|base| self.named(base).filter(|id| id.0 >= self.own));
        if let [Some(text), Some(extraction)] = ends {
            self.graph.add_edge(NodeIndex::new(text.0), NodeIndex::new(extraction.0), ());
            self.declarations[text.0].children.push(extraction);
            self.declarations[extraction.0].parents.push(text);
        }
    }

    pub(crate) fn own(&self) -> &[Declaration] {
        &self.declarations[..self.own]
    }

    fn into_dependency_order(mut self) -> Self {
        let mut positions = vec![0; self.declarations.len()];
        let mut first = 0;
        for members in components_in_order(&self.graph) {
            for (offset, member) in members.iter().enumerate() {
                positions[member.index()] = first + offset;
                self.declarations[member.index()].cycle = (members.len() > 1).then_some(first);
            }
            first += members.len();
        }
        let placed =
            positions.iter().zip(self.declarations).sorted_by_key(|(position, _)| **position);
        let mut ordered = Self::unconnected(placed.map(|(_, declaration)| declaration).collect());

        let edges = self.graph.raw_edges().iter();
        let edges =
            edges.map(|edge| [edge.source(), edge.target()].map(|end| positions[end.index()]));
        for [parent, child] in edges.sorted_unstable().dedup() {
            ordered.graph.add_edge(NodeIndex::new(parent), NodeIndex::new(child), ());
            ordered.declarations[parent].children.push(DeclarationId(child));
            ordered.declarations[child].parents.push(DeclarationId(parent));
        }
        ordered
    }

    pub(crate) fn named(&self, base: &str) -> Option<DeclarationId> {
        self.by_base.get(base).copied()
    }

    /// What the map itself means by a name: a plain node, or a whole family.
    pub(crate) fn declared(&self, written: &str) -> Result<DeclarationId, Fault> {
        self.declared_by(written, |base| self.named(base), |a, b| a == b)
    }

    /// [`Self::declared`], in any letter case and spacing, as long as only one node fits.
    pub(crate) fn declared_loosely(&self, written: &str) -> Result<DeclarationId, Fault> {
        let find =
            |base: &str| self.named(base).or_else(|| *self.loose_index().get(&loosen(base))?);
        self.declared_by(written, find, |a, b| loosen(a) == loosen(b))
    }

    fn loose_index(&self) -> &HashMap<String, Option<DeclarationId>> {
        self.by_loose_base.get_or_init(|| {
            let mut index = HashMap::new();
            for (base, &id) in &self.by_base {
                index.entry(loosen(base)).and_modify(|only| *only = None).or_insert(Some(id));
            }
            index
        })
    }

    fn declared_by(
        &self,
        written: &str,
        find: impl Fn(&str) -> Option<DeclarationId>,
        same: fn(&str, &str) -> bool,
    ) -> Result<DeclarationId, Fault> {
        let unknown = |fix| Fault::new(format!("the map declares no node {}", quote(written)), fix);
        let name = NodeName::new(written).map_err(|_| unknown(self.choices(written)))?;
        let (base, key) = name.split();
        let id = find(base).ok_or_else(|| unknown(self.choices(base)))?;
        let declared = self.declarations[id.0].name.as_str();
        if key.is_some() && !same(declared, name.as_str()) {
            let fix = format!("Write {}: a map can't single out one member.", quote(declared));
            return Err(unknown(fix));
        }
        Ok(id)
    }

    /// The fix for a base name that isn't declared.
    pub(crate) fn choices(&self, base: &str) -> String {
        let guess = closest(base, self.own().iter().map(|known| known.base.as_str()));
        match guess.and_then(|guess| self.named(guess)) {
            Some(id) => did_you_mean(self.declarations[id.0].name.as_str()),
            None if self.own == 0 => "Add it to the map's `nodes`.".to_owned(),
            None => one_of(self.own().iter().map(|known| known.name.as_str())),
        }
    }
}

fn loosen(name: &str) -> String {
    name.split_whitespace().join(" ").to_lowercase()
}

/// `taken` maps each base name so far to the name that declared it.
fn claim_name(written: &str, taken: &mut HashMap<SmolStr, NodeName>) -> Result<NodeName, Fault> {
    let name =
        NodeName::new(written).map_err(|problem| Fault::new(problem.detail, "Rename it."))?;
    let (base, _) = name.split();
    if let Some(earlier) = taken.insert(base.into(), name.clone()) {
        let message = format!("{} is already declared as {}", quote(base), quote(earlier.as_str()));
        return Err(Fault::new(message, "Merge the two entries, or rename one."));
    }
    Ok(name)
}

pub(super) fn read_declaration(
    name: NodeName,
    field: &Field<'_>,
    default_strategy: Strategy,
    faults: &mut Faults,
) -> Declaration {
    field.expect_keys(&KEYS, faults);
    let (base, key) = name.split();
    Declaration {
        base: base.into(),
        family: key.is_some(),
        impact: field
            .read("impact", faults, |impact| impact.choice("impact", &Impact::ALL, Impact::as_str))
            .unwrap_or(Impact::Medium),
        order: field
            .read("order", faults, |order| order.whole_number(-LARGEST_ORDER..=LARGEST_ORDER))
            .unwrap_or(1),
        description: field.read("description", faults, Field::prose).flatten().unwrap_or_default(),
        guidance: field.read("guidance", faults, Field::prose).flatten(),
        strategy: field.read("strategy", faults, read_strategy).unwrap_or(default_strategy),
        partial: field.read("partial", faults, Field::flag).unwrap_or(false),
        writers: read_writers(field, faults),
        schema: field.read("schema", faults, |schema| Schema::compile(schema.value)),
        parents: Vec::new(),
        children: Vec::new(),
        groupings: Vec::new(),
        constraints: Vec::new(),
        cycle: None,
        name,
    }
}

fn read_writers(field: &Field<'_>, faults: &mut Faults) -> Option<Vec<AgentName>> {
    field.get("writers")?;
    let writers = field.list("writers", faults);
    let names =
        writers.iter().filter_map(|name| faults.attempt(name, |name| agent_name(name.text()?)));
    Some(names.sorted().dedup().collect())
}

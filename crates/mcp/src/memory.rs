//! What a model was last shown.

use mwa_protocol::{BasedOn, NodeName, Problem, Revision};

/// Past this many nodes the oldest facts are forgotten, and a write to one of those is blind.
const NODES: usize = 10_000;

/// Each node with the revision of its fact. A family's bare name is there while the last list of
/// its members is all that the model knows of them.
#[derive(Default)]
pub(crate) struct Memory(BasedOn);

impl Memory {
    pub(crate) fn learn(&mut self, shown: BasedOn) {
        self.0.retain(|node, _| !shown.contains_key(node.split().0));
        for (node, revision) in &shown {
            if self.revision(node) != *revision {
                self.0.remove(node.split().0);
            }
        }
        self.0.extend(shown);
        if self.0.len() > NODES {
            let mut revisions: Vec<_> = self.0.values().copied().collect();
            let middle = *revisions.select_nth_unstable(self.0.len() / 2).1;
            self.0.retain(|_, revision| *revision > middle);
        }
    }

    pub(crate) fn revision(&self, node: &NodeName) -> Revision {
        self.0.get(node).copied().unwrap_or(Revision::UNSET)
    }

    pub(crate) fn all(&self) -> &BasedOn {
        &self.0
    }

    /// A node, a family as it was listed, or else those of its members that were shown.
    pub(crate) fn input(&self, name: &NodeName) -> Result<BasedOn, Problem> {
        let is_meant = |node| if self.knows(name) { name == node } else { name.covers(node) };
        let meant = self.0.iter().filter(|(node, _)| is_meant(*node));
        let shown: BasedOn = meant.map(|(node, revision)| (node.clone(), *revision)).collect();
        if shown.is_empty() {
            return Err(Problem::invalid(format!(
                "you have not read the input {name}; read it with mwa_read_world, then write"
            )));
        }
        Ok(shown)
    }

    pub(crate) fn knows(&self, node: &NodeName) -> bool {
        self.0.contains_key(node)
    }
}

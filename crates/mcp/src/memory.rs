//! What a model was last shown, and what of that a write rests on.

use mwa_map::HarnessMap;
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

    /// The node itself and its parents on the map as last shown, and the `named` inputs.
    pub(crate) fn based_on(
        &self,
        map: &HarnessMap,
        node: &NodeName,
        named: &[NodeName],
    ) -> Result<BasedOn, Problem> {
        let mut based_on = BasedOn::new();
        for &parent in &map.declaration(map.resolve(node)?).parents {
            let parent = map.declaration(parent);
            // An edge between two families joins members with the same key.
            based_on
                .extend(self.last_shown(&parent.base, node.split().1.filter(|_| parent.family)));
        }
        for input in named {
            let (id, key) = map.select(input)?;
            let shown = self.last_shown(&map.declaration(id).base, key);
            if shown.is_empty() {
                return Err(Problem::invalid(format!(
                    "you have not read the input {input}; read it with mwa_read_world, then write"
                )));
            }
            based_on.extend(shown);
        }
        let (base, key) = node.split();
        // A member that rested on its own family would be stale as soon as it was written.
        based_on.remove(base);
        based_on.extend(self.last_shown(base, key));
        Ok(based_on)
    }

    /// One member, or else a plain node, a family as listed, or those members that were shown.
    fn last_shown(&self, base: &str, key: Option<&str>) -> BasedOn {
        let whole = key.is_none() && !self.0.contains_key(base);
        let is_meant =
            |node: &NodeName| node.split() == (base, key) || whole && node.split().0 == base;
        let meant = self.0.iter().filter(|(node, _)| is_meant(node));
        meant.map(|(node, revision)| (node.clone(), *revision)).collect()
    }

    pub(crate) fn knows(&self, node: &NodeName) -> bool {
        self.0.contains_key(node)
    }
}

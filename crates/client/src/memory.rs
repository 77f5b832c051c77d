//! What a session has seen, and what of that a write rests on.

use std::{collections::BTreeMap, sync::Weak};

use mwa_protocol::{BasedOn, Claim, NodeName, Receipt, Revision, Status, Value};

#[derive(Debug, Default)]
pub(crate) struct Memory {
    /// The latest read of each node.
    pub(crate) read: BasedOn,
    /// Members seen in a list of their family. A write to one knowingly replaces it, but other
    /// writes rest on the family as a whole.
    pub(crate) listed: BasedOn,
    pub(crate) claims: BTreeMap<NodeName, Weak<Claim>>,
}

impl Memory {
    /// The node's own entry, and the reads that `is_input` picks.
    pub(crate) fn based_on(
        &self,
        node: &NodeName,
        is_input: impl Fn(&NodeName) -> bool,
    ) -> Option<BasedOn> {
        // A member that rested on its own family would be stale as soon as it was written.
        let inputs =
            self.read.iter().filter(|(read, _)| read.as_str() != node.split().0 && is_input(read));
        let own = self.read.get_key_value(node).max(self.listed.get_key_value(node));
        let based_on: BasedOn =
            inputs.chain(own).map(|(node, revision)| (node.clone(), *revision)).collect();
        (!based_on.is_empty()).then_some(based_on)
    }

    pub(crate) fn claim(&self, node: &NodeName) -> Option<Revision> {
        self.claims.get(node).and_then(Weak::upgrade).map(|claim| claim.token)
    }

    /// Moves a read on to what the session put there itself. After any other outcome, a merge
    /// included, the session has not seen the standing fact and must read it to replace it.
    pub(crate) fn learn(&mut self, receipt: &Receipt, written: Option<&Value>) {
        let fact = receipt.fact.as_ref();
        if matches!(receipt.status, Status::Applied | Status::Agreed)
            && fact.map(|fact| &fact.value) == written
        {
            for seen in [&mut self.read, &mut self.listed] {
                if let Some(revision) = seen.get_mut(&receipt.node) {
                    *revision = fact.map_or(Revision::UNSET, |fact| fact.revision);
                }
            }
        }
    }
}

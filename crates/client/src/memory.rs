//! What a session has read, and at which revisions.

use std::ops::Bound;

use mwa_protocol::{BasedOn, Fact, NodeName, Receipt, Revision, Status, Value};
use serde::{Deserialize, Serialize};

/// Something that a session has learnt about revisions.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    Read(BasedOn),
    /// Its own changes that stand.
    Wrote(BasedOn),
}

impl Entry {
    /// After any other outcome, a merge included, the session has not seen the standing fact and
    /// must read it to replace it.
    pub(crate) fn of(receipt: &Receipt, written: Option<&Value>) -> Option<Self> {
        let fact = receipt.fact.as_ref();
        let stands = matches!(receipt.status, Status::Applied | Status::Agreed)
            && fact.map(|fact| &fact.value) == written;
        stands.then(|| Self::Wrote([(receipt.node.clone(), revision_of(fact))].into()))
    }
}

pub(crate) fn revision_of(fact: Option<&Fact>) -> Revision {
    fact.map_or(Revision::UNSET, |fact| fact.revision)
}

/// A listed family is under its bare name, with the world's revision.
#[derive(Debug, Default)]
pub(crate) struct Memory {
    /// The inputs of a run: a change between two reads must show.
    pub(crate) first: BasedOn,
    /// What tells an update from a race.
    pub(crate) latest: BasedOn,
}

impl Memory {
    pub(crate) fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Read(facts) => {
                for name in facts.keys() {
                    self.forget_members(name);
                }
                for (name, revision) in facts {
                    self.first.entry(name.clone()).or_insert(revision);
                    self.latest.insert(name, revision);
                }
            }
            Entry::Wrote(facts) => {
                for (node, revision) in facts {
                    // A blind write is no read, so the next one is blind too.
                    for seen in [&mut self.first, &mut self.latest] {
                        if seen.contains_key(&node) || seen.contains_key(node.split().0) {
                            seen.insert(node.clone(), revision);
                        }
                    }
                }
            }
        }
    }

    /// A new list of the family says more than the earlier reads of its members.
    fn forget_members(&mut self, family: &NodeName) {
        let start = format!("{family}[");
        let from = self.latest.range::<str, _>((Bound::Included(&*start), Bound::Unbounded));
        let members = from.map(|(node, _)| node).take_while(|it| it.as_str().starts_with(&start));
        for member in members.cloned().collect::<Vec<_>>() {
            self.latest.remove(&member);
        }
    }

    /// The entries that say which fact of `node` a write knowingly replaces.
    pub(crate) fn own(&self, node: &NodeName) -> BasedOn {
        let names = [node.as_str(), node.split().0];
        let entries = names.into_iter().filter_map(|name| self.latest.get_key_value(name));
        entries.map(|(name, revision)| (name.clone(), *revision)).collect()
    }

    /// Every read of a run, for a write to `node`.
    pub(crate) fn based_on(&self, node: &NodeName) -> BasedOn {
        let mut based_on = self.first.clone();
        based_on.remove(node);
        based_on.extend(self.own(node));
        based_on
    }
}

/// The entries of `reads` that can count for a write to `node`, given the answer of `get_parents`.
pub fn reads_for(reads: &BasedOn, node: &NodeName, parents: &[NodeName]) -> BasedOn {
    let counts = |read: &NodeName| {
        read.covers(node) || parents.iter().any(|parent| parent.covers(read) || read.covers(parent))
    };
    let picked = reads.iter().filter(|(read, _)| counts(read));
    picked.map(|(read, revision)| (read.clone(), *revision)).collect()
}

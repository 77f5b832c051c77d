//! A node or a whole family, as a handler names it.

use std::collections::BTreeMap;

use mwa_protocol::{Fact, GetFact, GetWorld, NodeName, Revision, Value};

use crate::{Error, World};

#[derive(Clone, Debug)]
pub(super) enum Selection {
    Node(NodeName),
    /// By its bare name.
    Family(NodeName),
}

/// The names under `nodes` in a harness map.
pub(super) fn declared(map: &Value) -> Vec<NodeName> {
    let keys = map["nodes"].as_object().into_iter().flat_map(|nodes| nodes.keys());
    keys.filter_map(|key| key.parse().ok()).collect()
}

impl Selection {
    /// `review` and `review[file]`, as declared, both mean the family.
    pub(super) fn new(name: &str, declared: &[NodeName]) -> Result<Self, Error> {
        let name = NodeName::new(name)?;
        let is_its_family = |known: &NodeName| match known.split() {
            (base, Some(_)) => *known == name || base == name.as_str(),
            (_, None) => false,
        };
        Ok(if declared.iter().any(is_its_family) {
            Self::Family(name.split().0.parse()?)
        } else {
            Self::Node(name)
        })
    }

    pub(super) fn name(&self) -> &NodeName {
        let (Self::Node(name) | Self::Family(name)) = self;
        name
    }

    pub(super) fn holds(&self, node: &NodeName) -> bool {
        match self {
            Self::Node(name) => name == node,
            Self::Family(family) => family.as_str() == node.split().0,
        }
    }

    pub(super) async fn facts_at(
        &self,
        world: &World,
        revision: Revision,
    ) -> Result<BTreeMap<NodeName, Fact>, Error> {
        let (name, at) = (self.name().clone(), Some(revision));
        Ok(match self {
            Self::Node(_) => {
                let reading = world.call(GetFact { node: name, at, valid_at: None }).await?;
                reading.fact.map(|fact| (reading.node, fact)).into_iter().collect()
            }
            Self::Family(_) => {
                world.all(GetWorld { family: Some(name), at, ..GetWorld::default() }).await?.facts
            }
        })
    }
}

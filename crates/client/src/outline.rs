//! As much of a harness map as a client needs: its families, and which node affects which.

use std::collections::BTreeMap;

use mwa_protocol::{Fact, GetFact, GetMap, GetWorld, NodeName, Revision};

use crate::{Error, World};

/// The declarations of a map, by bare name.
#[derive(Debug)]
pub(crate) struct Outline(BTreeMap<String, Declaration>);

#[derive(Debug)]
struct Declaration {
    name: NodeName,
    affects: Vec<NodeName>,
}

impl Outline {
    pub(crate) async fn fetch(world: &World) -> Result<Self, Error> {
        let map = world.call(GetMap::default()).await?.map;
        let nodes = map["nodes"].as_object().into_iter().flatten();
        // Notes stand beside the nodes as plain text.
        let declarations = nodes.filter(|(_, node)| node.is_object()).map(|(name, node)| {
            let name = NodeName::new(name)?;
            let affects = serde_json::from_value(node["affects"].clone()).unwrap_or_default();
            Ok((name.split().0.to_owned(), Declaration { name, affects }))
        });
        declarations.collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// `review` and `review[file]`, as declared, both mean the family.
    pub(crate) fn select(&self, name: &str) -> Result<Selection, Error> {
        let name = NodeName::new(name)?;
        let (base, key) = name.split();
        Ok(match self.0.get(base) {
            Some(known)
                if known.name.split().1.is_some() && (key.is_none() || known.name == name) =>
            {
                Selection::Family(base.parse()?)
            }
            _ => Selection::Node(name),
        })
    }

    /// An edge between two families joins members with the same key.
    pub(crate) fn is_parent(&self, parent: &NodeName, child: &NodeName) -> bool {
        let ((parent, parent_key), (child, child_key)) = (parent.split(), child.split());
        let affects = self.0.get(parent).map_or(&[][..], |declaration| &declaration.affects);
        affects.iter().any(|affected| affected.split().0 == child)
            && parent_key.zip(child_key).is_none_or(|(one, other)| one == other)
    }
}

/// A node, or a whole family by its bare name.
#[derive(Clone, Debug)]
pub(crate) enum Selection {
    Node(NodeName),
    Family(NodeName),
}

impl Selection {
    pub(crate) fn name(&self) -> &NodeName {
        let (Self::Node(name) | Self::Family(name)) = self;
        name
    }

    pub(crate) fn holds(&self, node: &NodeName) -> bool {
        match self {
            Self::Node(name) => name == node,
            Self::Family(family) => family.as_str() == node.split().0,
        }
    }

    pub(crate) async fn facts_at(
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

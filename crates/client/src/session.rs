//! Reads and writes as one agent. It remembers what was read, and sends that as `based_on`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use mwa_protocol::{
    Acquire, AgentName, BasedOn, Claim, Confidence, Fact, GetFact, GetWorld, NodeName, Receipt,
    Retract, RetractStep, Revision, Transact, TransactionReceipt, Value, Write, WriteStep,
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{
    Error, Lease, World, client::fresh_id, lease::milliseconds, memory::Memory, outline::Outline,
};

/// A value to write, with what its author has to say about it. Any JSON converts into one.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub value: Value,
    pub confidence: Option<Confidence>,
    pub reason: Option<String>,
}

impl<V: Into<Value>> From<V> for Proposal {
    fn from(value: V) -> Self {
        Self { value: value.into(), confidence: None, reason: None }
    }
}

impl Proposal {
    pub fn confidence(self, confidence: Confidence) -> Self {
        Self { confidence: Some(confidence), ..self }
    }

    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }
}

/// An agent's hands on a world. Clones share their memory.
#[derive(Clone, Debug)]
pub struct Session {
    world: World,
    agent: AgentName,
    memory: Arc<Mutex<Memory>>,
    inputs: Inputs,
}

/// Which reads a write rests on.
#[derive(Clone, Debug)]
enum Inputs {
    All,
    /// Its parents on the map, which is fetched when first needed.
    Parents(Arc<OnceCell<Outline>>),
}

impl World {
    /// A session to keep. Over a long life it reads many unrelated things, so a write rests only on
    /// the reads of its own node and of that node's parents on the map.
    pub fn session(&self, agent: AgentName) -> Session {
        Session { inputs: Inputs::Parents(Arc::default()), ..self.task(agent) }
    }

    /// A session for one piece of work, as each run of a handler gets: a write rests on every read.
    pub fn task(&self, agent: AgentName) -> Session {
        Session { world: self.clone(), agent, memory: Arc::default(), inputs: Inputs::All }
    }
}

impl Session {
    /// For operations that should leave no trace in `based_on`.
    pub fn world(&self) -> &World {
        &self.world
    }

    pub fn agent(&self) -> &AgentName {
        &self.agent
    }

    /// Counts facts as read that reached the agent in another way.
    pub fn saw(&self, facts: impl IntoIterator<Item = (NodeName, Revision)>) {
        self.memory.lock().read.extend(facts);
    }

    /// The node's value, or `None` if it is unset.
    pub async fn read(&self, node: &str) -> Result<Option<Value>, Error> {
        Ok(self.fact(node).await?.map(|fact| fact.value))
    }

    pub async fn fact(&self, node: &str) -> Result<Option<Fact>, Error> {
        let request = GetFact { node: node.parse()?, at: None, valid_at: None };
        let reading = self.world.call(request).await?;
        let revision = reading.fact.as_ref().map_or(Revision::UNSET, |fact| fact.revision);
        self.saw([(reading.node, revision)]);
        Ok(reading.fact)
    }

    /// Every member of a family. What rests on this read goes stale when a member changes, comes
    /// or goes.
    pub async fn members(&self, family: &str) -> Result<BTreeMap<NodeName, Fact>, Error> {
        let family = NodeName::new(NodeName::new(family)?.split().0)?;
        let request = GetWorld { family: Some(family.clone()), ..GetWorld::default() };
        let view = self.world.all(request).await?;
        let mut memory = self.memory.lock();
        memory.read.insert(family, view.revision);
        memory.listed.extend(view.facts.iter().map(|(node, fact)| (node.clone(), fact.revision)));
        Ok(view.facts)
    }

    /// Losing is an outcome, not an error: look at the receipt's `status`.
    pub async fn write(&self, node: &str, proposal: impl Into<Proposal>) -> Result<Receipt, Error> {
        let Proposal { value, confidence, reason } = proposal.into();
        let write = Write::new(self.agent.clone(), node.parse()?, value.clone());
        let (based_on, claim) = self.footing(&write.node).await?;
        let receipt =
            self.world.call(Write { confidence, reason, based_on, claim, ..write }).await?;
        self.memory.lock().learn(&receipt, Some(&value));
        Ok(receipt)
    }

    pub async fn retract(&self, node: &str, reason: &str) -> Result<Receipt, Error> {
        let (agent, node, reason) = (self.agent.clone(), node.parse()?, reason.to_owned());
        let (based_on, claim) = self.footing(&node).await?;
        let receipt =
            self.world.call(Retract { agent, node, reason, id: None, based_on, claim }).await?;
        self.memory.lock().learn(&receipt, None);
        Ok(receipt)
    }

    /// Applies all of the writes and retractions, or none. A retraction is a node and a reason.
    pub async fn transact(
        &self,
        writes: &[(&str, Proposal)],
        retractions: &[(&str, &str)],
    ) -> Result<TransactionReceipt, Error> {
        let nodes = writes.iter().map(|step| step.0).chain(retractions.iter().map(|step| step.0));
        let touched = nodes.map(NodeName::new).collect::<Result<BTreeSet<_>, _>>()?;
        let footing = async |node: &str| {
            let node = NodeName::new(node)?;
            let (mut based_on, claim) = self.footing(&node).await?;
            // A step that rested on the old fact of another would be stale at once.
            if let Some(based_on) = &mut based_on {
                based_on.retain(|read, _| *read == node || !touched.contains(read));
            }
            Ok::<_, Error>((node, based_on, claim))
        };
        let agent = self.agent.clone();
        let mut steps = Transact { agent, writes: Vec::new(), retractions: Vec::new(), id: None };
        for (node, proposal) in writes {
            let (node, based_on, claim) = footing(node).await?;
            let Proposal { value, confidence, reason } = proposal.clone();
            steps.writes.push(WriteStep { node, value, confidence, reason, based_on, claim });
        }
        for &(node, reason) in retractions {
            let (node, based_on, claim) = footing(node).await?;
            steps.retractions.push(RetractStep { node, reason: reason.into(), based_on, claim });
        }
        let outcome = self.world.call(steps).await?;
        for (step, receipt) in outcome.receipts.iter().enumerate() {
            self.memory.lock().learn(receipt, writes.get(step).map(|write| &write.1.value));
        }
        Ok(outcome)
    }

    /// Claims a node, renewing it for `term` at a time. While the lease lives, this session's
    /// writes to the node carry its fencing token. Fails with [`Error::ClaimHeld`] if it is taken.
    pub async fn claim(&self, node: &str, term: Duration) -> Result<Lease, Error> {
        self.acquire(Some(node.parse()?), None, term).await
    }

    pub async fn claim_skill(&self, skill: &str, term: Duration) -> Result<Lease, Error> {
        self.acquire(None, Some(skill.to_owned()), term).await
    }

    async fn acquire(
        &self,
        node: Option<NodeName>,
        skill: Option<String>,
        term: Duration,
    ) -> Result<Lease, Error> {
        let (agent, ttl_ms, id) = (self.agent.clone(), Some(milliseconds(term)), Some(fresh_id()));
        let answer = self.world.call(Acquire { agent, node, skill, ttl_ms, id }).await?;
        if answer.granted {
            Ok(self.hold(answer.claim, term))
        } else {
            Err(Error::ClaimHeld(Box::new(answer.claim)))
        }
    }

    pub(crate) fn hold(&self, claim: Claim, term: Duration) -> Lease {
        let lease = self.world.keep(claim, term);
        if let Some(node) = &lease.claim.node {
            self.memory.lock().claims.insert(node.clone(), Arc::downgrade(&lease.claim));
        }
        lease
    }

    /// The `based_on` and the fencing token for a change to `node`.
    async fn footing(&self, node: &NodeName) -> Result<(Option<BasedOn>, Option<Revision>), Error> {
        let read_others = self.memory.lock().read.keys().any(|read| read != node);
        let outline = match &self.inputs {
            Inputs::Parents(cell) if read_others => {
                Some(cell.get_or_try_init(|| Outline::fetch(&self.world)).await?)
            }
            _ => None,
        };
        let is_input = |read: &_| outline.is_none_or(|outline| outline.is_parent(read, node));
        let memory = self.memory.lock();
        Ok((memory.based_on(node, is_input), memory.claim(node)))
    }
}

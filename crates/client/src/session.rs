//! One piece of an agent's work: it remembers what was read, and sends that with each write.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use mwa_protocol::{
    Acquire, AgentName, BasedOn, Claim, Confidence, Fact, GetFact, GetWorld, NodeName, Receipt,
    Retract, Revision, Status, Time, Transact, TransactionReceipt, Value, Write,
};
use parking_lot::Mutex;

use crate::{Error, Lease, World, client::fresh_id, lease::milliseconds};

/// A value to write, with what its author has to say about it. Any JSON converts into one.
#[derive(Clone, Debug, Default)]
pub struct Proposal {
    pub value: Value,
    pub confidence: Option<Confidence>,
    pub reason: Option<String>,
    pub valid_from: Option<Time>,
}

impl<V: Into<Value>> From<V> for Proposal {
    fn from(value: V) -> Self {
        Self { value: value.into(), ..Self::default() }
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

/// What came of asking for a claim.
#[derive(Debug)]
pub enum Claimed {
    Granted(Lease),
    /// The claim that is in the way.
    HeldBy(Claim),
}

/// An agent's hands on a world. Every run of a handler gets a new one; clones share their memory.
#[derive(Clone, Debug)]
pub struct Session {
    world: World,
    agent: AgentName,
    memory: Arc<Mutex<Memory>>,
}

#[derive(Debug, Default)]
struct Memory {
    read: BasedOn,
    /// Facts that a write to their node knowingly replaces, but that no other write rests on: the
    /// session's own, and the members of a family that it listed.
    known: BasedOn,
    claims: BTreeMap<NodeName, Weak<Claim>>,
}

impl World {
    /// A session of `agent` that has read nothing yet.
    pub fn session(&self, agent: AgentName) -> Session {
        Session { world: self.clone(), agent, memory: Arc::default() }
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
        self.saw([(reading.node, revision_of(reading.fact.as_ref()))]);
        Ok(reading.fact)
    }

    /// Every member of a family. What is written afterwards goes stale when a member changes,
    /// comes or goes.
    pub async fn members(&self, family: &str) -> Result<BTreeMap<NodeName, Fact>, Error> {
        let family = NodeName::new(NodeName::new(family)?.split().0)?;
        let request = GetWorld { family: Some(family.clone()), ..GetWorld::default() };
        let view = self.world.all(request).await?;
        let mut memory = self.memory.lock();
        memory.read.insert(family, view.revision);
        memory.known.extend(view.facts.iter().map(|(node, fact)| (node.clone(), fact.revision)));
        Ok(view.facts)
    }

    /// Writes a value based on all that the session has read. Losing is an outcome, not an error:
    /// look at the receipt's `status`.
    pub async fn write(&self, node: &str, proposal: impl Into<Proposal>) -> Result<Receipt, Error> {
        let Proposal { value, confidence, reason, valid_from } = proposal.into();
        let mut write = Write::new(self.agent.clone(), node.parse()?, value);
        (write.based_on, write.claim) = self.footing(&write.node);
        let receipt = self.world.call(Write { confidence, reason, valid_from, ..write }).await?;
        self.learn(&receipt);
        Ok(receipt)
    }

    pub async fn retract(&self, node: &str, reason: &str) -> Result<Receipt, Error> {
        let (agent, node, reason) = (self.agent.clone(), node.parse()?, reason.to_owned());
        let (based_on, claim) = self.footing(&node);
        let receipt =
            self.world.call(Retract { agent, node, reason, id: None, based_on, claim }).await?;
        self.learn(&receipt);
        Ok(receipt)
    }

    /// Applies all steps or none. A step without `based_on` gets the session's, less the nodes of
    /// the other steps, whose old facts it would otherwise rest on.
    pub async fn transact(&self, mut steps: Transact) -> Result<TransactionReceipt, Error> {
        let writes =
            steps.writes.iter_mut().map(|step| (&step.node, &mut step.based_on, &mut step.claim));
        let retractions = steps.retractions.iter_mut();
        let all: Vec<_> = writes
            .chain(retractions.map(|step| (&step.node, &mut step.based_on, &mut step.claim)))
            .collect();
        let touched: std::collections::BTreeSet<_> = all.iter().map(|step| step.0).collect();
        for (node, based_on, claim) in all {
            let (mut read, token) = self.footing(node);
            if let Some(read) = &mut read {
                read.retain(|other, _| other == node || !touched.contains(other));
            }
            *based_on = based_on.take().or(read);
            *claim = claim.or(token);
        }
        let outcome = self.world.call(steps).await?;
        outcome.receipts.iter().for_each(|receipt| self.learn(receipt));
        Ok(outcome)
    }

    /// Claims a node, renewing it for `term` at a time. While the lease lives, this session's
    /// writes to the node carry its fencing token.
    pub async fn claim(&self, node: &str, term: Duration) -> Result<Claimed, Error> {
        self.acquire(Some(node.parse()?), None, term).await
    }

    pub async fn claim_skill(&self, skill: &str, term: Duration) -> Result<Claimed, Error> {
        self.acquire(None, Some(skill.to_owned()), term).await
    }

    async fn acquire(
        &self,
        node: Option<NodeName>,
        skill: Option<String>,
        term: Duration,
    ) -> Result<Claimed, Error> {
        let (agent, ttl_ms, id) = (self.agent.clone(), Some(milliseconds(term)), Some(fresh_id()));
        let answer = self.world.call(Acquire { agent, node, skill, ttl_ms, id }).await?;
        Ok(if answer.granted {
            Claimed::Granted(self.hold(answer.claim, term))
        } else {
            Claimed::HeldBy(answer.claim)
        })
    }

    pub(crate) fn hold(&self, claim: Claim, term: Duration) -> Lease {
        let lease = self.world.keep(claim, term);
        if let Some(node) = &lease.claim.node {
            self.memory.lock().claims.insert(node.clone(), Arc::downgrade(&lease.claim));
        }
        lease
    }

    /// The `based_on` and the fencing token for a change to `node`.
    fn footing(&self, node: &NodeName) -> (Option<BasedOn>, Option<Revision>) {
        let memory = self.memory.lock();
        let mut based_on = memory.read.clone();
        if let (family, Some(_)) = node.split() {
            // A member that rested on its own family would be stale as soon as it was written.
            based_on.remove(family);
        }
        if let Some(&revision) = memory.known.get(node) {
            based_on.entry(node.clone()).or_insert(revision);
        }
        let token = memory.claims.get(node).and_then(Weak::upgrade).map(|claim| claim.token);
        (Some(based_on).filter(|based_on| !based_on.is_empty()), token)
    }

    /// Takes note of a change that stands. After any other outcome the session still has not seen
    /// the standing fact, and must read it before it can replace it.
    fn learn(&self, receipt: &Receipt) {
        let standing = revision_of(receipt.fact.as_ref());
        let is_own = match (receipt.status, &receipt.fact) {
            (Status::Applied | Status::Agreed, None) | (Status::Agreed, _) => {
                standing <= receipt.revision
            }
            (Status::Applied, Some(fact)) => {
                standing == receipt.revision || fact.supporters.contains(&self.agent)
            }
            _ => false,
        };
        if is_own {
            let memory = &mut *self.memory.lock();
            memory.known.insert(receipt.node.clone(), standing);
            memory.read.entry(receipt.node.clone()).and_modify(|read| *read = standing);
        }
    }
}

fn revision_of(fact: Option<&Fact>) -> Revision {
    fact.map_or(Revision::UNSET, |fact| fact.revision)
}

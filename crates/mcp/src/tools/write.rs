//! The tools that change facts.

use mwa_client::{Error, reads_for};
use mwa_protocol::{
    BasedOn, Confidence, GetParents, NodeName, Receipt, Retract, Revision, Rule, Status, Value,
    Write, limits,
};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{Reply, read::listing};
use crate::{
    budget::{VALUE_BYTES, names, terse},
    claims::Held,
    coerce,
    connection::Visit,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Proposal {
    pub node: NodeName,
    pub value: Json,
    pub reason: Option<String>,
    pub inputs: Option<Vec<NodeName>>,
    pub confidence: Option<Confidence>,
}

impl Visit<'_> {
    pub(super) async fn write(&self, proposal: Proposal) -> Result<Reply, Error> {
        let Proposal { node, value, reason, inputs, confidence } = proposal;
        let (connection, node) = (self.connection, self.node(node)?);
        let value = coerce::for_node(self.map.declaration(self.map.resolve(&node)?), value);
        let run = connection.claims.run_for(&node);
        let answers = run.as_ref().is_some_and(|run| run.claim.node.as_ref() == Some(&node));
        let independent = run.is_some() && !answers && inputs.as_ref().is_some_and(Vec::is_empty);
        let (mut based_on, mut untied) = (BasedOn::new(), BasedOn::new());
        for input in self.nodes(inputs)? {
            let (id, key) = self.map.select(&input)?;
            let input =
                if key.is_some() { input } else { self.map.declaration(id).base.parse()? };
            based_on.extend(connection.memory.lock().input(&input)?);
        }
        if let Some(Held { inputs, looked_up, .. }) = run.clone().filter(|_| !independent) {
            based_on.extend(inputs);
            untied = looked_up;
        }
        // What tells an update from a race is the latest that the model saw of the node.
        if connection.memory.lock().knows(&node) {
            based_on.insert(node.clone(), connection.memory.lock().revision(&node));
        }
        let write = Write {
            confidence,
            reason,
            based_on: Some(based_on),
            read: self.reads(&node).await?,
            untied,
            run: run.as_ref().map(|run| run.claim.token),
            independent,
            claim: connection.claims.token(&node),
            ..Write::new(self.agent()?, node, value.clone())
        };
        Ok(self.outcome(self.link().call(write).await?, Some(&value), run))
    }

    pub(super) async fn retract(&self, node: NodeName, reason: String) -> Result<Reply, Error> {
        let run = self.connection.claims.run_for(&node);
        let request = Retract {
            read: self.reads(&node).await?,
            run: run.as_ref().map(|run| run.claim.token),
            claim: self.connection.claims.token(&node),
            ..Retract::new(self.agent()?, node, reason)
        };
        Ok(self.outcome(self.link().call(request).await?, None, run))
    }

    /// What the model has been shown, for the server to pick from.
    async fn reads(&self, node: &NodeName) -> Result<BasedOn, Error> {
        let all = self.connection.memory.lock().all().clone();
        if all.len() <= limits::READS_SENT {
            return Ok(all);
        }
        let parents = self.link().call(GetParents { node: node.clone() }).await?.parents;
        Ok(reads_for(&all, node, &parents))
    }

    fn follow_run(&self, run: Held, receipt: &Receipt, written: Option<&Value>) {
        let (claims, fact) = (&self.connection.claims, receipt.fact.as_ref());
        let Some(work) = run.claim.node else { return };
        let rule = receipt.resolution.as_ref().map(|resolution| resolution.rule_applied);
        // Without its claim, a run whose write is fenced off cannot go on.
        if work == receipt.node || run.lapsed && rule == Some(Rule::Claim) {
            claims.forget(&work);
        } else if receipt.status.is_accepted() && fact.map(|fact| &fact.value) == written {
            claims.wrote(&work, &receipt.node, fact.map_or(Revision::UNSET, |fact| fact.revision));
        }
    }

    fn outcome(&self, receipt: Receipt, written: Option<&Value>, run: Option<Held>) -> Reply {
        if let Some(run) = run {
            self.follow_run(run, &receipt, written);
        }
        let Receipt { status, revision, node, fact, resolution, changed, conflict } = receipt;
        let stale = fact.as_ref().is_some_and(|fact| fact.stale);
        let next = match status {
            Status::Applied | Status::Agreed if !stale => None,
            Status::Applied | Status::Agreed => Some(
                "It stands, but is stale: something in stale_path changed after you read it. Read \
                 that, check your work against it, and write again.",
            ),
            Status::Rejected => Some(
                "Your change does not stand; see the verdict. Read whatever is in `changed` and \
                 think again. Do not just repeat the call.",
            ),
            Status::Contested => {
                Some("It is still being judged. mwa_wait until settled, then read.")
            }
            Status::EscalatedToHuman => Some(
                "A person has to decide, with `mwa resolve`. Tell them, and go by the standing \
                 value until then.",
            ),
        };
        // The model knows its own value, however long, so only its start is repeated.
        let own =
            fact.as_ref().filter(|fact| Some(&fact.value) == written).map(|fact| fact.revision);
        let Reply { mut body, mut shown } = listing(&[(node.clone(), fact)], VALUE_BYTES);
        shown.extend(own.map(|revision| (node.clone(), revision)));
        // Blind writes to a merged list only add, however many there are.
        if self.merges(&node) && !self.connection.memory.lock().knows(&node) {
            shown.clear();
        }
        let body = terse(json!({
            "status": status,
            "node": node,
            "revision": revision,
            "verdict": resolution.map(|verdict| verdict.reason),
            "changed": names(&changed),
            "conflict": conflict,
            "standing": body[0].take(),
            "next": next,
        }));
        Reply { body, shown }
    }
}

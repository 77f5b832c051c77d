//! The tools that change facts.

use mwa_client::Error;
use mwa_protocol::{Confidence, NodeName, Receipt, Retract, Status, Value, Write};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{Reply, read::listing};
use crate::{
    budget::{VALUE_BYTES, fit, terse},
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
        let mut inputs = self.nodes(inputs)?;
        let based_on = {
            let of_work = connection.claims.get(&node).into_iter().flat_map(|held| held.inputs);
            let memory = connection.memory.lock();
            inputs.extend(of_work.filter(|input| memory.knows(input)));
            Some(memory.based_on(&self.map, &node, &inputs)?)
        };
        let claim = connection.claims.token(&node);
        let write = Write::new(self.agent()?, node, value.clone());
        let receipt =
            self.link().call(Write { confidence, reason, based_on, claim, ..write }).await?;
        Ok(self.outcome(receipt, Some(&value)))
    }

    pub(super) async fn retract(&self, node: NodeName, reason: String) -> Result<Reply, Error> {
        let based_on = Some(self.connection.memory.lock().based_on(&self.map, &node, &[])?);
        let (agent, claim) = (self.agent()?, self.connection.claims.token(&node));
        let request = Retract { agent, node, reason, id: None, based_on, claim };
        Ok(self.outcome(self.link().call(request).await?, None))
    }

    fn outcome(&self, receipt: Receipt, written: Option<&Value>) -> Reply {
        let Receipt { status, revision, node, fact, resolution, changed, conflict } = receipt;
        let claims = &self.connection.claims;
        if claims.get(&node).is_some_and(|held| held.claim.work) {
            claims.forget(&node);
        }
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
        let body = terse(json!({
            "status": status,
            "node": node,
            "revision": revision,
            "verdict": resolution.map(|verdict| verdict.reason),
            "changed": fit(changed.iter().map(|node| json!(node)), VALUE_BYTES),
            "conflict": conflict,
            "standing": body[0].take(),
            "next": next,
        }));
        Reply { body, shown }
    }
}

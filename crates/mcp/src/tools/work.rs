//! The tools that share out work: claims, the next ready node, and waiting.

use std::time::Duration;

use mwa_client::Error;
use mwa_protocol::{Acquire, Claim, Fail, GetWorld, NextWork, NodeName, Problem, Release, Work};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Reply;
use crate::{
    budget::{LIST_BYTES, VALUE_BYTES, excerpt, fit, terse, with_value},
    claims::{Held, TERM_MS},
    connection::Visit,
};

/// The end of a claim is not announced, so a wait for one asks this often.
const POLL: Duration = Duration::from_millis(250);

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Until {
    #[default]
    News,
    Settled,
}

impl Visit<'_> {
    /// All or none, in the order of their names, so that two assistants never wait for each other.
    pub(super) async fn claim(
        &self,
        mut nodes: Vec<NodeName>,
        wait_ms: u64,
    ) -> Result<Reply, Error> {
        if nodes.is_empty() {
            return Err(Problem::invalid("name a node to claim, such as file[src/main.rs]").into());
        }
        nodes.sort();
        nodes.dedup();
        let (claims, deadline) =
            (&self.connection.claims, Instant::now() + Duration::from_millis(wait_ms));
        loop {
            let turn = claims.turn.lock().await;
            let new: Vec<_> =
                nodes.iter().filter(|node| claims.get(node).is_none()).cloned().collect();
            let obstacle = self.acquire(&nodes).await;
            if !matches!(obstacle, Ok(None)) {
                claims.release(self.link(), &new).await;
            }
            drop(turn);
            let Some((node, claim)) = obstacle? else { break };
            while self.claim_on(&node).await?.is_some() {
                if Instant::now() >= deadline {
                    let next = "Nothing was claimed. Leave that node alone: work on something \
                                else, or call again with wait_s.";
                    let body = json!({"granted": false, "node": node, "holder": claim.agent, "next": next});
                    return Ok(body.into());
                }
                sleep(POLL).await;
            }
        }
        let Reply { body, shown } = self.facts(&nodes, VALUE_BYTES).await?;
        Ok(Reply { body: json!({"granted": true, "nodes": body}), shown })
    }

    /// Stops at the first claim that is in the way.
    async fn acquire(&self, nodes: &[NodeName]) -> Result<Option<(NodeName, Claim)>, Error> {
        let claims = &self.connection.claims;
        for node in nodes {
            let (id, inputs) = match claims.get(node) {
                Some(held) => (held.claim.id, held.inputs),
                None => (Some(self.new_claim_id()?), Vec::new()),
            };
            let (agent, ttl_ms) = (self.agent()?, Some(TERM_MS));
            let request = Acquire { agent, node: Some(node.clone()), skill: None, ttl_ms, id };
            let answer = self.link().call(request).await?;
            if !answer.granted {
                return Ok(Some((node.clone(), answer.claim)));
            }
            claims.keep(node.clone(), Held { claim: answer.claim, inputs });
        }
        Ok(None)
    }

    fn new_claim_id(&self) -> Result<String, Problem> {
        self.connection.claims.check_room().map(|()| self.connection.host.claim_id())
    }

    pub(super) async fn release(
        &self,
        nodes: Vec<NodeName>,
        failure: Option<String>,
    ) -> Result<Reply, Error> {
        let (claims, mut released) = (&self.connection.claims, Vec::new());
        for node in nodes {
            let Some(Claim { agent, token, work, .. }) = claims.forget(&node) else { continue };
            match failure.clone().filter(|_| work) {
                Some(reason) => {
                    let (node, claim) = (node.clone(), Some(token));
                    self.link().call(Fail { agent, node, reason, claim }).await?
                }
                None => self.link().call(Release { agent, token }).await?,
            };
            released.push(node);
        }
        Ok(json!({"released": released, "still_held": claims.nodes()}).into())
    }

    pub(super) async fn next_work(
        &self,
        nodes: Vec<NodeName>,
        wait_ms: u64,
    ) -> Result<Reply, Error> {
        let (agent, id) = (self.agent()?, Some(self.new_claim_id()?));
        let request = NextWork { agent, nodes, ttl_ms: Some(TERM_MS), id, wait_ms: Some(wait_ms) };
        let Some(Work { claim, redo, .. }) = self.link().call(request).await?.work else {
            return Ok(json!({"work": null, "next": "Nothing is ready for you now."}).into());
        };
        let node = redo.node;
        let inputs = redo.based_on.keys().filter(|input| **input != node).cloned().collect();
        self.connection.claims.keep(node.clone(), Held { claim, inputs });

        let entry = |(node, value)| with_value(json!({"node": node}), value, LIST_BYTES / 2);
        let entries = fit(redo.inputs.iter().map(entry), LIST_BYTES);
        let is_shown =
            |index: usize| entries.get(index).is_some_and(|it| it.get("value").is_some());
        let mut unread = redo.omitted;
        let clipped = redo.inputs.keys().enumerate().filter(|(index, _)| !is_shown(*index));
        unread.extend(clipped.map(|(_, input)| input.clone()));
        let overlaps = |one: &NodeName, other: &NodeName| one.covers(other) || other.covers(one);
        let mut shown = redo.based_on;
        shown.retain(|read, _| *read != node && !unread.iter().any(|input| overlaps(read, input)));

        let mut own = self.facts(std::slice::from_ref(&node), LIST_BYTES).await?;
        shown.append(&mut own.shown);
        let declaration = self.map.declaration(self.map.resolve(&node)?);
        let work = terse(json!({
            "node": node,
            "description": declaration.description,
            "schema": declaration.schema(),
            "standing": own.body[0].take(),
            "changed": fit(redo.changed.iter().map(|change| json!(change)), VALUE_BYTES),
            "inputs": entries,
            "read_first": fit(unread.iter().map(|node| json!(node)), VALUE_BYTES),
        }));
        let next =
            "It is claimed for you. Answer with mwa_write, or give it back with mwa_release.";
        Ok(Reply { body: json!({"work": work, "next": next}), shown })
    }

    pub(super) async fn wait(&self, until: Until, wait_ms: u64) -> Result<Reply, Error> {
        let (limit, wait_ms) = match until {
            Until::News => return Ok(json!({"timed_out": !self.await_news(wait_ms).await?}).into()),
            Until::Settled => (Some(1), Some(wait_ms)),
        };
        let world = self.link().call(GetWorld { limit, wait_ms, ..GetWorld::default() }).await?;
        let waiting = world.waiting.iter().map(|waiting| {
            json!({"node": waiting.node, "cause": waiting.cause, "detail": excerpt(&waiting.detail)})
        });
        Ok(json!({"timed_out": !world.settled, "waiting": fit(waiting, VALUE_BYTES)}).into())
    }
}

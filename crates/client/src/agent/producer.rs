//! Answers one `redo`: claims the node, runs the producer, and writes its value or its failure.

use std::{sync::Arc, time::Duration};

use mwa_protocol::{Code, Fail, NextWork, NodeName, Redo, Revision, Work, limits};
use tokio_util::sync::CancellationToken;

use super::handler::Handler;
use crate::{Error, Proposal, Session, lease::milliseconds, outline::Outline};

/// A stopping agent waits this long for the server. After that a claim runs out by itself.
const FAREWELL: Duration = Duration::from_secs(5);

pub(super) struct Producer {
    pub(super) function: Handler<Redo, Proposal>,
    pub(super) outline: Arc<Outline>,
    pub(super) claim_term: Duration,
    pub(super) stopping: CancellationToken,
}

impl Producer {
    /// The error is the reason why the node was not produced.
    pub(super) async fn answer(&self, node: NodeName, session: Session) -> Result<(), String> {
        let overdue = async {
            self.stopping.cancelled().await;
            tokio::time::sleep(FAREWELL).await;
        };
        tokio::select! {
            outcome = self.claim_and_produce(node, session) => outcome,
            () = overdue => Ok(()),
        }
    }

    async fn claim_and_produce(&self, node: NodeName, session: Session) -> Result<(), String> {
        if self.stopping.is_cancelled() {
            return Ok(());
        }
        let (world, agent) = (session.world(), session.agent().clone());
        let request = NextWork {
            agent: agent.clone(),
            nodes: vec![node.clone()],
            ttl_ms: Some(milliseconds(self.claim_term)),
            id: None,
            wait_ms: None,
        };
        let assignment = world.call(request).await.map_err(|error| error.to_string())?;
        // Without work, a replica has the node, or it is done.
        let Some(Work { claim, revision, redo }) = assignment.work else { return Ok(()) };
        let lease = session.hold(claim, self.claim_term);
        let made = tokio::select! {
            biased;
            () = self.stopping.cancelled() => {
                return lease.release().await.map_err(|error| error.to_string());
            }
            () = lease.lost() => return Err("its claim was lost".to_owned()),
            made = self.produce(redo, revision, &session) => made,
        };
        let mut reason = match made {
            Err(reason) => reason,
            Ok(proposal) => match session.write(node.as_str(), proposal).await {
                Ok(_) => {
                    lease.forget();
                    return Ok(());
                }
                Err(lost) if lost.code() == Some(Code::ClaimLost) => return Err(lost.to_string()),
                Err(refused) => refused.to_string(),
            },
        };
        reason.truncate(reason.floor_char_boundary(limits::REASON_BYTES));
        let failure = Fail { agent, node, reason: reason.clone(), claim: Some(lease.token()) };
        if world.call(failure).await.is_ok() {
            lease.forget();
        }
        Err(reason)
    }

    async fn produce(
        &self,
        mut redo: Redo,
        revision: Revision,
        session: &Session,
    ) -> Result<Proposal, String> {
        self.fetch_omitted(&mut redo, revision, session)
            .await
            .map_err(|error| error.to_string())?;
        session.saw(redo.based_on.clone());
        self.function.run(redo, session.clone()).await
    }

    async fn fetch_omitted(
        &self,
        redo: &mut Redo,
        revision: Revision,
        session: &Session,
    ) -> Result<(), Error> {
        for name in std::mem::take(&mut redo.omitted) {
            let selection = self.outline.select(name.as_str())?;
            let facts = selection.facts_at(session.world(), revision).await?;
            redo.inputs.extend(facts.into_iter().map(|(node, fact)| (node, fact.value)));
        }
        Ok(())
    }
}

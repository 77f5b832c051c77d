//! The claims of one connection, renewed for as long as it lasts.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use mwa_protocol::{BasedOn, Claim, Code, NodeName, Problem, Release, Renew, Revision};
use parking_lot::Mutex;

use crate::link::Link;

/// Short, so that the files of an assistant that was killed are soon free.
pub(crate) const TERM_MS: u64 = 15_000;
/// Two renewals in a row can fail before a claim runs out.
pub(crate) const RENEWAL: Duration = Duration::from_millis(TERM_MS / 3);
const MOST: usize = 256;

#[derive(Clone)]
pub(crate) struct Held {
    pub claim: Claim,
    /// For work, what its `redo` rests on.
    pub inputs: BasedOn,
    /// For work, what the model has read since, as it first saw it.
    pub looked_up: BasedOn,
    /// Work whose claim has run out. Its answer may still land.
    pub lapsed: bool,
}

impl Held {
    pub(crate) fn new(claim: Claim, inputs: BasedOn) -> Self {
        Self { claim, inputs, looked_up: BasedOn::new(), lapsed: false }
    }
}

#[derive(Default)]
pub(crate) struct Claims {
    held: Mutex<BTreeMap<NodeName, Held>>,
    /// Those that ended against the connection's will, until the model has been told.
    lost: Mutex<BTreeMap<NodeName, Revision>>,
    /// Held while claiming, so that a call that fails gives back only what it took itself.
    pub turn: tokio::sync::Mutex<()>,
}

impl Claims {
    pub(crate) fn check_room(&self) -> Result<(), Problem> {
        if self.held.lock().len() < MOST {
            return Ok(());
        }
        let detail = format!("you may hold {MOST} claims at once; give some up with mwa_release");
        Err(Problem::new(Code::TooLarge, detail))
    }

    pub(crate) fn get(&self, node: &NodeName) -> Option<Held> {
        self.held.lock().get(node).cloned()
    }

    /// The fencing token for a write. That of a lost claim has the write rejected.
    pub(crate) fn token(&self, node: &NodeName) -> Option<Revision> {
        self.get(node).map(|held| held.claim.token).or_else(|| self.lost.lock().get(node).copied())
    }

    /// The run that a change to `node` is part of: the work on that node, or else the only work.
    pub(crate) fn run_for(&self, node: &NodeName) -> Option<Held> {
        let held = self.held.lock();
        let mut runs = held.values().filter(|held| held.claim.work);
        let only = runs.next().filter(|_| runs.next().is_none());
        held.get(node).filter(|held| held.claim.work).or(only).cloned()
    }

    /// Nothing says which work a read was for, so it counts for all.
    pub(crate) fn look_up(&self, shown: &BasedOn) {
        for held in self.held.lock().values_mut().filter(|held| held.claim.work) {
            for (node, revision) in shown {
                held.looked_up.entry(node.clone()).or_insert(*revision);
            }
        }
    }

    /// A run is not outdated by its own change to something that it read.
    pub(crate) fn wrote(&self, work: &NodeName, node: &NodeName, revision: Revision) {
        if let Some(Held { inputs, looked_up, .. }) = self.held.lock().get_mut(work) {
            let seen = [inputs, looked_up].into_iter().filter_map(|reads| reads.get_mut(node));
            seen.for_each(|seen| *seen = revision);
        }
    }

    pub(crate) fn nodes(&self) -> Vec<NodeName> {
        self.held.lock().keys().cloned().collect()
    }

    pub(crate) fn keep(&self, node: NodeName, held: Held) {
        self.lost.lock().remove(&node);
        self.held.lock().insert(node, held);
    }

    pub(crate) fn forget(&self, node: &NodeName) -> Option<Claim> {
        let held = self.held.lock().remove(node);
        self.lost.lock().remove(node);
        held.map(|held| held.claim)
    }

    pub(crate) fn has_lost(&self) -> bool {
        !self.lost.lock().is_empty()
    }

    pub(crate) fn take_lost(&self) -> Vec<NodeName> {
        std::mem::take(&mut *self.lost.lock()).into_keys().collect()
    }

    pub(crate) async fn renew(&self, link: &Link) {
        let live =
            self.held.lock().values().filter(|held| !held.lapsed).cloned().collect::<Vec<_>>();
        let renewals = live.into_iter().map(|Held { claim, .. }| async move {
            let Claim { agent, token, node: Some(node), .. } = claim else { return };
            let renewal = link.call(Renew { agent, token, ttl_ms: Some(TERM_MS) }).await;
            if renewal.is_err_and(|error| !error.is_transient()) && self.token(&node) == Some(token)
            {
                self.held.lock().retain(|_, held| {
                    held.lapsed |= held.claim.token == token;
                    held.claim.work || !held.lapsed
                });
                self.lost.lock().insert(node, token);
            }
        });
        join_all(renewals).await;
    }

    /// A failure is no harm: claims run out by themselves.
    pub(crate) async fn release(&self, link: &Link, nodes: &[NodeName]) {
        let claims = nodes.iter().filter_map(|node| self.forget(node));
        let releases: Vec<_> =
            claims.map(|Claim { agent, token, .. }| link.tidy(Release { agent, token })).collect();
        join_all(releases).await;
    }
}

//! One run of a producer, from the work that `next_work` gave to its answer or its failure.

use std::path::Path;

use mwa_protocol::{Code, Fail, GetWorld, NodeName, Receipt, Redo, Revision, Work, limits};

use crate::{
    Error, Proposal, Session, World,
    memory::Entry,
    reads::Progress,
    run_file::{Header, RunFile},
};

/// An [`Agent`](crate::Agent) makes these by itself. They are for programs that call `next_work`.
#[derive(Debug)]
pub struct Run {
    session: Session,
    node: NodeName,
    token: Revision,
}

impl World {
    /// Begins a run that has read the work's inputs. [`World::keep`] renews its claim.
    pub fn run(&self, Work { claim, redo, .. }: &Work) -> Run {
        let (node, token) = (redo.node.clone(), claim.token);
        let session = self.handling(claim.agent.clone());
        session.saw(redo.based_on.clone());
        session.reads.lock().run = Some(Progress::new(node.clone(), token));
        Run { session, node, token }
    }

    /// The work's `redo`, with the inputs that did not fit in it.
    pub async fn whole_redo(&self, work: &Work) -> Result<Redo, Error> {
        let mut redo = work.redo.clone();
        for name in std::mem::take(&mut redo.omitted) {
            let (select, at) = (Some(name), Some(work.revision));
            let mut facts = self.all(GetWorld { select, at, ..GetWorld::default() }).await?.facts;
            if !redo.missing.is_empty() {
                facts.retain(|node, fact| !fact.stale && !redo.missing.contains(node));
            }
            redo.inputs.extend(facts.into_iter().map(|(node, fact)| (node, fact.value)));
        }
        Ok(redo)
    }

    /// The session of the run that started this process, if that run is in this world.
    pub fn inherited_run(&self) -> Option<Session> {
        let (Header::Run { world, agent, node, token }, file) = RunFile::inherited()?;
        (world == *self.name()).then(|| {
            let session = self.task(agent);
            let mut reads = session.reads.lock();
            (reads.run, reads.file) = (Some(Progress::new(node, token)), Some(file));
            drop(reads);
            session
        })
    }
}

impl Run {
    /// Its reads are the run's inputs, and what it writes belongs to the run's node.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Creates the file through which a process joins the run. Give it the path in
    /// [`RUN_VARIABLE`](crate::RUN_VARIABLE).
    pub fn share(&self, path: &Path) -> Result<(), Error> {
        let (world, agent) = (self.session.world().name().clone(), self.session.agent().clone());
        let header = Header::Run { world, agent, node: self.node.clone(), token: self.token };
        let mut file = RunFile::create(path, &header)?;
        let mut reads = self.session.reads.lock();
        file.append(&Entry::Read(reads.memory()?.first.clone()))?;
        reads.file = Some(file);
        Ok(())
    }

    /// If so, another attempt needs a run of its own, or it would keep those facts.
    pub(crate) fn has_written(&self) -> bool {
        self.session.reads.lock().run.as_ref().is_some_and(|run| run.has_written)
    }

    /// Ends the run and its claim. It may come after the claim has run out. None if the run was
    /// over already, by a retraction of its node or because another run has taken its place.
    pub async fn answer(&self, proposal: impl Into<Proposal>) -> Result<Option<Receipt>, Error> {
        let Some(Progress { answer, .. }) = self.session.reads.lock().run.take() else {
            return Ok(None);
        };
        let mut write =
            answer.unwrap_or_else(|| self.session.proposing(self.node.clone(), proposal));
        // Nobody is left to act on a verdict.
        (write.run, write.claim, write.wait_ms) = (Some(self.token), Some(self.token), Some(0));
        write.id = None;
        unless_over(self.session.submit(write).await)
    }

    /// Ends the run and its claim. The first line of `reason` is its summary. The node is asked
    /// for again when something changes that the run has read.
    pub async fn fail(&self, reason: &str) -> Result<(), Error> {
        let (based_on, untied) = {
            let mut reads = self.session.reads.lock();
            reads.run = None;
            // A run file that cannot be read may be the very failure.
            let based_on = reads.memory().map(|memory| memory.based_on(&self.node));
            (based_on.unwrap_or_default(), reads.untied.clone())
        };
        let failure = Fail::new(self.session.agent().clone(), self.node.clone(), shortened(reason));
        let (run, claim) = (Some(self.token), Some(self.token));
        let failure = Fail { run, claim, based_on, untied, ..failure };
        unless_over(self.session.world().call(failure).await).map(drop)
    }
}

/// What leftover tasks write afterwards is no part of the run.
impl Drop for Run {
    fn drop(&mut self) {
        self.session.reads.lock().run = None;
    }
}

fn unless_over<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.code() == Some(Code::ClaimLost) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Keeps the summary at the start and the root cause at the end.
fn shortened(reason: &str) -> String {
    const GAP: &str = "\n…\n";
    if reason.len() <= limits::REASON_BYTES {
        return reason.to_owned();
    }
    let half = (limits::REASON_BYTES - GAP.len()) / 2;
    let (end, start) = (reason.floor_char_boundary(half), reason.len() - half);
    [&reason[..end], GAP, &reason[reason.ceil_char_boundary(start)..]].concat()
}

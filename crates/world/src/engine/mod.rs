//! One world with its history: runs operations, stages their events, and replays the log.

mod copy;
mod effort;
mod execute;

use std::collections::VecDeque;

use mwa_protocol::{
    AgentName, Code, Notice, Problem, Request, Revision, Time,
    event::{Body, Commit, Event, FORMAT},
    limits, to_json,
};

pub use self::copy::Copier;
use crate::{
    Store,
    apply::damaged,
    archive::{Archive, unreadable},
    decide::compile,
    state::World,
};

/// The version of the index's rows and of snapshots. After a change, both are rebuilt from the log.
pub const INDEX_VERSION: u32 = 1;

/// History is indexed in memory, and goes to the store once there is this much of it.
const UNFLUSHED_BYTES: usize = 8 * 1024 * 1024;

/// What a commit adds around its events.
const ENVELOPE_BYTES: usize = 64;

/// The sequencer's core. For each batch: [`execute`](Self::execute) the operations, append every
/// [`next_commit`](Self::next_commit) to the log, [`confirm`](Self::confirm), and only then let
/// out the answers and notices.
///
/// If an append fails, or any call gives [`Code::Damaged`], the state is ahead of the log or
/// broken: drop the engine and load another.
pub struct Engine<S> {
    /// None until the world is created.
    world: Option<World>,
    archive: Archive<S>,
    /// Events that are applied but in no commit yet, as JSON.
    staged: VecDeque<(Revision, Vec<u8>)>,
    staged_bytes: usize,
    effects: Confirmed,
    /// A failure in an event that nobody asked for, kept for `confirm` to report.
    fault: Option<Problem>,
}

/// One message for the log.
#[derive(Clone, Debug)]
pub struct Sealed {
    pub bytes: Vec<u8>,
    /// The revision of its last event.
    pub last: Revision,
}

/// What is to be done now that the log has the staged events.
#[derive(Debug, Default)]
pub struct Confirmed {
    /// To publish, in order.
    pub notices: Vec<(AgentName, Notice)>,
    /// New conflicts that await the arbiter.
    pub opened: Vec<Revision>,
    /// A contested receipt may have changed.
    pub judged: bool,
    /// A request for work may now succeed.
    pub work: bool,
    /// The map or a registration changed.
    pub routes: bool,
}

impl<S: Store> Engine<S> {
    /// An engine at revision 0 on an empty store, ready to create its world or to replay a log.
    pub fn new(store: S) -> Self {
        Self::on(Archive::new(store))
    }

    fn on(archive: Archive<S>) -> Self {
        Self {
            world: None,
            archive,
            staged: VecDeque::new(),
            staged_bytes: 0,
            effects: Confirmed::default(),
            fault: None,
        }
    }

    /// The store must have every row up to the snapshot. It may have later ones, so replay to the
    /// end of the log before executing anything.
    pub fn restore(store: S, snapshot: &[u8]) -> Result<Self, Problem> {
        let world = serde_json::from_slice(snapshot).map_err(|_| unreadable())?;
        let engine = Self { world, ..Self::on(Archive::open(store)?) };
        if engine.archive.indexed < engine.revision() { Err(unreadable()) } else { Ok(engine) }
    }

    /// Moves the history that is indexed in memory to the store. Only while nothing is staged.
    pub fn flush(&mut self) -> Result<(), Problem> {
        self.archive.flush(self.revision())
    }

    pub fn is_flushed(&self) -> bool {
        self.archive.unflushed_bytes() == 0
    }

    /// The standing state. Take it right after a [`flush`](Self::flush).
    pub fn snapshot(&self) -> Vec<u8> {
        serde_json::to_vec(&self.world).expect("the state is plain data")
    }

    pub fn store(&self) -> &S {
        &self.archive.store
    }

    /// The last revision, staged events included.
    pub fn revision(&self) -> Revision {
        self.world.as_ref().map_or(Revision::UNSET, |world| world.revision)
    }

    pub fn is_settled(&self) -> bool {
        self.world.as_ref().is_none_or(World::is_settled)
    }

    /// The conflicts that await the arbiter.
    pub fn open_conflicts(&self) -> Vec<Revision> {
        let disputes = self.world.iter().flat_map(|world| world.disputes.values());
        disputes.filter(|dispute| dispute.is_open()).map(|dispute| dispute.id).collect()
    }

    /// When the next claim runs out, and [`next_commit`](Self::next_commit) has to be called.
    pub fn deadline(&self) -> Option<Time> {
        Some(self.world.as_ref()?.expiries.first()?.0)
    }

    /// Whether about a commit's worth of events is staged.
    pub fn is_full(&self) -> bool {
        self.staged_bytes >= limits::COMMIT_BYTES / 2
    }

    /// [`execute`](Self::execute), with the answer in the request's own type.
    pub fn call<R: Request>(&mut self, request: R, now: Time) -> Result<R::Answer, Problem> {
        self.execute(request.into(), now)?.try_into()
    }

    /// Stages whatever follows by itself, and cuts the next message. Call it until it gives none.
    pub fn next_commit(&mut self, now: Time) -> Option<Sealed> {
        if let Err(problem) = self.follow_up(now) {
            self.fault = Some(problem);
            return None;
        }
        self.cut()
    }

    fn cut(&mut self) -> Option<Sealed> {
        let mut bytes = Vec::with_capacity(
            limits::COMMIT_BYTES.min(self.staged_bytes + self.staged.len() + ENVELOPE_BYTES),
        );
        bytes.extend(format!("{{\"format\":{FORMAT},\"events\":[").as_bytes());
        let mut last = None;
        while let Some((revision, json)) = self
            .staged
            .pop_front_if(|(_, json)| bytes.len() + json.len() + 3 <= limits::COMMIT_BYTES)
        {
            bytes.extend(last.replace(revision).map(|_| b','));
            bytes.extend(&json);
            self.staged_bytes -= json.len();
        }
        bytes.extend(b"]}");
        Some(Sealed { bytes, last: last? })
    }

    /// To be called once the log has acknowledged all staged events.
    pub fn confirm(&mut self) -> Result<Confirmed, Problem> {
        if let Some(problem) = self.fault.take() {
            return Err(problem);
        }
        if self.archive.unflushed_bytes() >= UNFLUSHED_BYTES {
            self.flush()?;
        }
        let mut confirmed = std::mem::take(&mut self.effects);
        let disputes = self.world.as_ref().map(|world| &world.disputes);
        confirmed.opened.retain(|id| {
            disputes.and_then(|all| all.get(id)).is_some_and(|dispute| dispute.is_open())
        });
        Ok(confirmed)
    }

    /// Applies and indexes a commit from the log. It decides nothing and wakes nobody.
    pub fn replay(&mut self, commit: Commit) -> Result<(), Problem> {
        for event in &commit.events {
            let is_indexed = event.revision <= self.archive.indexed;
            self.apply(event, &if is_indexed { Vec::new() } else { to_json(event) })?;
        }
        self.confirm().map(drop)
    }

    fn follow_up(&mut self, now: Time) -> Result<(), Problem> {
        self.expire_claims(now)?;
        while let Some(body) = self.world.as_ref().and_then(World::due_event) {
            self.stage(body, now)?;
        }
        Ok(())
    }

    fn expire_claims(&mut self, now: Time) -> Result<(), Problem> {
        while let Some(body) = self.world.as_ref().and_then(|world| world.expired_claim(now)) {
            self.stage(body, now)?;
        }
        Ok(())
    }

    /// A clock that steps back must not make the log do so.
    fn not_before_last(&self, now: Time) -> Time {
        self.world.as_ref().map_or(now, |world| now.max(world.time))
    }

    fn stage(&mut self, body: Body, now: Time) -> Result<Event, Problem> {
        let event =
            Event { revision: self.revision().next(), time: self.not_before_last(now), body };
        self.stage_event(&event).map(|()| event)
    }

    fn stage_event(&mut self, event: &Event) -> Result<(), Problem> {
        let json = to_json(event);
        let limit = limits::COMMIT_BYTES - ENVELOPE_BYTES;
        if json.len() > limit {
            return Err(Problem::too_large(
                "this change, as one event in the log,",
                json.len(),
                limit,
            ));
        }
        self.apply(event, &json)?;
        self.staged_bytes += json.len();
        self.staged.push_back((event.revision, json));
        Ok(())
    }

    fn apply(&mut self, event: &Event, json: &[u8]) -> Result<(), Problem> {
        let world = match (&mut self.world, &event.body) {
            (Some(world), _) => world,
            (empty, Body::Created { map }) => {
                empty.insert(World::empty(compile(map).map_err(damaged)?))
            }
            _ => return Err(damaged("it does not begin by creating the world")),
        };
        let was_settled = world.is_settled();
        let mut trace = world.apply(event)?;
        let recorded = self.archive.record(world, event, json, &mut trace);
        recorded.map_err(|problem| Problem::new(Code::Damaged, problem.detail))?;
        if world.is_settled() != was_settled {
            self.archive.record_settled(event.revision, !was_settled);
        }
        self.effects.notices.append(&mut trace.notices);
        self.effects.opened.append(&mut trace.opened);
        self.effects.judged |= trace.judged;
        self.effects.work |= trace.work;
        self.effects.routes |= world.routes_revision == event.revision;
        Ok(())
    }
}

//! One world with its history: runs operations, stages their events, and replays the log.

mod clock;
mod copy;
mod effort;
mod execute;
mod knowledge;
mod large;
mod renewal;
mod replica;
mod retirement;
mod staging;
#[cfg(test)]
mod tests;
mod withdrawal;
mod work;

use std::{collections::BTreeSet, ops::Range};

use mwa_protocol::{
    AgentName, Code, Notice, Operation, Problem, Request, Revision, Time,
    event::{Body, Commit, Event, FORMAT},
    to_json,
};

pub(crate) use self::staging::Staging;
pub use self::{copy::Copier, replica::Replica, staging::Sealed, work::NewWork};
use crate::{
    IndexStore,
    index::{Index, unreadable},
    state::World,
};

/// The version of the index's rows and of snapshots. After a change, both are rebuilt from the log.
pub const INDEX_VERSION: u32 = 9;

/// History is indexed in memory, and goes to the store once there is this much of it.
const UNFLUSHED_BYTES: usize = 16 * 1024 * 1024;

/// What a slot with a short value takes in a snapshot.
const USUAL_SLOT_BYTES: usize = 1024;

/// The sequencer's core. For each batch: [`execute`](Self::execute) the operations,
/// [`seal`](Self::seal) their events, append the commits to the log, and only then let out the
/// answers and effects. The next batch may be executed meanwhile.
///
/// If an append fails, or any call gives [`Code::Damaged`], the state is ahead of the log or
/// broken: drop the engine and load another.
pub struct Engine<S> {
    /// None until the world is created.
    world: Option<World>,
    index: Index<S>,
    staged: Staging,
    effects: BatchEffects,
    /// The last jump of the clock ahead, which does not age the ids of writes at once.
    leap: Range<Time>,
    pacing: work::Pacing,
    sweep: retirement::Sweep,
    withdrawals: withdrawal::Withdrawals,
    /// False from loading until the first look at the claims.
    has_taken_over: bool,
}

/// What is to be done once the log has a batch's events.
#[derive(Debug, Default)]
pub struct BatchEffects {
    /// To publish, in order.
    pub notices: Vec<(AgentName, Notice)>,
    /// New conflicts that await the arbiter.
    pub opened: Vec<Revision>,
    /// A contested receipt may have changed.
    pub judged: bool,
    pub work: NewWork,
    /// The map or a registration changed.
    pub routes: bool,
    /// The batch leaves the world settled, or stuck.
    pub settled: bool,
}

impl<S: IndexStore> Engine<S> {
    /// An engine at revision 0 on an empty store, ready to create its world or to replay a log.
    pub fn new(store: S) -> Self {
        Self::on(Index::new(store))
    }

    fn on(index: Index<S>) -> Self {
        let (staged, effects, leap, pacing, sweep, withdrawals) = Default::default();
        Self {
            world: None,
            index,
            staged,
            effects,
            leap,
            pacing,
            sweep,
            withdrawals,
            has_taken_over: false,
        }
    }

    /// The store must have every row up to the snapshot. It may have later ones, so replay to the
    /// end of the log before executing anything.
    pub fn restore(store: S, snapshot: &[u8]) -> Result<Self, Problem> {
        let world = serde_json::from_slice(snapshot).map_err(|_| unreadable())?;
        let engine = Self { world, ..Self::on(Index::open(store)?) };
        if engine.index.indexed < engine.revision() { Err(unreadable()) } else { Ok(engine) }
    }

    /// Moves the history that is indexed in memory to the store. Only while the log has every event.
    pub fn flush(&mut self) -> Result<(), Problem> {
        if self.is_sweep_due() {
            self.retire();
        }
        self.index.flush(self.revision())
    }

    pub fn is_flushed(&self) -> bool {
        self.index.unflushed_bytes() == 0 && !self.is_sweep_due()
    }

    /// Whether the history in memory, or what may be retired, has grown too large to wait.
    pub fn must_flush(&self) -> bool {
        self.index.unflushed_bytes() >= UNFLUSHED_BYTES || self.is_sweep_urgent()
    }

    /// The standing state. Take it right after a [`flush`](Self::flush).
    pub fn snapshot(&self) -> Vec<u8> {
        self.snapshot_later()()
    }

    /// The same, as a quick copy that another thread can turn into bytes.
    pub fn snapshot_later(&self) -> Box<dyn FnOnce() -> Vec<u8> + Send> {
        let world = self.world.clone();
        Box::new(move || {
            let slots = world.as_ref().map_or(0, |world| world.slots.len());
            let mut bytes = Vec::with_capacity(slots * USUAL_SLOT_BYTES);
            serde_json::to_writer(&mut bytes, &world).expect("the state is plain data");
            bytes
        })
    }

    pub fn store(&self) -> &S {
        &self.index.store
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
        let conflicts = self.world.iter().flat_map(|world| world.conflicts.values());
        conflicts.filter(|conflict| conflict.is_open()).map(|conflict| conflict.id).collect()
    }

    /// When [`seal`](Self::seal) has to be called: a claim runs out, a producer's wait ends, or
    /// more is due than the last one took.
    pub fn deadline(&self) -> Option<Time> {
        let world = self.world.as_ref()?;
        let (claim, debounce) = (world.expiries.first(), world.debounced.first());
        let at_once = self.has_much_due().then_some(world.time);
        [claim.map(|it| it.0), debounce.map(|it| it.0), self.pacing.wake_at, at_once]
            .into_iter()
            .flatten()
            .min()
    }

    /// Whether about a commit's worth of events is staged.
    pub fn is_full(&self) -> bool {
        self.staged.is_full()
    }

    /// [`execute`](Self::execute), to its end and with the answer in the request's own type.
    pub fn call<R: Request>(&mut self, request: R, now: Time) -> Result<R::Answer, Problem> {
        let (operation, asked_at): (Operation, _) = (request.into(), self.revision());
        loop {
            let answer = self.execute_again(operation.clone(), asked_at, now)?;
            if !self.goes_on(&operation, asked_at) {
                return answer.try_into();
            }
        }
    }

    /// Ends a batch: stages whatever follows by itself, and gives all that is staged.
    pub fn seal(&mut self, now: Time) -> Result<(Vec<Sealed>, BatchEffects), Problem> {
        self.upgrade(now)?;
        self.follow_up(now)?;
        self.pacing.asked = 0;
        let mut effects = std::mem::take(&mut self.effects);
        effects.work.anywhere |= effects.routes;
        effects.work.anywhere |=
            self.world.as_ref().is_some_and(|it| self.pacing.has_lifted(it, now));
        let conflicts = self.world.as_ref().map(|world| &world.conflicts);
        effects.opened.retain(|id| {
            conflicts.and_then(|all| all.get(id)).is_some_and(|conflict| conflict.is_open())
        });
        effects.settled = self.is_settled() || self.world.as_ref().is_some_and(World::is_stuck);
        Ok((self.staged.take(), effects))
    }

    /// Applies and indexes a commit from the log. It decides nothing and wakes nobody.
    pub fn replay(&mut self, commit: Commit) -> Result<(), Problem> {
        for event in &commit.events {
            let is_new = event.revision > self.index.indexed;
            self.apply(event, is_new.then(|| to_json(event)).as_deref())?;
        }
        self.effects = BatchEffects::default();
        if self.must_flush() { self.flush() } else { Ok(()) }
    }

    /// Whether the world still has the rules of an earlier format. The next [`seal`](Self::seal)
    /// brings it up to date, and until then it only answers reads.
    pub fn is_outdated(&self) -> bool {
        self.world.as_ref().is_some_and(|world| world.format < FORMAT)
    }

    fn upgrade(&mut self, now: Time) -> Result<(), Problem> {
        if self.is_outdated() {
            self.stage(Body::Upgraded { format: FORMAT }, now)?;
        }
        Ok(())
    }

    fn current(&self) -> Option<&World> {
        self.world.as_ref().filter(|_| !self.is_outdated())
    }

    fn follow_up(&mut self, now: Time) -> Result<(), Problem> {
        self.catch_up(now)?;
        self.request_redos(now)
    }

    /// Stages what no operation may see undone.
    fn catch_up(&mut self, now: Time) -> Result<(), Problem> {
        self.take_over_claims(now);
        let ended = |world: &World| world.expired_claim(now).or_else(|| world.ended_debounces(now));
        while let Some(body) = self.current().and_then(ended) {
            self.stage(body, now)?;
        }
        self.make_corrections(now)
    }

    /// A step that is too large for the log stays owed, and its node stays as it is.
    fn make_corrections(&mut self, now: Time) -> Result<(), Problem> {
        let mut passed = BTreeSet::new();
        let next = |world: &World, passed: &BTreeSet<_>| {
            world.corrections.iter().map(|&(_, id)| id).find(|id| !passed.contains(id))
        };
        while let Some(id) = self.current().and_then(|world| next(world, &passed)) {
            match self.rules(now)?.correction(id).map(|body| self.stage(body, now)) {
                Some(Ok(_)) => {}
                Some(Err(problem)) if problem.code != Code::TooLarge => return Err(problem),
                _ => _ = passed.insert(id),
            }
        }
        Ok(())
    }

    /// A small step of the clock back is waited out.
    fn not_before_last(&self, now: Time) -> Time {
        self.world.as_ref().map_or(now, |world| now.max(world.time))
    }

    fn stage(&mut self, body: Body, now: Time) -> Result<Event, Problem> {
        let time = self.not_before_last(now);
        self.stage_event(Event { revision: self.revision().next(), time, body })
    }

    fn stage_event(&mut self, event: Event) -> Result<Event, Problem> {
        let json = Staging::admit(&event)?;
        self.apply(&event, Some(&json))?;
        self.staged.push(event.revision, &json);
        Ok(event)
    }

    /// With the event's `json`, it is also indexed.
    fn apply(&mut self, event: &Event, json: Option<&[u8]>) -> Result<(), Problem> {
        self.recall(|recall| recall.for_event(&event.body))?;
        let world = World::for_event(&mut self.world, event)?;
        let was_settled = world.is_settled();
        let mut report = world.apply(event)?;
        if let Some(json) = json {
            let recorded = self.index.record(world, event, json, &mut report);
            recorded.map_err(|problem| Problem::new(Code::Damaged, problem.detail))?;
            if world.is_settled() != was_settled {
                self.index.record_settled(event.revision, !was_settled);
            }
        }
        self.effects.notices.extend(report.notices);
        self.effects.opened.append(&mut report.opened);
        self.effects.judged |= report.judged;
        self.effects.work.declarations.append(&mut report.work.declarations);
        self.effects.work.anywhere |= report.work.anywhere;
        self.effects.routes |= world.routes_revision == event.revision;
        Ok(())
    }
}

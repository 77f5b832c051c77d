//! One checker for each promise. They hold what clients were told against the log.

macro_rules! ensure {
    ($holds:expr, $($why:tt)+) => {
        if !$holds {
            return Err(format!($($why)+));
        }
    };
}

mod ending;
mod facts;
mod job;
mod notices;
mod waiting;
mod writes;

use mwa_protocol::{event::Commit, *};
use mwa_world::{Engine, MemoryStore};

use crate::{
    model::{Model, Moment},
    run::{Exchange, FEWEST_FAULTS, Run, grave_faults},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    OneHistory,
    NothingLostOrDoubled,
    ReadsAreCurrent,
    OneStandingFact,
    ConstraintsHold,
    NoStaleFactReadsFresh,
    NoticesInOrder,
    ReplayEqualsLive,
    Settles,
    NamesARootCause,
    FreshFactsAreRight,
    EqualsRecomputation,
    NoOrphan,
    /// Not MWA's promise but the simulation's: the run could have shown something.
    WasTested,
}

type Checked = Result<(), String>;

struct Evidence<'a> {
    run: &'a Run,
    model: Model<'a>,
    /// What a new engine that has replayed the log says of each revision that changed a fact.
    past: Vec<WorldView>,
}

/// The promises that a run broke, each with the first sign of it.
pub fn broken(run: &Run) -> Vec<(Promise, String)> {
    let events: Vec<_> = run.log.iter().flat_map(|message| &message.events).collect();
    let mut replayed = match one_history(run) {
        Ok(engine) => engine,
        Err(why) => return vec![(Promise::OneHistory, why)],
    };
    let model = Model::new(&run.plan, events);
    let read = |moment: &Moment<'_>| read_at(&mut replayed, moment.since).unwrap();
    let evidence = Evidence { run, past: model.changes().map(read).collect(), model };
    let checked = [
        (Promise::NothingLostOrDoubled, evidence.nothing_lost_or_doubled()),
        (Promise::ReadsAreCurrent, evidence.reads_are_current()),
        (Promise::OneStandingFact, evidence.one_standing_fact()),
        (Promise::ConstraintsHold, evidence.constraints_hold()),
        (Promise::NoStaleFactReadsFresh, evidence.no_stale_fact_reads_fresh()),
        (Promise::NoticesInOrder, evidence.notices_in_order()),
        (Promise::ReplayEqualsLive, evidence.replay_equals_live(&mut replayed)),
        (Promise::Settles, evidence.settles()),
        (Promise::NamesARootCause, evidence.names_a_root_cause()),
        (Promise::FreshFactsAreRight, evidence.fresh_facts_are_right()),
        (Promise::EqualsRecomputation, evidence.equals_recomputation()),
        (Promise::NoOrphan, evidence.no_orphan()),
        (Promise::WasTested, was_tested(run)),
    ];
    checked.into_iter().filter_map(|(promise, checked)| Some((promise, checked.err()?))).collect()
}

/// Revisions rise by one, time runs back only where the log says so, and an engine can replay it all.
fn one_history(run: &Run) -> Result<Engine<MemoryStore>, String> {
    let (mut revision, mut time) = Default::default();
    for event in run.log.iter().flat_map(|message| &message.events) {
        ensure!(
            event.revision == Revision::next(revision),
            "{} follows {revision}",
            event.revision
        );
        ensure!(event.may_follow(time), "revision {} is dated before the last", event.revision);
        (revision, time) = (event.revision, event.time);
    }
    let mut engine = Engine::new(MemoryStore::default());
    for message in &run.log {
        Commit::parse(&message.bytes)
            .and_then(|commit| engine.replay(commit))
            .map_err(|problem| problem.detail)?;
    }
    Ok(engine)
}

fn read_at(engine: &mut Engine<MemoryStore>, at: Revision) -> Result<WorldView, String> {
    let request = GetWorld { at: Some(at), ..GetWorld::default() };
    engine.call(request, Time::default()).map_err(|problem| problem.detail)
}

fn was_tested(run: &Run) -> Checked {
    let (shortfall, faults) = (run.record.shortfall(&run.plan), grave_faults(&run.faults));
    ensure!(shortfall.is_none(), "it had too few of {shortfall:?}");
    ensure!(faults >= FEWEST_FAULTS, "it had {faults} faults");
    Ok(())
}

fn receipts(exchange: &Exchange) -> &[Receipt] {
    match &exchange.result {
        Ok(Answer::Receipt(receipt)) => std::slice::from_ref(receipt),
        Ok(Answer::TransactionReceipt(transaction)) => &transaction.receipts,
        _ => &[],
    }
}

impl<'a> Evidence<'a> {
    fn exchanges(&self) -> impl Iterator<Item = &'a Exchange> + use<'a> {
        self.run.record.exchanges.iter()
    }

    /// The views of the whole world that clients were given.
    fn live_views(&self) -> impl Iterator<Item = &'a WorldView> + use<'a> {
        self.asked_views().map(|(_, view)| view)
    }

    /// Only these say what the world waits for.
    fn present_views(&self) -> impl Iterator<Item = &'a WorldView> + use<'a> {
        self.asked_views().filter(|(asked, _)| asked.at.is_none()).map(|(_, view)| view)
    }

    fn asked_views(&self) -> impl Iterator<Item = (&'a GetWorld, &'a WorldView)> + use<'a> {
        self.exchanges().filter_map(|exchange| match (&exchange.operation, &exchange.result) {
            (Operation::GetWorld(asked), Ok(Answer::WorldView(view))) if asked.select.is_none() => {
                Some((asked, view))
            }
            _ => None,
        })
    }

    /// Every view of the world that there is, with what the log says of its revision.
    fn views(&self) -> impl Iterator<Item = (&WorldView, &Moment<'a>)> {
        let views = self.past.iter().chain(self.live_views().collect::<Vec<_>>());
        views.filter_map(|view| Some((view, &**self.model.moments.get(view.revision.0 as usize)?)))
    }

    /// The moments from revision `first` to the end of the log when the exchange was answered.
    fn moments(&self, first: Revision, exchange: &Exchange) -> impl Iterator<Item = &Moment<'a>> {
        let moments = self.model.moments.iter().take(exchange.logged.0 as usize + 1);
        moments.skip(first.0 as usize).map(|moment| &**moment)
    }
}

//! Sequences one world that this server owns.
//!
//! Whatever arrives while a commit is in flight is executed meanwhile, and forms the next. No
//! answer, notice or verdict leaves before the log holds everything that it could depend on.

use std::{sync::Arc, thread::JoinHandle, time::Duration};

use mwa_protocol::{Problem, Time, WorldName};
use mwa_world::BatchEffects;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    Followers, SequencerIo,
    batch::CallBatch,
    recent::RecentNotices,
    state::LoadedWorld,
    timekeeper::Timekeeper,
    waits::{Topic, Waits},
};
use crate::{
    call::{Ask, Call, Inbox},
    cluster::Owner,
    log::{LogInfo, LogIo},
    telemetry::Observer,
};

/// Why a sequencer ended. The calls that it has not answered are back in the inbox.
pub enum Stop {
    /// The server is stopping, or the world has moved or must be loaded again.
    Again,
    /// The call needs the world to itself: it deletes it, erases from it or hands it over.
    Administer(Box<Call>),
    Failed(Problem),
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem)
    }
}

pub(super) struct WorldSequencer<'a, S: SequencerIo> {
    pub io: &'a Arc<S>,
    pub world: &'a WorldName,
    pub inbox: &'a mut Inbox,
    /// The term in which the world was claimed.
    term: S::Term,
    terms: watch::Receiver<S::Term>,
    pub state: LoadedWorld<S::Store>,
    timekeeper: Timekeeper,
    pub waits: Waits,
    pub recent: RecentNotices,
    pub followers: S::Followers,
    pub observer: Observer,
    /// The thread that is previewing a map.
    pub preview: Option<JoinHandle<()>>,
    /// The server is stopping, so no call is made to wait any more.
    pub stopping: bool,
}

/// Sequences a world that was claimed in `term`, which moves on if the world is claimed again.
pub async fn sequence<S: SequencerIo>(
    io: &Arc<S>,
    world: &WorldName,
    inbox: &mut Inbox,
    term: &mut S::Term,
) -> Stop {
    let load = async {
        let state = LoadedWorld::load(&**io, world).await?;
        let observer = Observer::new(world, state.head.revision);
        let open = state.engine.open_conflicts();
        Ok((io.follow(world, &state.log_id, state.head, open).await?, observer, state))
    };
    let (followers, observer, state) = match load.await {
        Ok(loaded) => loaded,
        Err(problem) => return Stop::Failed(problem),
    };
    tracing::info!(%world, revision = %state.head.revision, "serving");
    followers.searches_changed(state.engine.needs_look());
    let mut sequencer = WorldSequencer {
        io,
        world,
        inbox,
        term: *term,
        terms: io.terms(),
        timekeeper: Timekeeper::new(&state.engine),
        state,
        waits: Waits::default(),
        recent: RecentNotices::default(),
        followers,
        observer,
        preview: None,
        stopping: false,
    };
    let Err(stop) = sequencer.serve().await;
    *term = sequencer.term;
    sequencer.inbox.put_back(sequencer.waits.take_all());
    if matches!(&stop, Stop::Administer(call) if !matches!(call.ask, Ask::Move(_))) {
        sequencer.followers.finish().await;
    }
    stop
}

impl<S: SequencerIo> WorldSequencer<'_, S> {
    async fn serve(&mut self) -> Result<std::convert::Infallible, Stop> {
        let mut batch = CallBatch::default();
        loop {
            self.stopping = self.io.stopping().is_cancelled();
            let due = if self.stopping { self.waits.take_all() } else { self.waits.take_expired() };
            self.inbox.put_back(due);
            batch = self.round(batch).await?;
            if batch.has_begun() || !self.inbox.is_empty() {
                tokio::task::consume_budget().await;
            } else if self.stopping {
                self.state.save();
                return Err(Stop::Again);
            } else {
                self.idle().await;
            }
        }
    }

    /// A world without claims or waiters has no timer, from a second after its last write.
    async fn idle(&mut self) {
        self.recent = RecentNotices::default();
        let claim = self.state.engine.deadline().map(|deadline| {
            let left_us = (deadline.micros() - self.timekeeper.expected().micros()).max(1000);
            Instant::now() + Duration::from_micros(left_us.unsigned_abs())
        });
        let deadline =
            [claim, self.waits.next_deadline(), self.state.flush_at].into_iter().flatten().min();
        tokio::select! {
            biased;
            () = self.inbox.ready() => {}
            Some(()) = futures::future::OptionFuture::from(deadline.map(sleep_until)) => {}
            _ = self.terms.changed() => {}
            () = self.io.stopping().cancelled() => {}
        }
    }

    pub fn now(&mut self) -> Result<Time, Problem> {
        self.timekeeper.read(|| self.io.now(), self.world, &mut self.state.engine)
    }

    pub fn is_leased(&self) -> bool {
        self.io.current_term() == Some(self.term)
    }

    /// Makes sure that the world is still this server's. After a break in the lease the engine is
    /// kept only if nobody else has committed meanwhile.
    pub async fn confirm_ownership(&mut self) -> Result<(), Stop> {
        while !self.is_leased() {
            let term = self.io.term().await?;
            if let Owner::Other(_) = self.io.claim(self.world).await? {
                return Err(Stop::Again);
            }
            self.check_head().await?;
            self.term = term;
        }
        Ok(())
    }

    /// Makes sure that the log ends where this server last saw it end.
    pub async fn check_head(&mut self) -> Result<(), Stop> {
        let known =
            LogInfo { id: self.state.log_id.clone(), last_sequence: self.state.head.sequence };
        let is_current = self.io.logs().open_log(self.world).await? == Some(known);
        if is_current { Ok(()) } else { Err(Stop::Again) }
    }

    /// Sets the other services going on a commit.
    pub async fn announce(&mut self, effects: &BatchEffects) {
        self.followers.searches_changed(self.state.engine.needs_look());
        self.followers.committed(self.state.head, effects, &self.observer).await;
    }

    /// Has the calls run again that a commit may have a better answer for.
    pub fn wake_waiters(&mut self, effects: BatchEffects) {
        let BatchEffects { notices, judged, work, settled, .. } = effects;
        self.recent = RecentNotices::of(notices);
        let general = [(Topic::Events, true), (Topic::Verdict, judged), (Topic::Settled, settled)];
        self.inbox.put_back(self.waits.take_work(&work));
        let topics = general.into_iter().filter_map(|(topic, due)| due.then_some(topic));
        for topic in topics.chain(self.recent.agents().cloned().map(Topic::Notices)) {
            self.inbox.put_back(self.waits.take_topic(&topic));
        }
    }
}

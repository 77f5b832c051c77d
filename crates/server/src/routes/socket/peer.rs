//! Runs what the client of one WebSocket asks for.

use std::sync::Arc;

use mwa_protocol::{Code, Notice, Operation, Problem, Transport, WorldName, limits};
use mwa_runtime::telemetry::Trace;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::frame::{self, FrameRef, Subscribe};
use crate::feed::Feed;
use crate::{App, AppState, Caller, large};

/// Answers to reads that may wait for the client. A few bytes can ask for a whole page, so a
/// bound on the number of calls is not enough.
const UNSENT_BYTES: usize = 4 * limits::PAGE_BYTES;

/// What a task hands back to its session.
pub(super) enum Done {
    /// With its share of the connection's memory and of the server's, which it keeps until it is sent.
    Reply(Vec<u8>, (Option<OwnedSemaphorePermit>, Option<SemaphorePermit<'static>>)),
    Subscribed(FrameRef, Box<Feed>, u64),
    Page(Box<Feed>, Result<Vec<Notice>, Problem>),
}

impl Done {
    fn refusal(reference: &FrameRef, problem: &Problem) -> Self {
        Self::Reply(frame::error(reference, problem), (None, None))
    }
}

pub(super) struct SocketClient {
    pub(super) app: App,
    pub(super) caller: Caller,
    pub(super) world: WorldName,
    /// The span of the handshake, for calls that name none.
    parent: Option<Trace>,
    room: Arc<Semaphore>,
}

impl SocketClient {
    pub(super) fn new(app: App, caller: Caller, world: WorldName, parent: Option<Trace>) -> Self {
        Self { app, caller, world, parent, room: Arc::new(Semaphore::new(UNSENT_BYTES)) }
    }

    /// Queues the operation, and gives the future of its reply.
    pub(super) fn call(
        self: Arc<Self>,
        reference: FrameRef,
        operation: Operation,
        parent: Option<Trace>,
    ) -> impl Future<Output = Done> {
        let only_reads = operation.only_reads();
        let queued = self.caller.permit(&self.world, operation.access()).map(|()| {
            let AppState { subscribers, runtime, .. } = &*self.app;
            let presence =
                subscribers.join_if_waiting(&self.world, &operation, Transport::WebSocket);
            let parent = parent.as_ref().or(self.parent.as_ref());
            (runtime.execute_within(&self.world, operation, parent), presence)
        });
        async move {
            let reply = async {
                let (answer, _presence) = queued?;
                let (body, keeps_references) = answer.await.map(|answer| {
                    (frame::answer(&reference, &answer.body()), answer.keeps_references())
                })?;
                match keeps_references || !large::has_references(&body) {
                    true => self.reply(body, only_reads),
                    false => Box::pin(self.reply_with_large_values(body)).await,
                }
            };
            reply.await.unwrap_or_else(|problem| Done::refusal(&reference, &problem))
        }
    }

    fn take_room(&self, body: &[u8]) -> Option<OwnedSemaphorePermit> {
        self.room.clone().try_acquire_many_owned(body.len().min(UNSENT_BYTES) as u32).ok()
    }

    fn reply(&self, body: Vec<u8>, only_reads: bool) -> Result<Done, Problem> {
        let room = self.take_room(&body);
        // `busy` promises that nothing happened, so the answer to a change is never dropped.
        if only_reads && room.is_none() {
            let detail = "too many answers are waiting to be read; read them, then ask again";
            return Err(Problem::new(Code::Busy, detail));
        }
        Ok(Done::Reply(body, (room, None)))
    }

    /// Such answers are bounded for the whole server, and so are not refused for want of room here.
    async fn reply_with_large_values(&self, body: Vec<u8>) -> Result<Done, Problem> {
        let (body, held) = large::expand_whole(&self.app.runtime, &self.world, body).await?;
        let not_text = |_| Problem::new(Code::Damaged, "a large value in NATS is not text");
        str::from_utf8(&body).map_err(not_text)?;
        let room = self.take_room(&body);
        Ok(Done::Reply(body, (room, held)))
    }

    pub(super) async fn subscribe(
        self: Arc<Self>,
        reference: FrameRef,
        request: Subscribe,
    ) -> Done {
        let (caller, world) = (self.caller.clone(), self.world.clone());
        let Subscribe { agent, after } = request;
        match Feed::open(&self.app, caller, world, agent, after, Transport::WebSocket).await {
            Ok((feed, latest)) => Done::Subscribed(reference, Box::new(feed), latest),
            Err(problem) => Done::refusal(&reference, &problem),
        }
    }
}

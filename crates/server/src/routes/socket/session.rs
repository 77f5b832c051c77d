//! One open WebSocket.
//!
//! One loop reads and writes. While a send is blocked it takes no new request and fetches no new
//! page, so a client that stops reading costs only what it had already asked for.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use mwa_protocol::{AgentName, Code, Problem, limits::SOCKET_TASKS};
use tokio::task::{AbortHandle, Id, JoinSet, coop::unconstrained, yield_now};
use tokio::time::{Instant, interval_at, sleep};
use tokio_util::sync::CancellationToken;

use super::frame::{self, ClientFrame, CloseReason, Envelope, FrameRef};
use super::peer::{Done, SocketClient};
use super::wire::Wire;
use crate::feed::Feed;
use crate::guard::LAST_ANSWER;

const PING: Duration = Duration::from_secs(20);
const UNANSWERED_PINGS: u32 = 3;

struct Subscription {
    /// The task that is fetching its next page.
    fetch: AbortHandle,
    sent: u64,
}

pub(super) struct Session {
    peer: Arc<SocketClient>,
    wire: Wire,
    /// Reads, whose answers must be counted against the client's room even while a send is blocked.
    tasks: JoinSet<Done>,
    /// Changes need no task each, and those of one commit are answered in one go.
    changes: FuturesUnordered<BoxFuture<'static, Done>>,
    subscriptions: HashMap<AgentName, Subscription>,
    unanswered_pings: u32,
}

impl Session {
    pub(super) fn new(peer: SocketClient, socket: WebSocket) -> Self {
        let (tasks, changes, subscriptions) = Default::default();
        let wire = Wire::new(socket, peer.app.settings.stall);
        Self { peer: Arc::new(peer), wire, tasks, changes, subscriptions, unanswered_pings: 0 }
    }

    pub(super) async fn run(mut self) {
        let revoked = self.peer.caller.revoked().clone();
        let stopping = self.peer.app.stages.stopping.clone();
        let overdue = async {
            stopping.cancelled().await;
            sleep(LAST_ANSWER).await;
        };
        let ending = tokio::select! {
            biased;
            () = revoked.cancelled() => CloseReason::Revoked,
            () = overdue => CloseReason::Stopping,
            Err(ending) = self.serve(&stopping) => ending,
        };
        let Self { wire, tasks, changes, subscriptions, .. } = self;
        drop((tasks, changes));
        let after = subscriptions.values().map(|subscription| subscription.sent).min();
        wire.close(ending.frame(after.unwrap_or(0))).await;
    }

    /// Once the server is stopping it reads no more, and ends when every call has its answer.
    async fn serve(&mut self, stopping: &CancellationToken) -> Result<Infallible, CloseReason> {
        let mut pings = interval_at(Instant::now() + PING, PING);
        let (mut stop, mut is_stopping) = (pin!(stopping.cancelled()), false);
        while !is_stopping || self.in_flight() > self.subscriptions.len() {
            tokio::select! {
                () = &mut stop, if !is_stopping => is_stopping = true,
                message = self.wire.socket.recv(), if !is_stopping => match message {
                    Some(Ok(Message::Close(_)) | Err(_)) | None => return Err(CloseReason::Gone),
                    Some(Ok(message)) => self.receive(message).await?,
                },
                Some(first) = self.changes.next() => {
                    self.finish(None, first).await?;
                    while let Some(Some(done)) = unconstrained(self.changes.next()).now_or_never() {
                        self.finish(None, done).await?;
                    }
                }
                Some(first) = self.tasks.join_next_with_id() => {
                    // Tasks that were woken together then share one send.
                    yield_now().await;
                    let mut finished = vec![first];
                    finished.extend(std::iter::from_fn(|| self.tasks.try_join_next_with_id()));
                    for outcome in finished {
                        match outcome {
                            Ok((task, done)) => self.finish(Some(task), done).await?,
                            Err(error) if error.is_cancelled() => {}
                            Err(_) => return Err(CloseReason::Failed(Code::Damaged)),
                        }
                    }
                }
                _ = pings.tick() => {
                    if self.unanswered_pings == UNANSWERED_PINGS {
                        return Err(CloseReason::Stalled);
                    }
                    self.unanswered_pings += 1;
                    self.wire.ping().await?;
                }
            }
            self.wire.flush().await?;
        }
        Err(CloseReason::Stopping)
    }

    async fn receive(&mut self, message: Message) -> Result<(), CloseReason> {
        self.unanswered_pings = 0;
        if matches!(message, Message::Ping(_) | Message::Pong(_)) {
            return Ok(());
        }
        let message = message.into_data();
        self.wire.sends_lists |= frame::is_list(&message);
        let frames = match frame::split(&message) {
            Ok(frames) => frames,
            Err(problem) => return self.wire.queue(frame::error(&FrameRef::Null, &problem)).await,
        };
        for frame in frames {
            self.start(frame).await?;
        }
        Ok(())
    }

    async fn start(&mut self, frame: Envelope<'_>) -> Result<(), CloseReason> {
        let (reference, ask) = frame::read(&self.peer.world, frame).await;
        let peer = self.peer.clone();
        match ask {
            Err(problem) => self.wire.queue(frame::error(&reference, &problem)).await?,
            Ok(_) if self.in_flight() >= SOCKET_TASKS => {
                let detail = format!("{SOCKET_TASKS} calls are in flight; wait for some answers");
                self.wire
                    .queue(frame::error(&reference, &Problem::new(Code::Busy, detail)))
                    .await?;
            }
            Ok(ClientFrame::Call(operation, parent)) if !operation.only_reads() => {
                self.changes.push(peer.call(reference, operation, parent).boxed());
            }
            Ok(ClientFrame::Call(operation, parent)) => {
                self.tasks.spawn(peer.call(reference, operation, parent));
            }
            Ok(ClientFrame::Subscribe(request)) => {
                self.tasks.spawn(peer.subscribe(reference, request));
            }
        }
        Ok(())
    }

    fn in_flight(&self) -> usize {
        self.tasks.len() + self.changes.len()
    }

    async fn finish(&mut self, task: Option<Id>, done: Done) -> Result<(), CloseReason> {
        match done {
            Done::Reply(message, _permits) => self.wire.queue(message).await,
            Done::Subscribed(reference, feed, latest) => {
                self.fetch(feed);
                self.wire.queue(frame::subscribed(&reference, latest)).await
            }
            // A later subscription to the same agent has taken this one's place.
            Done::Page(feed, _) if Some(self.subscriptions[feed.agent()].fetch.id()) != task => {
                Ok(())
            }
            Done::Page(_, Err(problem)) => Err(CloseReason::Failed(problem.code)),
            Done::Page(mut feed, Ok(notices)) => {
                let subscription = self.subscriptions.get_mut(feed.agent()).expect("it is current");
                for notice in notices {
                    self.wire.queue(frame::notice(feed.agent(), &notice)).await?;
                    subscription.sent = notice.seq;
                }
                feed.mark_sent(subscription.sent);
                self.fetch(feed);
                Ok(())
            }
        }
    }

    fn fetch(&mut self, feed: Box<Feed>) {
        let (agent, sent) = (feed.agent().clone(), feed.sent());
        let fetch = self.tasks.spawn(async move {
            let page = feed.page().await;
            Done::Page(feed, page)
        });
        if let Some(earlier) = self.subscriptions.insert(agent, Subscription { fetch, sent }) {
            earlier.fetch.abort();
        }
    }
}

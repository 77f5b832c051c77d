//! Requests between servers, on `mwa_internal.>`.
//!
//! A request goes to `ask.<server>`, with `answer.<caller>.<number>` to reply to. Requests and
//! answers go in as many parts as NATS needs, each with the whole length in a header.
//! An empty message withdraws the request that has the same reply subject. A server that has been
//! out of touch says so on `back`, since what it was sent or has answered meanwhile may be lost.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use async_nats::{Client, HeaderMap, Message, Request, RequestErrorKind, StatusCode};
use bytes::Bytes;
use futures::{StreamExt, stream};
use mwa_protocol::{Problem, limits};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{
    sync::{oneshot, watch},
    task::{AbortHandle, JoinSet},
};

use crate::{
    Role,
    call::Outcome,
    error::{damaged, nats_failed, unavailable},
    jobs::{self, Job},
    runtime::Shared,
};

const LENGTH: &str = "Mwa-Length";
const BACK: &str = "mwa_internal.back";
const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// A request whose other parts have not come by then has lost them.
const PARTS_KEPT_FOR: Duration = Duration::from_secs(30);

fn ask_subject(server: &str) -> String {
    format!("mwa_internal.ask.{server}")
}

fn role_subject(role: Role) -> String {
    format!("mwa_internal.role.{}", role.name())
}

struct Awaited {
    server: String,
    /// What has come of the answer.
    parts: Vec<u8>,
    /// None once the answer has been given up for lost.
    waiter: Option<oneshot::Sender<Result<Outcome, Problem>>>,
}

pub struct Peers {
    client: Client,
    answers: String,
    asked: AtomicU64,
    awaited: Mutex<HashMap<String, Awaited>>,
    /// The servers that held a lease when last looked at.
    pub live: watch::Sender<BTreeSet<String>>,
}

/// A request that has been sent. Dropping it withdraws it.
pub struct Sent {
    shared: Arc<Shared>,
    server: String,
    reply: String,
    outcome: oneshot::Receiver<Result<Outcome, Problem>>,
}

impl Peers {
    pub fn new(client: Client, name: &str) -> Self {
        Self {
            client,
            answers: format!("mwa_internal.answer.{name}."),
            asked: AtomicU64::default(),
            awaited: Mutex::default(),
            live: watch::Sender::default(),
        }
    }

    /// Jobs reach one server in the order in which they were sent.
    pub async fn send(shared: &Arc<Shared>, server: &str, job: &Job) -> Sent {
        let peers = &shared.cluster.peers;
        let number = peers.asked.fetch_add(1, Ordering::Relaxed);
        let reply = format!("{}{number}", peers.answers);
        let (sender, outcome) = oneshot::channel();
        let awaited =
            Awaited { server: server.to_owned(), parts: Vec::new(), waiter: Some(sender) };
        peers.awaited.lock().insert(reply.clone(), awaited);
        let sent = Sent { shared: shared.clone(), server: server.to_owned(), reply, outcome };
        peers.publish(ask_subject(server), Some(&sent.reply), job).await;
        sent
    }

    /// A failure shows as silence, which the waiting side has to expect anyway.
    async fn publish(&self, subject: String, reply: Option<&String>, content: &impl Serialize) {
        let whole = Bytes::from(serde_json::to_vec(content).expect("jobs are plain data"));
        let mut headers = HeaderMap::new();
        headers.insert(LENGTH, whole.len().to_string());
        for part in whole.chunks(limits::COMMIT_BYTES) {
            let (subject, headers, part) =
                (subject.clone(), headers.clone(), whole.slice_ref(part));
            let _ = match reply.cloned() {
                Some(reply) => {
                    self.client.publish_with_reply_and_headers(subject, reply, headers, part).await
                }
                None => self.client.publish_with_headers(subject, headers, part).await,
            };
        }
    }

    fn receive_answer(&self, message: &Message) {
        let mut awaited = self.awaited.lock();
        let Some(Awaited { parts, .. }) = awaited.get_mut(message.subject.as_str()) else { return };
        let unheard = message.status == Some(StatusCode::NO_RESPONDERS);
        if (unheard || completes(parts, message))
            && let Some(Awaited { parts, waiter: Some(waiter), .. }) =
                awaited.remove(message.subject.as_str())
        {
            drop(awaited);
            let outcome = if unheard { Ok(Outcome::Misdirected) } else { parse(&parts).flatten() };
            let _ = waiter.send(outcome);
        }
    }

    fn give_up_on(&self, server: &[u8]) {
        let mut awaited = self.awaited.lock();
        for lost in awaited.values_mut().filter(|awaited| awaited.server.as_bytes() == server) {
            lost.waiter = None;
        }
    }

    pub async fn offering(&self, role: Role) -> Option<String> {
        String::from_utf8(ping(&self.client, role_subject(role)).await.ok()?.payload.into()).ok()
    }
}

/// Whether NATS is sure that the server no longer listens.
pub async fn is_gone(client: &Client, server: &str) -> bool {
    let answer = ping(client, ask_subject(server)).await;
    answer.is_err_and(|error| error.kind() == RequestErrorKind::NoResponders)
}

async fn ping(client: &Client, subject: String) -> Result<Message, async_nats::RequestError> {
    client.send_request(subject, Request::new().timeout(Some(PING_TIMEOUT))).await
}

fn completes(parts: &mut Vec<u8>, message: &Message) -> bool {
    parts.extend_from_slice(&message.payload);
    let length = message.headers.as_ref().and_then(|headers| headers.get(LENGTH));
    length.and_then(|text| text.as_str().parse().ok()) == Some(parts.len())
}

fn parse<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(bytes).map_err(|_| {
        damaged("one server cannot read another's message: it is nested too deep, or they run different versions of mwa")
    })
}

impl Sent {
    /// None if contact was lost, and with it the knowledge of whether the job ran.
    pub async fn outcome(mut self) -> Option<Result<Outcome, Problem>> {
        let cluster = &self.shared.cluster;
        let (mut live, mut terms) = (cluster.peers.live.subscribe(), cluster.lease.terms());
        let gone = async {
            // The next look may have begun before that server started.
            let _ = live.changed().await;
            while live.changed().await.is_ok() && live.borrow().contains(&self.server) {}
        };
        tokio::select! {
            biased;
            outcome = &mut self.outcome => outcome.ok(),
            () = gone => None,
            _ = terms.changed() => None,
            () = self.shared.leaving.cancelled() => None,
        }
    }

    pub fn lost() -> Problem {
        unavailable("contact with the server that had the request was lost")
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        let peers = &self.shared.cluster.peers;
        if peers.awaited.lock().remove(&self.reply).is_some()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (client, subject) = (peers.client.clone(), ask_subject(&self.server));
            let reply = self.reply.clone();
            runtime.spawn(
                async move { client.publish_with_reply(subject, reply, Bytes::new()).await },
            );
        }
    }
}

/// Subscribes, and gives the future that serves the other servers and takes their answers.
pub async fn answer_peers(shared: Arc<Shared>) -> Result<impl Future<Output = ()>, Problem> {
    let (client, cluster) = (&shared.nats, &shared.cluster);
    let mut asks = client.subscribe(ask_subject(&cluster.name)).await.map_err(nats_failed)?;
    let answers = client.subscribe(format!("{}*", cluster.peers.answers));
    let mut answers = answers.await.map_err(nats_failed)?;
    let mut returns = client.subscribe(BACK).await.map_err(nats_failed)?;
    let mut terms = cluster.lease.terms();
    let mut offers = stream::SelectAll::new();
    for role in Role::ALL.into_iter().filter(|role| cluster.helpers.is_local(*role)) {
        let offer = client.queue_subscribe(role_subject(role), "mwa".to_owned());
        offers.push(offer.await.map_err(nats_failed)?);
    }
    let mut desk =
        Desk { shared, parts: HashMap::new(), running: HashMap::new(), jobs: JoinSet::new() };
    Ok(async move {
        loop {
            tokio::select! {
                Some(message) = asks.next() => desk.receive(message),
                Some(message) = answers.next() => desk.shared.cluster.peers.receive_answer(&message),
                Some(Message { reply: Some(reply), .. }) = offers.next() => {
                    let name = desk.shared.cluster.name.clone();
                    let _ = desk.shared.nats.publish(reply, name.into()).await;
                }
                Ok(()) = terms.changed() => {
                    let _ = desk.shared.nats.publish(BACK, desk.shared.cluster.name.clone().into()).await;
                }
                Some(back) = returns.next() => desk.shared.cluster.peers.give_up_on(&back.payload),
                Some(ended) = desk.jobs.join_next() => {
                    ended.ok().and_then(|reply| desk.running.remove(&reply));
                }
                else => return,
            }
        }
    })
}

/// The requests of other servers, by reply subject.
struct Desk {
    shared: Arc<Shared>,
    parts: HashMap<String, (Instant, Vec<u8>)>,
    running: HashMap<String, AbortHandle>,
    jobs: JoinSet<String>,
}

impl Desk {
    fn receive(&mut self, message: Message) {
        let Some(reply) = message.reply.as_deref().map(str::to_owned) else { return };
        let (began, mut parts) = self.parts.remove(&reply).unwrap_or((Instant::now(), Vec::new()));
        if message.payload.is_empty() {
            return self.running.remove(&reply).iter().for_each(AbortHandle::abort);
        }
        if !completes(&mut parts, &message) {
            self.parts.retain(|_, (began, _)| began.elapsed() < PARTS_KEPT_FOR);
            self.parts.insert(reply, (began, parts));
            return;
        }
        let shared = self.shared.clone();
        let job = parse(&parts).map(|job| jobs::start(&shared, job));
        // A stopping server sends what its worlds have answered before it goes.
        let owed = shared.tasks.token();
        let subject = reply.clone();
        let running = self.jobs.spawn(async move {
            let outcome = async { job?.await }.await;
            shared.cluster.peers.publish(subject.clone(), None, &outcome).await;
            drop(owed);
            subject
        });
        self.running.insert(reply, running);
    }
}

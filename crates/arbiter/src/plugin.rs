//! Hands cases to plug-in arbiters. The server that has a case and the one that a plug-in talks to
//! may differ, so they meet on NATS, under `mwa_internal.plugin.<topic>.<world>`:
//!
//! - `present` repeats a plug-in's name while it asks for a case or holds one.
//! - `take` has one queue subscriber for each waiting case, which answers once, with its conflict.
//! - `offered` wakes those who are asking.

use std::{collections::HashMap, time::Duration};

use async_nats::{Client, Request, Subscriber};
use futures::StreamExt;
use mwa_protocol::{
    Advise, Case, Code, ConflictStatus, Consultation, GetConflict, GetSummary, Judge, Judged,
    NextCase, Problem, WorldName, limits,
};
use mwa_runtime::Runtime;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::arbiter::abstention;

/// How long a plug-in counts as present after its last sign.
const PRESENCE: Duration = Duration::from_secs(10);
const BEAT: Duration = Duration::from_secs(1);

fn subject(topic: &str, world: impl std::fmt::Display) -> String {
    format!("mwa_internal.plugin.{topic}.{world}")
}

fn unreachable(cause: impl std::fmt::Display) -> Problem {
    Problem::new(Code::Unavailable, format!("NATS cannot be used: {cause}"))
}

/// A beat that is lost is made up for by the next.
async fn show_presence(nats: &Client, world: &WorldName, name: &str) {
    let _ = nats.publish(subject("present", world), name.to_owned().into()).await;
}

/// Waits for a case on behalf of a plug-in. Each case goes to one caller.
pub async fn next_case(
    runtime: &Runtime,
    world: &WorldName,
    request: NextCase,
) -> Result<Judged, Problem> {
    runtime.call(world, GetSummary {}).await?;
    let nats = runtime.nats();
    let end = Instant::now() + Duration::from_millis(request.wait_ms.min(limits::LONGEST_WAIT_MS));
    let mut offers = nats.subscribe(subject("offered", world)).await.map_err(unreachable)?;
    loop {
        show_presence(nats, world, request.arbiter.as_str()).await;
        let take =
            Request::new().payload(request.arbiter.to_string().into()).timeout(Some(PRESENCE));
        let taken = nats.send_request(subject("take", world), take).await.ok();
        if let Some(conflict) = taken.and_then(|taken| serde_json::from_slice(&taken.payload).ok())
        {
            // A case may be larger than a NATS message, so only its conflict is passed.
            let judged = runtime.call(world, Judge { conflict, consult: true }).await?;
            if judged.case.is_some() {
                return Ok(judged);
            }
        } else if Instant::now() >= end {
            return Ok(Judged { case: None });
        } else {
            let _ = timeout_at(end.min(Instant::now() + BEAT), offers.next()).await;
        }
    }
}

/// What came of offering a case.
pub enum Offer {
    /// The conflict is no longer open.
    Closed,
    /// The plug-in left without taking it.
    Abandoned,
    /// The advice sends it to a person.
    TimedOut(Advise),
}

pub struct Plugins {
    timeout: Duration,
    /// For each world, the name and the time of the last sign.
    present: Mutex<HashMap<String, (String, Instant)>>,
}

impl Plugins {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, present: Mutex::default() }
    }

    pub async fn signs(nats: &Client) -> Result<Subscriber, Problem> {
        nats.subscribe(subject("present", "*")).await.map_err(unreachable)
    }

    pub async fn follow(&self, mut signs: Subscriber) {
        while let Some(sign) = signs.next().await {
            let world = sign.subject.rsplit('.').next().unwrap_or_default().to_owned();
            let name = String::from_utf8_lossy(&sign.payload).into_owned();
            let mut present = self.present.lock();
            present.retain(|_, (_, seen)| seen.elapsed() < PRESENCE);
            present.insert(world, (name, Instant::now()));
        }
    }

    pub fn present_in(&self, world: &WorldName) -> Option<String> {
        let (name, seen) = self.present.lock().get(world.as_str())?.clone();
        (seen.elapsed() < PRESENCE).then_some(name)
    }

    /// The plug-in has the timeout to take the case, and then the timeout to answer it.
    pub async fn offer(
        &self,
        runtime: &Runtime,
        world: &WorldName,
        case: &Case,
    ) -> Result<Offer, Problem> {
        let nats = runtime.nats();
        let takers = nats.queue_subscribe(subject("take", world), "cases".to_owned()).await;
        let mut takers = takers.map_err(unreachable)?;
        takers.unsubscribe_after(1).await.map_err(unreachable)?;
        nats.publish(subject("offered", world), "".into()).await.map_err(unreachable)?;

        let end = Instant::now() + self.timeout;
        let taker = loop {
            let Some(name) = self.present_in(world) else { return Ok(Offer::Abandoned) };
            match timeout_at(end.min(Instant::now() + BEAT), takers.next()).await {
                Ok(taker) => break taker.ok_or_else(|| unreachable("the connection is closed"))?,
                Err(_) if Instant::now() >= end => return Ok(self.timed_out(case, name, "take it")),
                Err(_) => {}
            }
        };
        if let Some(reply) = taker.reply {
            nats.publish(reply, case.conflict.to_string().into()).await.map_err(unreachable)?;
        }

        let name = String::from_utf8_lossy(&taker.payload).into_owned();
        let end = Instant::now() + self.timeout;
        while Instant::now() < end {
            show_presence(nats, world, &name).await;
            sleep_until(end.min(Instant::now() + BEAT)).await;
            let conflict = runtime.call(world, GetConflict { conflict: case.conflict }).await;
            if conflict.is_ok_and(|conflict| conflict.status != ConflictStatus::Open) {
                return Ok(Offer::Closed);
            }
        }
        Ok(self.timed_out(case, name, "answer"))
    }

    fn timed_out(&self, case: &Case, name: String, step: &str) -> Offer {
        let error = format!("did not {step} within {:?}", self.timeout);
        let advice = abstention(case, format!("the plug-in {name} {error}"));
        let record = Consultation { model: name, error: Some(error), ..Consultation::default() };
        Offer::TimedOut(Advise { plugin: true, consulted: vec![record], ..advice })
    }
}

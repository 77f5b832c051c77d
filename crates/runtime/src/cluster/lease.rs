//! The one lease by which a server holds all its worlds.

use std::{
    collections::BTreeSet,
    sync::atomic::Ordering,
    time::{Duration, Instant, SystemTime},
};

use async_nats::{Client, connection::State, jetstream::Context};
use mwa_protocol::Problem;
use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};

use super::bucket::Bucket;
use crate::error::unavailable;

/// How long NATS keeps a lease after a renewal.
const LIFETIME: Duration = Duration::from_secs(6);
/// How long its holder trusts it, counted from before the renewal was sent.
const TRUSTED_FOR: Duration = Duration::from_secs(5);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(2);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// An unbroken stretch of the lease, on one connection. Between two terms a world may have had
/// another owner, or NATS may have been restored from a backup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Term(u64);

#[derive(Clone, Copy)]
struct Renewal {
    term: Term,
    sent: Instant,
    /// The steady clock stands still while a machine sleeps, and this one does not.
    sent_by_wall: SystemTime,
    connection: u64,
}

impl Renewal {
    fn is_trusted(&self) -> bool {
        self.sent.elapsed() < TRUSTED_FOR
            && self.sent_by_wall.elapsed().unwrap_or_default() < TRUSTED_FOR
    }
}

pub struct Lease {
    name: String,
    client: Client,
    leases: Bucket,
    renewal: Mutex<Option<Renewal>>,
    /// Why renewals are failing.
    trouble: Mutex<Option<Problem>>,
    terms: watch::Sender<Term>,
}

impl Lease {
    pub async fn new(jetstream: &Context, name: &str, replicas: usize) -> Result<Self, Problem> {
        Ok(Self {
            name: name.to_owned(),
            client: jetstream.client(),
            leases: Bucket::open(jetstream, "mwa_leases", replicas, Some(LIFETIME)).await?,
            renewal: Mutex::default(),
            trouble: Mutex::default(),
            terms: watch::Sender::default(),
        })
    }

    /// The present term, unless the lease may have lapsed.
    pub fn current(&self) -> Option<Term> {
        let renewal = *self.renewal.lock();
        renewal.filter(Renewal::is_trusted).map(|renewal| renewal.term)
    }

    pub fn is_sound(&self) -> bool {
        self.current().is_some() && self.client.connection_state() == State::Connected
    }

    /// Signals each new term.
    pub fn terms(&self) -> watch::Receiver<Term> {
        self.terms.subscribe()
    }

    /// The present term, or the next if it begins soon.
    pub async fn term(&self) -> Result<Term, Problem> {
        let mut terms = self.terms();
        match timeout(TRUSTED_FOR, terms.wait_for(|term| self.current() == Some(*term))).await {
            Ok(Ok(term)) => Ok(*term),
            _ => Err(self
                .trouble
                .lock()
                .clone()
                .unwrap_or_else(|| unavailable("NATS is slow to answer"))),
        }
    }

    pub async fn renew(&self) -> Result<(), Problem> {
        let (sent, sent_by_wall) = (Instant::now(), SystemTime::now());
        let connection = self.client.statistics().connects.load(Ordering::Relaxed);
        let stored = timeout(RENEWAL_TIMEOUT, self.leases.set(&self.name)).await;
        stored.map_err(|_| unavailable("NATS does not answer"))??;
        let mut term = *self.terms.borrow();
        let mut renewal = self.renewal.lock();
        // Stored while the last one was still trusted, so nobody saw the lease missing.
        let unbroken =
            renewal.is_some_and(|last| last.is_trusted() && last.connection == connection);
        term.0 += u64::from(!unbroken);
        *renewal = Some(Renewal { term, sent, sent_by_wall, connection });
        drop(renewal);
        if !unbroken {
            self.terms.send_replace(term);
        }
        Ok(())
    }

    /// Renews for ever. `records` is made again with the leases, should NATS have lost both.
    pub async fn keep(&self, records: &Bucket) {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            while let Err(problem) = self.renew().await {
                if self.trouble.lock().replace(problem.clone()).is_none() {
                    tracing::warn!("the lease was not renewed: {problem}");
                }
                let ensure = async { records.ensure().await.and(self.leases.ensure().await) };
                let _ = timeout(RENEW_EVERY, ensure).await;
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            if self.trouble.lock().take().is_some() {
                tracing::info!("the lease is renewed");
            }
        }
    }

    pub async fn give_up(&self) -> Result<(), Problem> {
        self.renewal.lock().take();
        self.revoke(&self.name).await
    }

    pub async fn revoke(&self, server: &str) -> Result<(), Problem> {
        self.leases.remove(server).await
    }

    pub async fn is_held_by(&self, server: &str) -> Result<bool, Problem> {
        self.leases.has(server).await
    }

    pub async fn holders(&self) -> Result<BTreeSet<String>, Problem> {
        self.leases.keys("").await
    }
}

//! Issued tokens. They are kept hashed in a NATS bucket, of which every server holds a copy.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use async_nats::jetstream::stream::RawMessageErrorKind;
use async_nats::jetstream::{self, kv};
use mwa_protocol::{Code, IssueToken, Problem, Time, TokenView, WorldName, limits::TOKENS};
use mwa_runtime::Runtime;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::{Mutex, Notify};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::caller::invalid_token;

const BUCKET: &str = "mwa_tokens";
/// Lets a scanner recognise a leaked token, which is `mwa_<id>_<secret>`.
const PREFIX: &str = "mwa_";
const LONGEST_LIFE_MS: u64 = 3650 * 24 * 60 * 60 * 1000;
/// How soon a server notices an expiry, or a revocation made through another server.
const REFRESH: Duration = Duration::from_millis(500);
/// Refreshes take turns, and while NATS is down each turn is a long one.
const LONGEST_QUEUE: Duration = Duration::from_secs(10);

/// The hash of a token. Tokens are long and random, so it needs no salt and no slowness.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub(crate) fn of(token: &str) -> Self {
        Self(Sha256::digest(token).into())
    }

    /// Takes the same time wherever the two differ.
    pub(crate) fn matches(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    view: TokenView,
    sha256: Fingerprint,
    #[serde(skip)]
    revoked: CancellationToken,
}

pub(crate) struct TokenStore {
    bucket: kv::Store,
    records: RwLock<BTreeMap<String, Record>>,
    /// The last change to the bucket that `records` holds.
    sequence: Mutex<u64>,
    revocation: Notify,
}

impl TokenStore {
    pub(crate) async fn open(runtime: &Runtime) -> Result<Self, Problem> {
        let context = jetstream::new(runtime.nats().clone());
        let bucket = match context.get_key_value(BUCKET).await {
            Ok(bucket) => bucket,
            Err(_) => {
                let (bucket, num_replicas) = (BUCKET.to_owned(), runtime.replicas());
                let config = kv::Config { bucket, num_replicas, history: 1, ..Default::default() };
                context.create_key_value(config).await.map_err(unavailable)?
            }
        };
        let (records, sequence, revocation) = Default::default();
        let store = Self { bucket, records, sequence, revocation };
        store.refresh().await?;
        Ok(store)
    }

    /// Gives the new token's secret text too, of which nothing but the hash is kept.
    pub(crate) async fn issue(&self, request: IssueToken) -> Result<(TokenView, String), Problem> {
        let IssueToken { world, agent, read_only, ttl_ms } = request;
        if agent.is_some() == read_only {
            return Err(Problem::invalid("give either `agent` or `read_only`, and not both"));
        }
        if agent.as_ref().is_some_and(|agent| agent.is_user()) {
            return Err(Problem::invalid("only the admin token acts as `user`; name an agent"));
        }
        if ttl_ms.is_some_and(|ttl_ms| !(1..=LONGEST_LIFE_MS).contains(&ttl_ms)) {
            return Err(Problem::invalid(
                "a token lasts from 1 ms to 10 years; leave the time out for one that never expires",
            ));
        }
        if self.records.read().len() >= TOKENS {
            let detail = format!("there are {TOKENS} tokens, which is the limit; revoke some");
            return Err(Problem::new(Code::TooLarge, detail));
        }
        let id = hex::encode(rand::random::<[u8; 6]>());
        let token = format!("{PREFIX}{id}_{}", hex::encode(rand::random::<[u8; 24]>()));
        let created_at = Time::now();
        let expires_at = ttl_ms.map(|ttl_ms| created_at.plus_ms(ttl_ms));
        let view = TokenView { id, world, agent, created_at, expires_at };
        let record = Record { view, sha256: Fingerprint::of(&token), revoked: Default::default() };
        let json = serde_json::to_vec(&record).expect("records are plain data");
        self.bucket.create(&record.view.id, json.into()).await.map_err(unavailable)?;
        Ok((record.view, token))
    }

    /// Also gives a signal for the token's end.
    pub(crate) async fn verify(
        &self,
        token: &str,
    ) -> Result<(TokenView, CancellationToken), Problem> {
        let parts = token.strip_prefix(PREFIX).and_then(|rest| rest.split_once('_'));
        let (id, _) = parts.ok_or_else(invalid_token)?;
        if !self.holds(id) {
            self.refresh().await?;
        }
        let records = self.records.read();
        let record = records.get(id).filter(|record| {
            record.sha256.matches(&Fingerprint::of(token)) && !has_expired(&record.view)
        });
        record.map(|record| (record.view.clone(), record.revoked.clone())).ok_or_else(invalid_token)
    }

    pub(crate) async fn list(&self) -> Result<Vec<TokenView>, Problem> {
        self.refresh().await?;
        Ok(self.select(|view| !has_expired(view)))
    }

    pub(crate) async fn revoke(&self, id: &str) -> Result<TokenView, Problem> {
        let mut revoked = self.revoke_where(|view| view.id == id).await?;
        revoked.pop().ok_or_else(|| {
            // What was sent in place of an id may be the token itself, so it is not quoted.
            Problem::new(Code::NotFound, "no token has that id; `mwa token list` shows the ids")
        })
    }

    pub(crate) async fn revoke_world(&self, world: &WorldName) -> Result<(), Problem> {
        self.revoke_where(|view| view.world == *world).await.map(drop)
    }

    /// Keeps the copy current and revokes tokens as they expire. Never returns.
    pub(crate) async fn follow(&self) {
        loop {
            sleep(REFRESH).await;
            if let Err(problem) = self.revoke_where(has_expired).await {
                tracing::debug!(%problem, "the tokens were not refreshed");
            }
        }
    }

    /// Waits until a token has been revoked since the last such wait, through any server.
    pub(crate) async fn revocation(&self) {
        self.revocation.notified().await;
    }

    /// As of the last [`Self::refresh`].
    pub(crate) fn holds(&self, id: &str) -> bool {
        self.records.read().contains_key(id)
    }

    /// Reads the changes since the last call. Unlike a watch, this is known to be complete when
    /// it returns, and has no state in NATS to lose in a restart.
    pub(crate) async fn refresh(&self) -> Result<(), Problem> {
        let kv::Store { stream, prefix, .. } = &self.bucket;
        let keys = format!("{prefix}>");
        let mut sequence =
            timeout(LONGEST_QUEUE, self.sequence.lock()).await.map_err(unavailable)?;
        loop {
            let change = match stream.get_first_raw_message_by_subject(&keys, *sequence + 1).await {
                Ok(change) => change,
                Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => return Ok(()),
                Err(error) => return Err(unavailable(error)),
            };
            let id = change.subject.strip_prefix(prefix.as_str()).unwrap_or_default();
            let mut records = self.records.write();
            // A deletion is an empty message.
            if let Ok(record) = serde_json::from_slice(&change.payload) {
                records.insert(id.to_owned(), record);
            } else {
                records.remove(id).inspect(|record| record.revoked.cancel());
                self.revocation.notify_one();
            }
            *sequence = change.sequence;
        }
    }

    async fn revoke_where(
        &self,
        is_due: impl Fn(&TokenView) -> bool,
    ) -> Result<Vec<TokenView>, Problem> {
        self.refresh().await?;
        let due = self.select(is_due);
        for view in &due {
            self.bucket.delete(&view.id).await.map_err(unavailable)?;
        }
        if !due.is_empty() {
            self.refresh().await?;
        }
        Ok(due)
    }

    fn select(&self, is_wanted: impl Fn(&TokenView) -> bool) -> Vec<TokenView> {
        let records = self.records.read();
        records
            .values()
            .map(|record| &record.view)
            .filter(|view| is_wanted(view))
            .cloned()
            .collect()
    }
}

fn has_expired(view: &TokenView) -> bool {
    view.expires_at.is_some_and(|end| end <= Time::now())
}

fn unavailable(error: impl Display) -> Problem {
    Problem::new(Code::Unavailable, format!("the tokens in NATS cannot be reached: {error}"))
}

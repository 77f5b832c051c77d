//! What is kept of a token, in NATS and in a backup: never its secret.

use mwa_protocol::{AgentName, Problem, Time, TokenView, WorldName};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

/// Lets a scanner recognise a leaked token, which is `mwa_<id>_<secret>`.
const PREFIX: &str = "mwa_";
const MISDATED_MS: u64 = 60 * 60 * 1000;
const ID_BYTES: usize = 6;

/// The hash of a token. Tokens are long and random, so it needs no salt and no slowness.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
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

impl From<Fingerprint> for String {
    fn from(Fingerprint(bytes): Fingerprint) -> Self {
        hex::encode(bytes)
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

/// An issued token with the hash of its secret.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct TokenRecord {
    #[serde(flatten)]
    pub view: TokenView,
    #[schema(value_type = String)]
    sha256: Fingerprint,
}

impl TokenRecord {
    /// Also gives the new token's secret text.
    pub(super) fn generate(
        world: WorldName,
        agent: Option<AgentName>,
        created_at: Time,
        expires_at: Option<Time>,
    ) -> (Self, String) {
        let id = hex::encode(rand::random::<[u8; ID_BYTES]>());
        let token = format!("{PREFIX}{id}_{}", hex::encode(rand::random::<[u8; 24]>()));
        let view = TokenView { id, world, agent, created_at, expires_at };
        (Self { view, sha256: Fingerprint::of(&token) }, token)
    }

    pub(super) fn id_in(token: &str) -> Option<&str> {
        Some(token.strip_prefix(PREFIX)?.split_once('_')?.0)
    }

    pub(super) fn matches(&self, token: &str) -> bool {
        self.sha256.matches(&Fingerprint::of(token))
    }

    /// One that a clock far ahead has dated would outlast its term by that much, so it ends too.
    pub(super) fn has_expired(&self, now: Time) -> bool {
        let is_misdated = self.view.created_at > now.plus_ms(MISDATED_MS);
        self.view.expires_at.is_some_and(|end| end <= now || is_misdated)
    }

    /// The id becomes part of NATS subjects, so one from outside must look like ours.
    pub(super) fn check(&self) -> Result<(), Problem> {
        if !hex::decode(&self.view.id).is_ok_and(|id| id.len() == ID_BYTES) {
            return Err(Problem::invalid("a token's id is 12 hexadecimal digits"));
        }
        if self.view.agent.as_ref().is_some_and(AgentName::is_user) {
            return Err(Problem::invalid("only the admin token acts as `user`; name an agent"));
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRecords {
    pub records: Vec<TokenRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// What became of the records that were offered.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct RestoredTokens {
    /// They work now, whether or not the server had them before.
    pub valid: usize,
    /// They have expired, or this NATS has seen them revoked.
    pub ended: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_that_a_fast_clock_dated_ends_when_the_clock_is_put_right() {
        let (now, world) = (Time::default(), || "w".parse().unwrap());
        let issue = |at: Time, ends: bool| {
            TokenRecord::generate(world(), None, at, ends.then(|| at.plus_ms(1000))).0
        };
        let next_year = now.plus_ms(365 * 24 * MISDATED_MS);
        assert!(issue(next_year, true).has_expired(now));
        assert!(!issue(next_year, false).has_expired(now));
        assert!(!issue(now.plus_ms(5000), true).has_expired(now));
    }
}

//! Tokens: their hashes, and the store of those that were issued.

mod record;
mod store;

pub(crate) use self::record::Fingerprint;
pub use self::record::{RestoredTokens, TokenRecord, TokenRecords};
pub(crate) use self::store::TokenStore;

//! The vocabulary of MWA: what clients ask ([`Operation`]), what they get back ([`Answer`],
//! [`Notice`], [`Problem`]) and what the log records ([`event`]).

mod access;
mod change;
mod claim;
mod command;
mod confidence;
mod conflict;
pub mod connection;
mod cost;
mod digests;
mod erasure;
pub mod event;
mod graph;
mod json;
mod knowledge;
mod large;
pub mod limits;
mod name;
mod notice;
mod operation;
mod outline;
mod problem;
mod producer;
mod query;
mod recorded_search;
mod revision;
mod route;
mod search;
pub mod sentence;
mod source;
mod status;
pub mod subject;
mod time;
mod transfer;
mod value;
mod view;

pub use access::*;
pub use change::*;
pub use claim::*;
pub use command::*;
pub use confidence::Confidence;
pub use conflict::*;
pub use cost::*;
pub use digests::*;
pub use erasure::*;
pub use graph::*;
pub use json::{check_json, parse_json, parse_json_within, to_json, without_bom};
pub use knowledge::*;
pub use large::{DetachedValues, LargeValue};
pub use name::{AgentName, NodeName, WorldName};
pub use notice::*;
pub use operation::{Access, Answer, Operation, Request};
pub use outline::*;
pub use problem::{Code, Problem};
pub use producer::*;
pub use query::*;
pub use recorded_search::*;
pub use revision::Revision;
pub use route::*;
pub use search::*;
pub use source::Source;
pub use status::*;
pub use time::{Time, parse_retry_after};
pub use transfer::*;
pub use value::{Digest, Item, Value, each_item};
pub use view::*;

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

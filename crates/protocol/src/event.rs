//! The log's format. An event records what was decided, so that replay decides nothing.
//!
//! A fact is identified by its node and revision: the steps of a transaction share a revision.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    AgentName, ChangeKey, Claim, Code, Confidence, Digest, EntityWatch, Item, NodeName, Problem,
    ProducerSettings, Resolution, Revision, RoutedUpdate, Status, Time, UpdatePlan, Usage, Value,
    is_default,
};

/// The version of this format. Each one brings rules of its own, and a log says where they begin:
/// in [`Body::Created`] or with [`Body::Upgraded`]. Earlier events keep the meaning that they had.
pub const FORMAT: u32 = 2;

/// One message on `mwa.<world>.log`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit<E = Event> {
    pub format: u32,
    pub events: Vec<E>,
}

impl Commit {
    pub fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        Self::parse_as(bytes)
    }
}

impl<'a, E: Deserialize<'a>> Commit<E> {
    /// With events of another type, such as their text.
    pub fn parse_as(bytes: &'a [u8]) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct Envelope {
            format: u32,
        }
        let parsed = serde_json::from_slice::<Self>(bytes);
        let format = match &parsed {
            Ok(commit) => commit.format,
            Err(_) => serde_json::from_slice(bytes).map_or(FORMAT, |Envelope { format }| format),
        };
        let cause = match parsed {
            _ if !(1..=FORMAT).contains(&format) => {
                format!("it has format {format} and this mwa reads format {FORMAT}; upgrade mwa")
            }
            Ok(commit) => return Ok(commit),
            // The parser's own message could quote a value.
            Err(error) => format!("it is foreign or damaged at byte {}", error.column()),
        };
        Err(Problem::new(Code::Damaged, format!("a message in the log cannot be read: {cause}")))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub revision: Revision,
    /// Never earlier than the event before.
    pub time: Time,
    #[serde(flatten)]
    pub body: Body,
}

impl Event {
    /// Time runs back only in an event that says so.
    pub fn may_follow(&self, time: Time) -> bool {
        self.time >= time || self.sets_clock_back()
    }

    pub fn sets_clock_back(&self) -> bool {
        matches!(self.body, Body::ClockSetBack { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Body {
    /// Always revision 1.
    Created {
        map: Value,
        /// Absent in format 1.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        format: Option<u32>,
    },
    /// From here on, the rules of this format hold.
    Upgraded {
        format: u32,
    },
    /// The one event that may be dated before the one that it follows. Whatever was valid from or
    /// until a later time than its own is now valid from or until that, and every claim ends
    /// sooner by as much as the clock went back.
    ClockSetBack {
        by_ms: u64,
    },
    /// Closes the facts of the nodes that the new map lacks, and drops them from registrations.
    MapChanged {
        map: Value,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        voided: Vec<Revision>,
    },
    /// Replaces an agent's registration. A whole family appears under its declared name.
    Registered {
        agent: AgentName,
        watches: Vec<NodeName>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        entities: Vec<EntityWatch>,
        produces: Vec<NodeName>,
        #[serde(default, skip_serializing_if = "is_default")]
        resend: bool,
        /// The producers whose settings change.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        producers: Vec<ProducerChange>,
    },
    /// A person lets the held version of an agent's producer run.
    VersionApproved {
        agent: AgentName,
        node: NodeName,
    },
    /// The inputs of these nodes have stayed the same for as long as their producers ask.
    DebounceEnded {
        nodes: Vec<NodeName>,
    },
    Written(Written),
    Judged(Box<Verdict>),
    /// The standing fact now rests on these inputs, which are those of one of its supports.
    Rested {
        node: NodeName,
        fact: Revision,
        inputs: Vec<Input>,
    },
    /// Push has looked up in the graph whom the changes up to `through` concern.
    Routed {
        through: ChangeKey,
        /// That of `through` itself. Without one, the event only saves looking again.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        update: Option<Box<RoutedUpdate>>,
    },
    /// The producers of these nodes are sent a `redo`.
    RedoRequested {
        nodes: Vec<NodeName>,
        /// Together their inputs are large, so each notice holds only small ones.
        #[serde(default, skip_serializing_if = "is_default")]
        brief: bool,
    },
    RedoFailed {
        agent: AgentName,
        node: NodeName,
        reason: String,
        /// What the run read. The failure counts until one of these changes.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        inputs: Vec<Input>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        usage: Vec<Usage>,
    },
    /// The chain through `node` has used up its laps.
    ChainStopped {
        node: NodeName,
        cycle: Vec<NodeName>,
    },
    Resumed {
        agent: AgentName,
        node: NodeName,
        /// The node is run even if it is fresh, and past the cache.
        #[serde(default, skip_serializing_if = "is_default")]
        force: bool,
    },
    /// Grants a claim, or renews the one with the same token.
    Claimed {
        claim: Claim,
    },
    Released {
        token: Revision,
        #[serde(default, skip_serializing_if = "is_default")]
        expired: bool,
        /// Work that ran out is offered again, and has not failed.
        #[serde(default, skip_serializing_if = "is_default")]
        again: bool,
    },
    /// Every recorded search has been held against the changes up to this revision. One that finds
    /// something else now has been written anew.
    Looked {
        through: Revision,
    },
    /// The events before this one were rewritten without a secret. The standing facts of these
    /// nodes lost something, so what rests on them is stale. A long list takes several events.
    Erased {
        nodes: Vec<NodeName>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProducerChange {
    pub node: NodeName,
    pub settings: ProducerSettings,
    /// The nodes that only its new version makes stale wait for [`Body::VersionApproved`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub held: bool,
}

/// One write or retraction, or the steps of a transaction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Written {
    pub agent: AgentName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// With an `id`: the request's content, to tell a retry from a reused `id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Digest>,
    pub episodes: Vec<Episode>,
    /// The conflict whose verdict this write by `user` overturns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overturns: Option<Revision>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub effects: Effects,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    #[default]
    Write,
    Retraction,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    pub node: NodeName,
    #[serde(default, skip_serializing_if = "is_default")]
    pub action: Action,
    /// Null for a retraction. With `removed`, the items that its author backs.
    pub value: Value,
    /// The episode edits a `merge` list: these items go, and those of `value` that it lacks come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removed: Option<Value>,
    pub confidence: Confidence,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The node's own fact as the author saw it; absent for a blind write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saw: Option<Revision>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    /// Absent for "from the moment it applies".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub valid_from: Option<Time>,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolution: Option<Box<Resolution>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunRef>,
    /// Nobody sent it: the rules made it in the name of the fact's author. A write brings a beaten
    /// rival back with its supports, and anything else takes away what has lost its ground.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follows: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps: Keeps,
    /// The version of the producer that made it, which is also among its `inputs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// It repeats the run that answered at this revision, and `usage` is what that run took.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached: Option<Revision>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub usage: Vec<Usage>,
}

impl Episode {
    /// The value of the fact that this episode asserts, or would. None if it only edits a list.
    pub fn whole_value(&self) -> Option<&Value> {
        match &self.outcome {
            Outcome::Applied { merged: Some(merged), .. } => Some(merged),
            Outcome::Applied { .. } if self.removed.is_some() => None,
            _ => Some(&self.value),
        }
    }

    /// The value of the fact that this episode asserts in the place of `replaced`.
    pub fn asserted(&self, replaced: Option<&Value>) -> Value {
        let edited = || edited(&replaced.cloned().unwrap_or_default(), [self]);
        self.whole_value().cloned().unwrap_or_else(edited)
    }
}

/// A `merge` list after some edits, oldest first.
pub fn edited<'a>(list: &Value, edits: impl IntoIterator<Item = &'a Episode>) -> Value {
    let mut items = list.items();
    let mut present: HashSet<_> = items.iter().map(Item::digest).collect();
    for edit in edits {
        let removed = edit.removed.iter().flat_map(Value::items);
        if removed.filter(|item| present.remove(&item.digest())).count() > 0 {
            items.retain(|item| present.contains(&item.digest()));
        }
        items.extend(edit.value.items().into_iter().filter(|item| present.insert(item.digest())));
    }
    items.into_iter().collect()
}

/// The node's beaten rivals that outlast a change, and may be judged again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keeps {
    #[default]
    Nothing,
    /// Those that lost a conflict and rest on something that their author read.
    Grounded,
    All,
}

/// The run of a producer that an episode is part of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRef {
    /// The node that it produces.
    pub node: NodeName,
    /// The claim that began it.
    pub token: Revision,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It ends the run.
    Answer,
    /// A write to another node. Its support belongs to the run's node.
    Beside,
    /// Any other write or retraction on the way.
    During,
}

/// A fact that was read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// A node, a family's bare name or a group for all members that stood at `revision`, or a
    /// [version](NodeName::is_version).
    pub node: NodeName,
    /// 0 if it was unset. The event's own revision for another step of the same transaction.
    pub revision: Revision,
    /// The digest of what was read, given only if the node held something else by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outdated: Option<Digest>,
    /// A parent that the author did not list, taken as it was at the write.
    #[serde(default, skip_serializing_if = "is_default")]
    pub assumed: bool,
    /// A family without its failed members, as a `partial` node takes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Outcome {
    /// The episode's fact stands, or for a retraction none does. Every earlier window on the node
    /// ends by its `valid_from`; only `replaces` is affected, unless that is 0.
    Applied {
        replaces: Revision,
        /// The whole list that stands on a `merge` node, where it does not follow from the episode.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        merged: Option<Value>,
    },
    /// The fact holds from `valid_from` to `valid_to` only, and cuts short the one that held then.
    Backdated { valid_to: Time },
    /// The author supports `fact`.
    Agreed {
        fact: Revision,
        /// The fact now rests on this episode's inputs.
        #[serde(default, skip_serializing_if = "is_default")]
        refreshes: bool,
    },
    Rejected {
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        changed: Vec<NodeName>,
    },
    /// Opens `conflict`, if that is this revision, or joins it.
    Contested {
        conflict: Revision,
        /// The challenger that it backs: itself, or an earlier episode with the same value.
        rival: Revision,
        /// The standing facts that it is up against, on its own node and on others.
        against: Vec<FactRef>,
        /// The conflict is with a person.
        #[serde(default, skip_serializing_if = "is_default")]
        escalated: bool,
    },
}

impl Outcome {
    /// The episode's status when it was logged. A verdict may change it.
    pub fn status(&self) -> Status {
        match self {
            Self::Applied { .. } | Self::Backdated { .. } => Status::Applied,
            Self::Agreed { .. } => Status::Agreed,
            Self::Rejected { .. } => Status::Rejected,
            Self::Contested { escalated: false, .. } => Status::Contested,
            Self::Contested { escalated: true, .. } => Status::EscalatedToHuman,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FactRef {
    pub node: NodeName,
    pub revision: Revision,
}

/// What else happens at the revision at which a fact changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Effects {
    /// Facts on other nodes that a constraint retracts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retracted: Vec<Clash>,
    /// Conflicts that end without a verdict. Their waiting episodes are rejected.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub voided: Vec<Revision>,
    /// For each loser with something to redo.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub update_plans: BTreeMap<AgentName, UpdatePlan>,
}

/// A standing fact that breaks a constraint together with a new value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clash {
    pub node: NodeName,
    pub revision: Revision,
    /// The node of the new value.
    pub with: NodeName,
    pub constraint: String,
}

/// A ruling on a conflict. With the decision `escalate`, its waiting episodes go to a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub conflict: Revision,
    pub node: NodeName,
    pub resolution: Resolution,
    /// The winning rival, or the leader of an escalated conflict.
    pub winner: Option<FactRef>,
    /// With `apply_proposed`: the winning episode's fact stands, as by [`Outcome::Applied`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asserts: Option<Assertion>,
    /// What the winner rests on from now, if not what its episode lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Vec<Input>>,
    /// Waiting episodes that are now `applied`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub applied: Vec<Revision>,
    /// Waiting episodes that are now `agreed`: they say the same as the winner in other words, and
    /// the supports of their rivals pass to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agreed: Vec<Revision>,
    /// Waiting episodes that are now `rejected`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<Revision>,
    /// Episodes that the judge had not seen. They meet the winner in a new conflict, whose id is
    /// this revision.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub carried: Vec<Revision>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub effects: Effects,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assertion {
    pub replaces: Revision,
    pub valid_from: Time,
}

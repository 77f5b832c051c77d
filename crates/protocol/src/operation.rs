//! The one set of operations on a world. Every front end translates onto it.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::*;

/// A request, tied to the type of its answer.
pub trait Request: Into<Operation> {
    type Answer: Serialize + DeserializeOwned + TryFrom<Answer, Error = Problem>;
}

macro_rules! operations {
    ($($answer:ident: $($request:ident),+;)+) => {
        /// Any request. In JSON, the request's own fields with `op`, its name in snake case.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(tag = "op", rename_all = "snake_case")]
        pub enum Operation {
            $($($request($request),)+)+
        }

        /// Any answer. Servers pass it to each other tagged; clients get [`Answer::body`].
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[allow(clippy::large_enum_variant, reason = "the large ones are the common ones")]
        pub enum Answer {
            $($answer($answer),)+
        }

        impl Answer {
            /// The JSON that a client gets.
            pub fn body(&self) -> Vec<u8> {
                match self {
                    $(Self::$answer(answer) => crate::to_json(answer),)+
                }
            }
        }

        $(
            impl From<$answer> for Answer {
                fn from(answer: $answer) -> Self {
                    Self::$answer(answer)
                }
            }

            impl TryFrom<Answer> for $answer {
                type Error = Problem;

                fn try_from(answer: Answer) -> Result<Self, Problem> {
                    match answer {
                        Answer::$answer(answer) => Ok(answer),
                        _ => Err(Problem::new(Code::Damaged, "the answer is of another kind")),
                    }
                }
            }

            $(
                impl From<$request> for Operation {
                    fn from(request: $request) -> Self {
                        Self::$request(request)
                    }
                }

                impl Request for $request {
                    type Answer = $answer;
                }
            )+
        )+
    };
}

operations! {
    Created: Create;
    MapChange: ApplyMap;
    Receipt: Write, Retract, GetReceipt;
    TransactionReceipt: Transact;
    Acknowledged: Fail, Release, Route;
    Resumed: Resume;
    Withdrawal: Withdraw;
    Registered: Register;
    Acquired: Acquire, Renew;
    Assignment: NextWork;
    Judged: Judge;
    Conflict: Advise, Resolve, GetConflict;
    Conflicts: GetConflicts;
    Claims: GetClaims;
    WorldView: GetWorld;
    Outline: GetOutline;
    Rows: GetRows;
    Digests: GetDigests;
    Reading: GetFact;
    History: GetHistory;
    Notices: GetNotices;
    Log: GetLog;
    Changes: GetChanges;
    Unrouted: GetUnrouted;
    MapView: GetMap;
    Agents: GetAgents;
    Summary: GetSummary;
    Routes: GetRoutes;
    Impact: GetImpact;
    Why: GetWhy;
    Parents: GetParents;
    Receipts: Remember, State, GetReceipts;
    Entity: GetEntity;
    Found: Search;
    KnownNames: GetKnownNames;
    SearchRecorded: RecordSearch;
    Looked: Look;
    Cost: GetCost;
    Estimate: GetEstimate;
}

/// The right that an operation needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access<'a> {
    Read,
    Create,
    /// To act as this agent.
    Act(&'a AgentName),
    /// To hear this agent's notices.
    Hear(&'a AgentName),
    Admin,
}

impl Operation {
    pub fn access(&self) -> Access<'_> {
        use Operation as Op;
        match self {
            Op::Create(_) => Access::Create,
            Op::Write(Write { agent, .. })
            | Op::Retract(Retract { agent, .. })
            | Op::Transact(Transact { agent, .. })
            | Op::Remember(Remember { agent, .. })
            | Op::Search(Search { agent: Some(agent), .. })
            | Op::State(State { agent, .. })
            | Op::Fail(Fail { agent, .. })
            | Op::Resume(Resume { agent, .. })
            | Op::Register(Register { agent, .. })
            | Op::Acquire(Acquire { agent, .. })
            | Op::Renew(Renew { agent, .. })
            | Op::Release(Release { agent, .. })
            | Op::NextWork(NextWork { agent, .. }) => Access::Act(agent),
            Op::GetNotices(GetNotices { agent, .. }) => Access::Hear(agent),
            Op::ApplyMap(_)
            | Op::Withdraw(_)
            | Op::Judge(_)
            | Op::RecordSearch(_)
            | Op::Look(_)
            | Op::Advise(_)
            | Op::Resolve(_)
            | Op::Route(_)
            | Op::GetLog(_) => Access::Admin,
            Op::GetReceipt(_)
            | Op::GetReceipts(_)
            | Op::GetEntity(_)
            | Op::Search(_)
            | Op::GetKnownNames(_)
            | Op::GetConflict(_)
            | Op::GetConflicts(_)
            | Op::GetClaims(_)
            | Op::GetWorld(_)
            | Op::GetOutline(_)
            | Op::GetRows(_)
            | Op::GetDigests(_)
            | Op::GetFact(_)
            | Op::GetHistory(_)
            | Op::GetChanges(_)
            | Op::GetUnrouted(_)
            | Op::GetMap(_)
            | Op::GetAgents(_)
            | Op::GetSummary(_)
            | Op::GetRoutes(_)
            | Op::GetImpact(_)
            | Op::GetParents(_)
            | Op::GetCost(_)
            | Op::GetEstimate(_)
            | Op::GetWhy(_) => Access::Read,
        }
    }

    /// Whether it changes nothing, and so may be asked again.
    pub fn only_reads(&self) -> bool {
        matches!(self.access(), Access::Read | Access::Hear(_)) || matches!(self, Self::GetLog(_))
    }

    /// How long the caller will wait while the answer [is pending](Answer::is_pending).
    pub fn wait_ms(&self) -> u64 {
        let asked = match self {
            Self::Search(search) => Some(search.wait_ms()),
            Self::Write(Write { wait_ms, .. })
            | Self::Remember(Remember { wait_ms, .. })
            | Self::State(State { wait_ms, .. }) => wait_ms.or(Some(limits::DEFAULT_WAIT_MS)),
            Self::GetWorld(GetWorld { wait_ms, at: None, cursor: None, .. })
            | Self::GetNotices(GetNotices { wait_ms, at: None, .. })
            | Self::GetReceipt(GetReceipt { wait_ms, .. })
            | Self::GetReceipts(GetReceipts { wait_ms, .. })
            | Self::GetLog(GetLog { wait_ms, .. })
            | Self::NextWork(NextWork { wait_ms, .. }) => *wait_ms,
            _ => None,
        };
        asked.unwrap_or(0).min(limits::LONGEST_WAIT_MS)
    }

    /// Whether the caller waits on after this answer, if it has time left.
    pub fn waits_after(&self, answer: &Answer) -> bool {
        match (self, answer) {
            (Self::GetWorld(asked), Answer::WorldView(world)) if asked.or_stuck && world.stuck => {
                false
            }
            _ => answer.is_pending(),
        }
    }
}

impl Answer {
    /// Whether waiting could give a better answer. Ask again with the same operation, except that
    /// a write goes on as [`GetReceipt`], and several as [`GetReceipts`].
    pub fn is_pending(&self) -> bool {
        match self {
            Self::Receipt(receipt) => receipt.status == Status::Contested,
            Self::Receipts(all) => all.await_a_verdict(),
            Self::WorldView(world) => !world.settled,
            Self::Notices(page) => page.notices.is_empty(),
            Self::Log(page) => page.events.is_empty(),
            Self::Assignment(assignment) => assignment.work.is_none() && !assignment.superseded,
            _ => false,
        }
    }
}

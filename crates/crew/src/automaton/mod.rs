//! A member's life cycle as one table. The supervisor takes every step through it, and the audit
//! replays recorded runs against it.

mod analysis;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Stopped,
    Idle,
    Running,
    Restarting,
    Stopping,
    /// On its way into quarantine, and not yet cleaned up.
    Isolating,
    Quarantined,
    /// Where a step leads that must never be taken.
    Illegal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Start,
    Take,
    Finish,
    Crash,
    Retry,
    Stop,
    CleanUp,
    GiveUp,
    Release,
}

impl Step {
    /// In the order of a table's columns.
    pub const ALL: [Self; 9] = {
        use Step::*;
        [Start, Take, Finish, Crash, Retry, Stop, CleanUp, GiveUp, Release]
    };
}

/// A deterministic finite automaton over [`Step`].
#[derive(Clone, Copy, Debug)]
pub struct Automaton<'a, S> {
    pub start: S,
    pub accepting: &'a [S],
    pub rows: &'a [(S, [S; Step::ALL.len()])],
}

#[rustfmt::skip]
pub const LIFE_CYCLE: Automaton<State> = {
    use State::{Illegal as X, *};
    Automaton {
        start: Stopped,
        accepting: &[Stopped, Quarantined],
        rows: &[
            //             start take     finish crash       retry stop      clean_up     give_up    release
            (Stopped,     [Idle, X,       X,     X,          X,    X,        X,           X,         X]),
            (Idle,        [X,    Running, X,     X,          X,    Stopping, X,           X,         X]),
            (Running,     [X,    X,       Idle,  Restarting, X,    Stopping, X,           X,         X]),
            (Restarting,  [X,    X,       X,     X,          Idle, Stopping, X,           Isolating, X]),
            (Stopping,    [X,    X,       X,     X,          X,    X,        Stopped,     X,         X]),
            (Isolating,   [X,    X,       X,     X,          X,    X,        Quarantined, X,         X]),
            (Quarantined, [X,    X,       X,     X,          X,    X,        X,           X,         Stopped]),
            (X,           [X,    X,       X,     X,          X,    X,        X,           X,         X]),
        ],
    }
};

impl State {
    pub fn after(self, step: Step) -> Self {
        LIFE_CYCLE.next(self, step).unwrap_or(Self::Illegal)
    }

    /// Whether a run may end with a member in this state.
    pub fn is_at_rest(self) -> bool {
        LIFE_CYCLE.accepting.contains(&self)
    }
}

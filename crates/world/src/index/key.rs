//! The keys of the index. Their byte order is the order of their parts.

use mwa_protocol::{AgentName, NodeName, Revision, Time};
use serde::{Deserialize, Serialize};

/// What a row holds, and the parts of its key.
#[derive(Clone, Copy)]
pub(super) enum Table {
    /// Nothing: the last revision that the store has rows for.
    Indexed = b'x' as isize,
    /// Revision: the [`EpisodeVerdict`](super::EpisodeVerdict) of an episode that was contested.
    EpisodeVerdict = b'o' as isize,
    /// Node, valid from, revision: a [`Window`](super::Window) that was backdated or has been
    /// amended. It overrides one at the same place in [`Series::Windows`].
    Amendment = b'a' as isize,
    /// Agent, write id: the revision and time of that write.
    WriteId = b'i' as isize,
    /// Conflict id: the conflict without its values, or null while it waits.
    Conflict = b'c' as isize,
    /// Node, conflict id: nothing.
    NodeConflict = b'd' as isize,
    /// Revision: nothing; that event set the map.
    Map = b'm' as isize,
    /// Revision: whether the world was settled from then on.
    Settled = b's' as isize,
    /// Bucket: its entries of [the cache](super::cache), newest first.
    Cache = b'k' as isize,
    /// Node, revision of a cached answer: the other nodes that its run wrote.
    WrittenBeside = b'b' as isize,
    /// Node, revision: the member as it was [retired](super::retired) then.
    RetiredMember = b't' as isize,
    /// Agent, revision: the same for an agent.
    RetiredAgent = b'u' as isize,
    /// Family, the revision of a retired member's last change, its slot: its name.
    RetiredByFamily = b'v' as isize,
}

/// Lists that grow only at their end, and are stored [in blocks](super::series).
#[derive(Clone, Copy)]
pub(super) enum Series<'a> {
    /// By revision: the event as it was logged.
    Events,
    /// By revision: a [`Recorded`](super::Recorded) episode, or nothing if it is the only one of
    /// its event.
    Episodes(&'a NodeName),
    /// By revision: the node's [`NodeState`](super::NodeState) from then on.
    States(&'a NodeName),
    /// By valid from and revision: a [`Window`](super::Window) that began when it was logged.
    Windows(&'a NodeName),
    /// By `seq`: the notice without its values.
    Notices(&'a AgentName),
    /// By revision: what the event changed.
    Changes,
    /// By revision: those of its changes that push has to look up in the graph.
    Unrouted,
    /// By revision: the links from the node's fact to its inputs from then on. A fact has no entry
    /// while they are one for each input.
    Inputs(&'a NodeName),
}

/// Owns the series of which there is one. It is not empty, since on some processors comparing empty
/// strings takes many times longer.
const WORLD: &str = "w";

impl<'a> Series<'a> {
    pub const KINDS: usize = 8;

    pub fn is_of_a_node(self) -> bool {
        matches!(self, Self::Episodes(_) | Self::States(_) | Self::Windows(_) | Self::Inputs(_))
    }

    /// Its kind, and the name of its node or agent.
    pub fn parts(self) -> (usize, &'a str) {
        match self {
            Self::Events => (0, WORLD),
            Self::Episodes(node) => (1, node.as_str()),
            Self::States(node) => (2, node.as_str()),
            Self::Windows(node) => (3, node.as_str()),
            Self::Notices(agent) => (4, agent.as_str()),
            Self::Changes => (5, WORLD),
            Self::Inputs(node) => (6, node.as_str()),
            Self::Unrouted => (7, WORLD),
        }
    }
}

/// Where an entry lies in its series.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct EntryKey {
    time: u64,
    pub number: u64,
}

impl EntryKey {
    pub const FIRST: Self = Self::number(0);
    pub const LAST: Self = Self { time: u64::MAX, number: u64::MAX };

    pub const fn number(number: u64) -> Self {
        Self { time: 0, number }
    }

    pub fn revision(revision: Revision) -> Self {
        Self::number(revision.0)
    }

    pub fn dated(time: Time, revision: Revision) -> Self {
        Self { time: time.micros().cast_unsigned() ^ (1 << 63), number: revision.0 }
    }

    /// Above every entry of that time, and below those of any later one.
    pub fn end_of(time: Time) -> Self {
        Self::dated(time, Revision(u64::MAX))
    }
}

#[derive(Clone)]
pub(super) struct Key(pub Vec<u8>);

impl Key {
    pub fn of(table: Table) -> Self {
        Self::beginning_with(table as u8)
    }

    /// Of a series with these [parts](Series::parts).
    pub fn series((kind, owner): (usize, &str)) -> Self {
        Self::beginning_with(b'A' + kind as u8).text(owner)
    }

    fn beginning_with(byte: u8) -> Self {
        let mut bytes = Vec::with_capacity(64);
        bytes.push(byte);
        Self(bytes)
    }

    /// Ends with a byte that UTF-8 never has, so that no text is the start of another.
    pub fn text(mut self, text: &str) -> Self {
        self.0.extend(text.as_bytes());
        self.0.push(0xFE);
        self
    }

    pub fn revision(mut self, revision: Revision) -> Self {
        self.0.extend(revision.0.to_be_bytes());
        self
    }

    pub fn place(mut self, place: EntryKey) -> Self {
        self.0.extend(place.time.to_be_bytes());
        self.revision(Revision(place.number))
    }

    /// Above every key that is this one followed by numbers.
    pub fn end(mut self) -> Self {
        self.0.extend([0xFF; 17]);
        self
    }

    /// The revision that a key ends with.
    pub fn last_revision(&self) -> Revision {
        Revision(self.0.last_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes)))
    }

    /// The place that a key ends with.
    pub fn last_place(&self) -> EntryKey {
        let both = self.0.last_chunk().map_or(0, |bytes| u128::from_be_bytes(*bytes));
        EntryKey { time: (both >> 64) as u64, number: both as u64 }
    }
}

//! The keys of the index. Their byte order is the order of their parts.

use mwa_protocol::{Revision, Time};

/// What a row holds, and the parts of its key.
#[derive(Clone, Copy)]
pub(super) enum Table {
    /// Revision: the event as it was logged.
    Event = b'e' as isize,
    /// Node, revision: a [`Recorded`](super::Recorded) episode.
    Episode = b'h' as isize,
    /// Revision: the [`Settlement`](super::Settlement) of an episode that was contested.
    Settlement = b'o' as isize,
    /// Node, revision: the node's [`Version`](super::Version) from then on.
    Version = b'v' as isize,
    /// Node, valid from, revision: a [`Window`](super::Window).
    Window = b'w' as isize,
    /// Agent, write id: the revision and time of that write.
    WriteId = b'i' as isize,
    /// Conflict id: the conflict without its values, or null while it waits.
    Conflict = b'c' as isize,
    /// Node, conflict id: nothing.
    NodeConflict = b'd' as isize,
    /// Agent, seq: the notice without its values.
    Notice = b'n' as isize,
    /// Revision: nothing; that event set the map.
    Map = b'm' as isize,
    /// Revision: whether the world was settled from then on.
    Settled = b's' as isize,
}

#[derive(Clone)]
pub(super) struct Key(pub Vec<u8>);

impl Key {
    pub fn of(table: Table) -> Self {
        let mut bytes = Vec::with_capacity(64);
        bytes.push(table as u8);
        Self(bytes)
    }

    /// Ends with a byte that UTF-8 never has, so that no text is the start of another.
    pub fn text(mut self, text: &str) -> Self {
        self.0.extend(text.as_bytes());
        self.0.push(0xFE);
        self
    }

    pub fn number(mut self, number: u64) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    pub fn revision(self, revision: Revision) -> Self {
        self.number(revision.0)
    }

    pub fn time(self, time: Time) -> Self {
        self.number(time.micros().cast_unsigned() ^ (1 << 63))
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
}

//! The ends of the [series](super::series), which are not in the store yet.
//!
//! The blocks of nodes lie all over the memory, and most are not read before they are stored. So
//! their entries wait in a queue, for the first read or for the thread that stores them.

use foldhash::HashMap;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::Serialize;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::key::{EntryKey, Key, Series};
use crate::Row;

/// A block is closed once it is this large. Reading one entry reads its whole block.
const BLOCK_BYTES: usize = 4096;
/// What an entry takes in memory besides its own bytes and its node's name.
const ENTRY_BYTES: usize = 32;

#[derive(Default)]
pub(super) struct Tails {
    /// By the kind of series.
    kinds: [Mutex<Kind>; Series::KINDS],
    /// Saves an allocation for each entry.
    scratch: Vec<u8>,
    pub bytes: usize,
}

#[derive(Default)]
struct Kind {
    /// By node or agent. Most have one block, which is then reached without following a pointer.
    blocks: HashMap<SmolStr, SmallVec<[Block; 1]>>,
    /// Later entries, each packed with its node and place.
    queue: Vec<u8>,
}

pub(super) struct Block {
    pub first: EntryKey,
    pub entries: Vec<u8>,
    /// The last entry, and where it begins.
    last: (EntryKey, usize),
}

impl Tails {
    /// `place` must not lie before the end of the series. At the end, it replaces that entry.
    pub fn append(&mut self, series: Series<'_>, place: EntryKey, entry: &[u8]) {
        let (kind, owner) = series.parts();
        let kind = self.kinds[kind].get_mut();
        if series.is_of_a_node() {
            pack(&(owner, place, entry.len()), &mut kind.queue);
            kind.queue.extend_from_slice(entry);
        } else {
            kind.append(owner, place, entry);
        }
        self.bytes += ENTRY_BYTES + owner.len() + entry.len();
    }

    /// For the entries that every write makes, in which JSON would cost more than all the rest.
    pub fn append_packed(&mut self, series: Series<'_>, place: EntryKey, entry: &impl Serialize) {
        let mut packed = std::mem::take(&mut self.scratch);
        pack(entry, &mut packed);
        self.append(series, place, &packed);
        packed.clear();
        self.scratch = packed;
    }

    /// Nothing else may be read of the tails while the blocks are held.
    pub fn of(&self, series: Series<'_>) -> MappedMutexGuard<'_, [Block]> {
        let (kind, owner) = series.parts();
        MutexGuard::map(self.kinds[kind].lock(), |kind| {
            kind.empty_queue();
            kind.blocks.get_mut(owner).map_or(&mut [][..], |blocks| blocks)
        })
    }

    /// In the order of their keys.
    pub fn into_rows(self) -> Vec<Row> {
        let mut rows = Vec::new();
        for (number, mut kind) in self.kinds.into_iter().map(Mutex::into_inner).enumerate() {
            kind.empty_queue();
            for (owner, blocks) in kind.blocks {
                let key = |first| Key::series((number, &owner)).place(first).0;
                rows.extend(blocks.into_iter().map(|block| (key(block.first), block.entries)));
            }
        }
        rows.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        rows
    }
}

impl Kind {
    fn empty_queue(&mut self) {
        let queue = std::mem::take(&mut self.queue);
        let mut rest = queue.as_slice();
        while !rest.is_empty() {
            let ((owner, place, length), after) =
                postcard::take_from_bytes(rest).expect("it was packed here");
            self.append(owner, place, &after[..length]);
            rest = &after[length..];
        }
    }

    fn append(&mut self, owner: &str, place: EntryKey, entry: &[u8]) {
        let blocks = match self.blocks.get_mut(owner) {
            Some(blocks) => blocks,
            None => self.blocks.entry(owner.into()).or_default(),
        };
        match blocks.last_mut() {
            Some(block) if block.last.0 == place => block.entries.truncate(block.last.1),
            Some(block) if block.entries.len() + entry.len() < BLOCK_BYTES => {}
            previous => {
                let entries = Vec::with_capacity(previous.map_or(64, |_| BLOCK_BYTES + 32));
                blocks.push(Block { first: place, entries, last: (place, 0) });
            }
        }
        let Some(Block { entries, last, .. }) = blocks.last_mut() else { return };
        *last = (place, entries.len());
        pack(&(place, entry.len()), entries);
        entries.extend_from_slice(entry);
    }
}

fn pack(plain: &impl Serialize, end: &mut Vec<u8>) {
    postcard::serialize_with_flavor(plain, Onto(end)).expect("entries are plain data");
}

/// Packs onto the end of a buffer. Nearly all pieces are a few bytes, too few for a call to `memcpy`.
struct Onto<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Onto<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes.len() {
            ..=4 => bytes.iter().for_each(|&byte| self.0.push(byte)),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

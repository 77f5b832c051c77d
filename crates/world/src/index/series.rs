//! Lists that grow only at their end: the log, and each node's and agent's part of it.
//!
//! Every write adds to several, so an entry must cost far less than a row of the store. Entries
//! gather in blocks, and each block is one row, under its series and the place of its first entry.

use mwa_protocol::Problem;

use super::{
    Index,
    key::{EntryKey, Key, Series},
    tails::Block,
    unreadable,
};
use crate::IndexStore;

/// The place of a block's first entry, and its entries.
type Found = Option<(EntryKey, Vec<u8>)>;

fn found(block: &Block) -> (EntryKey, Vec<u8>) {
    (block.first, block.entries.clone())
}

fn entries(mut block: &[u8]) -> Result<Vec<(EntryKey, &[u8])>, Problem> {
    let mut entries = Vec::new();
    while !block.is_empty() {
        let ((place, length), rest) = postcard::take_from_bytes(block).map_err(|_| unreadable())?;
        let entry;
        (entry, block) = rest.split_at_checked(length).ok_or_else(unreadable)?;
        entries.push((place, entry));
    }
    Ok(entries)
}

impl<S: IndexStore> Index<S> {
    /// The last entry that is not past `place`.
    pub(super) fn entry_by(
        &self,
        series: Series<'_>,
        place: EntryKey,
    ) -> Result<Option<(EntryKey, Vec<u8>)>, Problem> {
        let Some((_, block)) = self.block_by(series, place, true)? else { return Ok(None) };
        let found = entries(&block)?.into_iter().rfind(|(at, _)| *at <= place);
        Ok(found.map(|(at, entry)| (at, entry.to_vec())))
    }

    pub(super) fn entry_at(
        &self,
        series: Series<'_>,
        place: EntryKey,
    ) -> Result<Option<Vec<u8>>, Problem> {
        Ok(self.entry_by(series, place)?.filter(|(at, _)| *at == place).map(|(_, entry)| entry))
    }

    /// The entries after `place` or, with `reverse`, those before it.
    pub(super) fn entries_beyond(
        &self,
        series: Series<'_>,
        place: EntryKey,
        reverse: bool,
    ) -> impl Iterator<Item = Result<(EntryKey, Vec<u8>), Problem>> {
        // The first place of the block that was read last.
        let mut read = None;
        let mut next_block = move || {
            let found = match (read, reverse) {
                (_, true) => self.block_by(series, read.unwrap_or(place), false)?,
                (Some(read), false) => self.block_after(series, read)?,
                (None, false) => self.block_to_go_on_from(series, place)?,
            };
            let Some((first, block)) = found else { return Ok(None) };
            read = Some(first);
            let mut beyond = entries(&block)?;
            beyond.retain(|(at, _)| if reverse { *at < place } else { *at > place });
            if reverse {
                beyond.reverse();
            }
            Ok(Some(beyond.into_iter().map(|(at, entry)| Ok((at, entry.to_vec()))).collect()))
        };
        let mut failed = false;
        let blocks = std::iter::from_fn(move || match (!failed).then(&mut next_block)? {
            Ok(block) => block,
            Err(problem) => {
                failed = true;
                Some(vec![Err(problem)])
            }
        });
        blocks.flatten()
    }

    fn block_to_go_on_from(&self, series: Series<'_>, place: EntryKey) -> Result<Found, Problem> {
        // A subscriber that is up to date asks for exactly this, and need not wait for the store.
        let next = EntryKey::number(place.number.saturating_add(1));
        let tail = self.tails.of(series).first().filter(|tail| tail.first == next).map(found);
        if tail.is_some() {
            return Ok(tail);
        }
        match self.block_by(series, place, true)? {
            None => self.block_after(series, place),
            found => Ok(found),
        }
    }

    /// The last block that begins before `place`, or `at` it.
    fn block_by(&self, series: Series<'_>, place: EntryKey, at: bool) -> Result<Found, Problem> {
        let tail = self.tails.of(series);
        let begun = tail.partition_point(|block| block.first < place || at && block.first == place);
        match tail[..begun].last() {
            Some(block) => Ok(Some(found(block))),
            None => {
                let from = Key::series(series.parts());
                let to = from.clone().place(place);
                self.stored_block(&from, &if at { to.end() } else { to }, true)
            }
        }
    }

    /// The first block that begins after `place`.
    fn block_after(&self, series: Series<'_>, place: EntryKey) -> Result<Found, Problem> {
        let tail = self.tails.of(series);
        let begun = tail.partition_point(|block| block.first <= place);
        let key = Key::series(series.parts());
        let (from, to) = (key.clone().place(place).end(), key.end());
        let stored = if begun == 0 { self.stored_block(&from, &to, false)? } else { None };
        Ok(stored.or_else(|| tail.get(begun).map(found)))
    }

    fn stored_block(&self, from: &Key, to: &Key, reverse: bool) -> Result<Found, Problem> {
        let row = self.store.scan(&from.0, &to.0, reverse, 1)?.pop();
        Ok(row.map(|(key, block)| (Key(key).last_place(), block)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use mwa_protocol::Revision;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::MemoryStore;

    #[test]
    fn a_series_reads_as_a_sorted_map_wherever_its_blocks_are_cut() {
        let nodes = ["a", "b", "bb"].map(|name| name.parse().unwrap());
        let [before, series, after] = nodes.each_ref().map(Series::States);
        for seed in 0..20 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let mut index = Index::new(MemoryStore::default());
            let (mut model, mut number) = (BTreeMap::new(), 1);
            for _ in 0..80 {
                let entry = vec![random.random(); random.random_range(0..3000)];
                for (series, entry) in [(before, &[1][..]), (series, &entry), (after, &[2])] {
                    index.tails.append(series, EntryKey::number(number), entry);
                }
                if random.random_ratio(1, 4) {
                    let read = index.entry_at(series, EntryKey::number(number)).unwrap();
                    assert!(read.as_ref() == Some(&entry));
                }
                model.insert(number, entry);
                let step = random.random_range(0..3);
                if step > 0 && random.random_ratio(1, 8) {
                    index.flush(Revision(number)).unwrap();
                }
                number += step;
            }
            for at in 0..number + 2 {
                let read = |reverse| -> Vec<_> {
                    let entries = index.entries_beyond(series, EntryKey::number(at), reverse);
                    entries.map(Result::unwrap).map(|(at, entry)| (at.number, entry)).collect()
                };
                let owned = |(at, entry): (&u64, &Vec<u8>)| (*at, entry.clone());
                assert!(read(false).into_iter().eq(model.range(at + 1..).map(owned)));
                assert!(read(true).into_iter().eq(model.range(..at).rev().map(owned)));
                let latest = index.entry_by(series, EntryKey::number(at)).unwrap();
                let latest = latest.map(|(at, entry)| (at.number, entry));
                assert!(latest == model.range(..=at).next_back().map(owned));
            }
        }
    }
}

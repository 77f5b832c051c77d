//! Finds rows. Each lookup costs the same however long the history is.

use mwa_protocol::{
    AgentName, Conflict, Digest, NodeName, Notice, Problem, Revision, Time, Value,
    event::{Action, Body, Episode, Event, Outcome, edited},
};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{
    Direction, EpisodeVerdict, Index, NodeState, Recorded, StoredNotice,
    key::{EntryKey, Key, Series, Table},
    parse, unpack, unreadable,
};
use crate::IndexStore;

/// An entry with its size in bytes.
type Sized<T> = Result<(T, usize), Problem>;

impl<S: IndexStore> Index<S> {
    pub fn event(&self, revision: Revision) -> Result<Option<Event>, Problem> {
        self.event_json(revision)?.as_deref().map(parse).transpose()
    }

    fn event_json(&self, revision: Revision) -> Result<Option<Vec<u8>>, Problem> {
        self.entry_at(Series::Events, EntryKey::revision(revision))
    }

    pub fn events(&self, after: Revision) -> impl Iterator<Item = Sized<Event>> {
        self.entries_beyond(Series::Events, EntryKey::revision(after), false)
            .map(|entry| entry.and_then(|(_, json)| Ok((parse(&json)?, json.len()))))
    }

    pub fn episode(
        &self,
        node: &NodeName,
        revision: Revision,
    ) -> Result<Option<Recorded>, Problem> {
        let series = Series::Episodes(node);
        let entry = self.entry_at(series, EntryKey::revision(revision))?;
        entry.map(|entry| Ok(self.recorded(revision, &entry)?.0)).transpose()
    }

    pub fn episodes(
        &self,
        node: &NodeName,
        direction: Direction,
    ) -> impl Iterator<Item = Sized<(Revision, Recorded)>> {
        let (Direction::After(last) | Direction::Before(last)) = direction;
        let series = Series::Episodes(node);
        let reverse = matches!(direction, Direction::Before(_));
        self.entries_beyond(series, EntryKey::revision(last), reverse).map(|entry| {
            let (EntryKey { number, .. }, entry) = entry?;
            let (recorded, bytes) = self.recorded(Revision(number), &entry)?;
            Ok(((Revision(number), recorded), bytes))
        })
    }

    fn recorded(&self, revision: Revision, entry: &[u8]) -> Sized<Recorded> {
        if !entry.is_empty() {
            return Ok((parse(entry)?, entry.len()));
        }
        let json = self.event_json(revision)?.ok_or_else(unreadable)?;
        let Event { time, body: Body::Written(mut written), .. } = parse(&json)? else {
            return Err(unreadable());
        };
        let episode = written.episodes.pop().ok_or_else(unreadable)?;
        Ok((Recorded { agent: written.agent, time, episode }, json.len()))
    }

    /// The fact that a reader means by an episode's revision, and its value. An episode that
    /// agreed stands for the fact that it supports.
    pub fn fact_read(
        &self,
        node: &NodeName,
        revision: Revision,
    ) -> Result<Option<(Revision, Digest)>, Problem> {
        let written =
            self.episode(node, revision)?.filter(|found| found.episode.action == Action::Write);
        match written.map(|recorded| recorded.episode) {
            Some(episode) => match episode.outcome {
                Outcome::Agreed { fact, .. } => self.fact_read(node, fact),
                _ => Ok(Some((revision, self.asserted(episode)?.digest()))),
            },
            None => Ok(None),
        }
    }

    /// The value that the episode at a revision asserted or proposed.
    pub fn value(&self, node: &NodeName, revision: Revision) -> Result<Value, Problem> {
        self.asserted(self.episode(node, revision)?.ok_or_else(unreadable)?.episode)
    }

    /// An edited list is put together from the last whole one before it.
    pub fn asserted(&self, mut episode: Episode) -> Result<Value, Problem> {
        let mut edits = Vec::new();
        loop {
            match (episode.whole_value(), &episode.outcome) {
                (Some(value), _) if edits.is_empty() => return Ok(value.clone()),
                (Some(list), _) => return Ok(edited(list, edits.iter().rev())),
                (None, &Outcome::Applied { replaces, .. }) => {
                    let earlier = self.episode(&episode.node, replaces)?.ok_or_else(unreadable)?;
                    edits.push(std::mem::replace(&mut episode, earlier.episode));
                }
                (None, _) => return Err(unreadable()),
            }
        }
    }

    pub fn episode_verdict(&self, episode: Revision) -> Result<Option<EpisodeVerdict>, Problem> {
        self.get(&Key::of(Table::EpisodeVerdict).revision(episode))
    }

    pub fn write_with_id(
        &self,
        agent: &AgentName,
        id: &str,
    ) -> Result<Option<(Revision, Time)>, Problem> {
        let row = self.get(&Key::of(Table::WriteId).text(agent.as_str()).text(id))?;
        Ok(row.map(|(revision, micros)| (revision, Time::from_micros(micros))))
    }

    pub fn node_state(&self, node: &NodeName, at: Revision) -> Result<NodeState, Problem> {
        let series = Series::States(node);
        let found = self.entry_by(series, EntryKey::revision(at))?;
        found.map_or_else(|| Ok(NodeState::default()), |(_, entry)| unpack(&entry))
    }

    pub fn family_digest(
        &self,
        family: &NodeName,
        at: Revision,
        partial: bool,
    ) -> Result<Digest, Problem> {
        let state = self.node_state(family, at)?;
        Ok(if partial { state.partial_digest } else { state.digest }.unwrap_or_default())
    }

    pub fn map_revision(&self, at: Revision) -> Result<Option<Revision>, Problem> {
        Ok(self.latest::<()>(Key::of(Table::Map), at)?.map(|(revision, ())| revision))
    }

    pub fn was_settled(&self, at: Revision) -> Result<bool, Problem> {
        Ok(self.latest(Key::of(Table::Settled), at)?.is_none_or(|(_, settled)| settled))
    }

    /// A conflict that has ended, without its rivals' values.
    pub fn closed_conflict(&self, id: Revision) -> Result<Option<Conflict>, Problem> {
        Ok(self.get(&Key::of(Table::Conflict).revision(id))?.flatten())
    }

    pub fn conflict_ids(
        &self,
        node: Option<&NodeName>,
        direction: Direction,
    ) -> impl Iterator<Item = Result<Revision, Problem>> {
        let prefix = node.map_or(Key::of(Table::Conflict), |node| {
            Key::of(Table::NodeConflict).text(node.as_str())
        });
        let (from, to, reverse) = match direction {
            Direction::After(last) => (prefix.clone().revision(last).end(), prefix.end(), false),
            Direction::Before(last) => (prefix.clone(), prefix.revision(last), true),
        };
        self.rows::<IgnoredAny>(from, to, reverse).map(|row| Ok(row?.0.last_revision()))
    }

    /// An agent's notices, without their values.
    pub fn notices(&self, agent: &AgentName, after: u64) -> impl Iterator<Item = Sized<Notice>> {
        self.entries_beyond(Series::Notices(agent), EntryKey::number(after), false).map(|entry| {
            let (place, entry) = entry?;
            // As JSON it is longer, by the names of its fields.
            Ok((unpack::<StoredNotice>(&entry)?.into_notice(place.number)?, entry.len() + 128))
        })
    }

    pub(super) fn latest<T: DeserializeOwned>(
        &self,
        prefix: Key,
        at: Revision,
    ) -> Result<Option<(Revision, T)>, Problem> {
        let row = self.rows(prefix.clone(), prefix.revision(at).end(), true).next().transpose()?;
        Ok(row.map(|(key, row)| (key.last_revision(), row)))
    }
}

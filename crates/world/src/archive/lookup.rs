//! Finds rows. Each lookup costs the same however long the history is.

use mwa_protocol::{
    AgentName, Conflict, Digest, NodeName, Notice, Problem, Revision, Time,
    event::{Action, Event, Outcome},
};

use serde::de::{DeserializeOwned, IgnoredAny};

use super::{
    Archive, Onward, Recorded, Settlement, Version, Window,
    key::{Key, Table},
};
use crate::Store;

/// A row with its size in bytes.
type Sized<T> = Result<(T, usize), Problem>;

impl<S: Store> Archive<S> {
    pub fn event(&self, revision: Revision) -> Result<Option<Event>, Problem> {
        self.get(&Key::of(Table::Event).revision(revision))
    }

    pub fn events(&self, after: Revision) -> impl Iterator<Item = Sized<Event>> {
        self.onward(Key::of(Table::Event), Onward::After(after))
            .map(|row| row.map(|(_, event, bytes)| (event, bytes)))
    }

    pub fn episode(
        &self,
        node: &NodeName,
        revision: Revision,
    ) -> Result<Option<Recorded>, Problem> {
        self.get(&Key::of(Table::Episode).text(node.as_str()).revision(revision))
    }

    pub fn episodes(
        &self,
        node: &NodeName,
        onward: Onward,
    ) -> impl Iterator<Item = Sized<(Revision, Recorded)>> {
        let rows = self.onward(Key::of(Table::Episode).text(node.as_str()), onward);
        rows.map(|row| row.map(|(key, recorded, bytes)| ((key.last_revision(), recorded), bytes)))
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
                _ => Ok(Some((revision, episode.asserted().digest()))),
            },
            None => Ok(None),
        }
    }

    pub fn settlement(&self, episode: Revision) -> Result<Option<Settlement>, Problem> {
        self.get(&Key::of(Table::Settlement).revision(episode))
    }

    pub fn write_with_id(
        &self,
        agent: &AgentName,
        id: &str,
    ) -> Result<Option<(Revision, Time)>, Problem> {
        self.get(&Key::of(Table::WriteId).text(agent.as_str()).text(id))
    }

    pub fn version(&self, node: &NodeName, at: Revision) -> Result<Version, Problem> {
        let found = self.latest(Key::of(Table::Version).text(node.as_str()), at)?;
        Ok(found.map(|(_, version)| version).unwrap_or_default())
    }

    pub fn family_digest(&self, family: &NodeName, at: Revision) -> Result<Digest, Problem> {
        Ok(self.version(family, at)?.digest.unwrap_or_default())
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
        onward: Onward,
    ) -> impl Iterator<Item = Result<Revision, Problem>> {
        let prefix = node.map_or(Key::of(Table::Conflict), |node| {
            Key::of(Table::NodeConflict).text(node.as_str())
        });
        self.onward::<IgnoredAny>(prefix, onward).map(|row| Ok(row?.0.last_revision()))
    }

    /// An agent's notices, without their values.
    pub fn notices(&self, agent: &AgentName, after: u64) -> impl Iterator<Item = Sized<Notice>> {
        let notices = Key::of(Table::Notice).text(agent.as_str());
        self.rows(notices.clone().number(after).end(), notices.end(), false)
            .map(|row| row.map(|(_, notice, bytes)| (notice, bytes)))
    }

    /// The window that holds `time`, as known at revision `at`. Ties go to the later revision.
    pub fn window(
        &self,
        node: &NodeName,
        time: Time,
        at: Revision,
    ) -> Result<Option<Window>, Problem> {
        let windows = Key::of(Table::Window).text(node.as_str());
        self.known(windows.clone(), windows.time(time).end(), true, at).next().transpose()
    }

    /// When the window that holds `time` ends, as known at revision `at`, which was made at `then`.
    pub fn window_end(
        &self,
        node: &NodeName,
        time: Time,
        at: Revision,
        then: Time,
    ) -> Result<Option<Time>, Problem> {
        let windows = Key::of(Table::Window).text(node.as_str());
        let next = self
            .known(windows.clone().time(time).end(), windows.time(then).end(), false, at)
            .next();
        Ok(next.transpose()?.map(|window| window.from))
    }

    /// The highest authority of the facts that hold at some time from `from` to `until`.
    pub fn highest_authority(
        &self,
        node: &NodeName,
        from: Time,
        until: Time,
    ) -> Result<i64, Problem> {
        let (windows, latest) = (Key::of(Table::Window).text(node.as_str()), Revision(u64::MAX));
        let first = self.window(node, from, latest)?.map_or(i64::MIN, |window| window.authority);
        let mut later =
            self.known(windows.clone().time(from).end(), windows.time(until).end(), false, latest);
        later.try_fold(first, |highest, window| Ok(window?.authority.max(highest)))
    }

    fn known(
        &self,
        from: Key,
        to: Key,
        reverse: bool,
        at: Revision,
    ) -> impl Iterator<Item = Result<Window, Problem>> {
        self.rows::<Window>(from, to, reverse).filter_map(move |row| match row {
            Ok((key, window, _)) => {
                let known =
                    key.last_revision() <= at && window.overwritten.is_none_or(|since| since > at);
                known.then_some(Ok(window))
            }
            Err(problem) => Some(Err(problem)),
        })
    }

    fn onward<T: DeserializeOwned>(
        &self,
        prefix: Key,
        onward: Onward,
    ) -> impl Iterator<Item = Result<(Key, T, usize), Problem>> {
        match onward {
            Onward::After(last) => {
                self.rows(prefix.clone().revision(last).end(), prefix.end(), false)
            }
            Onward::Before(last) => self.rows(prefix.clone(), prefix.revision(last), true),
        }
    }

    fn latest<T: DeserializeOwned>(
        &self,
        prefix: Key,
        at: Revision,
    ) -> Result<Option<(Revision, T)>, Problem> {
        let row = self.rows(prefix.clone(), prefix.revision(at).end(), true).next().transpose()?;
        Ok(row.map(|(key, row, _)| (key.last_revision(), row)))
    }
}

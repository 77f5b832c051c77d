//! The graph that the log gives. What stands or waits is in memory, and the past is on disk until
//! an event reaches back for it.

use std::mem::take;

use itertools::Itertools;
use mwa_protocol::event::{Body, Event, Input};
use mwa_protocol::{NodeName, Revision, Time, Value};

use super::history::is_live;
use super::scratch::{Edge, Scratch, Window};
use crate::Error;
use crate::fold::is_waiting;
use crate::load::Needs;
use crate::model::{Element, Link, Model, Relation, State, Vertex};
use crate::property::Properties;

/// About what a vertex takes in memory, besides its value.
const VERTEX_BYTES: usize = 1024;
/// An edit does not say how long its list is.
const EDITED_LIST_BYTES: usize = mwa_protocol::limits::VALUE_BYTES / 4;

pub(super) struct Expected {
    pub model: Model,
    pub scratch: Scratch,
    /// How much may still be added to the model before its past is moved out.
    room_bytes: usize,
}

impl Expected {
    pub(super) fn new() -> Result<Self, Error> {
        Ok(Self { model: Model::default(), scratch: Scratch::open()?, room_bytes: 0 })
    }

    /// Makes room for an event, and brings back whatever folding it will read.
    pub(super) fn prepare(&mut self, event: &Event) -> Result<(), Error> {
        if self.room_bytes == 0 {
            self.retire()?;
        }
        self.room_bytes = self.room_bytes.saturating_sub(weight_bytes(event));
        if event.sets_clock_back() {
            return self.redate(event.time);
        }
        let mut needs = Needs::default();
        needs.note(event);
        for winner in take(&mut needs.winners) {
            let inputs = self.model.get(&Vertex::Episode(winner)).and_then(|it| it.json("inputs"));
            needs.note_inputs(inputs.as_ref().map_or(&[][..], Vec::<Input>::as_slice));
        }
        for (input, revisions) in &needs.inputs {
            let members = self.model.linked_members(input.as_str()).into_iter().cloned();
            let members = members.collect_vec();
            for &revision in revisions.range(Revision(1)..) {
                self.recall(&Vertex::fact(input, revision))?;
                members.iter().try_for_each(|member| self.recall_as_of(member, revision))?;
            }
        }
        for (node, after, until) in &needs.cuts {
            let windows: Vec<_> =
                self.scratch.windows_ending(node, *after, *until).try_collect()?;
            windows.into_iter().try_for_each(|window| self.recall(&Vertex::Fact(window.fact)))?;
        }
        Ok(())
    }

    fn redate(&mut self, time: Time) -> Result<(), Error> {
        let vertices = self.model.vertices.values_mut().map(|it| &mut it.properties);
        let links = self.model.links.values_mut().flatten().map(|it| &mut it.properties);
        vertices.chain(links).for_each(|properties| _ = properties.redate(time));
        self.scratch.redate(time)
    }

    /// Changes that the model has made to a vertex without having it are kept.
    fn recall(&mut self, vertex: &Vertex) -> Result<(), Error> {
        if self.model.vertices.get(vertex).is_some_and(|it| it.state == State::New) {
            return Ok(());
        }
        let Some(mut properties) = self.scratch.vertex(vertex)? else { return Ok(()) };
        if let Some(window) = Window::of(vertex, &properties) {
            self.scratch.remove_window(&window)?;
        }
        for (key, change) in self.model.get(vertex).into_iter().flat_map(Properties::iter) {
            properties.set(key, change.clone());
        }
        self.model.vertices.insert(vertex.clone(), Element { state: State::New, properties });
        Ok(())
    }

    /// The fact that stood on a node at a revision.
    fn recall_as_of(&mut self, node: &NodeName, at: Revision) -> Result<(), Error> {
        if self.model.facts_on(node).rev().any(|(_, fact)| fact.stood_at(at)) {
            return Ok(());
        }
        let found = self.scratch.facts_on(node, at).filter_ok(|(_, fact)| fact.stood_at(at)).next();
        found.transpose()?.map_or(Ok(()), |(fact, _)| self.recall(&fact))
    }

    /// Moves the past to disk. That takes a look at all that stays, so the more stays, the later
    /// it is done again.
    pub(super) fn retire(&mut self) -> Result<(), Error> {
        let partial = self.model.vertices.iter().filter(|(_, it)| it.state != State::New);
        for vertex in partial.map(|(vertex, _)| vertex.clone()).collect_vec() {
            self.recall(&vertex)?;
        }
        let past = self.model.vertices.iter().filter(|(vertex, it)| !self.is_present(vertex, it));
        for vertex in past.map(|(vertex, _)| vertex.clone()).collect_vec() {
            if let Vertex::Conflict(id) = &vertex {
                self.model.rivals.remove(id);
            }
            let Some(Element { properties, .. }) = self.model.vertices.remove(&vertex) else {
                continue;
            };
            self.scratch.put_vertex(&vertex, &properties)?;
            Window::of(&vertex, &properties).map_or(Ok(()), |it| self.scratch.put_window(&it))?;
        }
        for ((from, relation), mut links) in take(&mut self.model.links) {
            let may_close = is_windowed(relation) && self.model.vertices.contains_key(&from);
            for link in links.extract_if(.., |link| !(may_close && link.is_open())) {
                self.scratch.add_edge(&edge(&from, relation, &link))?;
            }
            if !links.is_empty() {
                self.model.links.insert((from, relation), links);
            }
        }
        self.room_bytes = self.model.vertices.len() * VERTEX_BYTES / 4;
        Ok(())
    }

    fn is_present(&self, vertex: &Vertex, element: &Element) -> bool {
        match vertex {
            // It is named and never came about, which is a finding.
            _ if element.state != State::New => true,
            Vertex::Node(_) | Vertex::Agent(_) => true,
            Vertex::Episode(_) => is_waiting(&element.properties),
            Vertex::Conflict(id) => is_live(&self.model, *id),
            Vertex::Fact(fact) => {
                let node = self.model.get(&Vertex::Node(fact.node.clone()));
                node.and_then(|node| node.revision("revision")) == Some(fact.revision)
            }
        }
    }

    /// Puts the whole graph on disk, for one comparison.
    pub(super) fn copy_out(&mut self) -> Result<&Scratch, Error> {
        self.retire()?;
        for (vertex, it) in self.model.vertices.iter().filter(|(_, it)| it.state == State::New) {
            self.scratch.put_vertex(vertex, &it.properties)?;
        }
        for ((from, relation), links) in &self.model.links {
            links
                .iter()
                .try_for_each(|link| self.scratch.add_edge(&edge(from, *relation, link)))?;
        }
        Ok(&self.scratch)
    }

    /// Every window, node by node in the order of their ends. No event may follow.
    pub(super) fn windows(&self) -> Result<impl Iterator<Item = Result<Window, Error>>, Error> {
        let in_memory = self.model.vertices.iter();
        let mut in_memory = in_memory.filter_map(|(vertex, it)| Window::of(vertex, &it.properties));
        in_memory.try_for_each(|window| self.scratch.put_window(&window))?;
        Ok(self.scratch.windows())
    }
}

fn is_windowed(relation: Relation) -> bool {
    use Relation::{Affects, DerivedFrom, Gathers, MemberOf, Produces, Watches};
    matches!(relation, DerivedFrom | Gathers | Affects | MemberOf | Watches | Produces)
}

fn edge(from: &Vertex, relation: Relation, link: &Link) -> Edge {
    Edge::new(from.clone(), relation, link.to.clone(), &link.properties)
}

fn weight_bytes(event: &Event) -> usize {
    let Body::Written(written) = &event.body else { return VERTEX_BYTES };
    written
        .episodes
        .iter()
        .map(|episode| VERTEX_BYTES + episode.whole_value().map_or(EDITED_LIST_BYTES, Value::bytes))
        .sum()
}

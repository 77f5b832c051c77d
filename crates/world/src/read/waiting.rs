//! Says why a world is not settled, and who can act.

use std::collections::BTreeMap;

use itertools::Itertools;
use mwa_protocol::{AgentName, Cause, SEARCHES, Waiting, limits::WAITING};

use crate::state::{RedoState, SlotId, World};

/// This many failures are given in full.
const ERRORS: usize = 20;

impl World {
    pub fn waiting(&self) -> Vec<Waiting> {
        let (mut causes, mut knock_ons) = (Vec::new(), Vec::new());
        for &(_, id) in self.unsettled.iter().filter(|(_, id)| !self.held.contains(id)) {
            match self.cause(id) {
                Cause::Upstream => knock_ons.push((id, Cause::Upstream)),
                cause => causes.push((id, cause)),
            }
            if causes.len() == WAITING {
                break;
            }
        }
        let all = causes.into_iter().chain(knock_ons);
        let all = all.map(|(id, cause)| self.explain_wait(id, cause));
        let mut waiting: Vec<_> = self
            .awaited_look()
            .into_iter()
            .chain(self.held_versions())
            .chain(all)
            .take(WAITING)
            .collect();
        waiting
            .iter_mut()
            .filter(|it| it.error.is_some())
            .skip(ERRORS)
            .for_each(|it| it.error = None);
        waiting
    }

    fn awaited_look(&self) -> Option<Waiting> {
        let searches = self.slot(SEARCHES).filter(|_| self.needs_look())?;
        Some(Waiting {
            node: searches.name.clone(),
            cause: Cause::Search,
            detail: "the server is checking whether the latest changes alter what runs have found"
                .to_owned(),
            agents: Vec::new(),
            conflict: None,
            cycle: Vec::new(),
            error: None,
            count: None,
            cost_usd: None,
        })
    }

    /// One row for all the nodes that wait for one version.
    fn held_versions(&self) -> impl Iterator<Item = Waiting> {
        let mut by_version = BTreeMap::new();
        for &id in &self.held {
            let version = self.held_version(id).and_then(|slot| self[slot].version.as_ref());
            let Some(version) = version else { continue };
            let row = by_version.entry((version.produces, version.digest));
            row.or_insert((&version.agent, Vec::new())).1.push(id);
        }
        by_version.into_iter().map(|((produces, _), (agent, nodes))| {
            let (name, count) = (&self[produces].name, nodes.len());
            let cost_usd: Option<f64> =
                nodes.iter().filter_map(|&id| self.likely_cost(&self[id].name, Some(id))).sum1();
            let cost = cost_usd.map_or(String::new(), |cost| format!(", for about ${cost:.2}"));
            Waiting {
                node: self.shown(name),
                cause: Cause::Version,
                detail: format!(
                    "{agent}'s new version would run {count} nodes{cost}; `mwa redo {name}` lets it"
                ),
                agents: vec![AgentName::USER],
                conflict: None,
                cycle: Vec::new(),
                error: None,
                count: Some(count),
                cost_usd,
            }
        })
    }

    fn cause(&self, id: SlotId) -> Cause {
        let slot = &self[id];
        match (self.conflict_on(slot), &slot.redo) {
            (Some(conflict), _) if conflict.is_open() => Cause::Arbiter,
            (Some(_), _) => Cause::Person,
            _ if slot.claim.is_some() || self.is_withheld(id) => Cause::Claimed,
            (_, RedoState::Stopped) => Cause::LapBudget,
            (_, RedoState::Failed { .. }) => Cause::Failed,
            _ if slot.debounce.is_some() => Cause::Debounce,
            (_, RedoState::Outstanding { .. }) => Cause::Redo,
            _ if self.is_set_by_person(id) => {
                let is_next = slot.has_changed_input()
                    && self.blocker(id, self.cycle_of(id).as_deref()).is_none();
                if is_next { Cause::Person } else { Cause::Upstream }
            }
            _ if self.has_producer(id) || self.pending_owner(id).is_some() => Cause::Upstream,
            _ if self.is_approval(id) && self.ready.contains(&self.rank(id)) => Cause::Person,
            _ if self.taken_over(id).is_some() => Cause::Person,
            _ if slot.has_changed_input() => Cause::NoProducer,
            _ => Cause::Upstream,
        }
    }

    /// A node whose run gave the fact a support that is out of date, and that a person has written
    /// since, so that no run will mend it.
    fn taken_over(&self, id: SlotId) -> Option<SlotId> {
        let supports =
            self[id].position().filter(|_| self[id].has_changed_input())?.supports.iter();
        let outdated = supports.filter(|support| self.any_changed(&support.inputs));
        outdated
            .filter_map(|support| support.author.owner)
            .find(|&owner| self.is_set_by_person(owner))
    }

    /// A node that the fact belongs to, and that is to run again.
    fn pending_owner(&self, id: SlotId) -> Option<SlotId> {
        self[id].position()?.owners().find(|&owner| {
            let slot = &self[owner];
            let is_due =
                slot.has_changed_input() || slot.expected || slot.runs.unfinished.is_some();
            slot.blocking && is_due && !self.is_set_by_person(owner) || slot.claim.is_some()
        })
    }

    fn explain_wait(&self, id: SlotId, cause: Cause) -> Waiting {
        let (slot, user) = (&self[id], AgentName::USER);
        let conflict = slot.conflict.unwrap_or_default();
        let through = slot.stale.map(|staleness| staleness.through);
        let input =
            through.map_or("an input".to_owned(), |it| self[it].name.as_cause().to_string());
        let is_removed =
            through.is_some_and(|it| self[it].declaration.is_none() && self[it].version.is_none());
        let change = if is_removed { "has left the map" } else { "has changed" };
        let claimed = slot.member_of.filter(|_| self.is_withheld(id)).unwrap_or(id);
        let (detail, agents) = match (cause, self.claim_on(&self[claimed]), &slot.redo) {
            (Cause::Arbiter, ..) => {
                (format!("conflict {conflict} is with the arbiter"), Vec::new())
            }
            (Cause::Person, ..)
                if slot.conflict.is_none()
                    && let Some(owner) = self.taken_over(id) =>
            {
                let owner = &self[owner].name;
                let detail = format!(
                    "{input} {change} since the run of {owner} wrote here, and a person has written {owner} since; write this as it should be, or retract {owner} to have it run anew"
                );
                (detail, vec![user])
            }
            (Cause::Person, ..) if slot.conflict.is_none() && slot.is_set() => {
                let other_way =
                    if self.has_producer(id) { ", or retract it to have it produced" } else { "" };
                let detail = format!(
                    "{input} {change} since a person wrote this; write it again to confirm it{other_way}"
                );
                (detail, vec![user])
            }
            (Cause::Person, ..) if slot.conflict.is_none() => {
                ("only a person may write it, and its parents are set".to_owned(), vec![user])
            }
            (Cause::Person, ..) => {
                (format!("conflict {conflict} needs a person's ruling"), vec![user])
            }
            (_, Some(claim), _) if claimed != id => (
                format!("{} is still changing {}", claim.agent, self[claimed].name),
                vec![claim.agent.clone()],
            ),
            (_, Some(claim), _) => (
                format!("{} has claimed it until {}", claim.agent, claim.expires_at),
                vec![claim.agent.clone()],
            ),
            (Cause::Debounce, ..) => {
                let until = slot.debounce.map(|debounce| debounce.until).unwrap_or_default();
                (format!("its producer waits until {until} for more changes"), Vec::new())
            }
            (Cause::LapBudget, ..) => (self.lap_report(id), vec![user]),
            (_, _, RedoState::Failed { agent, reason, .. }) => {
                let reason = reason.lines().next().unwrap_or_default();
                let detail = format!(
                    "{agent} could not produce it: {reason:.500}; change an input, write it, or ask for a redo"
                );
                (detail, vec![agent.clone(), user])
            }
            (Cause::Redo, ..) => {
                let producers: Vec<_> = self.producers(id).into_iter().take(20).collect();
                (
                    format!("a redo is waiting for {}", itertools::join(&producers, " or ")),
                    producers,
                )
            }
            (Cause::NoProducer, ..) => {
                let author =
                    slot.position().map(|fact| fact.agent.clone()).filter(|agent| !agent.is_user());
                let again =
                    if is_removed { "again".to_owned() } else { format!("based on {input}") };
                let detail = format!(
                    "{input} {change}, and no agent produces this node; write a new value, or the same one {again}"
                );
                (detail, author.into_iter().chain([user]).collect())
            }
            _ => {
                let blocker = self.blocker(id, self.cycle_of(id).as_deref());
                let first = blocker
                    .or(self.pending_owner(id))
                    .or(through.filter(|_| !slot.has_changed_input()));
                let detail = first.map_or("it waits for its turn".to_owned(), |first| {
                    format!("it waits for {}", self[first].name)
                });
                (detail, Vec::new())
            }
        };
        let cycle = if cause == Cause::LapBudget { self.cycle_names(id) } else { Vec::new() };
        let error = match &slot.redo {
            RedoState::Failed { reason, .. } if cause == Cause::Failed => Some(reason.clone()),
            _ => None,
        };
        Waiting {
            node: slot.name.clone(),
            cause,
            detail,
            agents,
            conflict: slot.conflict,
            cycle,
            error,
            count: None,
            cost_usd: None,
        }
    }
}

//! Applies the episodes of a write, a retraction or a transaction.

use mwa_protocol::{
    AgentName, Problem, Rule, Value,
    event::{Action, Episode, Outcome, Written},
    limits,
};

use super::{Pass, news::Defeat};
use crate::state::{Bar, Position, SlotId, Standing};

impl Pass<'_> {
    pub(super) fn written(&mut self, written: &Written) -> Result<(), Problem> {
        let mut slots = Vec::with_capacity(written.episodes.len());
        for episode in &written.episodes {
            let id = self.slot(&episode.node)?;
            self.take_as_answer(id, &written.agent, episode);
            slots.push(id);
        }
        let steps = || slots.iter().copied().zip(&written.episodes);
        let voided = self.close_voided(&written.effects.voided)?;
        for (id, episode) in steps() {
            match &episode.outcome {
                Outcome::Applied { .. } => self.applied(id, written, episode),
                Outcome::Agreed { .. } => self.agreed(id, &written.agent, episode),
                Outcome::Contested { .. } => self.contested(id, &written.agent, episode)?,
                Outcome::Backdated { .. } | Outcome::Rejected { .. } => {}
            }
        }
        self.retract_clashes(&written.agent, &written.effects)?;
        self.tell_voided(voided, Some(&written.agent));
        // Last, so that a step rests on what the whole event leaves standing.
        for (id, episode) in steps() {
            let rests = match episode.outcome {
                Outcome::Applied { .. } => episode.action == Action::Write,
                Outcome::Agreed { refreshes, .. } => refreshes,
                _ => false,
            };
            if rests {
                let inputs = self.bases(&episode.inputs)?;
                self.rest_on(id, inputs);
            }
            if !matches!(episode.outcome, Outcome::Backdated { .. } | Outcome::Rejected { .. }) {
                self.world.learn_from(id);
            }
        }
        Ok(())
    }

    pub(super) fn position(&self, agent: &AgentName, episode: &Episode, value: &Value) -> Position {
        Position {
            revision: self.world.revision,
            agent: agent.clone(),
            value: value.clone(),
            reason: episode.reason.clone(),
            confidence: episode.confidence,
            backers: [(agent.clone(), episode.confidence)].into(),
            inputs: Vec::new(),
        }
    }

    fn applied(&mut self, id: SlotId, written: &Written, episode: &Episode) {
        let agent = &written.agent;
        let rule = episode.resolution.as_ref().map(|resolution| resolution.rule_applied);
        let mut position = (episode.action == Action::Write)
            .then(|| self.position(agent, episode, episode.asserted()));
        if let Some(position) = &mut position {
            if let (Some(Rule::Merge), Some(old)) = (rule, self.world[id].position()) {
                position.pool(&old.backers);
            }
            if written.overturns.is_some() {
                self.revive_support(id, position);
            }
            self.lift_bars(id, agent);
        }
        let change = self.change(agent, episode.reason.clone(), episode.valid_from);
        let fallen = self.replace(id, position, change);
        if written.overturns.is_none() {
            self.forget_dispute(id);
        }

        let mut bereft = fallen.map(|Standing { position, .. }| position);
        if let Some(fallen) = &mut bereft {
            fallen.backers.remove(agent);
            if episode.action == Action::Retraction {
                self.bar(id, agent, episode, fallen);
            }
        }
        if let Some(resolution) = &episode.resolution
            && matches!(resolution.rule_applied, Rule::LastWriteWins | Rule::Person)
            && let Some(fallen) = bereft.take()
        {
            let defeat = Defeat::new(written.overturns, id, resolution, &written.effects);
            self.tell_losers(id, &fallen, &defeat);
            if let Some(conflict) = written.overturns {
                self.remember_beaten(id, fallen, conflict, &resolution.reason);
            }
        }
        // A merged fact keeps its supporters, so they have lost nothing.
        let bereft = bereft.filter(|_| rule != Some(Rule::Merge));
        self.tell_watchers(id, |watcher| watcher == agent, bereft.as_ref());
    }

    fn agreed(&mut self, id: SlotId, agent: &AgentName, episode: &Episode) {
        let Some(fact) = self.world[id].fact.as_mut().filter(|_| episode.action == Action::Write)
        else {
            return;
        };
        fact.position.back(agent, episode.confidence);
        let value = fact.position.value.digest();
        self.move_support(id, agent, value);
        self.lift_bars(id, agent);
        self.trace.windows.insert(id);
    }

    fn lift_bars(&mut self, id: SlotId, writer: &AgentName) {
        if writer.is_user() {
            self.world[id].bars.clear();
        }
    }

    fn bar(&mut self, id: SlotId, agent: &AgentName, episode: &Episode, fallen: &Position) {
        let bar = Bar {
            value: fallen.value.digest(),
            by: agent.clone(),
            reason: episode.reason.clone().unwrap_or_default(),
            inputs: self.world.current_sources(id, &fallen.inputs),
        };
        let bars = &mut self.world[id].bars;
        bars.retain(|old| old.value != bar.value);
        if bars.len() == limits::RIVALS {
            bars.remove(0);
        }
        bars.push(bar);
    }
}

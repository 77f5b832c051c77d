//! Applies the episodes of a write, a retraction or a transaction.

use mwa_protocol::{
    AgentName, EndCause, Problem, Rule,
    event::{Action, Episode, Keeps, Outcome, Role, Written},
    limits,
};

use super::{Pass, notice::Defeat};
use crate::{
    Short,
    state::{Bar, Position, SlotId, Standing},
};

impl Pass<'_> {
    pub(super) fn written(&mut self, written: &Written) -> Result<(), Problem> {
        let agent = &written.agent;
        let mut slots = Short::with_capacity(written.episodes.len());
        for episode in &written.episodes {
            let id = self.slot(&episode.node)?;
            self.report_episode(id, episode);
            let is_answer = self.take_as_answer(id, agent, episode)
                || episode.run.as_ref().is_some_and(|run| run.role == Role::Answer);
            self.book_episode(id, agent, episode, is_answer);
            if is_answer && !matches!(episode.outcome, Outcome::Rejected { .. }) {
                self.world[id].runs.is_forced = false;
            }
            slots.push((id, self.world[id].digest()));
            if !episode.follows {
                self.world.last_write = self.world.revision;
            }
        }
        let steps = || slots.iter().copied().zip(&written.episodes);

        let voided = self.close_voided(&written.effects.voided)?;
        for ((id, _), episode) in steps() {
            self.continues = episode.follows;
            if let Some(run) = &episode.run {
                self.join_chain(id, run)?;
            }
            match &episode.outcome {
                Outcome::Applied { .. } => self.applied(id, written, episode),
                Outcome::Agreed { .. } => self.agreed(id, agent, episode),
                Outcome::Contested { .. } => self.contested(id, agent, episode)?,
                Outcome::Backdated { .. } | Outcome::Rejected { .. } => {}
            }
        }
        self.retract_clashes(agent, &written.effects)?;
        self.tell_voided(voided, written.episodes.iter().any(|it| !it.follows).then_some(agent));

        // Last, so that a step rests on what the whole event leaves standing.
        for ((id, before), episode) in steps() {
            let stands =
                matches!(episode.outcome, Outcome::Applied { .. } | Outcome::Agreed { .. });
            if stands && episode.action == Action::Write {
                self.supported(id, agent, episode)?;
            }
            self.note_in_run(id, before, agent, episode)?;
            if matches!(episode.outcome, Outcome::Backdated { .. } | Outcome::Rejected { .. }) {
                continue;
            }
            match &episode.run {
                Some(run) if run.role == Role::Answer => {
                    self.finish_run(id, agent, episode, run.token);
                }
                None if episode.follows && episode.action == Action::Retraction => {
                    self.drop_runs(id)
                }
                // A person's write ends a run that had not finished.
                None if agent.is_user() && self.world[id].runs.unfinished.take().is_some() => {
                    self.end_runs(id);
                }
                _ => {}
            }
            self.world.learn_from(id);
        }
        Ok(())
    }

    fn applied(&mut self, id: SlotId, written: &Written, episode: &Episode) {
        let agent = &written.agent;
        let author = self.world.author(agent, episode.run.as_ref());
        let rule = episode.resolution.as_ref().map(|resolution| resolution.rule_applied);
        let is_edit = episode.removed.is_some();
        let edits = self.world[id].fact.as_ref().map_or(0, |old| old.edits + 1);
        let position =
            (episode.action == Action::Write).then(|| self.successor(id, written, episode));
        let change = self.change(agent, episode.reason.clone(), episode.valid_from);
        let by = if position.is_some() { EndCause::Write } else { EndCause::Retraction };
        let fallen = self.replace(id, position, change, by);
        if written.overturns.is_none() {
            self.forget_rivals(id, episode.keeps);
        }
        if let Some(fact) = self.world[id].fact.as_mut().filter(|_| is_edit) {
            fact.edits = if episode.whole_value().is_some() { 0 } else { edits };
            fact.has_unsupported_items =
                fallen.as_ref().is_some_and(|old| old.has_unsupported_items);
        }

        let mut replaced = fallen.map(|Standing { position, .. }| position);
        if let Some(fallen) = replaced.as_mut().filter(|_| !episode.follows) {
            // When a person retracts their own outdated write, that is no judgement against the
            // value.
            let is_given_up = self.world.has_runs()
                && agent.is_user()
                && fallen.supporters.contains_key(agent)
                && self.world.any_changed(&fallen.inputs);
            fallen.withdraw(|support| support.author.is(&author));
            if episode.action == Action::Retraction {
                if !is_given_up {
                    self.bar(id, agent, episode, fallen);
                }
            } else if author.owner.is_some() && !is_edit {
                self.move_support(id, &author, episode.value.digest());
                self.remember_displaced(id, fallen.clone());
            }
        }
        // A fact that was retracted because it only supported itself is remembered, so that it can
        // return if one of its supports gets fresh inputs.
        let has_fallen =
            episode.follows && episode.action == Action::Retraction && episode.keeps == Keeps::All;
        if let Some(fallen) = replaced.as_ref().filter(|fallen| has_fallen && !fallen.is_list()) {
            self.remember_displaced(id, fallen.clone());
        }
        if let Some(resolution) = &episode.resolution
            && matches!(resolution.rule_applied, Rule::LastWriteWins | Rule::Person)
            && let Some(fallen) = replaced.take()
        {
            let defeat = Defeat::new(written.overturns, id, resolution, &written.effects);
            self.tell_losers(id, &fallen, &defeat);
            if let Some(conflict) = written.overturns {
                self.remember_beaten(id, fallen, id, conflict, resolution);
            }
        }
        // If the list only grew, its earlier supporters need no notice.
        let has_grown = match &episode.removed {
            Some(removed) => removed.items().is_empty(),
            None => rule == Some(Rule::Merge),
        };
        let replaced = replaced.filter(|_| !has_grown);
        self.tell_watchers(id, |watcher| watcher == agent && !episode.follows, replaced.as_ref());
    }

    /// The fact that an applied write asserts, with the supports that it takes over.
    fn successor(&mut self, id: SlotId, written: &Written, episode: &Episode) -> Position {
        let value = episode.asserted(self.world[id].value());
        let mut position = self.position(&written.agent, episode, value);
        let is_merged =
            episode.resolution.as_ref().is_some_and(|it| it.rule_applied == Rule::Merge);
        if let Some(old) = &mut self.world[id].fact
            && (is_merged || episode.removed.is_some())
        {
            let old = &mut old.position;
            if episode.removed.is_some() {
                old.itemise();
            }
            (position.supports, position.supporters) =
                (old.supports.clone(), old.supporters.clone());
            position.confidence =
                old.supporters.values().copied().fold(position.confidence, Ord::max);
        }
        if written.overturns.is_some() || self.world.has_runs() {
            self.revive_support(id, &mut position, written.overturns.is_some());
        }
        self.lift_bars(id, &written.agent);
        position
    }

    fn agreed(&mut self, id: SlotId, agent: &AgentName, episode: &Episode) {
        if self.world[id].fact.is_none() || episode.action != Action::Write {
            return;
        }
        let author = self.world.author(agent, episode.run.as_ref());
        self.move_support(id, &author, self.world[id].digest());
        self.lift_bars(id, agent);
        self.report.windows.push(id);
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

//! `mwa replay`: a log as a story, from a server or from an exported file.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use mwa_protocol::{
    AgentName, NodeName, Problem, Revision, Time,
    event::{Body, Effects, Event, Outcome},
};

use super::log;
use crate::{exit::Exit, input, options::Shared, output};

/// Tell what happened, step by step. It calls no model and wakes nobody
#[derive(clap::Args)]
pub struct Args {
    /// An export to read instead of the server, or - for standard input
    file: Option<PathBuf>,
    /// Start at this revision
    #[arg(long, value_name = "REVISION")]
    from: Option<Revision>,
    /// End at this revision
    #[arg(long, value_name = "REVISION")]
    to: Option<Revision>,
    /// Start at this time, such as 2026-03-01T09:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    /// End before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
    /// Only what concerns this node, or a family by its bare name
    #[arg(long)]
    node: Option<NodeName>,
    /// Only what this agent did, and the verdicts on its values
    #[arg(long, short, value_name = "NAME")]
    agent: Option<AgentName>,
    /// Wait for a key after each step; q ends
    #[arg(long)]
    step: bool,
}

pub async fn run(args: Args, shared: &Shared) -> Result<Exit> {
    let terminal = console::Term::stderr();
    if args.step && !terminal.is_term() {
        return Err(Problem::invalid("--step needs a terminal").into());
    }
    let (mut cast, mut told) = (Cast::default(), 0);
    let visit = |event: &Event| {
        let part = cast.part_in(event);
        if !args.selects(event, &part) {
            return Ok(());
        }
        told += 1;
        log::show(event, shared.json)?;
        match args.step
            && matches!(terminal.read_key()?, console::Key::Char('q') | console::Key::Escape)
        {
            true => Err(output::Closed.into()),
            false => Ok(()),
        }
    };
    match &args.file {
        Some(file) => input::each_exported(file, std::io::sink(), visit).map(drop)?,
        None => {
            // Who a verdict concerns is known only from the events before it.
            let from = args.from.filter(|_| args.agent.is_none() && args.node.is_none());
            let after = Revision(from.map_or(0, |from| from.0.saturating_sub(1)));
            log::each_event(&shared.world().await?, after, false, visit).await?;
        }
    }
    if told == 0 {
        output::note("No event fits these filters.");
    }
    Ok(Exit::Success)
}

impl Args {
    fn selects(&self, event: &Event, part: &Part) -> bool {
        self.from.is_none_or(|from| event.revision >= from)
            && self.to.is_none_or(|to| event.revision <= to)
            && self.since.is_none_or(|since| event.time >= since)
            && self.until.is_none_or(|until| event.time < until)
            && self
                .node
                .as_ref()
                .is_none_or(|wanted| part.nodes.iter().any(|node| wanted.covers(node)))
            && self.agent.as_ref().is_none_or(|agent| part.agents.contains(agent))
    }
}

/// The nodes and agents that an event concerns.
#[derive(Clone, Default)]
struct Part {
    nodes: Vec<NodeName>,
    agents: Vec<AgentName>,
}

/// What later events refer to only by a number or a node.
#[derive(Default)]
struct Cast {
    /// Waiting conflicts and held claims, by the revision that began them.
    affairs: BTreeMap<Revision, Part>,
    authors: BTreeMap<NodeName, AgentName>,
}

impl Cast {
    fn part_in(&mut self, event: &Event) -> Part {
        let of = |nodes: &[NodeName], agent: Option<&AgentName>| Part {
            nodes: nodes.to_vec(),
            agents: agent.into_iter().cloned().collect(),
        };
        match &event.body {
            Body::Created { .. }
            | Body::Upgraded { .. }
            | Body::ClockSetBack { .. }
            | Body::MapChanged { .. } => Part::default(),
            Body::Rested { node, .. } => of(std::slice::from_ref(node), None),
            Body::Registered { agent, watches, produces, .. } => {
                of(&[&watches[..], produces].concat(), Some(agent))
            }
            Body::RedoRequested { nodes }
            | Body::Erased { nodes }
            | Body::ChainStopped { cycle: nodes, .. } => of(nodes, None),
            Body::RedoFailed { agent, node, .. } | Body::Resumed { agent, node } => {
                of(std::slice::from_ref(node), Some(agent))
            }
            Body::Claimed { claim } => self
                .affairs
                .entry(claim.token)
                .insert_entry(of(claim.node.as_slice(), Some(&claim.agent)))
                .get()
                .clone(),
            Body::Released { token, .. } => self.affairs.remove(token).unwrap_or_default(),
            Body::Written(written) => {
                let mut part = of(&[], Some(&written.agent));
                self.add_effects(&mut part, &written.effects);
                for episode in &written.episodes {
                    part.nodes.push(episode.node.clone());
                    match &episode.outcome {
                        Outcome::Applied { .. } => {
                            _ = self.authors.insert(episode.node.clone(), written.agent.clone())
                        }
                        Outcome::Contested { conflict, against, .. } => {
                            let affair = self.affairs.entry(*conflict).or_default();
                            let nodes = against.iter().map(|fact| &fact.node);
                            affair.agents.extend(
                                nodes
                                    .clone()
                                    .filter_map(|node| self.authors.get(node))
                                    .chain([&written.agent])
                                    .cloned(),
                            );
                            affair.nodes.extend(nodes.chain([&episode.node]).cloned());
                            self.affairs
                                .entry(event.revision)
                                .or_insert_with(|| of(&[], Some(&written.agent)));
                        }
                        _ => {}
                    }
                }
                part
            }
            Body::Judged(verdict) => {
                let mut part = self.affairs.get(&verdict.conflict).cloned().unwrap_or_default();
                self.add_effects(&mut part, &verdict.effects);
                let winner = verdict
                    .applied
                    .first()
                    .and_then(|episode| self.affairs.get(episode)?.agents.last());
                self.authors.extend(winner.map(|agent| (verdict.node.clone(), agent.clone())));
                if !verdict.carried.is_empty() {
                    self.affairs.insert(event.revision, part.clone());
                }
                part
            }
        }
    }

    fn add_effects(&self, part: &mut Part, effects: &Effects) {
        for clash in &effects.retracted {
            part.nodes.push(clash.node.clone());
            part.agents.extend(self.authors.get(&clash.node).cloned());
        }
        for affair in effects.voided.iter().filter_map(|conflict| self.affairs.get(conflict)) {
            part.agents.extend_from_slice(&affair.agents);
        }
    }
}

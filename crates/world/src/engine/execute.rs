//! Takes each operation from the rules, through its event, to its answer.

use mwa_protocol::{
    Acknowledged, Acquired, Advise, AgentName, Answer, ApplyMap, Claim, Code, Conflict, Create,
    Created, Digest, Judge, Judged, MapChange, NodeName, Operation, Problem, Register, Registered,
    Resolve, Resume, Resumed, Revision, Time, Watch, Write,
    event::{Body, Event, FORMAT, Outcome, Verdict, Written},
};
use serde::Serialize;

use super::Engine;
use crate::{
    IndexStore,
    decide::{Rules, Ruling, check_id, compile},
    read::Reader,
    state::World,
};

/// A write's `id`, with what it is the id of.
#[derive(Clone)]
pub(super) struct Identity {
    pub agent: AgentName,
    pub id: String,
    pub request: Digest,
}

impl Identity {
    pub fn of(agent: &AgentName, id: Option<&String>, request: &impl Serialize) -> Option<Self> {
        let id = id?.clone();
        let request = Digest::of_json(&serde_json::to_value(request).unwrap_or_default());
        Some(Self { agent: agent.clone(), id, request })
    }
}

impl<S: IndexStore> Engine<S> {
    pub(super) fn answer(
        &mut self,
        mut operation: Operation,
        asked_at: Revision,
        now: Time,
    ) -> Result<Answer, Problem> {
        self.recall(|recall| recall.for_operation(&operation))?;
        self.world.iter().try_for_each(|world| world.check_author(&operation))?;
        let contents = self.refer_to_large_values(&mut operation)?;
        self.world.iter().try_for_each(|world| world.check_built_in_writes(&operation))?;
        let now = self.not_before_last(now);
        if !operation.only_reads() {
            self.upgrade(now)?;
        }
        self.catch_up(now)?;
        let before = self.revision();
        let answer = self.dispatch(operation, asked_at, now);
        if self.revision() > before {
            self.staged.attach(before.next(), contents);
        }
        answer
    }

    fn dispatch(
        &mut self,
        operation: Operation,
        asked_at: Revision,
        now: Time,
    ) -> Result<Answer, Problem> {
        Ok(match operation {
            Operation::Create(create) => self.create(create, now)?.into(),
            Operation::ApplyMap(request) if request.preview => {
                self.world()?.clone().preview_map(request)?.into()
            }
            Operation::ApplyMap(request) => self.apply_map(request, now)?.into(),
            Operation::Write(write) => {
                let write = Write { wait_ms: None, ..write };
                let identity = Identity::of(&write.agent, write.id.as_ref(), &write);
                let (revision, written) = self.once(identity, now, |rules| rules.write(write))?;
                self.reader()?.receipt(revision, &written)?.into()
            }
            Operation::Retract(retract) => {
                let identity = Identity::of(&retract.agent, retract.id.as_ref(), &retract);
                let (revision, written) =
                    self.once(identity, now, |rules| rules.retract(retract))?;
                self.reader()?.receipt(revision, &written)?.into()
            }
            Operation::Transact(steps) => {
                let identity = Identity::of(&steps.agent, steps.id.as_ref(), &steps);
                let (revision, written) =
                    self.once(identity, now, |rules| rules.transact(steps))?;
                self.reader()?.transaction_receipt(revision, &written)?.into()
            }
            Operation::Remember(request) => self.remember(request, now)?.into(),
            Operation::State(request) => self.state(request, now)?.into(),
            Operation::GetReceipts(request) => self.receipts(&request)?.into(),
            // A server hands these to its search index, except while it can only read from the log.
            Operation::Search(_) => {
                let detail = "search is paused until the server has space to write again";
                return Err(Problem::new(Code::Unavailable, detail));
            }
            Operation::GetEntity(request) => self.reader()?.entity(request)?.into(),
            Operation::GetKnownNames(request) => self.world()?.known_names(&request)?.into(),
            Operation::RecordSearch(request) => self.record_search(request, now)?.into(),
            Operation::Look(look) => self.look(&look, now)?.into(),
            Operation::Withdraw(request) => self.withdraw(request, asked_at, now)?.into(),
            Operation::Fail(fail) => self.acknowledge(self.rules(now)?.fail(fail)?, now)?.into(),
            Operation::Resume(resume) => self.resume(resume, now)?.into(),
            Operation::Release(release) => {
                self.acknowledge(self.rules(now)?.release(&release)?, now)?.into()
            }
            Operation::Register(register) => self.register(register, now)?.into(),
            Operation::Acquire(acquire) => match self.rules(now)?.acquire(acquire)? {
                Ok(claim) => self.grant(claim, now)?.into(),
                Err(claim) => Acquired { granted: false, claim }.into(),
            },
            Operation::Renew(renew) => self.renew(&renew, now)?.into(),
            Operation::NextWork(request) => self.next_work(&request, now)?.into(),
            Operation::Judge(judge) => self.judge(&judge, now)?.into(),
            Operation::Advise(advice) => self.advise(advice, now)?.into(),
            Operation::Resolve(ruling) => self.resolve(ruling, now)?.into(),
            Operation::GetReceipt(request) => {
                let reader = self.reader()?;
                reader.receipt(request.revision, &reader.written(request.revision)?)?.into()
            }
            Operation::GetConflict(request) => self.reader()?.conflict(request.conflict)?.into(),
            Operation::GetConflicts(request) => self.reader()?.conflicts(request)?.into(),
            Operation::GetClaims(request) => self.reader()?.claims(request)?.into(),
            Operation::GetWorld(request) => {
                // So that `waiting` never catches a node between being ready and being asked for.
                self.follow_up(now)?;
                self.reader()?.world_view(request)?.into()
            }
            Operation::GetOutline(request) => {
                self.follow_up(now)?;
                self.reader()?.outline(request)?.into()
            }
            Operation::GetRows(request) => self.reader()?.rows(request)?.into(),
            Operation::GetDigests(request) => self.reader()?.digests(request)?.into(),
            Operation::GetFact(request) => self.reader()?.reading(request)?.into(),
            Operation::GetHistory(request) => self.reader()?.history(request)?.into(),
            Operation::GetNotices(request) => self.reader()?.notices(request)?.into(),
            Operation::GetLog(request) => self.reader()?.log(request)?.into(),
            Operation::Route(route) => {
                let events = self.rules(now)?.route(route)?;
                let changed = !events.is_empty();
                events.into_iter().try_for_each(|body| self.stage(body, now).map(drop))?;
                Acknowledged { changed, revision: self.revision() }.into()
            }
            Operation::GetUnrouted(request) => self.reader()?.unrouted(request)?.into(),
            Operation::GetChanges(request) => self.reader()?.changes(request)?.into(),
            Operation::GetMap(request) => self.reader()?.map(request)?.into(),
            Operation::GetAgents(request) => self.reader()?.agents(request)?.into(),
            Operation::GetSummary(_) => self.reader()?.summary().into(),
            Operation::GetRoutes(_) => self.reader()?.routes()?.into(),
            Operation::GetImpact(request) => self.reader()?.impact(request)?.into(),
            Operation::GetParents(request) => self.reader()?.parents(&request)?.into(),
            Operation::GetCost(request) => self.world()?.cost(request)?.into(),
            Operation::GetEstimate(request) => self.world()?.estimate(request)?.into(),
            Operation::GetWhy(request) => self.reader()?.why(request)?.into(),
        })
    }

    pub(super) fn world(&self) -> Result<&World, Problem> {
        self.world.as_ref().ok_or_else(|| {
            Problem::new(Code::UnknownWorld, "the world does not exist; create it from a map")
        })
    }

    pub(super) fn rules(&self, now: Time) -> Result<Rules<'_, S>, Problem> {
        Ok(Rules { world: self.world()?, index: &self.index, now })
    }

    /// Reads that stage nothing, not even what is due.
    pub fn reader(&self) -> Result<Reader<'_, S>, Problem> {
        Ok(Reader { world: self.world()?, index: &self.index })
    }

    pub(super) fn acknowledge(
        &mut self,
        body: Option<Body>,
        now: Time,
    ) -> Result<Acknowledged, Problem> {
        let changed = body.map(|body| self.stage(body, now)).transpose()?.is_some();
        Ok(Acknowledged { changed, revision: self.revision() })
    }

    fn create(&mut self, Create { map }: Create, now: Time) -> Result<Created, Problem> {
        let compiled = compile(&map)?;
        let difference = self.world.as_ref().map(|world| world.map.difference(&compiled));
        if let Some(difference) = difference.filter(|difference| !difference.is_empty()) {
            let detail = format!(
                "the world exists with another map ({}); change it with `mwa world apply`, or use another world",
                itertools::join(difference.iter().take(10), "; ")
            );
            return Err(Problem::new(Code::MapDiffers, detail).with_items(difference));
        }
        let body = self.world.is_none().then_some(Body::Created { map, format: Some(FORMAT) });
        self.acknowledge(body, now)
            .map(|Acknowledged { changed, revision }| Created { created: changed, revision })
    }

    fn apply_map(&mut self, request: ApplyMap, now: Time) -> Result<MapChange, Problem> {
        let (change, body) = self.world()?.map_change(request)?;
        let Some(body) = body else { return Ok(change) };
        let fresh = self.world()?.fresh_facts();
        let revision = self.stage(body, now)?.revision;
        let stale = self.world()?.stale_among(fresh);
        Ok(MapChange { applied: true, revision, stale, ..change })
    }

    /// Logs a write, unless its `id` shows that it is in the log already.
    pub(super) fn once(
        &mut self,
        identity: Option<Identity>,
        now: Time,
        decide: impl FnOnce(&Rules<'_, S>) -> Result<Written, Problem>,
    ) -> Result<(Revision, Written), Problem> {
        if let Some(Identity { agent, id, request }) = &identity {
            check_id(Some(id))?;
            let earlier = self.index.write_with_id(agent, id)?;
            if let Some((revision, _)) =
                earlier.filter(|&(revision, then)| self.remembers_id(revision, then, now))
            {
                let written = self.reader()?.written(revision)?;
                if [Some(*request), Some(Digest::ERASED)].contains(&written.request) {
                    return Ok((revision, written));
                }
                let detail = format!(
                    "{agent} used the id {id:?} for other content at revision {revision}; give a new write a new id"
                );
                return Err(Problem::new(Code::IdReused, detail));
            }
        }
        let (id, request) = identity.map(|identity| (identity.id, identity.request)).unzip();
        let written = Written { id, request, ..decide(&self.rules(now)?)? };
        let Event { revision, body: Body::Written(written), .. } =
            self.stage(Body::Written(written), now)?
        else {
            unreachable!("an event has the body that it was given");
        };
        self.make_corrections(now)?;
        self.weigh_new_support(&written, now)?;
        Ok((revision, written))
    }

    /// New support has the rules judge an escalated conflict again. Only a decision is logged, so
    /// that fifty racers don't leave fifty verdicts.
    fn weigh_new_support(&mut self, written: &Written, now: Time) -> Result<(), Problem> {
        let supports = |outcome: &Outcome| {
            matches!(outcome, Outcome::Agreed { .. } | Outcome::Contested { .. })
        };
        for episode in written.episodes.iter().filter(|episode| supports(&episode.outcome)) {
            let conflicts =
                self.world()?.slot(episode.node.as_str()).map(|slot| slot.conflicts().collect());
            for id in conflicts.unwrap_or_else(Vec::new) {
                let rules = self.rules(now)?;
                let Some(conflict) =
                    rules.world.conflicts.get(&id).filter(|conflict| !conflict.is_open())
                else {
                    continue;
                };
                let finding = rules.world.finding(conflict);
                if finding.is_sure() {
                    let verdict = rules.verdict_by_rules(conflict, finding);
                    // The write is staged, so it must be answered. A verdict too large for the
                    // log leaves the conflict with the person.
                    match self.stage(Body::Judged(Box::new(verdict)), now) {
                        Err(problem) if problem.code != Code::TooLarge => return Err(problem),
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }

    fn resume(&mut self, request: Resume, now: Time) -> Result<Resumed, Problem> {
        let (events, count) = self.rules(now)?.resume(request)?;
        events.into_iter().try_for_each(|body| self.stage(body, now).map(drop))?;
        Ok(Resumed { changed: count > 0, revision: self.revision(), count })
    }

    fn register(&mut self, mut register: Register, now: Time) -> Result<Registered, Problem> {
        let world = self.world()?;
        if register.watch_all {
            register
                .watches
                .extend(world.map.declarations().iter().map(|node| node.name.clone().into()));
        }
        let selected = |names: &[NodeName]| {
            names.iter().map(|name| world.selected(name)).collect::<Result<Vec<_>, _>>()
        };
        let nodes = register.watches.iter().filter_map(|watch| match watch {
            Watch::Node(node) => Some(node.clone()),
            Watch::Entity(_) => None,
        });
        let (watches, produces) =
            (selected(&Vec::from_iter(nodes))?, selected(&register.produces)?);
        let seq = world.agents.get(&register.agent).map_or(0, |agent| agent.seq);
        let revision = self.acknowledge(self.rules(now)?.register(register)?, now)?.revision;
        Ok(Registered { revision, seq, watches, produces })
    }

    pub(super) fn grant(&mut self, claim: Claim, now: Time) -> Result<Acquired, Problem> {
        self.stage(Body::Claimed { claim: claim.clone() }, now)?;
        Ok(Acquired { granted: true, claim })
    }

    fn judge(&mut self, judge: &Judge, now: Time) -> Result<Judged, Problem> {
        let rules = self.rules(now)?;
        if judge.conflict > rules.world.revision {
            let detail = format!("the world has not reached revision {}", judge.conflict);
            return Err(Problem::new(Code::UnknownRevision, detail));
        }
        if let Some(conflict) =
            rules.world.conflicts.get(&judge.conflict).filter(|conflict| conflict.is_open())
        {
            let finding = rules.world.finding(conflict);
            if judge.consult && !finding.is_sure() {
                return Ok(Judged { case: Some(rules.world.case(conflict, finding)) });
            }
            let verdict = rules.verdict_by_rules(conflict, finding);
            self.stage_verdict(verdict, now)?;
        }
        Ok(Judged { case: None })
    }

    /// A conflict whose verdict is too large for the log goes to a person.
    fn stage_verdict(&mut self, verdict: Verdict, now: Time) -> Result<(), Problem> {
        let conflict = verdict.conflict;
        match self.stage(Body::Judged(Box::new(verdict)), now) {
            Err(problem) if problem.code == Code::TooLarge => {
                let rules = self.rules(now)?;
                let referral = rules.referral(&rules.world.conflicts[&conflict], &problem);
                self.stage(Body::Judged(Box::new(referral)), now).map(drop)
            }
            staged => staged.map(drop),
        }
    }

    /// Advice on a conflict that is no longer open comes too late, and changes nothing.
    fn advise(&mut self, advice: Advise, now: Time) -> Result<Conflict, Problem> {
        let (rules, id) = (self.rules(now)?, advice.conflict);
        if advice.seen < id || advice.seen > rules.world.revision {
            return Err(Problem::invalid("`seen` must be that of the case"));
        }
        if let Some(conflict) = rules.world.conflicts.get(&id).filter(|conflict| conflict.is_open())
        {
            self.stage_verdict(rules.advised(conflict, advice), now)?;
        }
        self.reader()?.conflict(id)
    }

    fn resolve(&mut self, ruling: Resolve, now: Time) -> Result<Conflict, Problem> {
        let conflict = self.reader()?.conflict(ruling.conflict)?;
        let rivals = conflict.rivals.iter();
        self.recall(|recall| {
            recall.nodes(rivals.flat_map(|it| it.inputs.keys().chain([&it.node])))
        })?;
        let body = match self.rules(now)?.ruling(&conflict, ruling)? {
            Ruling::Verdict(verdict) => Some(Body::Judged(verdict)),
            Ruling::Overturn(written) => Some(Body::Written(written)),
            Ruling::Unchanged => None,
        };
        self.acknowledge(body, now)?;
        self.reader()?.conflict(conflict.id)
    }
}

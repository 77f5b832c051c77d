//! Works out what a write rests on, from all that its author has read.

use std::{collections::BTreeMap, ops::Bound};

use mwa_protocol::{
    BasedOn, Code, Digest, NodeName, Problem, Revision,
    event::{Input, Role},
};

use super::{Rules, draft::Draft};
use crate::{
    IndexStore,
    state::{Slot, SlotId, SlotInput},
};

impl<S: IndexStore> Rules<'_, S> {
    /// Adds to `based_on` those of the author's other reads that count.
    pub(super) fn pick_reads(
        &self,
        draft: &mut Draft<'_>,
        read: &BasedOn,
        untied: &BasedOn,
    ) -> Result<(), Problem> {
        let world = self.world;
        let mut picked = BasedOn::new();
        if !(read.is_empty() && draft.based_on.is_empty()) {
            let own = [draft.node.as_str(), draft.node.split().0];
            picked.extend(own.iter().filter_map(|&name| read.get_key_value(name)).map(owned));
            for parent in world.parent_names(&draft.node, draft.declared) {
                // The members of a group are read under their family's name.
                let whole = world.family_of_group(&parent);
                let prefix = whole.as_ref().unwrap_or(&parent).as_str();
                let from = (Bound::Included(prefix), Bound::Unbounded);
                let named = read
                    .range::<str, _>(from)
                    .take_while(|(node, _)| node.as_str().starts_with(prefix));
                let counts = |node: &NodeName| {
                    world.includes(&parent, node) && world.declared(node).is_some()
                };
                picked.extend(named.filter(|(node, _)| counts(node)).map(owned));
                // A listing of its family showed the parent too.
                let (family, key) = parent.split();
                let family = whole.as_ref().map_or(family, NodeName::as_str);
                if let Some(&at) =
                    draft.based_on.get(family).or(read.get(family)).filter(|_| key.is_some())
                {
                    let listed = if whole.is_some() { at } else { self.member_at(&parent, at)? };
                    picked.entry(parent).and_modify(|it| *it = listed.max(*it)).or_insert(listed);
                }
            }
        }
        if !untied.is_empty() {
            // Untied reads of this node or of those downstream are no inputs. Otherwise a thread
            // that only watches the results would make them depend on themselves.
            let made = draft.run.as_ref().and_then(|run| world.map.find(&run.node));
            let made = made.into_iter().chain([draft.declared]);
            let below: Vec<_> = made.flat_map(|node| world.map.downstream(node)).collect();
            let counts = |node: &NodeName| {
                !node.covers(&draft.node)
                    && world.declared(node).is_some_and(|it| !below.contains(&it))
            };
            picked.extend(untied.iter().filter(|(node, _)| counts(node)).map(owned));
        }
        for (node, revision) in picked {
            draft.based_on.entry(node).or_insert(revision);
        }
        Ok(())
    }

    /// Turns `based_on` into `saw` and inputs. Nothing rests on itself, nor on a fact that its run
    /// has replaced or is about to.
    pub(super) fn read_inputs(&self, draft: &mut Draft<'_>) -> Result<(), Problem> {
        for (node, &revision) in &draft.based_on {
            let mut input = self.input(draft, node, revision)?;
            if *node == draft.node {
                draft.saw = draft.saw.max(Some(input.revision));
            } else if node.covers(&draft.node) {
                draft.saw = draft.saw.max(Some(self.member_at(&draft.node, revision)?));
                // Its own family is an input only for a producer's answer, which is redone when a
                // sibling changes. Any other fact would stay stale.
                if draft.has_role(Role::Answer) {
                    input.revision = input.outdated.map_or(self.revision(), |_| revision);
                    draft.inputs.push(input);
                }
            } else if !(is_being_made(draft, node) || self.is_redundant(draft, &input)) {
                draft.inputs.push(input);
            }
        }
        Ok(())
    }

    /// Whether the run has overwritten the input, or a listing of its family showed the same.
    fn is_redundant(&self, draft: &Draft<'_>, input: &Input) -> bool {
        let (world, (family, key)) = (self.world, input.node.split());
        let id = world.id(input.node.as_str());
        let is_listed = key.and(draft.based_on.get(family)).is_some_and(|&at| {
            input.outdated.is_none()
                && !world.id(family).is_some_and(|family| self.is_taken_partly(draft, family))
                && id.is_none_or(|id| world[id].changed_at() <= at)
        });
        let is_overwritten = draft.run.as_ref().zip(id).is_some_and(|(run, id)| {
            world
                .id(run.node.as_str())
                .is_some_and(|owner| world.has_overwritten(owner, run.token, id))
        });
        (is_listed || is_overwritten)
            && !world.parent_names(&draft.node, draft.declared).contains(&input.node)
    }

    /// What a run writes beside a `partial` node does without the same members.
    fn is_taken_partly(&self, draft: &Draft<'_>, family: SlotId) -> bool {
        let mut takers = draft.slot.map(|(own, _)| own).into_iter().chain(self.author(draft).owner);
        takers.any(|node| self.world.takes_partly(node, family))
    }

    /// The fact that a listing of its family showed on a member.
    fn member_at(&self, member: &NodeName, at: Revision) -> Result<Revision, Problem> {
        Ok(match self.world.slot(member.as_str()) {
            None => Revision::UNSET,
            Some(slot) if slot.changed_at() <= at => slot.revision(),
            Some(_) => {
                self.index.node_state(member, at)?.fact.map_or(Revision::UNSET, |it| it.revision)
            }
        })
    }

    /// One entry of `based_on`. An input has changed when its value has, not its revision.
    fn input(
        &self,
        draft: &Draft<'_>,
        node: &NodeName,
        revision: Revision,
    ) -> Result<Input, Problem> {
        let world = self.world;
        let id = world.id(node.as_str());
        let is_new_group = || world.parent_names(&draft.node, draft.declared).contains(node);
        let is_new_group = id.is_none() && world.family_of_group(node).is_some() && is_new_group();
        let whole = is_new_group || world.family_named(node).is_some();
        // A node that has left the map since it was read has changed, which is no mistake.
        if id.is_none() && !is_new_group {
            world.map.resolve(node)?;
        }
        let partial = id.is_some_and(|id| self.is_taken_partly(draft, id));
        let (standing, now) = id.map_or((Revision::UNSET, Digest::UNSET), |id| {
            (world[id].revision(), world[id].digest_as(partial))
        });
        let read = match revision {
            _ if revision == standing => Some((revision, now)),
            Revision::UNSET => Some((revision, Digest::UNSET)),
            _ if revision > world.revision => None,
            _ if whole => Some((revision, self.index.family_digest(node, revision, partial)?)),
            _ => self.index.fact_read(node, revision)?,
        };
        let (revision, digest) = read.ok_or_else(|| {
            let detail = format!(
                "based_on names revision {revision} of {node}, which wrote no value there; \
                 read {node} and send its fact's revision, or 0 if it is unset"
            );
            Problem::new(Code::UnknownRevision, detail)
        })?;
        // An erasure keeps a fact's revision, so only the start of a run tells what it has read.
        let began_before = |id: SlotId| {
            draft.run.as_ref().is_some_and(|run| {
                run.token < world[id].erased_at && revision < world[id].erased_at
            })
        };
        let digest = if id.is_some_and(began_before) { Digest::ERASED } else { digest };
        Ok(match id.filter(|_| digest != now) {
            Some(slot) => self.logged_in_run(
                draft,
                SlotInput { slot, revision, digest, assumed: false, partial },
            ),
            None => Input { node: node.clone(), revision, outdated: None, assumed: false, partial },
        })
    }

    fn logged_in_run(&self, draft: &Draft<'_>, input: SlotInput) -> Input {
        let run =
            draft.run.as_ref().and_then(|run| Some((self.world.slot(run.node.as_str())?, run)));
        let changes = run.map_or(&[][..], |(slot, run)| slot.runs.changes_by(run.token));
        self.logged(self.world.past_own_changes(input, changes))
    }

    pub(super) fn logged(
        &self,
        SlotInput { slot, revision, digest, assumed, partial }: SlotInput,
    ) -> Input {
        let outdated = (self.world[slot].digest_as(partial) != digest).then_some(digest);
        Input { node: self.world[slot].name.clone(), revision, outdated, assumed, partial }
    }

    /// A parent that the author doesn't list counts as read now. So do a family's unlisted members.
    /// For a person, only parents that are set count.
    pub(super) fn assume_parents(&self, draft: &mut Draft<'_>) -> Result<(), Problem> {
        let listed = draft.inputs.len();
        for parent in self.world.parent_names(&draft.node, draft.declared) {
            let slot = self.world.slot(parent.as_str());
            if draft.based_on.contains_key(&parent)
                || is_being_made(draft, &parent)
                || draft.agent.is_user() && !slot.is_some_and(Slot::is_set)
            {
                continue;
            }
            let mut input =
                self.input(draft, &parent, slot.map_or(Revision::UNSET, Slot::revision))?;
            input.assumed = true;
            if let Some(slot) = slot.filter(|slot| slot.family.is_some()) {
                let members = draft.inputs[..listed]
                    .iter()
                    .filter(|member| self.world.includes(&parent, &member.node));
                let whole = slot.digest_as(input.partial);
                let read = members.fold(whole, |digest, member| {
                    let now =
                        self.world.slot(member.node.as_str()).map_or(Digest::UNSET, Slot::digest);
                    let without = digest.toggle_member(member.node.as_str(), now);
                    without.toggle_member(member.node.as_str(), member.outdated.unwrap_or(now))
                });
                input.outdated = (read != whole).then_some(read);
            }
            draft.inputs.push(input);
        }
        Ok(())
    }

    /// Only another run can mend what this one wrote beside its node, so the answer rests on all
    /// that those facts do.
    pub(super) fn answer_for_what_lies_beside(&self, draft: &mut Draft<'_>, id: SlotId) {
        let (world, beside) = (self.world, &self.world[id].runs.beside);
        let Some(token) = draft.run.as_ref().map(|run| run.token).filter(|_| !beside.is_empty())
        else {
            return;
        };
        let own = world.supports_beside(id).filter(|it| it.run == token);
        let below = world.map.downstream(draft.declared);
        let is_below = |input: &SlotInput| below.iter().any(|it| it.0 == world.rank(input.slot).0);
        let mut inputs: BTreeMap<_, _> =
            draft.inputs.drain(..).map(|it| (it.node.clone(), it)).collect();
        for read in crate::state::union(own.flat_map(|support| &support.inputs)) {
            let input = self.logged_in_run(draft, read);
            let known = inputs.get(&input.node).or_else(|| inputs.get(input.node.split().0));
            let is_new = known.is_none() && beside.get(&read.slot) != Some(&token);
            let is_worse = input.outdated.is_some() && known.is_none_or(|it| it.outdated.is_none());
            if (is_new || is_worse)
                && !world.has_overwritten(id, token, read.slot)
                && !(read.assumed && is_below(&read))
            {
                inputs.insert(
                    input.node.clone(),
                    Input { assumed: input.assumed && !is_worse, ..input },
                );
            }
        }
        draft.inputs.extend(inputs.into_values());
    }

    /// Saying the standing value again does not answer a change that the author has not read.
    pub(super) fn keep_unread_changes(&self, draft: &mut Draft<'_>, slot: &Slot) {
        let world = self.world;
        if let Some(owner) = self.author(draft).owner {
            // A run that writes its own parent again rests on that parent, so it cannot keep it alive.
            let own = draft.slot.map(|(id, _)| id).filter(|id| world[owner].parents.contains(id));
            draft.inputs.extend(own.map(|id| self.logged(world.as_input(id))));
            return;
        }
        if draft.agent.is_user() {
            return;
        }
        let lists = |name: &NodeName| draft.based_on.contains_key(name);
        let is_read = |input: &SlotInput| {
            let source = &world[input.slot];
            let changed = || self.index.changed_members(world, source, input.revision);
            source.family.is_some() && changed().is_ok_and(|members| members.iter().all(lists))
        };
        let is_answer = draft.slot.is_some_and(|(id, _)| world.may_answer(draft.agent, id));
        let author = self.author(draft);
        let mut supports = slot.position().into_iter().flat_map(|fact| &fact.supports);
        let earlier = supports.find(|support| support.author == author);
        let lists_nothing = draft.inputs.iter().all(|input| input.assumed);
        if let Some(earlier) =
            earlier.filter(|_| lists_nothing && !is_answer && draft.edit.is_none())
        {
            let kept = earlier.inputs.iter().filter(|it| world[it.slot].declaration.is_some());
            draft.inputs = kept.map(|&input| self.logged(input)).collect();
            return;
        }
        for old in slot.inputs().iter().filter(|it| world.has_changed(it) && !is_read(it)) {
            let mut inputs = draft.inputs.iter_mut();
            if let Some(input) = inputs.find(|it| it.assumed && it.node == world[old.slot].name) {
                *input = self.logged(SlotInput { assumed: true, ..*old });
            }
        }
    }
}

fn owned((node, revision): (&NodeName, &Revision)) -> (NodeName, Revision) {
    (node.clone(), *revision)
}

/// Whether `input` is the node of the draft's run, or that node's family.
fn is_being_made(draft: &Draft<'_>, input: &NodeName) -> bool {
    draft.run.as_ref().is_some_and(|run| input.covers(&run.node))
}

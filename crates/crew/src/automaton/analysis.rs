//! What can be proved of a table by searching it.

use std::{
    collections::{BTreeMap, VecDeque, btree_map},
    fmt::Debug,
};

use itertools::Itertools;

use super::{Automaton, Step};
use crate::Check;

/// Everything that `next` reaches from `start`, each with a shortest word that leads to it.
fn explore<T: Copy + Ord>(
    start: T,
    steps: &[Step],
    next: impl Fn(T, Step) -> Option<T>,
) -> BTreeMap<T, Vec<Step>> {
    let mut words = BTreeMap::from([(start, Vec::new())]);
    let mut queue = VecDeque::from([(start, Vec::new())]);
    while let Some((from, word)) = queue.pop_front() {
        for &step in steps {
            if let Some(to) = next(from, step)
                && let btree_map::Entry::Vacant(unseen) = words.entry(to)
            {
                let longer = [word.as_slice(), &[step]].concat();
                queue.push_back((to, unseen.insert(longer).clone()));
            }
        }
    }
    words
}

impl<S: Copy + Ord + Debug> Automaton<'_, S> {
    /// `None` if the table has no row for `state`.
    pub fn next(&self, state: S, step: Step) -> Option<S> {
        self.rows.iter().find(|(from, _)| *from == state).map(|(_, row)| row[step as usize])
    }

    /// A shortest word of `steps` that one of the two accepts and the other does not.
    pub fn counterexample<T: Copy + Ord + Debug>(
        &self,
        other: &Automaton<T>,
        steps: &[Step],
    ) -> Option<Vec<Step>> {
        let both = |(one, two), step| self.next(one, step).zip(other.next(two, step));
        explore((self.start, other.start), steps, both)
            .into_iter()
            .filter(|((one, two), _)| self.accepting.contains(one) != other.accepting.contains(two))
            .map(|(_, word)| word)
            .min_by_key(Vec::len)
    }

    pub fn verify(&self) -> Vec<Check> {
        let states = || self.rows.iter().map(|&(state, _)| state);
        let targets = self.rows.iter().flat_map(|(_, row)| row).chain([&self.start]);
        let undefined = targets.filter(|to| states().filter(|from| from == *to).count() != 1);
        let reached = explore(self.start, &Step::ALL, |state, step| self.next(state, step));
        let unreached = states().filter(|state| !reached.contains_key(state));
        let alike = states().cartesian_product(states()).filter(|&(one, two)| {
            let from = |start| Self { start, ..*self };
            one < two && from(one).counterexample(&from(two), &Step::ALL).is_none()
        });
        vec![
            Check::new("total", undefined.map(|state| format!("{state:?} needs exactly one row"))),
            Check::new(
                "every state is reachable",
                unreached.map(|state| format!("nothing leads to {state:?}")),
            ),
            Check::new(
                "every accepting path cleans up",
                self.path_without_clean_up().map(|word| format!("{word:?} is accepted")),
            ),
            Check::new("minimal", alike.map(|(one, two)| format!("{one:?} equals {two:?}"))),
        ]
    }

    fn path_without_clean_up(&self) -> Option<Vec<Step>> {
        let next = |(state, holds_something), step| {
            let holds_something = match step {
                Step::CleanUp => false,
                Step::Release => holds_something,
                _ => true,
            };
            Some((self.next(state, step)?, holds_something))
        };
        explore((self.start, false), &Step::ALL, next)
            .into_iter()
            .filter(|((state, holds_something), _)| {
                *holds_something && self.accepting.contains(state)
            })
            .map(|(_, word)| word)
            .min_by_key(Vec::len)
    }
}

//! Bugs that are planted around the real logic, to show that each checker can fail.

use mwa_protocol::{
    Answer, Operation,
    event::{Body, Event, Outcome},
};
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// The broker stores a commit wherever its log ends.
    NoFence,
    /// The broker loses its last commit when a server crashes.
    AcknowledgesBeforeSyncing,
    /// A write that is sent again is taken for a new one.
    ForgetsIds,
    /// A new fact is logged without closing the one before.
    LeavesOldFactStanding,
    /// A server never doubts its lease.
    TrustsLeaseForEver,
    IgnoresConstraints,
    /// Only a fact whose own input has changed reads as stale.
    StalenessDoesNotSpread,
    /// A page of notices lacks its first.
    SkipsNotice,
    /// A notice is published with another's number.
    MisnumbersNotice,
    /// A crash takes rows from the index, and leaves later ones.
    LosesEarlierRows,
    /// A conflict is taken as judged when it is not.
    DropsVerdict,
}

impl Bug {
    pub fn spoil_operation(self, operation: &mut Operation) {
        match (self, operation) {
            (Self::IgnoresConstraints, Operation::Create(create)) => {
                let mut map = create.map.json().clone();
                map["hard_constraints"] = json!([]);
                create.map = map.into();
            }
            (Self::ForgetsIds, Operation::Write(write)) => write.id = None,
            _ => {}
        }
    }

    pub fn spoil_answer(self, answer: &mut Answer) {
        match (self, answer) {
            (Self::StalenessDoesNotSpread, Answer::WorldView(view)) => {
                view.facts.values_mut().for_each(|fact| fact.stale &= fact.stale_path.len() <= 2);
            }
            (Self::SkipsNotice, Answer::Notices(page)) if page.notices.len() > 1 => {
                page.notices.remove(0);
            }
            _ => {}
        }
    }

    pub fn spoil_event(self, event: &mut Event) {
        if let (Self::LeavesOldFactStanding, Body::Written(written)) = (self, &mut event.body)
            && let Outcome::Applied { replaces, .. } = &mut written.episodes[0].outcome
        {
            *replaces = Default::default();
        }
    }
}

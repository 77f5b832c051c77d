//! The one source of chance in a run, and the faults that it deals out.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Crash,
    Freeze,
    /// The server loses the broker, while its clients still reach it.
    CutOff,
    /// An orderly stop.
    Restart,
    /// All servers stand still, in the middle of a batch, for longer than a lease.
    Stall,
    ClockStep,
    /// The broker drops a lease that its holder still trusts. Reads may then be old.
    ForgottenLease,
    FailedRequest,
    RefusedCommit,
    /// A deposed leader refuses a commit that the new one stores.
    FalseRefusal,
    LostCommit,
    LateCommit,
    RepeatedCommit,
    LostAcknowledgement,
    LateAcknowledgement,
    FailedIndex,
    /// The index fails while it is read during a load, which is too brief for chance to find.
    FailedLoad,
    LostRows,
    LostSnapshot,
    LostNotice,
    RepeatedNotice,
    LateVerdict,
    RepeatedVerdict,
    LostAnswer,
    RepeatedRequest,
    /// A worker dies in the middle of a run, and says nothing.
    KilledRun,
    /// It sleeps until its claim has run out, and then goes on.
    SleepingRun,
    /// Every run of one node or family fails for a while.
    ProducerOutage,
}

/// How likely each fault is wherever it can strike. A seed turns some off and others up.
pub const RATES: [(Fault, f64); 28] = [
    (Fault::Crash, 0.003),
    (Fault::Freeze, 0.002),
    (Fault::CutOff, 0.0015),
    (Fault::Restart, 0.001),
    (Fault::Stall, 0.002),
    (Fault::ClockStep, 0.005),
    (Fault::ForgottenLease, 0.006),
    (Fault::FailedRequest, 0.02),
    (Fault::RefusedCommit, 0.01),
    (Fault::FalseRefusal, 0.01),
    (Fault::LostCommit, 0.02),
    (Fault::LateCommit, 0.03),
    (Fault::RepeatedCommit, 0.03),
    (Fault::LostAcknowledgement, 0.03),
    (Fault::LateAcknowledgement, 0.02),
    (Fault::FailedIndex, 0.002),
    (Fault::FailedLoad, 0.2),
    (Fault::LostRows, 0.3),
    (Fault::LostSnapshot, 0.15),
    (Fault::LostNotice, 0.05),
    (Fault::RepeatedNotice, 0.03),
    (Fault::LateVerdict, 0.25),
    (Fault::RepeatedVerdict, 0.1),
    (Fault::LostAnswer, 0.02),
    (Fault::RepeatedRequest, 0.04),
    (Fault::KilledRun, 0.015),
    (Fault::SleepingRun, 0.015),
    (Fault::ProducerOutage, 0.015),
];

impl Fault {
    /// Whether it gets between a sequencer and its log.
    pub fn is_grave(self) -> bool {
        use Fault::*;
        matches!(self, Crash | Freeze | CutOff | Restart | Stall | FailedIndex)
            || (RefusedCommit..=LateAcknowledgement).contains(&self)
    }
}

pub struct Dice(Mutex<Cup>);

struct Cup {
    random: ChaCha8Rng,
    rates: [f64; RATES.len()],
    met: BTreeMap<Fault, u64>,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut rates = [0.0; RATES.len()];
        for (fault, rate) in RATES {
            // No seed goes without crashes, so each meets its share of faults in the end.
            let least = usize::from(fault == Fault::Crash);
            rates[fault as usize] = rate * [0.0, 1.0, 1.0, 3.0][random.random_range(least..4)];
        }
        Self(Mutex::new(Cup { random, rates, met: BTreeMap::new() }))
    }

    pub fn chance(&self, probability: f64) -> bool {
        self.0.lock().random.random_bool(probability)
    }

    pub fn within(&self, range: Range<u64>) -> u64 {
        self.0.lock().random.random_range(range)
    }

    pub fn below(&self, end: usize) -> usize {
        self.within(0..end as u64) as usize
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.within(range))
    }

    /// Whether the fault happens here and now.
    pub fn strikes(&self, fault: Fault) -> bool {
        let cup = &mut *self.0.lock();
        let rate = cup.rates[fault as usize];
        let strikes = rate > 0.0 && cup.random.random_bool(rate);
        if strikes {
            *cup.met.entry(fault).or_default() += 1;
        }
        strikes
    }

    /// No fault strikes from now on. Those under way run their course.
    pub fn calm(&self) {
        self.0.lock().rates.fill(0.0);
    }

    pub fn has_struck(&self, fault: Fault) -> bool {
        self.0.lock().met.contains_key(&fault)
    }

    pub fn met(&self) -> BTreeMap<Fault, u64> {
        self.0.lock().met.clone()
    }
}

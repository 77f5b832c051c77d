//! What clients saw of one node, held against the log and checked for linearizability.

use std::{collections::HashMap, time::Duration};

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

/// A value, which no other write has, and the revision that wrote it.
pub type Version = (String, u64);

/// Times are in microseconds on one clock. A call spans all its attempts.
#[derive(Clone, Debug)]
pub struct Call {
    pub began_us: i64,
    pub ended_us: i64,
    pub seen: Seen,
}

#[derive(Clone, Debug)]
pub enum Seen {
    Written(Version),
    /// A write without an answer, which may take effect at any later time, or never.
    Unknown(String),
    /// None while the node is unset.
    Read(Option<Version>),
}

#[derive(Debug, PartialEq)]
pub enum Violation {
    Doubled(String),
    /// Acknowledged or read, and not in the log at that revision.
    Lost(Version),
    /// In the log, and written by nobody.
    Invented(String),
    NotLinearizable,
}

/// A register whose values are places in the log. That writes must take effect in the log's
/// order asks more than a plain register does, and leaves little to search.
#[derive(Clone)]
struct Register;

#[derive(Clone, Debug)]
enum Step {
    Write(usize),
    Read(usize),
}

impl Model for Register {
    type State = usize;
    type Op = Step;
    type Metadata = ();

    fn init() -> usize {
        0
    }

    fn step(state: &usize, step: &Step) -> (bool, usize) {
        match *step {
            Step::Write(place) => (place == state + 1, place),
            Step::Read(place) => (place == *state, place),
        }
    }
}

pub fn check(calls: &[Call], log: &[Version]) -> Result<(), Violation> {
    let mut places = HashMap::new();
    for (index, (value, _)) in log.iter().enumerate() {
        if places.insert(value, index + 1).is_some() {
            return Err(Violation::Doubled(value.clone()));
        }
    }
    let place_of = |version: &Version| {
        let place = places.get(&version.0).filter(|place| log[*place - 1] == *version);
        place.copied().ok_or_else(|| Violation::Lost(version.clone()))
    };
    let (mut history, mut has_author) = (Vec::new(), vec![false; log.len()]);
    for Call { began_us, ended_us, seen } in calls {
        let (op, return_time) = match seen {
            Seen::Written(version) => (Step::Write(place_of(version)?), *ended_us),
            Seen::Read(version) => {
                (Step::Read(version.as_ref().map_or(Ok(0), place_of)?), *ended_us)
            }
            Seen::Unknown(value) => match places.get(value) {
                Some(place) => (Step::Write(*place), i64::MAX),
                None => continue,
            },
        };
        if let Step::Write(place) = op {
            has_author[place - 1] = true;
        }
        let call_time = *began_us;
        history.push(Operation::<Register> {
            client_id: None,
            call_time,
            return_time,
            op,
            metadata: None,
        });
    }
    if let Some(index) = has_author.iter().position(|found| !found) {
        return Err(Violation::Invented(log[index].0.clone()));
    }
    match check_operations_timeout(&history, Duration::from_secs(300)) {
        CheckResult::Ok => Ok(()),
        CheckResult::Illegal => Err(Violation::NotLinearizable),
        CheckResult::Unknown => panic!("the search for a linearization did not end"),
    }
}

#[test]
fn the_checker_refuses_each_kind_of_bad_history() {
    let version = |value: &str, revision| (value.to_owned(), revision);
    let (x, y) = (version("x", 2), version("y", 3));
    let call = |began_us, ended_us, seen| Call { began_us, ended_us, seen };
    let wrote =
        |began, ended, version: &Version| call(began, ended, Seen::Written(version.clone()));
    let read =
        |began, ended, version: &Version| call(began, ended, Seen::Read(Some(version.clone())));
    let unknown = |value: &str| call(3, 4, Seen::Unknown(value.into()));
    let log = [x.clone(), y.clone()];

    let overlapping = [wrote(1, 2, &x), wrote(3, 9, &y), read(4, 5, &x), read(6, 7, &y)];
    assert_eq!(check(&overlapping, &log), Ok(()));
    let late = [wrote(1, 2, &x), unknown("y"), unknown("z"), read(5, 6, &x), read(7, 8, &y)];
    assert_eq!(check(&late, &log), Ok(()));

    for bad in [
        vec![wrote(1, 2, &x), wrote(3, 4, &y), read(5, 6, &x)],
        vec![wrote(1, 2, &x), wrote(3, 9, &y), read(4, 5, &y), read(6, 7, &x)],
        vec![wrote(1, 2, &x), wrote(5, 6, &y), read(3, 4, &y)],
        vec![wrote(1, 2, &x), wrote(3, 4, &y), call(5, 6, Seen::Read(None))],
        vec![wrote(3, 4, &x), wrote(1, 2, &y)],
    ] {
        assert_eq!(check(&bad, &log), Err(Violation::NotLinearizable), "{bad:?}");
    }
    assert_eq!(check(&overlapping, &log[..1]), Err(Violation::Lost(y.clone())));
    assert_eq!(check(&overlapping, &[x.clone(), version("y", 4)]), Err(Violation::Lost(y.clone())));
    let twice = [x.clone(), y, version("x", 4)];
    assert_eq!(check(&overlapping, &twice), Err(Violation::Doubled("x".into())));
    assert_eq!(check(&[wrote(1, 2, &x)], &log), Err(Violation::Invented("y".into())));
}

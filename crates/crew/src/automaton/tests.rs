//! The life cycle against a table of Erlang's supervisor, and the checks against broken tables.

use super::{Step::*, *};

/// A permanent child of a `one_for_one` supervisor, in OTP's terms: a `gen_server` waits in
/// `receive` or handles a call, an exit signal has it restarted, and `terminate_child` shuts it
/// down, after which `restart_child` may start it again.
fn erlang(child: &'static str, step: Step) -> &'static str {
    match (child, step) {
        ("specified" | "terminated", Start) => "initialised",
        ("initialised" | "receiving" | "restarted", Take) => "handling",
        ("handling", Finish) => "receiving",
        ("handling", Crash) => "exited",
        ("exited", Retry) => "restarted",
        ("initialised" | "receiving" | "restarted" | "handling", Stop) => "shutting down",
        ("exited", Stop) => "restart cancelled",
        ("shutting down" | "restart cancelled", CleanUp) => "terminated",
        _ => "badarg",
    }
}

fn against_erlang(ours: &Automaton<State>, steps: &[Step]) -> Option<Vec<Step>> {
    let children = [
        "specified",
        "initialised",
        "receiving",
        "handling",
        "exited",
        "restarted",
        "shutting down",
        "restart cancelled",
        "terminated",
        "badarg",
    ];
    let rows = children.map(|child| (child, Step::ALL.map(|step| erlang(child, step))));
    let accepting = &["specified", "terminated"];
    ours.counterexample(&Automaton { start: "specified", accepting, rows: &rows }, steps)
}

const WITHOUT_QUARANTINE: [Step; 7] = [Start, Take, Finish, Crash, Retry, Stop, CleanUp];

fn rewired(from: State, step: Step, to: State) -> Vec<(State, [State; 9])> {
    let mut rows = LIFE_CYCLE.rows.to_vec();
    rows.iter_mut().find(|(state, _)| *state == from).unwrap().1[step as usize] = to;
    rows
}

fn failed(rows: &[(State, [State; 9])]) -> Vec<&'static str> {
    let checks = Automaton { rows, ..LIFE_CYCLE }.verify();
    checks.iter().filter(|check| !check.passed).map(|check| check.name).collect()
}

#[test]
fn the_life_cycle_is_total_reachable_clean_and_minimal() {
    assert_eq!(failed(LIFE_CYCLE.rows), [""; 0]);
}

#[test]
fn without_quarantine_it_is_erlangs_one_for_one() {
    assert_eq!(against_erlang(&LIFE_CYCLE, &WITHOUT_QUARANTINE), None);
}

#[test]
fn tables_that_differ_give_a_shortest_counterexample() {
    let quarantine = vec![Start, Take, Crash, GiveUp, CleanUp];
    assert_eq!(against_erlang(&LIFE_CYCLE, &Step::ALL), Some(quarantine));
    let rows = rewired(State::Restarting, Retry, State::Illegal);
    assert_eq!(
        against_erlang(&Automaton { rows: &rows, ..LIFE_CYCLE }, &WITHOUT_QUARANTINE),
        Some(vec![Start, Take, Crash, Retry, Stop, CleanUp])
    );
}

#[test]
fn each_check_catches_its_fault() {
    assert_eq!(failed(&LIFE_CYCLE.rows[..7])[0], "total");
    let unreachable = rewired(State::Restarting, GiveUp, State::Illegal);
    assert_eq!(failed(&unreachable), ["every state is reachable"]);
    let unclean = rewired(State::Running, Stop, State::Stopped);
    assert_eq!(failed(&unclean), ["every accepting path cleans up"]);
    assert!(failed(&rewired(State::Isolating, CleanUp, State::Stopped)).contains(&"minimal"));
}

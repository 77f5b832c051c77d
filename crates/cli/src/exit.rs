//! The exit codes, and how an error becomes a message and one of them.

use std::process::ExitCode;

use mwa_client::Error;
use mwa_map::MapError;
use mwa_protocol::{Code, Problem, Status};
use serde_json::json;

use crate::output;

/// How a command ended. `docs/cli.md` lists these for users.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    /// Anything that no other code names.
    Failure = 1,
    /// The arguments, a value or a file are wrong.
    Invalid = 2,
    /// The world said no: a rejected write, another's claim, a map that differs.
    Refused = 3,
    /// Not decided yet: a write awaits a verdict, or the world did not settle in time.
    Pending = 4,
    /// No such world, node, revision or conflict, or the node is unset.
    NotFound = 5,
    /// The token is wrong, or lacks the right.
    Denied = 6,
    /// The server cannot be reached, or is too busy.
    Unavailable = 7,
    /// An audit found a fault.
    Findings = 8,
    /// A crew gave its result without a member that is in quarantine.
    Degraded = 9,
    /// A signal stopped a crew. Shells report Ctrl-C with this number.
    Interrupted = 130,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        match status {
            Status::Applied | Status::Agreed => Self::Success,
            Status::Rejected => Self::Refused,
            Status::Contested | Status::EscalatedToHuman => Self::Pending,
        }
    }
}

impl From<Code> for Exit {
    fn from(code: Code) -> Self {
        match code.http_status() {
            401 | 403 => Self::Denied,
            404 => Self::NotFound,
            409 | 412 => Self::Refused,
            429 | 503 => Self::Unavailable,
            400..500 => Self::Invalid,
            _ => Self::Failure,
        }
    }
}

/// Tells the user what went wrong: on standard error, as JSON if `json`. A [`Problem`] anywhere in
/// the chain of causes picks the exit code.
pub(crate) fn report(error: &anyhow::Error, json: bool) -> Exit {
    if error.is::<output::Closed>() {
        return Exit::Success;
    }
    if let Some(faults) = error.downcast_ref::<MapError>() {
        if json {
            return report(&Problem::from(faults.clone()).into(), json);
        }
        output::diagnostic(faults);
        return Exit::Invalid;
    }
    let from_client = error.chain().find_map(|cause| cause.downcast_ref::<Error>());
    let problem = match from_client {
        Some(Error::Problem(problem)) => Some(problem),
        _ => error.chain().find_map(|cause| cause.downcast_ref::<Problem>()),
    };
    let detail = format!("{error:#}");
    let items = problem.map_or(&[][..], |problem| &problem.items);
    if json {
        let code = problem.map(|problem| problem.code);
        output::note(json!({"code": code, "detail": detail, "items": items}));
    } else {
        output::error(&detail, items);
    }
    match (problem, from_client) {
        (Some(problem), _) => problem.code.into(),
        (_, Some(Error::Setup(_))) => Exit::Invalid,
        (_, Some(Error::ClaimHeld(_))) => Exit::Refused,
        (_, Some(_)) => Exit::Unavailable,
        _ => Exit::Failure,
    }
}

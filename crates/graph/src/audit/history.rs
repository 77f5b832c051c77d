//! Checks on windows and conflicts, made on the graph that the log gives.

use mwa_protocol::event::{Body, Event, Outcome};
use mwa_protocol::{AuditCheck, ConflictStatus, Revision};

use super::Findings;
use super::scratch::Window;
use crate::Error;
use crate::fold::is_waiting;
use crate::model::{Model, State, Vertex};

pub(super) fn is_live(model: &Model, conflict: Revision) -> bool {
    let status = model.get(&Vertex::Conflict(conflict)).and_then(|it| it.variant("status"));
    matches!(status, Some(ConflictStatus::Open | ConflictStatus::Escalated))
}

/// An event may join, judge or void only a conflict that is live before it.
pub(super) fn check_addressee(model: &Model, event: &Event, findings: &mut Findings) {
    let mut addressed = Vec::new();
    match &event.body {
        Body::Written(written) => {
            addressed.extend(&written.effects.voided);
            addressed.extend(written.episodes.iter().filter_map(|it| match &it.outcome {
                Outcome::Contested { conflict, .. } if *conflict != event.revision => {
                    Some(conflict)
                }
                _ => None,
            }));
        }
        Body::Judged(it) => addressed.extend(it.effects.voided.iter().chain([&it.conflict])),
        Body::MapChanged { voided, .. } => addressed.extend(voided),
        _ => {}
    }
    for conflict in addressed.into_iter().filter(|&&conflict| !is_live(model, conflict)) {
        let detail = format!(
            "revision {} acts on conflict {conflict}, which is not waiting",
            event.revision
        );
        findings.add(AuditCheck::Conflicts, detail);
    }
}

pub(super) fn check_conflicts(model: &Model, findings: &mut Findings) {
    for (vertex, element) in &model.vertices {
        let waits_in = |episode: &Vertex| {
            model.get(episode).filter(|it| is_waiting(it)).and_then(|it| it.revision("conflict"))
        };
        let (check, fault) = match vertex {
            _ if element.state != State::New => (AuditCheck::Log, "is named, but never came about"),
            Vertex::Episode(_) if waits_in(vertex).is_some_and(|id| !is_live(model, id)) => {
                (AuditCheck::Conflicts, "got no outcome when its conflict ended")
            }
            Vertex::Conflict(id) if is_live(model, *id) => {
                let mut rivals = model.rivals.get(id).into_iter().flatten();
                if rivals.any(|rival| waits_in(rival) == Some(*id)) {
                    continue;
                }
                (AuditCheck::Conflicts, "has not ended, though no episode waits in it")
            }
            _ => continue,
        };
        findings.add(check, format!("{vertex} {fault}"));
    }
}

/// In the order of their ends, a window that overlaps any before it overlaps the last.
pub(super) fn check_windows(
    windows: impl Iterator<Item = Result<Window, Error>>,
    findings: &mut Findings,
) -> Result<(), Error> {
    let name = |window: &Window| Vertex::Fact(window.fact.clone());
    let mut last: Option<Window> = None;
    for window in windows {
        let window = window?;
        if window.end() < window.from {
            findings.add(AuditCheck::Windows, format!("{} ends before it begins", name(&window)));
        } else if window.from < window.end() {
            let last_here = last.as_ref().filter(|last| last.fact.node == window.fact.node);
            if let Some(last) = last_here.filter(|last| window.from < last.end()) {
                let (later, other) =
                    if last.from <= window.from { (&window, last) } else { (last, &window) };
                let detail =
                    format!("{} overlaps {} from {}", name(later), name(other), later.from);
                findings.add(AuditCheck::Windows, detail);
            }
            last = Some(window);
        }
    }
    Ok(())
}

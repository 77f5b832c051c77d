//! `mwa audit`: checks a world's log, and its graph against the log.

use std::time::Duration;

use anyhow::Result;
use mwa_client::Method;
use mwa_protocol::{Audit, AuditCheck};

use crate::{
    exit::Exit,
    options::Shared,
    output::{self, Line, Tone},
};

const LONGEST_AUDIT: Duration = Duration::from_secs(24 * 60 * 60);

const CHECKS: [(AuditCheck, &str); 5] = [
    (AuditCheck::Log, "the log is whole and in order"),
    (AuditCheck::Graph, "the graph agrees with the log"),
    (AuditCheck::Windows, "no two windows overlap"),
    (AuditCheck::Constraints, "constraints held at every revision"),
    (AuditCheck::Conflicts, "every conflict is accounted for"),
];

/// Check a world's log, and its graph against the log
///
/// It changes nothing, and exits with 8 if it finds a fault.
#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args, shared: &Shared) -> Result<Exit> {
    let world = shared.world().await?;
    let request = world.client().route(Method::GET, &world.path("/audit")).timeout(LONGEST_AUDIT);
    let audit: Audit = world.client().send(request).await?;
    let mut lines = vec![
        Line::new(Tone::Strong, world.name()).plain(format!(" at revision {}", audit.revision)),
    ];
    for (check, promise) in CHECKS {
        lines.extend(report(&audit, check, promise));
    }
    if audit.totals.contains_key(&AuditCheck::Graph) {
        lines.push(Line::new(Tone::Plain, "`mwa rebuild` projects the graph anew from the log."));
    }
    output::either(shared.json, &audit, lines)?;
    Ok(if audit.findings.is_empty() { Exit::Success } else { Exit::Findings })
}

fn report(audit: &Audit, check: AuditCheck, promise: &str) -> Vec<Line> {
    let total = audit.totals.get(&check).copied().unwrap_or(0);
    let remark = match audit.graph_revision {
        _ if check != AuditCheck::Graph => String::new(),
        None => {
            let line = Line::new(Tone::Warning, "  skipped ");
            return vec![line.plain(format!("{promise}: this server has no Neo4j"))];
        }
        Some(projected) if projected < audit.revision => format!(", up to revision {projected}"),
        Some(_) => String::new(),
    };
    let (tone, mark) = if total == 0 { (Tone::Good, "ok") } else { (Tone::Bad, "FAILED") };
    let mut lines =
        vec![Line::new(tone, format!("  {mark:8}")).plain(format!("{promise}{remark}"))];
    let findings = audit.findings.iter().filter(|finding| finding.check == check);
    let mut details: Vec<_> = findings.map(|finding| finding.detail.clone()).collect();
    if let unlisted @ 1.. = total.saturating_sub(details.len() as u64) {
        details.push(format!("and {unlisted} more"));
    }
    lines.extend(
        details.iter().map(|detail| Line::new(Tone::Plain, format!("          - {detail}"))),
    );
    lines
}

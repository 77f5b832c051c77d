//! Holds a world's log against MWA's promises, and its graph against the log.

mod compare;
mod constraints;
mod expected;
mod history;
mod scratch;

use std::time::Duration;

use mwa_protocol::event::Event;
use mwa_protocol::{
    Audit, AuditCheck, Code, Finding, GetLog, GetSummary, Problem, Revision, Time, WorldName,
};
use tokio::time::{Instant, sleep};

use self::constraints::Standing;
use self::expected::Expected;
use crate::database::{Transaction, cypher};
use crate::graph::Marker;
use crate::{Error, Graph, Source, fold};

const PAGE_EVENTS: u64 = 1000;
const POLL_EVERY: Duration = Duration::from_millis(100);
const LISTED_FINDINGS: u64 = 100;

/// Audits a live world up to its present revision. Writes go on, and the projector waits during
/// the comparison.
///
/// A graph that lags is given `patience` to catch up, and is then compared as far as it has come.
/// If it has not moved at all in that time, that is a finding.
pub async fn audit(
    source: &impl Source,
    graph: Option<&Graph>,
    world: &WorldName,
    patience: Duration,
) -> Result<Audit, Problem> {
    let end = source.call(GetSummary {}).await?.revision;
    let mut auditor = Auditor::new(world)?;
    if let Some(graph) = graph {
        let first = graph.marker(world).await?.revision();
        let (mut projected, deadline) = (first, Instant::now() + patience);
        while projected < end && Instant::now() < deadline {
            sleep(POLL_EVERY).await;
            projected = graph.marker(world).await?.revision();
        }
        // Most of the log is read before the lock is taken.
        auditor.read(source, projected).await?;
        auditor.compare(source, &mut graph.database.begin(world).await?).await?;
        // The lock waits for a slow batch, so only now is it known whether the graph moves.
        if first < end && auditor.findings.0.graph_revision == Some(first) {
            let detail =
                format!("the graph stays at revision {first} of {end}; `mwa status` says why");
            auditor.findings.add(AuditCheck::Graph, detail);
        }
    }
    auditor.read(source, end).await?;
    let Auditor { mut expected, mut findings, .. } = auditor;
    expected.retire()?;
    history::check_windows(expected.windows()?, &mut findings)?;
    history::check_conflicts(&expected.model, &mut findings);
    Ok(findings.0)
}

#[derive(Default)]
struct Findings(Audit);

impl Findings {
    fn add(&mut self, check: AuditCheck, detail: String) {
        let total = self.0.totals.entry(check).or_default();
        *total += 1;
        if *total <= LISTED_FINDINGS {
            self.0.findings.push(Finding { check, detail });
        }
    }
}

struct Auditor<'a> {
    world: &'a WorldName,
    expected: Expected,
    standing: Standing,
    time: Option<Time>,
    findings: Findings,
}

impl<'a> Auditor<'a> {
    fn new(world: &'a WorldName) -> Result<Self, Error> {
        let (standing, time, findings) = Default::default();
        Ok(Self { world, expected: Expected::new()?, standing, time, findings })
    }

    fn revision(&self) -> Revision {
        self.findings.0.revision
    }

    /// Reads on to `end`, or as far as the log goes.
    async fn read(&mut self, source: &impl Source, end: Revision) -> Result<(), Problem> {
        while self.revision() < end {
            let after = self.revision();
            let limit = Some((end.0 - after.0).min(PAGE_EVENTS) as usize);
            let page = source.call(GetLog { after, limit, ..Default::default() }).await?;
            for event in &page.events {
                self.check(event)?;
                tokio::task::consume_budget().await;
            }
            if self.revision() <= after {
                break;
            }
        }
        Ok(())
    }

    fn check(&mut self, event: &Event) -> Result<(), Error> {
        let (revision, last) = (event.revision, self.revision());
        if revision != last.next() {
            self.findings.add(AuditCheck::Log, format!("revision {revision} follows {last}"));
        }
        if self.time.replace(event.time).is_some_and(|time| !event.may_follow(time)) {
            let detail = format!("revision {revision} is dated before revision {last}");
            self.findings.add(AuditCheck::Log, detail);
        }
        self.findings.0.revision = revision;
        self.expected.prepare(event)?;
        let model = &mut self.expected.model;
        history::check_addressee(model, event, &mut self.findings);
        match fold::apply(model, self.world, event) {
            Ok(()) => self.standing.check(model, event, &mut self.findings),
            Err(error) => self.findings.add(AuditCheck::Log, error.to_string()),
        }
        Ok(())
    }

    async fn compare(
        &mut self,
        source: &impl Source,
        transaction: &mut Transaction<'_>,
    ) -> Result<(), Problem> {
        let marker: Marker = transaction.one(cypher!("project/lock")).await?;
        let projected = marker.revision();
        if marker.is_outdated() || projected < self.revision() {
            let detail = "the graph is being rebuilt; audit it when `mwa status` shows no lag";
            return Err(Problem::new(Code::Unavailable, detail));
        }
        self.read(source, projected).await?;
        self.findings.0.graph_revision = Some(projected);
        if projected > self.revision() {
            let detail = format!("the graph is at revision {projected}, ahead of the log");
            self.findings.add(AuditCheck::Graph, detail);
        }
        Ok(compare::compare(transaction, self.expected.copy_out()?, &mut self.findings).await?)
    }
}

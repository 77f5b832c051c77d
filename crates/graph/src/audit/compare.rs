//! Compares what Neo4j holds with the graph that the log gives: every node, relationship and
//! property.

use itertools::Itertools;
use mwa_protocol::AuditCheck;
use tokio::task::consume_budget;

use super::Findings;
use super::scratch::{Edge, Scratch};
use crate::Error;
use crate::database::{Transaction, cypher};
use crate::load::column;
use crate::model::{Relation, Vertex};
use crate::property::{Properties, Property, shorten};

pub(super) async fn compare(
    transaction: &mut Transaction<'_>,
    expected: &Scratch,
    findings: &mut Findings,
) -> Result<(), Error> {
    let mut report = |detail: String| findings.add(AuditCheck::Graph, detail);
    compare_vertices(transaction, expected, &mut report).await?;
    compare_links(transaction, expected, &mut report).await
}

async fn compare_vertices(
    transaction: &mut Transaction<'_>,
    expected: &Scratch,
    report: &mut impl FnMut(String),
) -> Result<(), Error> {
    let visit = |row| {
        let stored = column(&row, "vertex")?;
        let vertex = Vertex::identify(&stored);
        match vertex.map_or(Ok(None), |vertex| expected.meet(&vertex))? {
            Some(expected) => differences(&stored, &expected)
                .for_each(|difference| report(format!("{} has {difference}", name(&stored)))),
            None => report(format!("{} is in the graph and not in the log", name(&stored))),
        }
        Ok(())
    };
    transaction.each(cypher!("read/audit_vertices"), visit).await?;
    for row in expected.vertices() {
        let (vertex, _) = row?;
        if !expected.has_met(&vertex)? {
            report(format!("{vertex} is missing from the graph"));
        }
        consume_budget().await;
    }
    Ok(())
}

async fn compare_links(
    transaction: &mut Transaction<'_>,
    expected: &Scratch,
    report: &mut impl FnMut(String),
) -> Result<(), Error> {
    let visit = |row: neo4rs::Row| {
        let (from, to) = (column(&row, "from")?, column(&row, "to")?);
        let (relation, stored) = (row.get::<String>("relation")?, column(&row, "properties")?);
        let known = serde_json::from_value::<Relation>(relation.as_str().into()).ok();
        let ends = Vertex::identify(&from).zip(known).zip(Vertex::identify(&to));
        let edge = ends.map(|((from, relation), to)| Edge::new(from, relation, to, &stored));
        if !edge.map_or(Ok(false), |edge| expected.take_edge(&edge))? {
            let relation = relation.escape_debug().to_string();
            let link = describe(&name(&from), &relation, &stored, &name(&to));
            report(format!("{link} is in the graph and not in the log"));
        }
        Ok(())
    };
    transaction.each(cypher!("read/audit_links"), visit).await?;
    for edge in expected.edges() {
        let Edge { from, relation, to, properties } = edge?;
        let relation = serde_json::to_string(&relation).unwrap_or_default().replace('"', "");
        let link = describe(&from.to_string(), &relation, &properties, &to.to_string());
        report(format!("{link} is missing from the graph"));
    }
    Ok(())
}

fn differences<'a>(
    stored: &'a Properties,
    expected: &'a Properties,
) -> impl Iterator<Item = String> + 'a {
    let extra = stored.iter().filter(|(key, _)| expected.iter().all(|(it, _)| it != *key));
    let keys = expected.iter().chain(extra).map(|(key, _)| key);
    keys.filter(|key| !matches!(*key, "world" | "label")).filter_map(|key| {
        let (found, wanted) = (stored.get(key), expected.get(key));
        (found != wanted).then(|| format!("{key:?} {found}, where the log gives {wanted}"))
    })
}

fn name(stored: &Properties) -> String {
    match (Vertex::identify(stored), stored.text("label")) {
        (Some(vertex), _) => vertex.to_string(),
        (None, Some(label)) => {
            format!("a {label} without a valid key, named {}", stored.get("name"))
        }
        (None, None) => "something in another world".to_owned(),
    }
}

fn describe(from: &str, relation: &str, properties: &Properties, to: &str) -> String {
    let set = properties.iter().filter(|(_, property)| **property != Property::Null);
    let set = set.map(|(key, it)| format!(" {}={it}", key.escape_debug())).sorted().join("");
    format!("({from})-[{relation}{}]->({to})", shorten(&set, 300))
}

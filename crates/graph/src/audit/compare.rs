//! Compares what Neo4j holds with the graph that the log gives: every node, relationship and
//! property.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;
use mwa_protocol::AuditCheck;

use super::Findings;
use crate::Error;
use crate::database::{Transaction, cypher};
use crate::load::column;
use crate::model::{Model, Relation, State, Vertex};
use crate::property::{Properties, Property, shorten};

pub(super) async fn compare(
    transaction: &mut Transaction<'_>,
    model: &Model,
    findings: &mut Findings,
) -> Result<(), Error> {
    let mut report = |detail: String| findings.add(AuditCheck::Graph, detail);
    compare_vertices(transaction, model, &mut report).await?;
    compare_links(transaction, model, &mut report).await
}

async fn compare_vertices(
    transaction: &mut Transaction<'_>,
    model: &Model,
    report: &mut impl FnMut(String),
) -> Result<(), Error> {
    let created = model.vertices.iter().filter(|(_, element)| element.state == State::New);
    let mut unseen: BTreeSet<&Vertex> = created.map(|(vertex, _)| vertex).collect();
    let visit = |row| {
        let stored = column(&row, "vertex")?;
        let vertex = Vertex::identify(&stored);
        match vertex.as_ref().and_then(|it| unseen.take(it)).and_then(|it| model.get(it)) {
            Some(expected) => differences(&stored, expected)
                .for_each(|difference| report(format!("{} has {difference}", name(&stored)))),
            None => report(format!("{} is in the graph and not in the log", name(&stored))),
        }
        Ok(())
    };
    transaction.each(cypher!("read/audit_vertices"), visit).await?;
    unseen.iter().for_each(|vertex| report(format!("{vertex} is missing from the graph")));
    Ok(())
}

async fn compare_links(
    transaction: &mut Transaction<'_>,
    model: &Model,
    report: &mut impl FnMut(String),
) -> Result<(), Error> {
    // Sorted by their ends, since an agent has as many links as it has episodes.
    let links = model.links.iter().flat_map(|(key, links)| links.iter().map(move |it| (key, it)));
    let expected = links.sorted_by_key(|(key, link)| (*key, &link.to)).collect_vec();
    let mut seen = HashSet::new();
    let visit = |row: neo4rs::Row| {
        let (from, to) = (column(&row, "from")?, column(&row, "to")?);
        let (relation, stored) = (row.get::<String>("relation")?, column(&row, "properties")?);
        let known = serde_json::from_value::<Relation>(relation.as_str().into()).ok();
        let ends = Vertex::identify(&from).zip(known).zip(Vertex::identify(&to));
        let found = ends.and_then(|(key, to)| {
            let first = expected.partition_point(|(it, link)| (*it, &link.to) < (&key, &to));
            let parallel = (first..).zip(&expected[first..]);
            parallel.take_while(|(_, (it, link))| **it == key && link.to == to).find(
                |(at, (_, link))| {
                    !seen.contains(at) && differences(&stored, &link.properties).next().is_none()
                },
            )
        });
        match found {
            Some((at, _)) => drop(seen.insert(at)),
            None => report(format!(
                "{} is in the graph and not in the log",
                describe(&name(&from), &relation.escape_debug().to_string(), &stored, &name(&to))
            )),
        }
        Ok(())
    };
    transaction.each(cypher!("read/audit_links"), visit).await?;
    for (_, ((from, relation), link)) in (0..).zip(expected).filter(|(at, _)| !seen.contains(at)) {
        let relation = serde_json::to_string(relation).unwrap_or_default().replace('"', "");
        let link = describe(&from.to_string(), &relation, &link.properties, &link.to.to_string());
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

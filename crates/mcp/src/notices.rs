//! What happened since the last tool result. Many hosts drop notifications, so it rides on the next.

use std::collections::BTreeSet;

use mwa_client::{Error, Transport};
use mwa_protocol::{BasedOn, GetNotices, NodeName, NoticeBody, Notices, Value};
use serde_json::{Value as Json, json};

use crate::{
    connection::RequestScope,
    record::Record,
    repository::{by_path, priority},
    truncate::{excerpt, fit, terse, with_value},
};

/// Of a longer backlog only the latest notices are looked at.
const WINDOW: u64 = 200;
const NEWS_BYTES: usize = 6 * 1024;
const VALUE_BYTES: usize = 512;

impl RequestScope<'_> {
    /// Adds `news` to a result: losses first, then the latest change of each node. Decisions
    /// lead and files come last; within each, the newest is first.
    ///
    /// A value in the news counts as shown. A model may send several writes before it looks at any
    /// result, so `with_values` is for the tools that it calls in order to look.
    pub(crate) async fn add_news(
        &self,
        record: &mut Record,
        result: &mut Json,
        with_values: bool,
    ) -> Result<(), Error> {
        let Some(told) = record.cursor else { return Ok(()) };
        let (mut page, mut skipped) = (self.notices(told, WINDOW, 0).await?, 0);
        if page.seq > told + WINDOW {
            skipped = page.seq - told - WINDOW;
            page = self.notices(told + skipped, WINDOW, 0).await?;
        }
        record.cursor = Some(page.notices.last().map_or(told, |notice| notice.seq));

        let mut met = BTreeSet::new();
        let mut latest: Vec<_> = page.notices.iter().rev().map(|notice| &notice.body).collect();
        let is_update = |notice: &NoticeBody| matches!(notice, NoticeBody::WorldUpdate(_));
        latest.retain(|notice| met.insert((is_update(notice), notice.node().clone())));
        // Files and their reviews are many, and must not crowd out a decision.
        let files = by_path(&self.map);
        let is_file = |node: &NodeName| files.iter().any(|it| it.split().0 == node.split().0);
        latest.sort_by_key(|notice| {
            (is_update(notice), priority(notice.node()), is_file(notice.node()))
        });

        let lost = self.take_losses(record);
        let notices = latest.iter().map(|notice| entry(notice, with_values));
        let entries = lost.iter().cloned().chain(notices);
        let entries = fit(entries, NEWS_BYTES);

        let mut known = self.connection.shown.lock();
        let mut shown = BasedOn::new();
        for (notice, entry) in latest.iter().zip(entries.iter().skip(lost.len())) {
            if let NoticeBody::WorldUpdate(update) = notice
                && entry.get("value").is_some()
                // A list that the model never asked for must not make its next write a removal.
                && !self.merges(&update.node)
                && (update.retracted || update.fact_revision > known.revision(&update.node).unwrap_or_default())
            {
                shown.insert(update.node.clone(), update.fact_revision);
            }
        }
        known.add(shown);

        let omitted = skipped + (lost.len() + latest.len() - entries.len()) as u64;
        if omitted > 0 {
            result["news_omitted"] = json!(omitted);
        }
        if !entries.is_empty() {
            result["news"] = entries.into();
        }
        Ok(())
    }

    /// What has happened to the agent's claims and to the files that it holds.
    fn take_losses(&self, record: &mut Record) -> Vec<Json> {
        let loss = |next| move |node| json!({"type": "claim_lost", "node": node, "next": next});
        let work = self.connection.work.take_lost().into_iter();
        let work = work.map(loss("Finish the work: your answer counts unless another came first."));
        let claims = std::mem::take(&mut record.lost).into_keys();
        let claims = claims.map(loss("Claim it again before you go on."));
        self.look_for_changes(record);
        let files = std::mem::take(&mut record.changed).into_iter().map(|(node, agent)| {
            let next = "You hold this file, and it was changed by something other than your own \
                        tools. Read it again before you edit it.";
            terse(json!({"type": "file_changed", "node": node, "agent": agent, "next": next}))
        });
        files.chain(work).chain(claims).collect()
    }

    fn look_for_changes(&self, record: &mut Record) {
        record.compare_files();
        if let Some(data) = &self.connection.origin.data {
            record.read_notes(data, &self.connection.holder.key);
        }
    }

    /// Whether there is news, now or within `wait_ms`.
    pub(crate) async fn await_news(&self, wait_ms: u64) -> Result<bool, Error> {
        let mut record = self.connection.record.lock().await;
        self.look_for_changes(&mut record);
        let has_losses = !record.lost.is_empty() || !record.changed.is_empty();
        let told = record.cursor.unwrap_or_default();
        drop(record);
        Ok(has_losses
            || self.connection.work.has_lost()
            || !self.notices(told, 1, wait_ms).await?.notices.is_empty())
    }

    async fn notices(&self, after: u64, limit: u64, wait_ms: u64) -> Result<Notices, Error> {
        let (agent, limit, wait_ms) = (self.agent()?, Some(limit as usize), Some(wait_ms));
        self.link().call(GetNotices { limit, wait_ms, ..GetNotices::after(agent, after) }).await
    }
}

fn entry(notice: &NoticeBody, with_values: bool) -> Json {
    let valued = |entry: Json, value: &Value| {
        if with_values { with_value(terse(entry), value, VALUE_BYTES) } else { terse(entry) }
    };
    match notice {
        NoticeBody::WorldUpdate(update) => {
            let entry = json!({
                "type": "world_update",
                "node": update.node,
                "agent": update.agent,
                "entities": update.entities,
                "retracted": update.retracted,
                "reason": update.reason.as_deref().map(excerpt),
            });
            valued(entry, &update.value)
        }
        NoticeBody::ConflictLost(loss) => {
            let redo = fit(loss.update_plan.iter().flatten().map(|node| json!(node)), VALUE_BYTES);
            terse(json!({
                "type": "conflict_lost",
                "node": loss.node,
                "lost_to": loss.winner_node,
                "reason": excerpt(&loss.reason),
                "redo": redo,
                "next": "Your value does not stand. Read the one that does, and build on that.",
            }))
        }
        NoticeBody::Redo(redo) => {
            json!({"type": "redo", "node": redo.node, "next": "Take it with mwa_next_work."})
        }
    }
}

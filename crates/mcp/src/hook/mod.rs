//! `mwa hook`: does for a conversation what its model may never ask for.
//!
//! It briefs the conversation, claims the files that it edits, and brings it the news. It stops a
//! tool only for another's claim, never because something has failed.

mod briefing;
pub(crate) mod ending;
mod event;
mod fired;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use mwa_client::Error;
use mwa_protocol::{Claim, Code, NodeName, Problem, Time};
use serde_json::json;
use tokio::time::{sleep, timeout};

use self::event::Step;
pub use self::{
    event::{Answer, Event, Outcome},
    fired::Fired,
};
use crate::{
    Settings,
    changes::{self, Stamp},
    claims::{MOST, Obstacle},
    connection::{Channel, Connection, RequestScope},
    conversation::{Conversation, Holder},
    record::Record,
    tickets::{Tickets, call_key},
};

/// For the record alone, once the server has not answered.
const LOCK_TIME: Duration = Duration::from_millis(100);
/// A ticket is taken within moments, unless its call waits for the person's approval.
const TICKET_TIME: Duration = Duration::from_secs(1);
const TICKET_POLL: Duration = Duration::from_millis(10);
/// File times come from a coarser clock.
const CLOCK_SLACK_MS: u64 = 20;

struct Hook<'a> {
    event: &'a Event,
    step: Step,
    connection: Connection,
    conversation: Conversation,
    /// The files that the tool edits, in the order of their names.
    edits: Vec<(NodeName, PathBuf)>,
}

/// Handles one event of `host`, in the project of the working folder, within about `wait`.
pub async fn run_hook(
    settings: Settings,
    host: &str,
    event: &Event,
    wait: Duration,
) -> io::Result<Outcome> {
    let Some((step, step_name)) = event.step() else { return Ok(Outcome::default()) };
    let origin = Arc::new(settings.origin(Channel::Hook)?);
    let id = event.conversation_id().unwrap_or(origin.host.mark());
    let conversation = Conversation::new(id, &event.host(host));
    let mut edits = Vec::new();
    for path in event.edited_paths() {
        let path = std::path::absolute(path)?;
        edits.extend(origin.repository.file(&path).ok().flatten().map(|node| (node, path)));
    }
    edits.sort();
    edits.dedup_by(|one, other| one.0 == other.0);
    let connection = Connection::new(origin.clone(), Some(conversation.clone()));
    let hook = Hook { event, step, connection, conversation, edits };

    let mut outcome = Outcome { block: hook.tie_call().await, ..Outcome::default() };
    let detail = format!("the server did not answer within {} ms", wait.as_millis());
    let late = |_| Err(Problem::new(Code::Unavailable, detail).into());
    let error = timeout(wait, hook.run(&mut outcome)).await.unwrap_or_else(late).err();
    if let Some(error) = &error {
        let is_news = timeout(LOCK_TIME, hook.go_on_without_server()).await.unwrap_or(true);
        outcome.warning = is_news.then(|| format!("MWA is not checking claims: {error}"));
    }
    if let Some(data) = &origin.data {
        let fired = Fired {
            root: origin.repository.root().into(),
            host: hook.conversation.host.clone(),
            step: step_name.into(),
            event: event.name().into(),
            time_ms: Time::now().ms_since(Time::default()),
            agent: outcome.agent.clone(),
            error: error.map(|error| error.to_string()),
        };
        fired.save(data);
    }
    Ok(outcome)
}

impl Hook<'_> {
    fn tickets(&self) -> Option<Tickets> {
        let origin = &self.connection.origin;
        Some(Tickets::new(origin.data.as_ref()?, &origin.host))
    }

    /// Lets `mwa mcp` know whose call is coming. If it could not tell, gives the reason to wait.
    async fn tie_call(&self) -> Option<String> {
        let (tickets, conversation) = (self.tickets()?, &self.conversation);
        if !matches!(self.step, Step::End | Step::Release) {
            tickets.set_latest(conversation);
        }
        let (tool, arguments) = self.event.own_call()?;
        let call = call_key(tool, &arguments);
        if self.step != Step::BeforeTool {
            tickets.withdraw(&call, conversation);
            return None;
        }
        // The other hosts have one conversation in a process, or name it in the call.
        let shares_process = ["cursor", "vscode"].contains(&conversation.host.as_str());
        let free = async {
            while shares_process && tickets.is_taken(&call, conversation) {
                sleep(TICKET_POLL).await;
            }
        };
        if timeout(TICKET_TIME, free).await.is_err() {
            let reason = "Another conversation in this window is making the same call. Try again \
                          in a minute.";
            return Some(reason.into());
        }
        tickets.leave(&call, conversation);
        None
    }

    async fn run(&self, outcome: &mut Outcome) -> Result<(), Error> {
        let shell_began = self.look_at_files(&mut *self.connection.record.lock().await);
        let scope = self.connection.begin_request("").await?;
        outcome.agent = scope.agent().ok();
        let mut record = self.connection.record.lock().await;
        if matches!(self.step, Step::Release | Step::End) {
            return ending::release(&scope, &mut record, self.step == Step::End).await;
        }
        let claims = scope.keep_claims(&mut record).await?;
        record.is_warned = false;
        if self.step == Step::BeforeTool {
            let obstacle = self.claim_edits(&scope, &mut record, claims).await?;
            outcome.block = outcome.block.take().or(obstacle.map(|it| it.reason()));
            return Ok(());
        }
        if self.event.own_call().is_some_and(|(tool, _)| tool == "mwa_release") {
            // Over HTTP the tool keeps a record of its own, so this one sees a loss.
            record.lost.clear();
        }
        record.stamp_files();
        let trespass = shell_began.and_then(|since| self.trespass(&scope, &claims, since));
        if self.event.is_quiet() {
            return Ok(());
        }
        // Without a saved record every hook would seem to be the first.
        let is_new = !record.is_briefed && self.connection.record.is_saved();
        let told = if self.step == Step::Start || is_new {
            ending::sweep(&scope).await;
            let briefing = scope.briefing(&claims).await?;
            record.is_briefed = true;
            Some(briefing)
        } else {
            let mut result = json!({});
            scope.add_news(&mut record, &mut result, true).await?;
            briefing::news(&result)
        };
        outcome.context = [trespass, told].into_iter().flatten().reduce(|all, it| all + "\n" + &it);
        Ok(())
    }

    /// Tells the conversation's own changes to its files from those of others. After a shell
    /// command it says when that began.
    fn look_at_files(&self, record: &mut Record) -> Option<Time> {
        let last_active =
            record.active.unwrap_or_else(|| Time::now().minus_ms(self.connection.term_ms()));
        record.process = Some(self.connection.origin.host.mark().into());
        record.touch(self.connection.idle_ms());
        let command = self.event.shell_command();
        match (self.step, &command) {
            (Step::BeforeTool, Some(_)) => {
                record.compare_files();
                record.expect_changes(|_| true);
                record.shell_began = Some(Time::now());
            }
            (Step::AfterTool, _) => {
                let has_begun = record.shell_began.is_some();
                record.expect_changes(|node| {
                    self.edits.iter().any(|(edited, _)| edited == node)
                        || command.as_ref().is_some_and(|it| has_begun || mentions(it, node))
                });
                record.compare_files();
                record.stamp_files();
                return command.map(|_| record.shell_began.unwrap_or(last_active));
            }
            _ => record.compare_files(),
        }
        None
    }

    async fn claim_edits(
        &self,
        scope: &RequestScope<'_>,
        record: &mut Record,
        claims: Vec<Claim>,
    ) -> Result<Option<Obstacle>, Error> {
        let (excused, mut claims): (Vec<_>, _) =
            claims.into_iter().partition(|it| scope.excuses(it));
        if let Some(sought) = self.event.sought_path() {
            // Which file the host will find is not known, so none is claimed.
            let repository = &self.connection.origin.repository;
            let mut others = claims.iter().filter(|claim| !scope.is_own(claim));
            return Ok(others.find_map(|claim| {
                let node = claim.node.clone()?;
                let is_meant = repository.path_of(&node)?.ends_with(&sought);
                is_meant.then(|| Obstacle { node, claim: claim.clone() })
            }));
        }
        let mut nodes: Vec<_> = self.edits.iter().map(|(node, _)| node.clone()).collect();
        nodes.retain(|node| {
            scope.map.find(node).is_some()
                && excused.iter().all(|it| it.node.as_ref() != Some(node))
        });
        let obstacle = match scope.take_claims(record, &nodes, &mut claims).await {
            // Nobody else holds the files. This agent only may not claim them, or no more of them.
            Err(error) if matches!(error.code(), Some(Code::Forbidden | Code::TooLarge)) => None,
            outcome => outcome?,
        };
        for (node, path) in self.edits.iter().filter(|_| obstacle.is_none()) {
            if let Some(hold) = record.holds.get_mut(node) {
                (hold.file, hold.stamp) = (Some(path.clone()), None);
            }
        }
        Ok(obstacle)
    }

    /// Finds the files of others that the shell command names and that changed while it ran. It
    /// tells their holders, and gives a warning for the model.
    fn trespass(&self, scope: &RequestScope<'_>, claims: &[Claim], since: Time) -> Option<String> {
        let (origin, command) = (&self.connection.origin, self.event.shell_command()?);
        let others = claims.iter().filter(|claim| !scope.is_own(claim) && !scope.excuses(claim));
        let mut changed = others.filter_map(|claim| {
            let node = claim.node.as_ref().filter(|node| mentions(&command, node))?;
            let path = origin.repository.path_of(node)?;
            let stamp =
                Some(Stamp::of(&path)).filter(|it| it.modified > since.minus_ms(CLOCK_SLACK_MS))?;
            if let Some((data, Holder { key, .. })) = origin.data.as_ref().zip(Holder::of(claim)) {
                let theirs = Record::peek(&Record::path(data, &key));
                if theirs
                    .is_some_and(|it| it.holds.get(node).is_some_and(|it| it.stamp == Some(stamp)))
                {
                    // The holder's own edit.
                    return None;
                }
                let _ = changes::leave_note(data, &key, node, &scope.agent().ok()?);
            }
            Some(format!("{:?}, which {} holds", node.as_str(), claim.agent))
        });
        let (first, more) = (changed.next()?, changed.count());
        let more = if more > 0 { format!(", and {more} more held files") } else { String::new() };
        Some(format!(
            "MWA: your command changed {first}{more}. Do not change a held file again, and tell \
             the person what you did."
        ))
    }

    /// Notes what to claim once the server is back. Says whether the person has yet to be told.
    async fn go_on_without_server(&self) -> bool {
        let mut record = self.connection.record.lock().await;
        match self.step {
            Step::Release | Step::End => record.holds.clear(),
            Step::Start => record.is_briefed = false,
            Step::BeforeTool => {
                for (node, path) in self.edits.iter().take(MOST.saturating_sub(record.holds.len()))
                {
                    let hold = record.holds.entry(node.clone()).or_default();
                    (hold.file, hold.stamp) = (Some(path.clone()), None);
                }
            }
            Step::Prompt | Step::AfterTool => {}
        }
        !std::mem::replace(&mut record.is_warned, true)
    }
}

/// Whether a command has the name of the node's file in it.
fn mentions(command: &str, node: &NodeName) -> bool {
    let name = node.split().1.and_then(|path| path.rsplit(['/', '\\']).next());
    name.is_some_and(|name| !name.is_empty() && command.contains(name))
}

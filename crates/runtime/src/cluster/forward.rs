//! Passes a world's calls to the server that owns it.

use std::{sync::Arc, time::Duration};

use mwa_protocol::WorldName;
use tokio::{task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{Peers, Sent};
use crate::{
    call::{Ask, Call, Inbox, Outcome},
    jobs::Job,
    runtime::Shared,
    sequencer, worlds,
};

/// Between tries at an owner that has died and whose lease has yet to lapse.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Returns when it is time to look for the owner again.
pub async fn forward(shared: &Arc<Shared>, world: &WorldName, inbox: &mut Inbox, owner: String) {
    let mut fetching = JoinSet::new();
    pass_on(shared, world, inbox, &owner, &mut fetching).await;
    // A sequencer may start next, and must have the world's index to itself.
    fetching.shutdown().await;
}

async fn pass_on(
    shared: &Arc<Shared>,
    world: &WorldName,
    inbox: &mut Inbox,
    owner: &str,
    fetching: &mut JoinSet<()>,
) {
    let doubted = shared.stopping.child_token();
    let mut looked_just_now = true;
    loop {
        while !doubted.is_cancelled()
            && let Some(call) = inbox.take()
        {
            // Its sender takes this server for the owner, or the owner's lease has lapsed.
            let is_news = call.forwarded || !shared.cluster.peers.live.borrow().contains(owner);
            if is_news && !looked_just_now {
                return inbox.put_back([call]);
            }
            if call.forwarded {
                call.answer(Ok(Outcome::Misdirected));
                continue;
            }
            if let Ask::Move(_) = call.ask {
                fetching.shutdown().await;
                fetching.spawn(fetch(shared.clone(), world.clone(), owner.to_owned(), *call));
                continue;
            }
            let wait = call.wait_until.map_or(Duration::ZERO, |until| until - Instant::now());
            let job = Job::Ask {
                world: world.clone(),
                ask: call.ask.clone(),
                wait,
                trace: call.trace.clone(),
            };
            let sent = Peers::send(shared, owner, &job).await;
            shared.tasks.spawn(relay(shared.clone(), world.clone(), *call, sent, doubted.clone()));
        }
        looked_just_now = false;
        if doubted.is_cancelled() || doubted.run_until_cancelled(inbox.ready()).await.is_none() {
            return tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

/// The owner goes on serving during the replay, and is asked for the world only afterwards.
async fn fetch(shared: Arc<Shared>, world: WorldName, owner: String, call: Call) {
    if let Err(problem) = sequencer::warm_up(&shared, &world).await {
        return call.answer(Err(problem));
    }
    let job = Job::Ask { world, ask: call.ask.clone(), wait: Duration::ZERO, trace: None };
    let outcome = Peers::send(&shared, &owner, &job).await.outcome().await;
    call.answer(outcome.unwrap_or_else(|| Err(Sent::lost())));
}

async fn relay(
    shared: Arc<Shared>,
    world: WorldName,
    mut call: Call,
    sent: Sent,
    doubted: CancellationToken,
) {
    let outcome = tokio::select! {
        outcome = sent.outcome() => outcome,
        () = call.reply.closed() => return,
    };
    let surely_not_run = match outcome {
        Some(Ok(Outcome::Misdirected)) => true,
        Some(result) => return call.answer(result),
        None => false,
    };
    doubted.cancel();
    if surely_not_run || call.ask.is_repeatable() {
        worlds::enqueue(&shared, &world, call);
    } else {
        call.answer(Err(Sent::lost()));
    }
}

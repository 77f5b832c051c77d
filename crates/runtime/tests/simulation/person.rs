//! The person, who does what a world asks of `user` and nothing more. All else has to mend itself.

use std::time::Duration;

use mwa_protocol::*;
use tokio::time::sleep;

use crate::run::Simulation;

const MOST_LOOKS: u64 = 60;
const WAIT_MS: u64 = 3000;
/// Longer than an agent thinks, so that a world that stays as it is for this long is at rest.
const QUIET: Duration = Duration::from_secs(1);

/// Rules for any rival that can win.
pub async fn rule_on(simulation: &Simulation, conflict: Revision) -> Result<(), Problem> {
    let mut rivals = simulation.ask(GetConflict { conflict }).await?.rivals;
    while !rivals.is_empty() {
        let winner = rivals.swap_remove(simulation.dice.below(rivals.len())).revision;
        match simulation.ask(Resolve { conflict, winner, reason: "I checked".to_owned() }).await {
            Err(problem) if problem.code == Code::CannotWin => {}
            ruled => return ruled.map(drop),
        }
    }
    Ok(())
}

/// Returns once the world has settled, or with what it still waits for.
pub async fn see_to_the_rest(simulation: &Simulation) -> Result<(), String> {
    let mut waiting = Vec::new();
    for look in 0..MOST_LOOKS {
        let request = GetWorld { wait_ms: Some(WAIT_MS), ..GetWorld::default() };
        let view = simulation.insist(request).await.map_err(|problem| problem.detail)?;
        if view.settled {
            sleep(QUIET).await;
            if simulation.broker.lock().revision() == view.revision {
                return Ok(());
            }
        }
        for Waiting { node, cause, conflict, .. } in &view.waiting {
            // What is refused now is asked for again at the next look.
            let _ = match (cause, conflict) {
                (Cause::Person, Some(conflict)) => rule_on(simulation, *conflict).await,
                (Cause::Failed | Cause::LapBudget | Cause::NoProducer, _) => {
                    let standing = view.facts.get(node).map(|fact| fact.revision);
                    // No constraint names this value, and the new fact rests on nothing.
                    let value = simulation.plan.node(node).value(100 + look);
                    let write = Write {
                        based_on: Some([(node.clone(), standing.unwrap_or_default())].into()),
                        reason: Some(simulation.tag()),
                        ..Write::new(AgentName::USER, node.clone(), value)
                    };
                    simulation.ask(write).await.map(drop)
                }
                _ => Ok(()),
            };
        }
        waiting = view.waiting;
    }
    Err(format!("the world still waits for {waiting:#?}"))
}

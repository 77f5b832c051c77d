//! With `mwa up` running and a world made by `mwa init openclaw_agent_builder`, this agent keeps
//! `agent_architecture` up to date.

use mwa_client::{Agent, Client, Error};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let world = Client::discover()?.find_world(None, None).await?;
    let agent = Agent::new("architect".parse()?)
        .produces("agent_architecture", |redo, _session| async move {
            let intent = redo.inputs["user_intent"].as_str().ok_or("the intent is not text")?;
            Ok(if intent.contains("team") { "hierarchical" } else { "single_agent" })
        })
        .on_world_update("llm_provider", |update, session| async move {
            let agents = session.read("sub_agent_count").await?.and_then(|count| count.as_u64());
            let price = if update.value.as_str() == Some("ollama") { 5 } else { 40 };
            session
                .write("cost_budget", serde_json::json!(price * (agents.unwrap_or(0) + 1)))
                .await?;
            Ok(())
        });
    agent.start(&world).await?.wait().await
}

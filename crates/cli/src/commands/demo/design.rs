//! What the demo's agents know: simple rules that stand where a model would. Each value follows
//! from the node's inputs alone.

use std::collections::BTreeMap;

use mwa_protocol::{NodeName, Value};
use serde_json::{Value as Json, json};

pub const INTENT: &str = "user_intent";
/// Nobody produces it at first, so that two agents can race for it.
pub const BUDGET: &str = "cost_budget";

/// Each agent with the nodes that it produces from the start.
pub const TEAM: [(&str, &[&str]); 4] = [
    (
        "architect",
        &["agent_architecture", "memory_strategy", "sub_agent_count", "orchestration_pattern"],
    ),
    ("modeller", &["llm_provider", "prompt_template", "latency_budget"]),
    ("guardian", &["tool_permissions", "error_handling", "testing_strategy"]),
    ("operator", &["deployment_target", "observability"]),
];

/// The value of `node`, or null for one that the map does not have.
pub fn derive(node: &str, inputs: &BTreeMap<NodeName, Value>) -> Value {
    let input = |name: &str| inputs.get(name).map_or(&Json::Null, Value::json);
    let is = |name: &str, value: &str| input(name) == value;
    let intent = input(INTENT).as_str().unwrap_or_default().to_lowercase();
    let says = |stems: &[&str]| {
        let mut words = intent.split(|c: char| !c.is_alphanumeric());
        words.any(|word| stems.iter().any(|stem| word.starts_with(stem)))
    };
    let helpers = input("sub_agent_count").as_u64().unwrap_or(0);
    let complex =
        says(&["team", "coordinat", "orchestrat", "research", "complex", "multi", "enterprise"]);
    let powerful = says(&["admin", "deploy", "delet", "server", "infra", "devops", "production"]);
    let choose = |condition: bool, yes: &str, no: &str| json!(if condition { yes } else { no });
    let value = match node {
        "agent_architecture" => choose(complex, "hierarchical", "single_agent"),
        "llm_provider" if says(&["privat", "offline", "confidential", "local"]) => json!("ollama"),
        "llm_provider" => choose(complex || says(&["code", "coding"]), "anthropic", "openai"),
        "memory_strategy" => choose(
            says(&["remember", "memory", "history", "learn", "track", "personal", "stateful"]),
            "stateful",
            "stateless",
        ),
        "tool_permissions" if powerful => json!("admin"),
        "tool_permissions" => choose(
            says(&["writ", "edit", "send", "book", "fix", "updat"]),
            "read_write",
            "read_only",
        ),
        "testing_strategy" => choose(powerful, "sandbox_rehearsal", "golden_answers"),
        "sub_agent_count" => json!(if is("agent_architecture", "hierarchical") { 3 } else { 0 }),
        "orchestration_pattern" => choose(helpers > 0, "parallel", "sequential"),
        "deployment_target" if is("agent_architecture", "hierarchical") => json!("cloud"),
        "deployment_target" => choose(is("memory_strategy", "stateful"), "local", "edge"),
        "prompt_template" => choose(is("llm_provider", "anthropic"), "xml_sections", "markdown"),
        "error_handling" => choose(is("tool_permissions", "admin"), "escalate", "retry"),
        "observability" if is("orchestration_pattern", "parallel") => json!("traces"),
        "observability" => choose(is("deployment_target", "edge"), "metrics", "logs"),
        "latency_budget" => {
            let call_s = if is("llm_provider", "ollama") { 8 } else { 3 };
            let calls = if is("orchestration_pattern", "parallel") { 2 } else { 1 };
            json!(format!("{}s", call_s * calls))
        }
        BUDGET => {
            let agent_usd = if is("llm_provider", "ollama") { 5 } else { 40 };
            json!(format!("${}/month", helpers.saturating_add(1).saturating_mul(agent_usd)))
        }
        _ => Json::Null,
    };
    value.into()
}

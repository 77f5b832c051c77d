//! `mwa llm`: the arbiter's models.

use anyhow::Result;
use mwa_arbiter::Configuration;
use mwa_client::Project;
use mwa_llm::{Failure, Models, PROVIDERS, Prompt, Reply, Schema, Totals};
use mwa_protocol::Problem;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{exit::Exit, options::Shared, output};

/// Try the arbiter's models, or list the providers
#[derive(clap::Args)]
#[group(id = "llm")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Ask each model of mwa.toml or MWA_ARBITER for a short chat, a stream and JSON
    ///
    /// These requests are billed, and are not counted against the arbiter's budget.
    Check,
    /// List the providers, with their addresses and key variables
    Providers,
}

#[derive(Serialize)]
struct Trial {
    model: String,
    kind: &'static str,
    /// Null if it worked.
    error: Option<String>,
    #[serde(flatten)]
    totals: Totals,
}

pub async fn run(args: Args, shared: &Shared) -> Result<Exit> {
    match args.action {
        Action::Check => check(shared).await,
        Action::Providers => providers(shared).map(|()| Exit::Success),
    }
}

fn providers(shared: &Shared) -> Result<()> {
    if shared.json {
        let entries = PROVIDERS.map(|provider| {
            json!({"name": provider.name, "base_url": provider.base_url, "key": provider.key_variable})
        });
        return output::json(&json!({"providers": entries}));
    }
    let rows = PROVIDERS.map(|provider| {
        [Some(provider.name), provider.base_url, provider.key_variable]
            .map(Option::unwrap_or_default)
    });
    output::table(["PROVIDER", "ADDRESS", "KEY"], rows)
}

async fn check(shared: &Shared) -> Result<Exit> {
    let models = Configuration::load(Project::path().as_deref())?.models.ok_or_else(|| {
        Problem::invalid(
            "no model is configured. Set MWA_ARBITER=provider/model, or `model` under [arbiter] in \
             mwa.toml; `mwa llm providers` lists the providers",
        )
    })?;
    let mut trials = Vec::new();
    for (name, model) in models.with_budget_lifted().each() {
        trials.extend(try_model(name, &model).await);
    }
    if shared.json {
        output::json(&json!({"trials": trials}))?;
    } else {
        output::table(
            ["MODEL", "TRIAL", "TOKENS IN", "OUT", "COST", "RESULT"],
            trials.iter().map(row),
        )?;
    }
    Ok(if trials.iter().all(|trial| trial.error.is_none()) { Exit::Success } else { Exit::Failure })
}

/// A model that cannot chat is spared the rest.
async fn try_model(name: &str, model: &Models) -> Vec<Trial> {
    let prompt = Prompt::new("", "Say hello.");
    let mut trials = vec![trial(name, "chat", model.chat(&prompt).await)];
    if trials[0].error.is_none() {
        trials.push(trial(name, "stream", model.stream(&prompt, |_| {}).await));
        let schema = Schema::new(&json!({"type": "string", "enum": ["blue", "red"]}));
        let schema = schema.expect("the schema is fixed");
        let prompt = Prompt::new("", "What colour is a clear sky by day?");
        trials.push(trial(name, "json", model.structured::<Value>(&prompt, &schema).await));
    }
    trials
}

fn trial<T>(model: &str, kind: &'static str, outcome: Result<Reply<T>, Failure>) -> Trial {
    let attempts = outcome.map_or_else(|failure| failure.attempts, |reply| reply.attempts);
    let error = attempts.last().and_then(|last| last.error.clone());
    Trial { model: model.to_owned(), kind, error, totals: Totals::of(&attempts) }
}

fn row(Trial { model, kind, error, totals }: &Trial) -> [String; 6] {
    let cost = match totals.requests_of_unknown_cost {
        0 => format!("${:.6}", totals.cost_usd),
        _ => "unknown".to_owned(),
    };
    let (input, out) = (totals.input_tokens.to_string(), totals.output_tokens.to_string());
    let result = error.clone().unwrap_or_else(|| "works".to_owned());
    [model.clone(), kind.to_string(), input, out, cost, result]
}

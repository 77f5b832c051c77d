//! `mwa token`: tokens for one agent in one world, and read-only ones.

use anyhow::Result;
use mwa_client::Method;
use mwa_protocol::{AgentName, IssueToken, IssuedToken, Time, TokenView, Tokens};
use reqwest::RequestBuilder;

use crate::{exit::Exit, input, options::Shared, output};

const TOKENS: &str = "/v1/tokens";

/// Issue, list, rotate and revoke tokens for single agents and readers
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Issue a token for one world. Its secret is shown only once
    #[command(group = clap::ArgGroup::new("holder").required(true))]
    Create {
        /// The only agent that the token may act as
        #[arg(long, group = "holder", value_name = "NAME")]
        agent: Option<AgentName>,
        /// The token may only read
        #[arg(long, group = "holder")]
        read_only: bool,
        /// How long it lasts, such as 90m or 30d [default: until it is revoked]
        #[arg(long, value_name = "TIME", value_parser = input::milliseconds)]
        expires: Option<u64>,
    },
    /// List the tokens of every world, or of --world
    List,
    /// Replace a token with a new one that has the same rights and expiry
    Rotate {
        /// The token's id, as `mwa token list` shows it
        #[arg(value_parser = id)]
        id: String,
        /// How long the old token goes on working, such as 10m
        #[arg(long, value_name = "TIME", default_value = "0s", value_parser = input::milliseconds)]
        grace: u64,
    },
    /// Revoke a token and end its connections
    Revoke {
        /// The token's id, as `mwa token list` shows it
        #[arg(value_parser = id)]
        id: String,
    },
}

/// An id becomes part of a URL, where other text could name another route.
fn id(text: &str) -> Result<String, &'static str> {
    let is_id = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| text.to_owned()).ok_or("give an id from `mwa token list`")
}

pub async fn run(args: Args, shared: &Shared) -> Result<Exit> {
    match args.action {
        Action::Create { agent, read_only, expires } => {
            let world = shared.world().await?.name().clone();
            let wish = IssueToken { world, agent, read_only, ttl_ms: expires };
            issue(shared, TOKENS, |request| request.json(&wish)).await?;
        }
        Action::Rotate { id, grace } => {
            let path = format!("{TOKENS}/{id}/rotation");
            issue(shared, &path, |request| request.query(&[("grace_ms", grace)])).await?;
        }
        Action::List => list(shared).await?,
        Action::Revoke { id } => revoke(shared, &id).await?,
    }
    Ok(Exit::Success)
}

async fn issue(
    shared: &Shared,
    path: &str,
    complete: impl FnOnce(RequestBuilder) -> RequestBuilder,
) -> Result<()> {
    let client = shared.client()?;
    let issued: IssuedToken = client.send(complete(client.route(Method::POST, path))).await?;
    if shared.json {
        return output::json(&issued);
    }
    let IssuedToken { view, token, nats_url, nats_inbox_prefix } = issued;
    let fields = [
        ("id", Some(view.id.clone())),
        ("for", Some(format!("{} in {}", holder(&view), view.world))),
        ("expires", Some(expiry(&view))),
        ("url", Some(client.url().to_owned())),
        ("token", Some(token)),
        ("nats_url", nats_url),
        ("nats_inbox_prefix", nats_inbox_prefix),
    ];
    // A table would wrap the long lines, which are there to be copied.
    for (name, value) in fields {
        value.map(|value| output::line(format!("{name:<19}{value}"))).transpose()?;
    }
    output::note("\nThe token is not shown again. Give it to its holder as MWA_TOKEN.");
    Ok(())
}

async fn list(shared: &Shared) -> Result<()> {
    let client = shared.client()?;
    let mut all: Tokens = client.get(TOKENS).await?;
    while let Some(cursor) = all.next {
        let request = client.route(Method::GET, TOKENS).query(&[("cursor", cursor)]);
        let page: Tokens = client.send(request).await?;
        all.tokens.extend(page.tokens);
        all.next = page.next;
    }
    all.tokens.retain(|view| shared.world.as_ref().is_none_or(|world| view.world == *world));
    if shared.json {
        return output::json(&all);
    }
    if all.tokens.is_empty() {
        output::note("There are no tokens. `mwa token create --agent NAME` issues one.");
        return Ok(());
    }
    let row = |view: &TokenView| {
        let world = view.world.to_string();
        [view.id.clone(), world, holder(view), to_the_second(view.created_at), expiry(view)]
    };
    output::table(["id", "world", "for", "created", "expires"], all.tokens.iter().map(row))
}

async fn revoke(shared: &Shared, id: &str) -> Result<()> {
    let client = shared.client()?;
    let view: TokenView =
        client.send(client.route(Method::DELETE, &format!("{TOKENS}/{id}"))).await?;
    if shared.json {
        return output::json(&view);
    }
    output::line(format!("Revoked {id}, the token for {} in {}.", holder(&view), view.world))
}

fn holder(view: &TokenView) -> String {
    view.agent.as_ref().map_or_else(|| "reading only".to_owned(), |agent| format!("agent {agent}"))
}

fn expiry(view: &TokenView) -> String {
    view.expires_at.map_or_else(|| "never".to_owned(), to_the_second)
}

fn to_the_second(time: Time) -> String {
    humantime::format_rfc3339_seconds(time.to_datetime().into()).to_string()
}

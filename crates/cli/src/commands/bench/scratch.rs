//! A world of a benchmark's own on the running stack, written to over NATS.

use std::{
    fs,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use mwa_client::{Client, Method, World};
use mwa_protocol::{
    AgentName, Create, Problem, Status, WorldName, connection::AdminFile, parse_json, subject,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::options::Shared;

const VALUE_BYTES: usize = 200;

/// The server and the NATS under it, both with the admin's rights.
pub struct Stack {
    client: Client,
    pub nats: async_nats::Client,
}

/// A world with one family, `item`.
pub struct Scratch<'a> {
    nats: &'a async_nats::Client,
    pub world: World,
    subject: String,
}

impl Stack {
    /// NATS is at `NATS_URL`, or else where `mwa up` runs it.
    pub async fn find(shared: &Shared) -> Result<Self> {
        let client = shared.client()?;
        let nats_url = std::env::var("NATS_URL").or_else(|_| {
            let path = shared.data_folder()?.join(AdminFile::NAME);
            let file = fs::read(path).context("start `mwa up`, or set NATS_URL")?;
            anyhow::Ok(parse_json::<AdminFile>(&file)?.nats_url)
        })?;
        let (mut options, addresses) = mwa_runtime::connect_options(&nats_url)?;
        if std::env::var_os("NATS_URL").is_some() {
            options = mwa_runtime::NatsTls::from_environment()?.apply(options);
        }
        let options = options.request_timeout(Some(Duration::from_secs(60)));
        let nats = options.connect(addresses).await.context("cannot connect to NATS")?;
        Ok(Self { client, nats })
    }

    /// Deletes the world afterwards, also after a failure or Ctrl-C.
    pub async fn in_scratch_world<T>(
        &self,
        measure: impl AsyncFnOnce(&Scratch<'_>) -> Result<T>,
    ) -> Result<T> {
        let name = WorldName::new(&format!("bench-{:08x}", rand::random::<u32>()))?;
        let subject = subject::write(&name, &AgentName::new("bench")?);
        let world = self.client.world(name);
        world.call(Create { map: json!({"nodes": {"item[key]": {}}}).into() }).await?;
        let deletion = self.client.route(Method::DELETE, &world.path(""));
        let measured =
            unless_interrupted(measure(&Scratch { nats: &self.nats, world, subject })).await;
        self.client.send::<Value>(deletion).await?;
        measured
    }
}

pub async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        done = work => done,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

/// The request that gives `item[key]` a value that depends on `number`.
pub fn write_body(key: usize, number: usize) -> String {
    format!(r#"{{"node":"item[{key}]","value":"{number:0VALUE_BYTES$}"}}"#)
}

impl Scratch<'_> {
    /// Fails unless the write is applied.
    pub async fn write(&self, key: usize, number: usize) -> Result<()> {
        #[derive(Deserialize)]
        struct Receipt {
            status: Status,
        }
        let reply = self.nats.request(self.subject.clone(), write_body(key, number).into()).await?;
        match serde_json::from_slice(&reply.payload) {
            Ok(Receipt { status }) => ensure!(status == Status::Applied, "a write was {status:?}"),
            Err(_) => bail!(parse_json::<Problem>(&reply.payload)?),
        }
        Ok(())
    }
}

/// Writes a second when `writers` share `writes` between them, each waiting for one
/// acknowledgement before it sends its next. `write` gets the writer and the write's number.
pub async fn rate(
    writers: usize,
    writes: usize,
    write: impl AsyncFn(usize, usize) -> Result<()>,
) -> Result<f64> {
    let began = Instant::now();
    let writer = async |writer: usize| {
        for number in (writer..writes).step_by(writers) {
            write(writer, number).await?;
        }
        anyhow::Ok(())
    };
    pin!(stream::iter(0..writers).map(writer).buffer_unordered(writers))
        .try_collect::<()>()
        .await?;
    Ok(writes as f64 / began.elapsed().as_secs_f64())
}

//! Fetches Neo4j and Neo4j Browser with Maven, and configures them.

use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest, Sha256};

use crate::error::{Error, Result};
use crate::probe::Probe;
use crate::secrets::Secrets;
use crate::service::Service;
use crate::{Port, files, install};

pub const VERSION: &str = "5.26.30";
pub const BOLT_PORT: u16 = 7687;
pub const HTTP_PORT: u16 = 7474;
const USER: &str = "neo4j";

const JAVA_OPTIONS: [&str; 10] = [
    "-Xms512m",
    "-Xmx1g",
    // It collects in half the processor time of G1, and on so small a heap its pauses are short.
    "-XX:+UseParallelGC",
    // Room for several batches, so that few of their objects are ever copied.
    "-Xmn300m",
    // A dead Neo4j is restarted; one that keeps running without memory would not be.
    "-XX:+ExitOnOutOfMemoryError",
    "-Dfile.encoding=UTF-8",
    "-Dio.netty.tryReflectionSetAccessible=true",
    "--add-opens=java.base/java.nio=ALL-UNNAMED",
    "--add-opens=java.base/java.io=ALL-UNNAMED",
    "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
];

const SETTINGS: [(&str, &str); 10] = [
    ("server.memory.pagecache.size", "256m"),
    ("db.transaction.timeout", "5m"),
    ("db.store.files.preallocate", "false"),
    ("db.tx_log.preallocate", "false"),
    // Its transaction log is larger than the data, and is needed only until the next checkpoint.
    ("db.checkpoint", "VOLUME"),
    ("db.checkpoint.interval.volume", "4MiB"),
    ("db.tx_log.rotation.size", "2MiB"),
    ("db.tx_log.rotation.retention_policy", "keep_none"),
    ("dbms.usage_report.enabled", "false"),
    ("client.allow_telemetry", "false"),
];

/// How to reach a Neo4j server.
#[derive(Clone, Default)]
pub struct Neo4jAccess {
    /// `bolt://HOST:PORT`.
    pub uri: String,
    /// Where Neo4j Browser is served.
    pub http_url: String,
    pub user: String,
    pub password: String,
}

impl Neo4jAccess {
    pub(crate) fn new(bolt_address: &str, http_address: &str, secrets: &Secrets) -> Self {
        Self {
            uri: format!("bolt://{bolt_address}"),
            http_url: format!("http://{http_address}"),
            user: USER.to_owned(),
            password: secrets.neo4j_password.clone(),
        }
    }

    /// The variables that point `mwa serve` here.
    pub fn environment(&self) -> [(&'static str, &str); 4] {
        [
            ("NEO4J_URI", &self.uri),
            ("NEO4J_USER", &self.user),
            ("NEO4J_PASSWORD", &self.password),
            ("MWA_NEO4J_HTTP_URL", &self.http_url),
        ]
    }
}

pub struct Neo4jPorts {
    pub bolt: Port,
    pub http: Port,
}

impl Neo4jPorts {
    pub fn access(&self, secrets: &Secrets) -> Neo4jAccess {
        Neo4jAccess::new(&self.bolt.address(), &self.http.address(), secrets)
    }

    /// Neo4j opens its HTTP port last.
    pub fn probe(&self) -> Probe {
        Probe::Http(format!("http://{}", self.http.address()))
    }
}

async fn java() -> Result<PathBuf> {
    let in_home = std::env::var_os("JAVA_HOME").map(|home| Path::new(&home).join("bin/java"));
    for program in in_home.into_iter().chain(which::which("java")) {
        let text = install::ask(&program, &["--version"]).await.unwrap_or_default();
        if install::version(&text) >= install::version("17") {
            return Ok(program);
        }
    }
    Err(Error::MissingTool("Java 17 or later"))
}

/// The Java to run Neo4j with, if Neo4j is installed or Maven can fetch it. This is quick.
pub async fn find() -> Result<PathBuf> {
    let java = java().await?;
    if !install::cache()?.join(cache_name()).exists() {
        maven()?;
    }
    Ok(java)
}

/// The start of a command that runs Neo4j: `java`, in the folder whose `lib` holds the jars.
pub async fn install(java: &Path) -> Result<Command> {
    let mut command = Command::new(java);
    command.current_dir(jars().await?);
    Ok(command)
}

fn cache_name() -> String {
    format!("neo4j-{VERSION}")
}

fn maven() -> Result<PathBuf> {
    which::which("mvn").map_err(|_| Error::MissingTool("Maven"))
}

async fn jars() -> Result<PathBuf> {
    let task = format!("Fetching Neo4j {VERSION} with Maven (first run only, 140 MB)");
    install::once(&install::cache()?, &cache_name(), &task, |folder| {
        let mut maven = Command::new(maven()?);
        files::write(&folder.join("pom.xml"), include_str!("../config/pom.xml"))?;
        maven.args(["--batch-mode", "--strict-checksums", "dependency:copy-dependencies"]);
        maven.args(["-DincludeScope=runtime", "-DoutputDirectory=lib"]);
        maven.arg(format!("-Dneo4j.version={VERSION}"));
        Ok(maven)
    })
    .await
}

/// Creates `neo4j/data` under `folder` with the password set, and gives that folder. Neo4j must
/// not be running if the password has changed.
///
/// This writes the file that `neo4j-admin dbms set-initial-password` would. The official image
/// passes that tool the password on its command line, where any user of the machine can read it.
pub fn prepare_data(folder: &Path, secrets: &Secrets) -> Result<PathBuf> {
    const ROUNDS: usize = 1024;
    // The password is random, so a random salt would add nothing; this one lets the file be checked.
    let salt = Sha256::digest(USER);
    let first = Sha256::new().chain_update(salt).chain_update(&secrets.neo4j_password).finalize();
    let hash = (1..ROUNDS).fold(first, |hash, _| Sha256::digest(hash));
    let line = format!("{USER}:SHA-256,{},{},{ROUNDS}:\n", hex::encode(hash), hex::encode(salt));

    let data = folder.join("neo4j/data");
    let file = data.join("dbms/auth.ini");
    if files::read(&file)?.as_ref() != Some(&line) {
        // Neo4j reads the file only when it has no `system` database, which holds just its users.
        files::remove(&data.join("databases/system"))?;
        files::remove(&data.join("transactions/system"))?;
        files::write(&file, line)?;
    }
    Ok(data)
}

/// Deletes the databases and keeps the first password.
pub fn wipe(folder: &Path) -> Result<()> {
    files::remove(&folder.join("neo4j/data/databases"))?;
    files::remove(&folder.join("neo4j/data/transactions"))
}

/// `command` comes from [`install`], and `more` is added to the configuration.
pub async fn start(
    mut command: Command,
    folder: &Path,
    secrets: &Secrets,
    ports: &Neo4jPorts,
    more: &str,
) -> Result<Service> {
    let data = prepare_data(folder, secrets)?;

    let mut configuration = String::from("# Written by mwa at every start.\n");
    for (name, value) in SETTINGS {
        configuration += &format!("{name}={value}\n");
    }
    for (connector, port) in [("bolt", &ports.bolt), ("http", &ports.http)] {
        for kind in ["listen", "advertised"] {
            configuration += &format!("server.{connector}.{kind}_address={}\n", port.address());
        }
    }
    let home = folder.join("neo4j");
    files::write(&home.join("conf/neo4j.conf"), configuration + more)?;

    command.args(JAVA_OPTIONS);
    command.args(["-cp", "lib/*", "org.neo4j.server.CommunityEntryPoint", "--console-mode"]);
    command.arg("--home-dir").arg(&home).arg("--config-dir").arg(home.join("conf"));
    // Java decodes file names by the locale, and under `C` cannot open a folder like `dữ liệu`.
    command.env("LC_ALL", "C.UTF-8");

    // A first start that was cut short leaves half-made stores, which hold nothing to recover.
    // The compose file uses the same mark.
    let unfinished = data.join("first-start");
    if unfinished.exists() || !data.join("databases").exists() {
        files::write(&unfinished, "")?;
        wipe(folder)?;
    }
    let service = Service::start("neo4j", command, ports.probe(), folder).await?;
    files::remove(&unfinished)?;
    Ok(service)
}

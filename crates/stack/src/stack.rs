//! Brings NATS, Neo4j and the MWA server up on a data folder, keeps them up, and takes them down.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::process::Command;

use futures::future::join_all;
use mwa_protocol::connection::{AdminFile, ConnectionFile};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::docker::{self, Containers};
use crate::error::{Error, IoContext, Result};
use crate::folder::Folder;
use crate::neo4j::Neo4jPorts;
use crate::probe::Probe;
use crate::progress::{self, say};
use crate::secrets::Secrets;
use crate::server::Wiring;
use crate::service::{SERVER, Service};
use crate::{NatsAccess, Neo4jAccess, Port, disk, nats, neo4j, remnants, rotation};

pub struct Options {
    pub data: PathBuf,
    /// The server's port. With 0, it and the services' ports are all free ones.
    pub port: u16,
}

/// The running services, as their connection files describe them.
pub struct Stack {
    pub folder: PathBuf,
    /// Its Neo4j fields are empty when the server runs without the graph.
    pub admin: AdminFile,
    pub connection: ConnectionFile,
}

impl Stack {
    /// Starts the services, supervises them while `work` runs, and stops them.
    /// Ctrl-C or `SIGTERM` ends it early, with `None`; a second one skips the clean stop.
    pub async fn run<T>(
        options: &Options,
        work: impl AsyncFnOnce(&Self) -> T,
    ) -> Result<Option<T>> {
        let mut interrupts = Interrupts::listen()?;
        let folder = Folder::take(&options.data).await?;
        let mut services = Services::new(&folder.path, options.port)?;
        let running = async {
            let stack = services.start().await?;
            tokio::select! {
                done = work(&stack) => Ok(Some(done)),
                Err(error) = services.supervise() => Err(error),
            }
        };
        let outcome = tokio::select! {
            outcome = running => outcome,
            () = interrupts.next() => Ok(None),
        };
        folder.withdraw().unwrap_or_else(say);
        tokio::select! {
            () = services.stop() => {}
            () = interrupts.next() => {}
        }
        outcome
    }
}

/// Ctrl-C and SIGTERM.
pub struct Interrupts([Signal; 2]);

impl Interrupts {
    pub fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).context("listen for", "signals");
        Ok(Self([listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

struct Ports {
    server: Port,
    nats: Port,
    neo4j: Neo4jPorts,
}

impl Ports {
    /// Only the server's port is insisted on: clients learn the others from the connection files.
    fn choose(server: u16) -> Result<Self> {
        let usual = |name: &str, number| match server {
            0 => Port::free(),
            _ => Port::exactly(number).or_else(|_| {
                let port = Port::free()?;
                say(format_args!("Port {number} is already in use, so {name} gets port {port}."));
                Ok(port)
            }),
        };
        Ok(Self {
            server: if server == 0 { Port::free()? } else { Port::exactly(server)? },
            nats: usual("NATS", nats::PORT)?,
            neo4j: Neo4jPorts {
                bolt: usual("Neo4j", neo4j::BOLT_PORT)?,
                http: usual("Neo4j Browser", neo4j::HTTP_PORT)?,
            },
        })
    }
}

/// Whatever has been started so far, so that an interrupted start stops cleanly too.
struct Services<'a> {
    folder: &'a Path,
    secrets: Secrets,
    port: u16,
    containers: Containers<'a>,
    /// In order of starting.
    processes: Vec<Service>,
    /// Held while the services run.
    ports: Option<Ports>,
}

impl<'a> Services<'a> {
    fn new(folder: &'a Path, port: u16) -> Result<Self> {
        let (secrets, containers) = (Secrets::of(folder)?, Containers { folder });
        Ok(Self { folder, secrets, port, containers, processes: Vec::new(), ports: None })
    }

    async fn start(&mut self) -> Result<Stack> {
        // Those of a killed run would hold the ports and the data.
        self.tidy().await;
        let ports = self.ports.take().map_or_else(|| Ports::choose(self.port), Ok)?;
        let (nats_program, neo4j_command) =
            tokio::try_join!(find_nats(), async { Ok(neo4j::install().await) })?;

        let _spinner = progress::begin("Starting");
        let nats = self.start_nats(nats_program, &ports.nats).await?;
        let neo4j =
            self.start_neo4j(neo4j_command, &ports.neo4j).await.inspect_err(say_no_graph).ok();

        let (folder, port) = (self.folder, ports.server.number());
        let wiring = Wiring { folder, secrets: &self.secrets, port, nats, neo4j };
        // On a full disk `/health` fails, and the server answers reads all the same.
        let live = Probe::Http(format!("{}/live", wiring.url()));
        self.processes.push(Service::start(SERVER, wiring.command()?, live, folder).await?);
        self.ports = Some(ports);
        // Before clients are let in, who may fill the disk.
        disk::keep_reserve(folder);
        let (admin, connection) = wiring.announce()?;
        rotation::mark_in_use(folder, &self.secrets)?;
        Ok(Stack { folder: folder.to_owned(), admin, connection })
    }

    async fn start_nats(&mut self, program: Option<PathBuf>, port: &Port) -> Result<NatsAccess> {
        let (folder, secrets) = (self.folder, &self.secrets);
        match program {
            Some(program) => {
                self.processes.push(nats::start(&program, folder, secrets, port).await?)
            }
            None => self.containers.start_nats(secrets, port).await?,
        }
        Ok(NatsAccess::new(&port.address(), secrets))
    }

    async fn start_neo4j(
        &mut self,
        installed: Result<Command>,
        ports: &Neo4jPorts,
    ) -> Result<Neo4jAccess> {
        let (folder, secrets) = (self.folder, &self.secrets);
        match installed {
            _ if !disk::has_room(folder) => return Err(Error::DiskFull),
            Ok(command) => {
                self.processes.push(neo4j::start(command, folder, secrets, ports, "").await?)
            }
            Err(_) if docker::answers().await => {
                self.containers.start_neo4j(secrets, ports).await?
            }
            Err(error) => return Err(error),
        }
        Ok(ports.access(secrets))
    }

    /// New secrets restart everything on the same ports, which also ends every open connection.
    async fn supervise(&mut self) -> Result<Infallible> {
        loop {
            let supervising = async {
                join_all(self.processes.iter_mut().map(Service::supervise)).await;
                std::future::pending().await
            };
            self.secrets = tokio::select! {
                never = supervising => never,
                secrets = rotation::next(self.folder, &self.secrets) => secrets,
            };
            say("The secrets have changed, so the services restart.");
            self.stop().await;
            self.processes.clear();
            self.start().await?;
            say("The new secrets are in use.");
        }
    }

    /// The server goes first, so that it can finish its writes and hand back its leases.
    async fn stop(&mut self) {
        let _spinner = (!self.processes.is_empty()).then(|| progress::begin("Stopping"));
        for service in self.processes.iter_mut().rev() {
            service.stop().await;
        }
        self.tidy().await;
    }

    /// Only while none of our processes runs.
    async fn tidy(&self) {
        let stopped = self.containers.remove().await;
        stopped.and_then(|()| remnants::remove(self.folder)).unwrap_or_else(say);
    }
}

/// A `nats-server`, or `None` for the one in Docker.
async fn find_nats() -> Result<Option<PathBuf>> {
    match nats::install().await {
        Ok(program) => Ok(Some(program)),
        Err(_) if docker::answers().await => Ok(None),
        Err(error) => Err(Error::NoNats(Box::new(error))),
    }
}

fn say_no_graph(cause: &Error) {
    say(format_args!("Serving without the graph, because there is no Neo4j: {cause}"));
    if matches!(cause, Error::MissingTool(_)) {
        say("Neo4j needs Java 17 or later and Maven, or else Docker.");
    }
    say("Nothing is lost: the graph catches up from the log at the first start with Neo4j.");
}

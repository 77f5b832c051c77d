//! A local server process that can be started, stopped and started again.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::error::{IoContext, Result};
use crate::files;
use crate::log::Log;
use crate::probe::Probe;
use crate::process::Process;

/// Every service is safe to kill, so a slow one is not waited for any longer.
const STOP_PATIENCE: Duration = Duration::from_secs(20);

pub struct Service {
    name: &'static str,
    command: Command,
    probe: Probe,
    log: Log,
    pid_file: PathBuf,
    process: Option<Process>,
}

impl Service {
    /// Its output goes to `logs/NAME.log` under `folder`, and its process id to `run/NAME.pid`.
    pub fn new(name: &'static str, command: Command, probe: Probe, folder: &Path) -> Self {
        let log = Log::new(folder.join(format!("logs/{name}.log")));
        let pid_file = folder.join(format!("run/{name}.pid"));
        Self { name, command, probe, log, pid_file, process: None }
    }

    /// Returns once the service answers.
    pub async fn start(&mut self) -> Result<()> {
        self.kill();
        let mut process = self.spawn().await?;
        let ready = self.probe.wait(|| process.exit_status().map(|end| end.to_string())).await;
        ready.map_err(|reason| self.log.failure(format_args!("Starting {}", self.name), reason))?;
        self.process = Some(process);
        Ok(())
    }

    /// The process gets its locked pid file as standard input. It thereby holds the lock exactly
    /// as long as it lives, which proves whether the id in the file is still its own.
    async fn spawn(&mut self) -> Result<Process> {
        let mut pid_file = files::lock(&self.pid_file, STOP_PATIENCE).await?;
        pid_file.set_len(0).context("write", &self.pid_file)?;
        self.log.capture(&mut self.command)?;
        self.command.stdin(pid_file.try_clone().context("open", &self.pid_file)?);
        let process = Process::spawn(&mut self.command);
        self.command.stdin(Stdio::null());
        let process = process.context("run", self.command.get_program())?;
        write!(pid_file, "{}", process.id()).context("write", &self.pid_file)?;
        Ok(process)
    }

    pub async fn stop(&mut self) {
        if let Some(process) = self.process.take() {
            process.stop(STOP_PATIENCE).await;
        }
    }

    pub fn kill(&mut self) {
        self.process = None;
    }
}

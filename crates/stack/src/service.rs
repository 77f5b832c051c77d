//! A local server process that can be started, watched, stopped and started again.

use std::convert::Infallible;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::error::{IoContext, Result};
use crate::files;
use crate::log::Log;
use crate::probe::Probe;
use crate::process::Process;
use crate::progress::say;

/// Every service is safe to kill, so a slow one is not waited for any longer.
const STOP_PATIENCE: Duration = Duration::from_secs(20);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Service {
    name: &'static str,
    command: Command,
    probe: Probe,
    log: Log,
    pid_file: PathBuf,
    process: Option<Process>,
}

impl Service {
    /// Returns once the service answers. Its output goes to `logs/NAME.log` under `folder`, and
    /// its process id to `run/NAME.pid`.
    pub async fn start(
        name: &'static str,
        command: Command,
        probe: Probe,
        folder: &Path,
    ) -> Result<Self> {
        let log = Log::new(folder.join(format!("logs/{name}.log")));
        let pid_file = pid_file(folder, name);
        let mut service = Self { name, command, probe, log, pid_file, process: None };
        service.restart().await?;
        Ok(service)
    }

    pub async fn restart(&mut self) -> Result<()> {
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

    /// Restarts the service whenever it ends, pausing longer each time that it does not last.
    pub async fn supervise(&mut self) -> Infallible {
        let mut pause = Duration::ZERO;
        loop {
            if let Some(process) = &mut self.process {
                let Some(end) = process.wait(LONGEST_PAUSE).await else {
                    pause = Duration::ZERO;
                    continue;
                };
                say(format_args!("{} ended ({end}); starting it again", self.name));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            match self.restart().await {
                Ok(()) => say(format_args!("{} is back", self.name)),
                Err(error) => say(format_args!("{error}\nTrying again in {pause:?}")),
            }
        }
    }

    pub async fn stop(&mut self) {
        if let Some(process) = self.process.take() {
            process.stop(STOP_PATIENCE).await;
        }
    }

    pub fn log_path(&self) -> &Path {
        &self.log.path
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.iter_mut().for_each(|process| process.signal(signal));
    }

    pub fn kill(&mut self) {
        self.process = None;
    }
}

fn pid_file(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("run/{name}.pid"))
}

/// Kills the service `name` if an earlier run on `folder` left it alive, and waits for its end.
/// An unlocked pid file is history: its id may be anyone's by now.
pub async fn kill_leftover(folder: &Path, name: &str) -> Result<()> {
    let path = pid_file(folder, name);
    if files::try_lock(&path)?.is_none() {
        if let Some(id @ 2..) = files::read(&path)?.and_then(|text| text.parse().ok()) {
            let _ = kill(Pid::from_raw(id), Signal::SIGKILL);
        }
        files::lock(&path, STOP_PATIENCE).await?;
    }
    Ok(())
}

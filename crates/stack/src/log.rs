//! The file that takes a child process's output, and the end of it for error messages.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::process::Command;

use crate::error::{Error, IoContext, Result};
use crate::files;

const ROTATE_BYTES: u64 = 10 << 20;
const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 12;

pub struct Log {
    pub path: PathBuf,
    /// Where the latest run's output begins, so that an error never quotes an earlier run.
    start: u64,
}

impl Log {
    pub fn new(path: PathBuf) -> Self {
        Self { path, start: 0 }
    }

    /// Sends both output streams of `command` here. A large log is moved aside first.
    pub fn capture(&mut self, command: &mut Command) -> Result<()> {
        self.start = fs::metadata(&self.path).map_or(0, |file| file.len());
        if self.start > ROTATE_BYTES {
            fs::rename(&self.path, self.path.with_extension("log.1"))
                .context("move", &self.path)?;
            self.start = 0;
        }
        command.stdout(files::append(&self.path)?).stderr(files::append(&self.path)?);
        Ok(())
    }

    /// The last lines of the latest run, without terminal control codes.
    pub fn tail(&self) -> Vec<String> {
        let bytes = self.last_bytes().unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let mut lines: Vec<_> = console::strip_ansi_codes(&text)
            .lines()
            .map(|line| line.replace(char::is_control, " "))
            .filter(|line| !line.trim().is_empty())
            .collect();
        lines.split_off(lines.len().saturating_sub(TAIL_LINES))
    }

    fn last_bytes(&self) -> io::Result<Vec<u8>> {
        let mut file = File::open(&self.path)?;
        let from = file.metadata()?.len().saturating_sub(TAIL_BYTES).max(self.start);
        file.seek(SeekFrom::Start(from))?;
        let mut bytes = Vec::new();
        file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn failure(&self, task: impl Display, reason: impl Display) -> Error {
        Error::Failed {
            task: task.to_string(),
            reason: reason.to_string(),
            log: self.path.clone(),
            tail: format!("    {}", self.tail().join("\n    ")),
        }
    }
}

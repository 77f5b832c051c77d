//! Writes a backup, one line in memory at a time.

use std::io::{BufWriter, Write};

use anyhow::{Context, Result};
use mwa_protocol::Time;
use mwa_server::TokenRecord;
use serde::Serialize;

use super::{Checksum, Entry, FORMAT, Header};

const FAILURE: &str = "cannot write the backup";

pub struct Writer<W: Write> {
    output: BufWriter<W>,
    checksum: Checksum,
}

impl<W: Write> Writer<W> {
    pub fn begin(output: W) -> Result<Self> {
        let mut writer = Self { output: BufWriter::new(output), checksum: Checksum::default() };
        writer.json(&Header { mwa_backup: FORMAT, created_at: Time::now() })?;
        Ok(writer)
    }

    /// One line of an export.
    pub fn line(&mut self, line: &str) -> Result<()> {
        self.checksum.add(line.as_bytes());
        writeln!(self.output, "{line}").context(FAILURE)
    }

    pub fn token(&mut self, record: TokenRecord) -> Result<()> {
        self.json(&Entry::Token(record))
    }

    pub fn finish(mut self) -> Result<()> {
        self.json(&Entry::Sha256(self.checksum.text()))?;
        self.output.flush().context(FAILURE)
    }

    fn json(&mut self, content: &impl Serialize) -> Result<()> {
        self.line(&serde_json::to_string(content)?)
    }
}

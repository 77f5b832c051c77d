//! Checks a whole backup, and notes where in it each world is.

use std::{
    fmt::Display,
    io::{BufRead, BufReader, Read},
    ops::Range,
};

use mwa_protocol::{Code, Moment, Problem, Time, event, parse_json};
use mwa_server::TokenRecord;
use mwa_world::export::{self, Importer, LINE_BYTES};
use sha2::{Digest, Sha256};

use super::{Checksum, Entry, FORMAT, Header};

pub struct Contents {
    pub created_at: Time,
    pub worlds: Vec<Section>,
    pub tokens: Vec<TokenRecord>,
}

/// One world's export.
pub struct Section {
    pub moment: Moment,
    pub bytes: Range<u64>,
    last_line_digest: [u8; 32],
}

impl Section {
    /// The checksum in an export's last line covers its whole history.
    pub fn ends_with(&self, line: &str) -> bool {
        digest(line.as_bytes()) == self.last_line_digest
    }
}

fn digest(line: &[u8]) -> [u8; 32] {
    Sha256::digest(line.trim_ascii_end()).into()
}

pub fn check(source: impl Read) -> Result<Contents, Problem> {
    let (line, checksum) = Default::default();
    let mut reader = Reader { source: BufReader::new(source), line, number: 0, end: 0, checksum };
    let foreign =
        || refusal("this is not a file of `mwa backup` in UTF-8; is it compressed, or an export?");
    reader.advance()?;
    let Header { mwa_backup, created_at } = parse_json(&reader.line).map_err(|_| foreign())?;
    if mwa_backup != FORMAT {
        return Err(refusal(format_args!(
            "the backup has format {mwa_backup} and this mwa reads format {FORMAT}; upgrade mwa"
        )));
    }
    let mut contents = Contents { created_at, worlds: Vec::new(), tokens: Vec::new() };
    loop {
        let expected = reader.checksum.text();
        reader.advance()?;
        match parse_json(&reader.line) {
            Ok(Entry::Token(record)) => contents.tokens.push(record),
            Ok(Entry::Sha256(found)) if found == expected => break,
            Ok(Entry::Sha256(_)) => return Err(damage("its checksum does not match")),
            Err(_) => contents.worlds.push(reader.export()?),
        }
    }
    while reader.read_line()? {
        if !reader.line.trim_ascii().is_empty() {
            return Err(damage(format_args!("line {} follows its end", reader.number)));
        }
    }
    Ok(contents)
}

struct Reader<R> {
    source: BufReader<R>,
    line: Vec<u8>,
    number: u64,
    /// The offset after `line`.
    end: u64,
    checksum: Checksum,
}

impl<R: Read> Reader<R> {
    fn read_line(&mut self) -> Result<bool, Problem> {
        self.line.clear();
        let read =
            self.source.by_ref().take(LINE_BYTES as u64 + 1).read_until(b'\n', &mut self.line);
        let bytes =
            read.map_err(|error| refusal(format_args!("cannot read the backup: {error}")))?;
        (self.number, self.end) = (self.number + 1, self.end + bytes as u64);
        Ok(bytes > 0)
    }

    fn advance(&mut self) -> Result<(), Problem> {
        if !self.read_line()? {
            return Err(damage(format_args!("it is cut off before line {}", self.number)));
        }
        self.checksum.add(mwa_protocol::without_bom(&self.line));
        Ok(())
    }

    /// Reads the export that begins with the current line.
    fn export(&mut self) -> Result<Section, Problem> {
        let (start, mut importer) = (self.end - self.line.len() as u64, Importer::default());
        loop {
            let number = self.number;
            // The importer would advise on exports, and count lines from the world's first.
            let wrong =
                || damage(format_args!("line {number} is cut off, changed or out of place"));
            let event = importer.read(&self.line).map_err(|problem| {
                let is_newer = parse_json::<export::Header>(&self.line)
                    .is_ok_and(|header| header.mwa_export > event::FORMAT);
                if is_newer { problem } else { wrong() }
            })?;
            let header = importer.header().ok_or_else(wrong)?;
            if event.is_some_and(|event| event.revision == header.revision) {
                return Ok(Section {
                    moment: Moment { world: header.world.clone(), revision: header.revision },
                    bytes: start..self.end,
                    last_line_digest: digest(&self.line),
                });
            }
            self.advance()?;
        }
    }
}

fn damage(cause: impl Display) -> Problem {
    refusal(format_args!("the backup is damaged: {cause}. Use another copy"))
}

fn refusal(cause: impl Display) -> Problem {
    Problem::new(Code::InvalidExport, cause.to_string())
}

//! `mwa.toml`, which ties a folder to its world and its map.

use std::path::{Path, PathBuf};

use mwa_protocol::WorldName;
use serde::{Deserialize, Serialize};

use crate::Error;

/// The keys of `mwa.toml` that every client reads. Its tables belong to other parts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Project {
    pub world: Option<WorldName>,
    /// In the file, relative to the file. [`Project::find`] gives the whole path.
    pub map: Option<PathBuf>,
}

impl Project {
    pub const FILE: &str = "mwa.toml";

    /// The nearest `mwa.toml`, in the current folder or above.
    pub fn path() -> Option<PathBuf> {
        let here = std::env::current_dir().ok()?;
        here.ancestors().map(|folder| folder.join(Self::FILE)).find(|path| path.is_file())
    }

    /// The settings of the nearest `mwa.toml`; empty if there is none.
    pub fn find() -> Result<Self, Error> {
        Self::path().map_or_else(|| Ok(Self::default()), |path| Self::read(&path))
    }

    fn read(path: &Path) -> Result<Self, Error> {
        let wrong = |cause: String| Error::Setup(format!("cannot use {}: {cause}", path.display()));
        let text = std::fs::read_to_string(path).map_err(|error| wrong(error.to_string()))?;
        let Self { world, map } =
            toml::from_str(&text).map_err(|error| wrong(error.to_string()))?;
        Ok(Self { world, map: map.map(|map| path.with_file_name("").join(map)) })
    }

    /// The world that `MWA_WORLD` names, or else the nearest `mwa.toml`.
    pub fn chosen_world() -> Result<Option<WorldName>, Error> {
        match crate::discovery::variable("MWA_WORLD") {
            Some(name) => match WorldName::new(&name) {
                Ok(name) => Ok(Some(name)),
                Err(problem) => Err(Error::Setup(format!("MWA_WORLD: {problem}"))),
            },
            None => Ok(Self::find()?.world),
        }
    }
}

//! Gives a file one name, however its path was spelt: the path from the repository's root.

use std::{
    env, io,
    path::{Component, Path, PathBuf},
};

use mwa_client::Project;
use mwa_map::HarnessMap;
use mwa_protocol::{Code, NodeName, Problem};

const FAMILY: &str = "file";
const KEY: &str = "path";

pub struct Repository {
    root: PathBuf,
    /// The working folder. None if the files are on the client's machine, where no link is followed.
    folder: Option<PathBuf>,
}

impl Repository {
    /// The Git checkout around the nearest `mwa.toml`, or else around the working folder. Without a
    /// checkout, that folder itself.
    pub fn here() -> io::Result<Self> {
        let folder = env::current_dir()?;
        let project = Project::path();
        let start = project.as_deref().and_then(Path::parent).unwrap_or(&folder);
        let root = start.ancestors().find(|above| above.join(".git").exists()).unwrap_or(start);
        Ok(Self { root: root.to_owned(), folder: Some(folder.clone()) })
    }

    /// Without a `root`, every absolute path lies outside.
    pub(crate) fn elsewhere(root: Option<PathBuf>) -> Self {
        Self { root: root.unwrap_or_default(), folder: None }
    }

    /// The node of a file, or none if it lies outside the repository.
    pub fn file(&self, path: &Path) -> Result<Option<NodeName>, Problem> {
        self.key(path).map(|key| NodeName::member(FAMILY, &key)).transpose()
    }

    /// Normalises the key of `file[path]`, and of each family by `path` that it affects.
    pub(crate) fn normalise(&self, map: &HarnessMap, node: NodeName) -> Result<NodeName, Problem> {
        let (family, Some(path)) = node.split() else { return Ok(node) };
        let (files, declared) = (NodeName::member(FAMILY, KEY)?, NodeName::member(family, KEY)?);
        let mut families =
            map.ids().filter(|&id| map.declaration(id).name == files).flat_map(|id| {
                map.downstream(id).into_iter().chain([id]).map(|id| &map.declaration(id).name)
            });
        if !families.any(|name| *name == declared) {
            return Ok(node);
        }
        let key = self.key(Path::new(path)).ok_or_else(|| {
            let detail = format!(
                "{path:?} is not a file in the repository; give a path from its root, such as \
                 {family}[src/main.rs]"
            );
            Problem::new(Code::InvalidName, detail)
        })?;
        NodeName::member(family, &key)
    }

    fn key(&self, path: &Path) -> Option<String> {
        let mut whole = PathBuf::new();
        for part in self.start(path).join(path).components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => whole.pop().then_some(())?,
                _ => whole.push(part),
            }
            // A link that leads out of the repository keeps the name that it has inside.
            if self.folder.is_some()
                && let Ok(real) = whole.canonicalize()
                && (real.starts_with(&self.root) || !whole.starts_with(&self.root))
            {
                whole = real;
            }
        }
        let key = whole.strip_prefix(&self.root).ok()?;
        (key.is_relative() && key != Path::new("")).then(|| key.to_string_lossy().into_owned())
    }

    /// A relative path starts at the root, unless it plainly means the working folder.
    fn start(&self, path: &Path) -> &Path {
        let is_meant = |folder: &&Path| {
            path.starts_with(".")
                || path.starts_with("..")
                || folder.join(path).exists() && !self.root.join(path).exists()
        };
        self.folder.as_deref().filter(is_meant).unwrap_or(&self.root)
    }
}

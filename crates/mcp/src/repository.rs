//! Gives a file one name, however its path was spelt: the path from the root of its
//! checkout, which may be any worktree of the repository.

use std::{
    env, fs, io,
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
    /// The Git folder that all worktrees share.
    git: Option<PathBuf>,
}

impl Repository {
    /// The Git checkout around the nearest `mwa.toml`, or else around the working folder. Without a
    /// checkout, that folder itself.
    pub fn here() -> io::Result<Self> {
        let folder = env::current_dir()?;
        let project = Project::path();
        let start = project.as_deref().and_then(Path::parent).unwrap_or(&folder);
        let root = start.ancestors().find(|above| above.join(".git").exists()).unwrap_or(start);
        Ok(Self { root: root.to_owned(), folder: Some(folder.clone()), git: shared_git(root) })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where a node's file is, in the checkout of the working folder.
    pub(crate) fn path_of(&self, node: &NodeName) -> Option<PathBuf> {
        Some(self.checkout_around(self.folder.as_ref()?).join(inner_path(node)?))
    }

    fn checkout_around<'a>(&'a self, path: &'a Path) -> &'a Path {
        let is_checkout = |above: &&Path| self.git.is_some() && shared_git(above) == self.git;
        path.ancestors().find(is_checkout).unwrap_or(&self.root)
    }

    /// Without a `root`, every absolute path lies outside.
    pub(crate) fn elsewhere(root: Option<PathBuf>) -> Self {
        Self { root: root.unwrap_or_default(), folder: None, git: None }
    }

    /// The node of a file, or none if it lies outside the repository.
    pub fn file(&self, path: &Path) -> Result<Option<NodeName>, Problem> {
        self.key(path).map(|key| NodeName::member(FAMILY, &key)).transpose()
    }

    /// Normalises the key of `file[path]`, and of each family by `path` that it affects.
    pub(crate) fn normalise(&self, map: &HarnessMap, node: NodeName) -> Result<NodeName, Problem> {
        let (family, Some(path)) = node.split() else { return Ok(node) };
        let declared = NodeName::member(family, KEY)?;
        if !by_path(map).contains(&&declared) {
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
        let (mut whole, path) = (PathBuf::new(), &with_slashes(&path.to_string_lossy()));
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
        let key = whole.strip_prefix(self.checkout_around(&whole)).ok()?;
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

/// `file[path]`, and the families by `path` that it affects.
pub(crate) fn by_path(map: &HarnessMap) -> Vec<&NodeName> {
    let files = map.ids().filter(|&id| map.declaration(id).name.split() == (FAMILY, Some(KEY)));
    let below = files.flat_map(|id| map.downstream(id).into_iter().chain([id]));
    below.map(|id| &map.declaration(id).name).filter(|name| name.split().1 == Some(KEY)).collect()
}

/// Lower for the nodes that an agent needs to hear of first.
pub(crate) fn priority(node: &NodeName) -> usize {
    const FIRST: [&str; 3] = ["decision", "conventions", "task"];
    FIRST.iter().position(|name| node.split().0 == *name).unwrap_or(FIRST.len())
}

pub(crate) fn is_file(node: &NodeName) -> bool {
    matches!(node.split(), (FAMILY, Some(_)))
}

/// Whether they are one node, or a folder and something in it. A claim from the command line or an
/// SDK has its path as it was typed.
pub(crate) fn overlap(one: &NodeName, other: &NodeName) -> bool {
    let paths = inner_path(one).zip(inner_path(other));
    one == other
        || paths.is_some_and(|(one, other)| one.starts_with(&other) || other.starts_with(one))
}

/// The path of a file's node, unless it could lead out of the checkout.
fn inner_path(node: &NodeName) -> Option<PathBuf> {
    let path = with_slashes(node.split().1.filter(|_| is_file(node))?);
    let parts = path.components().filter(|part| *part != Component::CurDir);
    let inner: Option<PathBuf> =
        parts.map(|part| matches!(part, Component::Normal(_)).then_some(part)).collect();
    inner.filter(|inner| inner != Path::new(""))
}

fn with_slashes(path: &str) -> PathBuf {
    path.replace('\\', "/").into()
}

/// For the root of a checkout, the Git folder of its main worktree.
fn shared_git(checkout: &Path) -> Option<PathBuf> {
    let mut git = checkout.join(".git");
    if let Ok(link) = fs::read_to_string(&git) {
        git = checkout.join(link.strip_prefix("gitdir:")?.trim());
    }
    if let Ok(shared) = fs::read_to_string(git.join("commondir")) {
        git.push(shared.trim());
    }
    git.canonicalize().ok()
}

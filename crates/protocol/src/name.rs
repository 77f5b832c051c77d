//! Names of worlds, agents and nodes, checked when they are made.

use std::{borrow::Borrow, fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use smol_str::SmolStr;
use unicode_normalization::{UnicodeNormalization, is_nfc};
use utoipa::ToSchema;

use crate::{BUILT_IN_FAMILIES, Code, Problem, limits};

/// The name of a world.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ToSchema)]
#[schema(value_type = String, pattern = "^[A-Za-z0-9_-]{1,64}$")]
pub struct WorldName(SmolStr);

/// The name of an agent. `user` is the person in charge.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ToSchema)]
#[schema(value_type = String, pattern = "^[A-Za-z0-9_-]{1,64}$")]
pub struct AgentName(SmolStr);

/// The name of a node: any text. `review[src/a.rs]` is a member of the family `review`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ToSchema)]
#[schema(value_type = String)]
pub struct NodeName(SmolStr);

/// World and agent names become tokens of NATS subjects, hence the narrow alphabet.
fn subject_token(kind: &str, text: &str) -> Result<SmolStr, Problem> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let cause = match text.chars().find(|&c| !allowed(c)) {
        _ if text.is_empty() => "is empty".to_owned(),
        _ if text.len() > limits::NAME_BYTES => "is too long".to_owned(),
        Some(bad) => format!("{text:?} contains {bad:?}"),
        None => return Ok(text.into()),
    };
    let detail = format!("the {kind} name {cause}; use 1 to 64 letters, digits, `_` or `-`");
    Err(Problem::new(Code::InvalidName, detail))
}

impl WorldName {
    pub fn new(text: &str) -> Result<Self, Problem> {
        subject_token("world", text).map(Self)
    }
}

impl AgentName {
    pub const USER: Self = Self(SmolStr::new_inline("user"));

    pub fn new(text: &str) -> Result<Self, Problem> {
        subject_token("agent", text).map(Self)
    }

    pub fn is_user(&self) -> bool {
        *self == Self::USER
    }

    /// Refuses `user` in another letter case. Logs may hold such a name, so it still parses.
    pub fn check_is_no_lookalike(&self) -> Result<(), Problem> {
        if self.is_user() || !self.0.eq_ignore_ascii_case(Self::USER.as_str()) {
            return Ok(());
        }
        let detail = format!(
            "the agent name `{self}` could be taken for `user`, the person in charge; choose another"
        );
        Err(Problem::new(Code::InvalidName, detail))
    }
}

impl NodeName {
    /// Composes accents (NFC), so that a name is the same however it was typed.
    pub fn new(text: &str) -> Result<Self, Problem> {
        let is_composed = text.is_ascii() || is_nfc(text);
        let name: SmolStr = if is_composed { text.into() } else { text.nfc().collect() };
        if name.is_empty() || name.len() > limits::NODE_NAME_BYTES {
            let (size, limit) = (name.len(), limits::NODE_NAME_BYTES);
            let detail = format!("the node name has {size} bytes; use 1 to {limit}");
            return Err(Problem::new(Code::InvalidName, detail));
        }
        Ok(Self(name))
    }

    /// The member `key` of the family `base`.
    pub fn member(base: &str, key: &str) -> Result<Self, Problem> {
        Self::new(&[base, "[", key, "]"].concat())
    }

    /// The family and key of a member, or the whole name and no key.
    pub fn split(&self) -> (&str, Option<&str>) {
        let name = self.as_str();
        match name.bytes().position(|byte| byte == b'[').filter(|_| name.ends_with(']')) {
            Some(0) => self.split_built_in().unwrap_or((name, None)),
            Some(at) => (&name[..at], Some(&name[at + 1..name.len() - 1])),
            None => (name, None),
        }
    }

    fn split_built_in(&self) -> Option<(&str, Option<&str>)> {
        let base = BUILT_IN_FAMILIES.into_iter().find(|base| self.0.starts_with(base))?;
        Some((base, Some(self.0[base.len()..].strip_prefix('[')?.strip_suffix(']')?)))
    }

    /// Whether it is one of the families of texts, statements and searches, or a member of one.
    pub fn is_built_in(&self) -> bool {
        self.0.starts_with('[') && BUILT_IN_FAMILIES.contains(&self.split().0)
    }

    /// Whether this logged input stands for a producer's version. No node has an empty key.
    pub fn is_version(&self) -> bool {
        self.split().1 == Some("")
    }

    /// As it is shown among the inputs that have changed.
    pub fn as_cause(&self) -> Self {
        if self.is_version() { Self(SmolStr::new_static("version")) } else { self.clone() }
    }

    /// Whether `node` is this node, or a member of the family that has this bare name.
    pub fn covers(&self, node: &Self) -> bool {
        self == node || self.as_str() == node.split().0
    }
}

macro_rules! text_traits {
    ($($name:ident),*) => {$(
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = Problem;

            fn from_str(text: &str) -> Result<Self, Problem> {
                Self::new(text)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::new(&SmolStr::deserialize(deserializer)?).map_err(D::Error::custom)
            }
        }
    )*};
}

text_traits!(WorldName, AgentName, NodeName);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subject_wildcards_are_refused_by_name() {
        for bad in ['.', '*', '>', ' '] {
            let problem = AgentName::new(&format!("a{bad}b")).unwrap_err();
            assert!(problem.detail.contains(&format!("{bad:?}")), "{problem}");
        }
    }

    #[test]
    fn a_key_may_hold_brackets() {
        let node = NodeName::new("file[pages/[id].tsx]").unwrap();
        assert_eq!(node.split(), ("file", Some("pages/[id].tsx")));
        assert_eq!(NodeName::new("[a]").unwrap().split(), ("[a]", None));
        assert_eq!(NodeName::new("[text][a[1]]").unwrap().split(), ("[text]", Some("a[1]")));
        assert_eq!(NodeName::new("[text]").unwrap().split(), ("[text]", None));
    }

    #[test]
    fn accents_are_composed() {
        assert_eq!(NodeName::new("e\u{301}"), NodeName::new("\u{e9}"));
    }
}

//! The properties of graph nodes and relationships, and their form on the wire.

use std::fmt;

use mwa_protocol::{AgentName, Confidence, NodeName, Revision, Time, Value, event::Input};
use neo4rs::{BoltMap, BoltNull, BoltType};
use serde::{Deserialize, Serialize};
use smol_str::{SmolStr, format_smolstr};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Property {
    /// Absent. Storing it removes the property.
    Null,
    Flag(bool),
    Integer(i64),
    Float(f64),
    Text(SmolStr),
    Time(Time),
}

impl Property {
    /// A unit variant of the protocol, spelt as in JSON.
    pub(crate) fn variant(variant: impl Serialize) -> Self {
        serde_json::to_value(variant).ok().as_ref().and_then(|json| json.as_str()).into()
    }

    /// Neo4j has no nested properties, so those are kept as JSON text.
    pub(crate) fn json(data: &impl Serialize) -> Self {
        serde_json::to_string(data).ok().into()
    }

    /// A producer's version is logged as an input, and is no node.
    pub(crate) fn inputs(inputs: &[Input]) -> Self {
        let nodes: Vec<_> = inputs.iter().filter(|input| !input.node.is_version()).collect();
        if nodes.is_empty() { Self::Null } else { Self::json(&nodes) }
    }
}

impl fmt::Display for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("nothing"),
            Self::Flag(flag) => flag.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Text(text) => write!(f, "{:?}", shorten(text, 120)),
            Self::Time(time) => time.fmt(f),
        }
    }
}

/// At most `bytes` of the text, with an ellipsis where it was cut.
pub(crate) fn shorten(text: &str, bytes: usize) -> String {
    match text.split_at(text.floor_char_boundary(bytes)) {
        (whole, "") => whole.to_owned(),
        (start, _) => format!("{start}…"),
    }
}

/// The start of a value, for a caption.
pub(crate) fn preview(value: &Value) -> String {
    let text = value.as_str().map_or_else(|| shorten(&value.to_string(), 60), |it| shorten(it, 60));
    text.replace(char::is_control, " ")
}

macro_rules! conversions {
    ($($from:ty: $value:ident => $property:expr;)*) => {$(
        impl From<$from> for Property {
            fn from($value: $from) -> Self {
                $property
            }
        }
    )*};
}

conversions! {
    bool: flag => Self::Flag(flag);
    &str: text => Self::Text(text.into());
    String: text => Self::Text(text.into());
    &NodeName: name => name.as_str().into();
    &AgentName: name => name.as_str().into();
    &Value: value => value.to_string().into();
    usize: number => Self::Integer(number as i64);
    Revision: revision => Self::Integer(revision.0.cast_signed());
    Confidence: confidence => Self::Float(confidence.get());
    Time: time => Self::Time(time);
}

impl<T: Into<Self>> From<Option<T>> for Property {
    fn from(optional: Option<T>) -> Self {
        optional.map_or(Self::Null, Into::into)
    }
}

impl From<&Property> for BoltType {
    fn from(property: &Property) -> Self {
        match property {
            Property::Null => Self::Null(BoltNull),
            Property::Flag(flag) => (*flag).into(),
            Property::Integer(number) => (*number).into(),
            Property::Float(number) => (*number).into(),
            Property::Text(text) => text.as_str().into(),
            Property::Time(time) => time.to_datetime().into(),
        }
    }
}

impl From<BoltType> for Property {
    fn from(bolt: BoltType) -> Self {
        match bolt {
            BoltType::Null(_) => Self::Null,
            BoltType::Boolean(flag) => Self::Flag(flag.value),
            BoltType::Integer(number) => Self::Integer(number.value),
            BoltType::Float(number) => Self::Float(number.value),
            BoltType::String(text) => text.value.into(),
            other => match chrono::DateTime::<chrono::FixedOffset>::try_from(other.clone()) {
                Ok(time) => Self::Time(time.to_utc().into()),
                // Only a hand edit stores any other type. An audit shows it like this.
                Err(_) => Self::Text(format_smolstr!("{other:?}")),
            },
        }
    }
}

/// A list and not a map, since there are few.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Properties(Vec<(SmolStr, Property)>);

impl Properties {
    pub(crate) fn get(&self, key: &str) -> &Property {
        self.iter().find(|(it, _)| *it == key).map_or(&Property::Null, |(_, property)| property)
    }

    pub(crate) fn set(&mut self, key: &str, property: impl Into<Property>) -> &mut Self {
        match self.0.iter_mut().find(|(it, _)| it == key) {
            Some((_, slot)) => *slot = property.into(),
            None => self.0.push((key.into(), property.into())),
        }
        self
    }

    /// Lets its window reach no further than `time`, and says whether that changed it.
    pub(crate) fn redate(&mut self, time: Time) -> bool {
        let mut changed = false;
        for key in ["valid_from", "valid_to"] {
            if self.time(key) > Some(time) {
                self.set(key, time);
                changed = true;
            }
        }
        changed
    }

    pub(crate) fn extend(&mut self, changes: &Self) {
        changes.iter().for_each(|(key, property)| _ = self.set(key, property.clone()));
    }

    pub(crate) fn with(mut self, key: &str, property: impl Into<Property>) -> Self {
        self.set(key, property);
        self
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Property)> + Clone {
        self.0.iter().map(|(key, property)| (key.as_str(), property))
    }

    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        match self.get(key) {
            Property::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn time(&self, key: &str) -> Option<Time> {
        match self.get(key) {
            Property::Time(time) => Some(*time),
            _ => None,
        }
    }

    pub(crate) fn revision(&self, key: &str) -> Option<Revision> {
        match self.get(key) {
            Property::Integer(number) => Some(Revision(number.cast_unsigned())),
            _ => None,
        }
    }
}

impl From<&Properties> for BoltType {
    fn from(properties: &Properties) -> Self {
        record(properties.iter().map(|(key, property)| (key, property.into())))
    }
}

impl From<Properties> for BoltType {
    fn from(properties: Properties) -> Self {
        (&properties).into()
    }
}

/// Anything but a map has no properties.
impl From<BoltType> for Properties {
    fn from(bolt: BoltType) -> Self {
        let BoltType::Map(map) = bolt else { return Self::default() };
        Self(map.value.into_iter().map(|(key, bolt)| (key.value.into(), bolt.into())).collect())
    }
}

pub(crate) fn record<'a>(fields: impl IntoIterator<Item = (&'a str, BoltType)>) -> BoltType {
    BoltType::Map(fields.into_iter().map(|(key, bolt)| (key.into(), bolt)).collect::<BoltMap>())
}

//! Values, and the digests by which they are compared.

mod text;

use std::{
    fmt,
    ops::{BitXorAssign, Deref},
    sync::{Arc, LazyLock, OnceLock},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::{
    Value as Json,
    value::{RawValue, to_raw_value},
};
use smallvec::SmallVec;
use utoipa::{PartialSchema, ToSchema, openapi};
use xxhash_rust::xxh3::xxh3_128;

pub use self::text::each_item;
use crate::{LargeValue, large};

/// Text that is nested deeper than this might not be read back.
const READABLE_DEPTH: usize = 100;

/// Any JSON, cheap to clone. Key order and `1` against `1.0` make no difference to equality.
///
/// It is kept as text, since a tree can take a hundred times the memory and most values are only
/// compared and passed on. The first look inside, by [`json`](Self::json) or by dereferencing,
/// builds the tree and keeps it.
///
/// A reference to a [large value](LargeValue) has the digest and the size of that value, and so
/// equals it. Only deserializing makes a reference of JSON that has the shape of one.
#[derive(Clone)]
pub struct Value(Arc<Measured>);

struct Measured {
    text: Box<RawValue>,
    tree: OnceLock<Box<Json>>,
    digest: Digest,
    depth: usize,
    large: Option<Box<LargeValue>>,
}

/// The identity of a value. Logs hold digests, so how they are computed must never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(u128);

impl Digest {
    /// Stands for an unset node, and for a family without members.
    pub const UNSET: Self = Self(0);
    /// Stands for something that held a secret which has been erased.
    pub const ERASED: Self = Self(1);

    pub fn of(bytes: &[u8]) -> Self {
        Self(xxh3_128(bytes))
    }

    /// The digest that `json` has as a value.
    pub fn of_json(json: &Json) -> Self {
        let mut form = Vec::with_capacity(1024);
        canonical(json, &mut form);
        Self::of(&form)
    }

    /// One of `count` numbers, each as likely as the others.
    pub fn bucket(self, count: u64) -> u64 {
        self.0 as u64 % count
    }

    /// Adds a member's value to the digest of its family, or takes it out again. The order in
    /// which members come and go makes no difference.
    pub fn toggle_member(self, member: &str, value: Self) -> Self {
        if value == Self::UNSET {
            return self;
        }
        let mut both = SmallVec::<[u8; 128]>::from_slice(member.as_bytes());
        both.extend_from_slice(&value.0.to_be_bytes());
        Self(self.0 ^ xxh3_128(&both))
    }
}

/// Toggles all the members that were toggled to make `members`.
impl BitXorAssign for Digest {
    fn bitxor_assign(&mut self, members: Self) {
        self.0 ^= members.0;
    }
}

impl Value {
    fn measured(text: Box<RawValue>, digest: Digest, depth: usize) -> Self {
        Self(Arc::new(Measured { text, tree: OnceLock::new(), digest, depth, large: None }))
    }

    /// This value has the shape of the reference to `large`.
    pub(crate) fn into_reference(self, large: LargeValue) -> Self {
        let text = [self.text().strip_suffix('}').unwrap_or_default(), large::END].concat();
        let text = RawValue::from_string(text).expect("white space leaves it JSON");
        let (tree, digest, depth) = (OnceLock::new(), large.digest, self.depth());
        Self(Arc::new(Measured { text, tree, digest, depth, large: Some(large.into()) }))
    }

    /// What it refers to, if it is a reference.
    pub fn as_large(&self) -> Option<LargeValue> {
        self.0.large.as_deref().copied()
    }

    /// As compact JSON.
    pub fn text(&self) -> &str {
        self.0.text.get()
    }

    pub fn digest(&self) -> Digest {
        self.0.digest
    }

    /// Its size as compact JSON.
    pub fn bytes(&self) -> usize {
        self.as_large().map_or(self.text().len(), |large| large.bytes)
    }

    /// How many lists and objects lie inside one another.
    pub fn depth(&self) -> usize {
        self.0.depth
    }

    pub fn json(&self) -> &Json {
        self.0.tree.get_or_init(|| Box::new(self.to_json()))
    }

    /// The items of a list. Anything else has none.
    pub fn items(&self) -> Vec<Item> {
        let Json::Array(items) = self.to_json() else { return Vec::new() };
        let mut form = Vec::new();
        let identified = |item| {
            form.clear();
            canonical(&item, &mut form);
            Item(item, Digest::of(&form))
        };
        items.into_iter().map(identified).collect()
    }

    /// The tree, without keeping it.
    pub fn to_json(&self) -> Json {
        match self.0.tree.get() {
            Some(tree) => Json::clone(tree),
            None => serde_json::from_str(self.0.text.get()).expect("a value's text is JSON"),
        }
    }
}

/// One item of a list, with its identity.
#[derive(Clone)]
pub struct Item(Json, Digest);

impl Item {
    pub fn digest(&self) -> Digest {
        self.1
    }
}

impl FromIterator<Item> for Value {
    fn from_iter<I: IntoIterator<Item = Item>>(items: I) -> Self {
        Json::from_iter(items.into_iter().map(|item| item.0)).into()
    }
}

fn header(tag: u8, length: usize, out: &mut Vec<u8>) {
    out.push(tag);
    out.extend((length as u64).to_be_bytes());
}

fn string(text: &str, out: &mut Vec<u8>) {
    header(b's', text.len(), out);
    out.extend(text.as_bytes());
}

/// Appends a form that is the same for equal values, and returns the depth.
fn canonical(json: &Json, out: &mut Vec<u8>) -> usize {
    match json {
        Json::Null => out.push(b'n'),
        Json::Bool(truth) => out.push(if *truth { b't' } else { b'f' }),
        Json::String(text) => string(text, out),
        Json::Number(number) => {
            let float = number.as_f64().unwrap_or_default();
            let whole = (float.fract() == 0.0 && float.abs() < 1e20).then_some(float as i128);
            let (tag, bits) = match number.as_i128().or(whole) {
                Some(integer) => (b'i', integer),
                None => (b'd', float.to_bits().into()),
            };
            out.push(tag);
            out.extend(bits.to_be_bytes());
        }
        Json::Array(items) => {
            header(b'l', items.len(), out);
            return 1 + items.iter().map(|item| canonical(item, out)).max().unwrap_or(0);
        }
        Json::Object(fields) => {
            header(b'o', fields.len(), out);
            let mut sorted: Vec<_> = fields.iter().collect();
            sorted.sort_unstable_by_key(|(key, _)| *key);
            let depths = sorted.into_iter().map(|(key, item)| {
                string(key, out);
                canonical(item, out)
            });
            return 1 + depths.max().unwrap_or(0);
        }
    }
    0
}

/// Without an early exit, the processor looks at many bytes at once.
fn needs_no_escapes(text: &str) -> bool {
    text.bytes().fold(true, |plain, byte| plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\'))
}

impl From<Json> for Value {
    fn from(json: Json) -> Self {
        let text = match json.as_str().filter(|text| needs_no_escapes(text)) {
            Some(plain) => RawValue::from_string(["\"", plain, "\""].concat()),
            None => to_raw_value(&json),
        };
        let text = text.expect("JSON can be written");
        let mut form = Vec::with_capacity(text.get().len() + 32);
        let depth = canonical(&json, &mut form);
        let tree = if depth > READABLE_DEPTH { Box::new(json).into() } else { OnceLock::new() };
        Self(Arc::new(Measured { text, tree, digest: Digest::of(&form), depth, large: None }))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Json::from(text).into()
    }
}

impl Default for Value {
    fn default() -> Self {
        static NULL: LazyLock<Value> = LazyLock::new(|| Json::Null.into());
        NULL.clone()
    }
}

impl Deref for Value {
    type Target = Json;

    fn deref(&self) -> &Json {
        self.json()
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Eq for Value {}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            fmt::Display::fmt(&self.to_json(), f)
        } else {
            f.write_str(self.0.text.get())
        }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.text.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Json::deserialize(deserializer)?;
        Ok(match LargeValue::named_by(&json) {
            Some(large) => Self::from(json).into_reference(large),
            None => Self::from(json),
        })
    }
}

/// A value with its digest and depth, so that another server need not parse it.
pub(crate) mod measured {
    use super::*;

    pub fn serialize<S: Serializer>(value: &Value, serializer: S) -> Result<S::Ok, S::Error> {
        (value, value.digest(), value.depth()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
        let (text, digest, depth) = Deserialize::deserialize(deserializer)?;
        Ok(Value::measured(text, digest, depth))
    }
}

impl PartialSchema for Value {
    fn schema() -> openapi::RefOr<openapi::Schema> {
        let any = openapi::ObjectBuilder::new().schema_type(openapi::schema::SchemaType::AnyValue);
        any.description(Some("Any JSON")).into()
    }
}

impl ToSchema for Value {}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_str(self),
            false => self.0.to_le_bytes().serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Deserialize::deserialize(deserializer).map(u128::from_le_bytes).map(Self);
        }
        let hex = String::deserialize(deserializer)?;
        u128::from_str_radix(&hex, 16).map(Self).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Value {
        serde_json::from_str(text).unwrap()
    }

    #[test]
    fn spelling_makes_no_difference() {
        assert_eq!(value(r#"{"a":1,"b":[2.0,-0.0]}"#), value(r#"{"b":[2,0],"a":1e0}"#));
    }

    #[test]
    fn a_string_has_the_text_that_the_library_writes() {
        for letter in ('\0'..'\u{100}').chain(['\u{2028}', '😀']) {
            let text = format!("a{letter}b");
            assert_eq!(Value::from(text.as_str()).text(), Json::from(text).to_string());
        }
    }

    #[test]
    fn lookalikes_differ() {
        let texts =
            ["1", "true", "\"1\"", "[1]", "1.5", "null", "9007199254740992", "9007199254740993"];
        let digests: std::collections::BTreeSet<_> = texts.map(|text| value(text).digest()).into();
        assert_eq!(digests.len(), texts.len());
    }
}

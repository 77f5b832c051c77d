//! Reads JSON that a client sent, and writes MWA's own.

use serde::{Serialize, de::DeserializeOwned};

use crate::{Code, Problem, limits};

/// The parser takes an object with this key for a wrapper, and gives what its text says instead.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// Compact JSON of one of MWA's own types, in a buffer that an ordinary message does not outgrow.
pub fn to_json(plain: &impl Serialize) -> Vec<u8> {
    let mut json = Vec::with_capacity(1024);
    serde_json::to_writer(&mut json, plain).expect("it is plain data");
    json
}

/// Parses a request, naming the field and place of any mistake.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    parse_json_within(bytes, limits::REQUEST_BYTES)
}

/// [`parse_json`], with another limit than a request's.
pub fn parse_json_within<T: DeserializeOwned>(bytes: &[u8], most: usize) -> Result<T, Problem> {
    let survey = Survey::within(bytes, most)?;
    let bytes = without_bom(bytes);
    let parsed = serde_json::from_slice(bytes).map_err(|error| explain::<T>(bytes, &error))?;
    survey.check_integers().map(|()| parsed)
}

/// For text that another parser will read: refuses what is too large, or would lose digits.
pub fn check_json(bytes: &[u8]) -> Result<(), Problem> {
    Survey::within(bytes, limits::REQUEST_BYTES)?.check_integers()
}

/// Also refuses what [`parse_json`] would for its content, at any size.
pub(crate) fn count_tokens(bytes: &[u8]) -> Result<usize, Problem> {
    let survey = Survey::of(bytes)?;
    survey.check_integers().map(|()| survey.tokens)
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

pub(crate) fn too_deep() -> Problem {
    let detail = format!("the JSON is nested too deep; the limit is {}", limits::VALUE_DEPTH);
    Problem::new(Code::TooLarge, detail)
}

/// Tracking the path costs time, so it is done in a second pass, for bad requests only.
pub(crate) fn explain<T: DeserializeOwned>(bytes: &[u8], error: &serde_json::Error) -> Problem {
    let message = error.to_string();
    if message.starts_with("recursion limit") {
        return too_deep();
    }
    if !error.is_data() {
        let hint = match message.contains("hex escape") {
            true => "; half of a surrogate pair is not text, so cut strings between characters",
            false => "",
        };
        return Problem::new(Code::InvalidJson, format!("this is not valid JSON: {error}{hint}"));
    }
    let mut source = serde_json::Deserializer::from_slice(bytes);
    let traced = serde_path_to_error::deserialize::<_, T>(&mut source).err();
    Problem::invalid(traced.map_or(message, |traced| traced.to_string()))
}

/// What has to be seen in the text, because parsing changes it or costs too much.
struct Survey<'a> {
    /// The first integer that a parser would silently turn into a float.
    oversized: Option<&'a str>,
    tokens: usize,
}

impl<'a> Survey<'a> {
    /// Parsed, brackets and commas take a hundred times their size. So JSON that has more of them
    /// than an event could hold is refused before it is parsed.
    fn within(bytes: &'a [u8], most: usize) -> Result<Self, Problem> {
        if bytes.len() > most {
            return Err(Problem::too_large("the request", bytes.len(), most));
        }
        let survey = Self::of(bytes)?;
        if survey.tokens > limits::JSON_TOKENS {
            let what = "the request, even with its text left out,";
            return Err(Problem::too_large(what, survey.tokens, limits::JSON_TOKENS));
        }
        Ok(survey)
    }

    fn of(bytes: &'a [u8]) -> Result<Self, Problem> {
        let (mut at, mut tokens, mut oversized) = (0, 0, None);
        while let Some(&byte) = bytes.get(at) {
            let start = at;
            at += 1;
            match byte {
                b'"' => {
                    at = end_of_string(bytes, at);
                    if is_reserved_key(&bytes[start..at], &bytes[at..]) {
                        let detail = format!("the key {RESERVED_KEY:?} is reserved; rename it");
                        return Err(Problem::invalid(detail));
                    }
                }
                b'-' | b'0'..=b'9' => {
                    let in_number = |byte: &&u8| b"0123456789.eE+-".contains(byte);
                    at += bytes[at..].iter().take_while(in_number).count();
                    oversized = oversized.or_else(|| oversized_integer(&bytes[start..at]));
                }
                b'[' | b']' | b'{' | b'}' | b',' | b':' => {}
                _ => continue,
            }
            tokens += 1;
        }
        Ok(Self { oversized, tokens })
    }

    fn check_integers(&self) -> Result<(), Problem> {
        let Some(digits) = self.oversized else { return Ok(()) };
        Err(Problem::invalid(format!(
            "the integer {digits:.40} does not fit in 64 bits and would lose digits; \
             send it as a string"
        )))
    }
}

/// The place after the quote that closes the string in which `at` lies.
fn end_of_string(bytes: &[u8], mut at: usize) -> usize {
    while let Some(skipped) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += skipped + 1;
        if bytes[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    bytes.len()
}

/// `quoted` may spell it with escapes, each of up to six bytes.
fn is_reserved_key(quoted: &[u8], rest: &[u8]) -> bool {
    (RESERVED_KEY.len() + 2..=6 * RESERVED_KEY.len() + 2).contains(&quoted.len())
        && rest.trim_ascii_start().starts_with(b":")
        && serde_json::from_slice::<String>(quoted).is_ok_and(|key| key == RESERVED_KEY)
}

fn oversized_integer(number: &[u8]) -> Option<&str> {
    let number = str::from_utf8(number).ok()?;
    let digits = number.strip_prefix('-').unwrap_or(number);
    let is_integer = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    (is_integer && number.parse::<i64>().is_err() && number.parse::<u64>().is_err())
        .then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Value, Write};

    #[test]
    fn integers_are_kept_whole_or_refused() {
        let kept = r#"[18446744073709551615,-9223372036854775808,"\"18446744073709551616"]"#;
        assert_eq!(parse_json::<Value>(kept.as_bytes()).unwrap().to_string(), kept);
        assert!(parse_json::<Value>(b"1e300").is_ok());
        let problem = parse_json::<Value>(b"[\"\\\\\",18446744073709551616]").unwrap_err();
        assert!(problem.detail.contains("64 bits"), "{problem}");
    }

    #[test]
    fn a_mistake_names_its_field() {
        let check = |body: &str, expected: &str| {
            let problem = parse_json::<Write>(body.as_bytes()).unwrap_err();
            assert!(problem.detail.contains(expected), "{problem}");
        };
        check(r#"{"agent":"a","node":"n","value":1,"confidence":1.5}"#, "confidence: ");
        check(r#"{"agent":"a","node":"n"}"#, "missing field `value`");
        check(r#"{"agent":"a","node":"n","value":1,"basedon":{}}"#, "unknown field `basedon`");
        check(r#"{"agent":"a","#, "not valid JSON");
    }
}

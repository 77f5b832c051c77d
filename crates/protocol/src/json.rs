//! Reads JSON that a client sent.

use serde::de::DeserializeOwned;

use crate::{Code, Problem, limits};

/// Parses a request, naming the field and place of any mistake.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Problem> {
    if bytes.len() > limits::REQUEST_BYTES {
        return Err(Problem::too_large("the request", bytes.len(), limits::REQUEST_BYTES));
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let parsed = serde_json::from_slice(bytes).map_err(|error| explain::<T>(bytes, &error))?;
    match oversized_integer(bytes) {
        None => Ok(parsed),
        Some(digits) => Err(Problem::invalid(format!(
            "the integer {digits:.40} does not fit in 64 bits and would lose digits; \
             send it as a string"
        ))),
    }
}

/// Tracking the path costs time, so it is done in a second pass, for bad requests only.
fn explain<T: DeserializeOwned>(bytes: &[u8], error: &serde_json::Error) -> Problem {
    if error.to_string().starts_with("recursion limit") {
        let detail = format!("the JSON is nested too deep; the limit is {}", limits::VALUE_DEPTH);
        return Problem::new(Code::TooLarge, detail);
    }
    if !error.is_data() {
        return Problem::new(Code::InvalidJson, format!("this is not valid JSON: {error}"));
    }
    let mut source = serde_json::Deserializer::from_slice(bytes);
    let traced = serde_path_to_error::deserialize::<_, T>(&mut source).err();
    Problem::invalid(traced.map_or_else(|| error.to_string(), |traced| traced.to_string()))
}

/// Finds, in valid JSON, an integer that the parser has silently turned into a float.
fn oversized_integer(bytes: &[u8]) -> Option<&str> {
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        let start = at;
        at += 1;
        if byte == b'"' {
            while *bytes.get(at)? != b'"' {
                at += if bytes[at] == b'\\' { 2 } else { 1 };
            }
            at += 1;
        } else if matches!(byte, b'-' | b'0'..=b'9') {
            at += bytes[at..].iter().take_while(|byte| b"0123456789.eE+-".contains(byte)).count();
            let number = str::from_utf8(&bytes[start..at]).ok()?;
            let fits = || number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok();
            if !number.contains(['.', 'e', 'E']) && !fits() {
                return Some(number);
            }
        }
    }
    None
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

//! Settings that are refused.

use mwa_llm::{Models, Settings};

#[test]
fn a_mistake_names_its_field_and_no_secret() {
    let check = |text: &str, expected: &str| {
        let settings: Settings = toml::from_str(text).unwrap();
        let error = Models::with_environment(&settings, None, &|_| None).err().unwrap().to_string();
        assert!(error.starts_with(expected) && !error.contains("s3cret"), "{error}");
    };
    check("", "model: must be provider/model");
    check("model = 'gpt-5'", "model: must be provider/model");
    check("model = 'opnai/gpt-5'", "model: there is no provider \"opnai\"");
    check("model = 'openrouter/a/b'", "model: needs a key: set OPENROUTER_API_KEY");
    check("model = 'openai_compatible/m'", "base_url: is needed");
    for (line, expected) in [
        ("base_url = 'localhost:8000'", "base_url: must be a URL"),
        ("base_url = 'http://a:s3cret@localhost'", "base_url: must not hold credentials"),
        ("api_key_env = 'gsk_s3cret'", "api_key_env: must be the name"),
        ("api_key_env = 'MINE'", "api_key_env: needs a key: set MINE"),
        ("price = { input = -1, output = 1 }", "price: "),
        ("price = { input = nan, output = 1 }", "price: "),
        ("timeout = '0s'", "timeout: "),
        ("retries = 100", "retries: "),
        ("requests_per_minute = 0", "requests_per_minute: "),
        ("fallback = [{ model = 'vllm/m', max_tokens = 0 }]", "fallback[0].max_tokens: "),
    ] {
        check(&format!("model = 'vllm/m'\n{line}"), expected);
    }
}

//! The table of providers. Four wire formats serve them all.

use genai::adapter::AdapterKind;
use serde::Deserialize;

/// How a provider is asked for JSON. The answer is checked locally in every mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JsonMode {
    /// The provider holds the model to the schema.
    Schema,
    /// The provider holds the model to JSON, and the prompt has the schema.
    Object,
    /// Only the prompt asks.
    Prompt,
}

#[derive(Clone, Copy, Debug)]
pub struct Provider {
    /// What stands before the slash in `provider/model`.
    pub name: &'static str,
    pub base_url: Option<&'static str>,
    /// A hosted provider's usual variable.
    pub key_variable: Option<&'static str>,
    pub json: JsonMode,
    pub(crate) wire: AdapterKind,
    /// Whether it accepts being asked for the token counts of a stream.
    pub(crate) counts_streams: bool,
}

const COMPATIBLE: Provider = Provider {
    name: "openai_compatible",
    base_url: None,
    key_variable: None,
    json: JsonMode::Schema,
    wire: AdapterKind::OpenAI,
    counts_streams: true,
};

const fn local(name: &'static str, base_url: &'static str) -> Provider {
    Provider { name, base_url: Some(base_url), ..COMPATIBLE }
}

const fn hosted(name: &'static str, base_url: &'static str, key: &'static str) -> Provider {
    Provider { key_variable: Some(key), ..local(name, base_url) }
}

/// Ollama and Cohere go through their OpenAI endpoints, as genai's own adapters for them drop a
/// schema without saying so.
pub const PROVIDERS: [Provider; 19] = [
    Provider {
        wire: AdapterKind::Anthropic,
        ..hosted("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY")
    },
    hosted("openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    Provider {
        wire: AdapterKind::Gemini,
        ..hosted("gemini", "https://generativelanguage.googleapis.com/v1beta", "GEMINI_API_KEY")
    },
    hosted("xai", "https://api.x.ai/v1", "XAI_API_KEY"),
    Provider {
        counts_streams: false,
        ..hosted("mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY")
    },
    Provider {
        json: JsonMode::Object,
        counts_streams: false,
        ..hosted("cohere", "https://api.cohere.ai/compatibility/v1", "COHERE_API_KEY")
    },
    Provider {
        json: JsonMode::Object,
        ..hosted("deepseek", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY")
    },
    hosted("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    Provider {
        json: JsonMode::Object,
        ..hosted("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY")
    },
    hosted("together", "https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    hosted("fireworks", "https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"),
    Provider {
        wire: AdapterKind::OpenAIResp,
        json: JsonMode::Prompt,
        ..hosted("perplexity", "https://api.perplexity.ai/v1", "PERPLEXITY_API_KEY")
    },
    local("litellm", "http://localhost:4000/v1"),
    local("ollama", "http://localhost:11434/v1"),
    local("vllm", "http://localhost:8000/v1"),
    Provider { json: JsonMode::Prompt, ..local("tgi", "http://localhost:3000/v1") },
    local("llamacpp", "http://localhost:8080/v1"),
    local("lmstudio", "http://localhost:1234/v1"),
    COMPATIBLE,
];

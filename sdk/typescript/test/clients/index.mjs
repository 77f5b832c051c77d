// Each client asks the model at `url` once, with its own retries off, and throws as it would for a user.

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import Anthropic from "@anthropic-ai/sdk";
import { generateText } from "ai";
import axios from "axios";
import OpenAI from "openai";
import { Agent, interceptors, request } from "undici";

const [model, messages] = ["scripted", [{ role: "user", content: "Say something" }]];
const dispatcher = new Agent().compose(interceptors.responseError());

export const clients = {
  async fetch({ url, timeoutMs }) {
    const response = await fetch(url, { method: "POST", signal: AbortSignal.timeout(timeoutMs) });
    if (!response.ok) throw new Error("the model refused", { cause: response });
  },
  async undici({ url, timeoutMs }) {
    const { body } = await request(url, { method: "POST", dispatcher, headersTimeout: timeoutMs });
    await body.dump();
  },
  axios: ({ url, apiKey, timeoutMs: timeout }) =>
    axios.post(url, {}, { timeout, proxy: false, headers: { authorization: apiKey } }),
  openai: ({ url: baseURL, apiKey, timeoutMs: timeout }) =>
    new OpenAI({ baseURL, apiKey, timeout, maxRetries: 0 }).chat.completions.create({
      model,
      messages,
    }),
  anthropic: ({ url: baseURL, apiKey, timeoutMs: timeout }) =>
    new Anthropic({ baseURL, apiKey, timeout, maxRetries: 0 }).messages.create({
      model,
      messages,
      max_tokens: 9,
    }),
  ai: ({ url: baseURL, apiKey, timeoutMs, maxRetries = 0 }) =>
    generateText({
      model: createOpenAICompatible({ name: model, baseURL, apiKey })(model),
      messages,
      maxRetries,
      abortSignal: AbortSignal.timeout(timeoutMs),
    }),
};

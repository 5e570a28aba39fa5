import { expect, test } from 'vitest';
import { meteredMembers, readLlmCall } from './call.js';

test.each([
  ['gpt-5', 'max_completion_tokens'],
  ['openai:o3', 'max_completion_tokens'],
  ['ft:o4-mini:llama-farm::8b', 'max_completion_tokens'],
  ['a-deployment', 'max_completion_tokens'],
  ['mistral-large-latest', 'max_tokens'],
  ['open-mixtral-8x7b', 'max_tokens'],
  ['deepseek-chat', 'max_tokens'],
  ['meta-llama/Llama-3.3-70B', 'max_tokens'],
  ['qwen3:8b', 'max_tokens'],
])('a chat with %s is capped by %s', (model, name) => {
  const body = { model, messages: [{ role: 'user', content: 'Hello' }] };
  expect(meteredMembers(body, readLlmCall('/v1/chat/completions', body), 4096)).toEqual({ [name]: 4096 });
});

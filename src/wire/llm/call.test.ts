import { expect, test } from 'vitest';
import { meteredAfterValidation, meteredMembers, readLlmCall, withChatCap } from './call.js';

test.each([
  ['gpt-5', 'max_completion_tokens'],
  ['openai:o3', 'max_completion_tokens'],
  ['ft:o4-mini:llama-farm::8b', 'max_completion_tokens'],
  ['openai/gpt-5-mini', 'max_completion_tokens'],
  ['openai/gpt-oss-20b', 'max_tokens'],
  ['phi4', 'max_tokens'],
  ['support-bot', 'max_tokens'],
  ['mistral-large-latest', 'max_tokens'],
  ['open-mixtral-8x7b', 'max_tokens'],
  ['deepseek-chat', 'max_tokens'],
  ['meta-llama/Llama-3.3-70B', 'max_tokens'],
  ['qwen3:8b', 'max_tokens'],
])('a chat with %s is capped by %s', (model, name) => {
  const body = { model, messages: [{ role: 'user', content: 'Hello' }] };
  expect(meteredMembers(body, readLlmCall('/v1/chat/completions', body), 4096)).toEqual({ [name]: 4096 });
});

test.each([
  ['/v1/responses', 'm', { max_tokens: 9 }, { max_output_tokens: 9 }],
  ['/v1/chat/completions', 'o3', { max_output_tokens: 9 }, { max_completion_tokens: 9 }],
  ['/v1/completions', 'm', { max_completion_tokens: 9 }, { max_tokens: 9 }],
  ['/v1/chat/completions', 'qwen3:8b', { max_completion_tokens: 9 }, { max_tokens: 9 }],
  ['/v1/chat/completions', 'deepseek-chat', { max_completion_tokens: 9 }, { max_tokens: 9 }],
  ['/api/chat', 'phi4:latest', { max_tokens: 9, options: { seed: 1 } }, { options: { seed: 1, num_predict: 9 } }],
  ['/v1/chat/completions', 'llama3.2', { max_completion_tokens: 9 }, { max_tokens: 9 }],
  ['/api/chat', 'llama3.2', { max_tokens: 9 }, { options: { num_predict: 9 } }],
  ['/v1/chat/completions', 'gpt-5', { max_tokens: 9, n_predict: -1 }, { max_tokens: 9 }],
  ['/v1/chat/completions', 'm', { max_tokens: 1, n_predict: 9 }, {}],
  ['/completion', 'm', { n_predict: 9 }, { max_tokens: 9 }],
  ['/openai/deployments/a/chat/completions', 'a', { max_completion_tokens: 9 }, {}],
  ['/api/chat', 'claude-a', { max_tokens: 9 }, {}],
  ['/api/chat', undefined, { max_tokens: 9 }, {}],
  ['/v1/chat/completions', 'gpt-5', { max_tokens: 9 }, {}],
  ['/v1beta/models/m:generateContent', 'm', { generation_config: { max_output_tokens: 9 } }, {}],
  ['/api/generate', 'phi4', { options: { num_predict: 9 } }, {}],
  ['/api/chat', 'gpt-5', { max_tokens: 9 }, {}],
])('at %s, a call to %s with %j is given %j', (path, model, members, added) => {
  const body = { model, ...members };
  const call = readLlmCall(path, body);
  expect([call.cap, meteredMembers(body, call, call.cap)]).toEqual([9, added]);
});

test('the name that a rule gives a chat’s cap holds after validation too', () => {
  const [path, body] = ['/v1/chat/completions', { model: 'smart', max_completion_tokens: 9 }];
  const call = withChatCap(readLlmCall(path, body), 'max_completion_tokens');
  expect(meteredAfterValidation(path, body, call, undefined)).toStrictEqual({});
  expect(meteredAfterValidation(path, { model: 'smart' }, call, undefined)).toStrictEqual({ max_completion_tokens: 9 });
});

test('Ollama’s images are not estimated as text', () => {
  const messages = [{ role: 'user', content: 'Hello', images: Array(2).fill('iVBORw0KGgo'.repeat(100_000)) }];
  expect(readLlmCall('/api/chat', { model: 'm', messages }).input).toBeCloseTo(2000, -2);
});

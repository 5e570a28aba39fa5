import { type Members, membersOf } from './request.js';

// Where a server looks for the bound on an answer. One that it ignores would let the answer outgrow its reservation.

export type MemberPath = readonly [name: string, inner?: string];

export const CHAT_CAPS = ['max_tokens', 'max_completion_tokens'] as const;
export type ChatCap = (typeof CHAT_CAPS)[number];

/** llama.cpp reads `n_predict` before the others. */
const CHAT_MEMBERS = [...CHAT_CAPS, 'n_predict'];
/** OpenAI's hosted models, of which those that reason refuse `max_tokens`. Any server may run `gpt-oss`. */
const OF_OPENAI = /(?:^|[/:.])(?:gpt-\d|o\d(?:-|$)|chatgpt-|codex-)/i;
/** Azure runs the same models under names that their owner chooses. */
const AT_AZURE = /\/openai\/(?:deployments|v1)\//i;
const OF_OTHER_HOSTS = /(?:^|[/:.])(?:claude|gemini|grok)-/i;
const CHAT = /\/chat\/completions\/?$/i;
/** Keeps the product of a count and a cap a whole number. No budget is this large. */
export const LARGEST_COUNT = 10_000_000;

/** The caps of a call in the shape of OpenAI's chat, if it has that shape. */
export const chatCapsOf = (path: string, body: Members): Members | undefined =>
  CHAT.test(path) ? Object.fromEntries(CHAT_MEMBERS.map((name) => [name, body[name]])) : undefined;

/** Ollama, DeepSeek and older llama.cpp ignore `max_completion_tokens`, and Mistral refuses it. All take `max_tokens`. */
const chatCapFor = (path: string, model: string): ChatCap =>
  OF_OPENAI.test(model) || AT_AZURE.test(path) ? 'max_completion_tokens' : 'max_tokens';

/** Where to write a cap for a server that wants it under `name`. A caller's own `max_tokens` is read everywhere. */
export function chatCapPath(caps: Members, name: ChatCap): MemberPath | undefined {
  const isUnbounded = CHAT_MEMBERS.some((each) => (caps[each] ?? null) !== null && !largest([caps[each]]));
  if (!isUnbounded && largest([caps.max_tokens, caps[name]])) return undefined;
  return [caps.max_tokens ? 'max_tokens' : name];
}

/** A server may ignore a cap under another API's name, so that is none. Anthropic's calls must have a cap. */
export function capPathOf(path: string, body: Members, model: string, cap: number | undefined): MemberPath | undefined {
  const unlessIn = (value: unknown, ...member: MemberPath) => (largest([value]) ? undefined : member);
  if (/\/responses\/?$/i.test(path)) return unlessIn(body.max_output_tokens, 'max_output_tokens');
  if (CHAT.test(path)) return chatCapPath(body, chatCapFor(path, model));
  if (/(?:\/completions|^\/completion)\/?$/i.test(path)) return chatCapPath(body, 'max_tokens');
  if (mayGoToOllama(path, model)) return unlessIn(Object(body.options).num_predict, 'options', 'num_predict');
  if (cap !== undefined) return undefined;
  if (/\/interactions\/?$/i.test(path) && body.model) return ['generation_config', 'max_output_tokens'];
  if (!/:(?:stream)?generateContent$/i.test(path)) return undefined;
  return [body.generation_config ? 'generation_config' : 'generationConfig', 'maxOutputTokens'];
}

/** Many applications have Ollama's paths too, but their calls name no model, or one that only its maker runs. */
const mayGoToOllama = (path: string, model: string): boolean =>
  /\/api\/(?:chat|generate)\/?$/.test(path) && model !== '' && !OF_OPENAI.test(model) && !OF_OTHER_HOSTS.test(model);

/** The members that a cap at `path` sets or removes. Several providers refuse a chat that has two caps. */
export const namesTouchedBy = ([name]: MemberPath): readonly string[] =>
  CHAT_MEMBERS.includes(name) ? CHAT_MEMBERS : [name];

/** The members that cap `body`, and as undefined those that have to go. A validator may have given it a cap of its own. */
export function cappedAt(body: Members, path: MemberPath, cap: number): Members {
  const isOlderName = path[0] === 'max_completion_tokens' && body.max_tokens;
  const removed = namesTouchedBy(path).filter((name) => body[name] !== undefined);
  return {
    ...Object.fromEntries(removed.map((name) => [name, undefined])),
    ...memberAt(body, isOlderName ? ['max_tokens'] : path, Math.min(cap, largest(membersOf(body).caps) ?? cap)),
  };
}

/** The member of `body` that holds `path`, with this value there. */
export const memberAt = (body: Members, [name, inner]: MemberPath, value: unknown): Members => ({
  [name]: inner ? { ...Object(body[name]), [inner]: value } : value,
});

/** Many servers take `"500"` for 500, and 0 or less for no bound. */
export function largest(values: readonly unknown[]): number | undefined {
  let most = 0;
  for (const value of values) {
    if (typeof value === 'number' || typeof value === 'string') most = Math.max(most, Number(value) || 0);
  }
  return most > 0 ? Math.min(Math.ceil(most), LARGEST_COUNT) : undefined;
}

import { listOf } from './cache.js';
import { type MediaTokens, mediaOfUsage } from './media.js';
import { firstCount } from './request.js';

/** The tokens that a call really spent. The three counts do not overlap, since each has its own price. */
export interface Usage {
  /** The prompt, without what was read from a cache. */
  readonly input: number;
  readonly cachedInput: number;
  /** The part of `input` that was written to a cache, if any was. */
  readonly cacheWrite?: number | undefined;
  /** The part of `cacheWrite` that is kept for an hour. */
  readonly cacheWrite1h?: number | undefined;
  /** The parts of the prompt and of the answer that are audio or images, if any are. */
  readonly media?: MediaTokens | undefined;
  /** The web searches that the provider made for it. */
  readonly searches?: number | undefined;
  /** The answer, with its reasoning. */
  readonly output: number;
  /** Set if `output` is 0 only because nothing usable was reported. */
  readonly lacksOutput?: true | undefined;
  /** Whether the provider's limit on input counts `cachedInput` too. Anthropic's does not. */
  readonly isCacheLimited: boolean;
  /** The `service_tier` that served it, which need not be the one that it asked for. */
  readonly tier?: string | undefined;
  /** The models that the answer names, if they were looked for. */
  readonly models?: readonly string[] | undefined;
  /** All that is billed, if other models worked on it too. The counts above are then only those of the model that answered. */
  readonly passes?: readonly Pass[] | undefined;
}

/** One model's turn within a call. */
export interface Pass extends Usage {
  readonly model: string | undefined;
  /** An advisor works at its usual price, whatever the call's tier. */
  readonly isAdvice: boolean;
}

/** A usage object as a provider writes it. */
export type Counts = Record<string, unknown>;

const PROMPT_COUNTS = [
  'prompt_tokens',
  'input_tokens',
  'promptTokenCount',
  'total_input_tokens',
  'inputTokens',
  'prompt_eval_count',
] as const;

export const COUNTS = [
  // OpenAI's chat, completions and embeddings
  'prompt_tokens',
  'prompt_tokens_details',
  'completion_tokens',
  'completion_tokens_details',
  'total_tokens',
  // DeepSeek
  'prompt_cache_hit_tokens',
  // OpenAI's Responses, and Anthropic
  'input_tokens',
  'input_tokens_details',
  'cache_creation_input_tokens',
  'cache_creation',
  'cache_read_input_tokens',
  'server_tool_use',
  'output_tokens',
  'iterations',
  'service_tier',
  // OpenAI's transcriptions and images
  'input_token_details',
  'output_tokens_details',
  // Gemini
  'promptTokenCount',
  'toolUsePromptTokenCount',
  'cachedContentTokenCount',
  'candidatesTokenCount',
  'thoughtsTokenCount',
  'totalTokenCount',
  'promptTokensDetails',
  'candidatesTokensDetails',
  // Gemini's Interactions
  'total_input_tokens',
  'total_tool_use_tokens',
  'total_cached_tokens',
  'total_output_tokens',
  'total_thought_tokens',
  'input_tokens_by_modality',
  'output_tokens_by_modality',
  'grounding_tool_count',
  // Bedrock's Converse
  'inputTokens',
  'cacheReadInputTokens',
  'cacheWriteInputTokens',
  'outputTokens',
  // Ollama's own API
  'prompt_eval_count',
  'prompt_eval_cached_count',
  'eval_count',
] as const;

/** Anthropic bills the passes that compact a conversation and those of other models, and leaves them out of the totals. */
export function usageOf(counts: Counts): Usage | undefined {
  const total = usageOfPass(counts);
  if (!total || !Array.isArray(counts.iterations)) return total;
  const compactions = counts.iterations.flatMap((pass) => (pass?.type === 'compaction' && usageOfPass(pass)) || []);
  return { ...compactions.reduce(sumOf, total), passes: passesOf(counts.iterations) };
}

/** Undefined if one model did all the work. */
function passesOf(iterations: readonly (Counts | null)[]): Pass[] | undefined {
  const fellBack = iterations.some((pass) => pass?.type === 'fallback_message');
  if (!fellBack && !iterations.some((pass) => pass?.type === 'advisor_message')) return undefined;
  return iterations.flatMap((pass) => {
    const usage = pass && usageOfPass(pass);
    // A model that declines before it has written anything is not billed.
    if (!usage || (fellBack && pass.type === 'message' && usage.output === 0)) return [];
    const model = typeof pass.model === 'string' ? pass.model : undefined;
    return { ...usage, model, isAdvice: pass.type === 'advisor_message' };
  });
}

const sumOf = (total: Usage, pass: Usage): Usage => ({
  ...total,
  input: total.input + pass.input,
  cachedInput: total.cachedInput + pass.cachedInput,
  cacheWrite: (total.cacheWrite ?? 0) + (pass.cacheWrite ?? 0) || undefined,
  cacheWrite1h: (total.cacheWrite1h ?? 0) + (pass.cacheWrite1h ?? 0) || undefined,
  output: total.output + pass.output,
  isCacheLimited: total.isCacheLimited && pass.isCacheLimited,
});

function usageOfPass(counts: Partial<Record<(typeof COUNTS)[number], unknown>>): Usage | undefined {
  const count = (...values: unknown[]): number => firstCount(...values) ?? 0;
  const prompt = firstCount(...PROMPT_COUNTS.map((name) => counts[name]));
  if (prompt === undefined) return undefined;
  // Cached tokens are inside OpenAI's and Gemini's count of the prompt, and beside Anthropic's and Bedrock's.
  const details = Object(counts.prompt_tokens_details ?? counts.input_tokens_details);
  const cached = count(
    counts.prompt_cache_hit_tokens,
    details.cached_tokens,
    counts.cachedContentTokenCount,
    counts.total_cached_tokens,
    counts.prompt_eval_cached_count,
  );
  const cachedInside = Math.min(prompt, cached);
  const fromTools = count(counts.toolUsePromptTokenCount, counts.total_tool_use_tokens);
  // A proxy that gives Anthropic's counts in OpenAI's shape has added them to the prompt's already.
  const beside = counts.prompt_tokens === undefined ? counts : {};
  const cachedBeside = count(beside.cache_read_input_tokens, beside.cacheReadInputTokens);
  const written = firstCount(
    counts.completion_tokens,
    counts.output_tokens,
    counts.candidatesTokenCount,
    counts.total_output_tokens,
    counts.outputTokens,
    counts.eval_count,
  );
  // Some of OpenAI's imitators show reasoning only in the total.
  const output = Math.max(
    count(written) + count(counts.thoughtsTokenCount, counts.total_thought_tokens),
    count(counts.total_tokens) - prompt - cachedBeside - fromTools,
  );
  const isEmpty = written === 0 || firstCount(counts.total_tokens, counts.totalTokenCount) === prompt;
  const writtenBeside = count(beside.cache_creation_input_tokens, beside.cacheWriteInputTokens);
  const writtenInside = count(details.cache_write_tokens, counts.cache_creation_input_tokens);
  const cacheWrite = writtenBeside || Math.min(writtenInside, prompt - cachedInside);
  const googled = listOf(counts.grounding_tool_count).find((tool) => Object(tool).type === 'google_search');
  return {
    input: prompt - cachedInside + writtenBeside + fromTools,
    cachedInput: cachedInside + cachedBeside,
    cacheWrite: cacheWrite || undefined,
    cacheWrite1h: Math.min(cacheWrite, count(Object(counts.cache_creation).ephemeral_1h_input_tokens)) || undefined,
    media: mediaOfUsage(counts),
    searches: count(Object(counts.server_tool_use).web_search_requests, Object(googled).count) || undefined,
    output,
    lacksOutput: (output === 0 && !isEmpty) || undefined,
    isCacheLimited: cachedBeside === 0,
    tier: typeof counts.service_tier === 'string' ? counts.service_tier : undefined,
  };
}

/** Where no model writes, as in a new cache of Gemini's, a total that stands alone is the prompt's. */
export function asPrompt(counts: Counts = {}): Counts {
  const hasPrompt = PROMPT_COUNTS.some((name) => name in counts);
  return hasPrompt ? counts : { ...counts, prompt_tokens: counts.totalTokenCount ?? counts.total_tokens };
}

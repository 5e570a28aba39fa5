import { textOf } from '../../core/bodies.js';
import { type CachedPrefix, cachedPrefixesOf } from './cache.js';
import { estimateTokens } from './estimate.js';

/** What a request to a language model is about to spend. */
export interface LlmRequest {
  readonly model: string;
  /** The prompt's tokens, estimated. */
  readonly input: number;
  /** How many answers it asks for: none for embeddings. */
  readonly answers: number;
  /** The most tokens that each answer may have. */
  readonly cap: number | undefined;
  readonly prefixes: readonly CachedPrefix[] | undefined;
  /** Whether making it twice changes nothing but the bill. */
  readonly isRepeatable: boolean;
}

/** OpenAI's bound on `n`, which is the highest. */
const MOST_ANSWERS = 128;
/** No call comes near this many tokens, so a larger count is garbage. */
const MOST_TOKENS = 10_000_000;

/** Such a request names one of its members this early. Any other body is passed over without being read further. */
const OPENING = 4096;
const TELLING_MEMBER =
  /"(?:model|messages|contents|input|prompt|instructions|system|tools|response_format|system_?[iI]nstruction|generation_?[cC]onfig)"\s*:/;
const PROMPT_MEMBER = /"(?:messages|contents|input|prompt)"\s*:/;

/** Where the path names the model: at Gemini and Vertex, at Azure, and at Bedrock. */
const MODEL_IN_PATH = /\/(?:models|tunedModels|endpoints)\/([^/]+):\w+$|\/deployments\/([^/]+)\/|\/model\/([^/]+)\//;
/** These take the same bodies, and spend no tokens. */
const COUNTS_TOKENS = /(?:count[-_]?tokens|input_tokens)(?::\w+)?$/i;
/** Gemini's embeddings, whose members are named too commonly to be known by them. */
const EMBEDS_CONTENT = /:(?:embedContent|batchEmbedContents)$/;
/** Where a model only answers. Elsewhere the same body may start a job, or be no model's at all. */
const ONLY_ANSWERS = new RegExp(
  '(?:/(?:completions|embeddings|moderations|v1/(?:messages|responses)|openai/responses)|^/responses|' +
    '/model/[^/]+/(?:converse|invoke)[a-z-]*|:(?:stream)?(?:generateContent|rawPredict))$',
  'i',
);
const ONLY_READS = /embed|moderation/i;
const MODEL_NAME = /^[\w.:@/+~%-]{1,256}$/;

export type Members = Record<string, unknown>;

/**
 * Recognises, by its shape, the JSON body of OpenAI's chat, completions, embeddings or Responses, of Anthropic's
 * Messages or of Gemini's `generateContent` and embeddings. Gives undefined for any other body, and never throws.
 */
export function readLlmRequest(path: string, content: string | Uint8Array): LlmRequest | undefined {
  const opening = typeof content === 'string' ? content.slice(0, OPENING) : textOf(content.subarray(0, OPENING));
  const embeds = EMBEDS_CONTENT.test(path);
  if (!(embeds || TELLING_MEMBER.test(opening)) || !spendsTokens(path)) return undefined;
  const text = textOf(content);
  const inPath = modelInPath(path);
  if (!(inPath || text.includes('"model"')) || !(embeds || PROMPT_MEMBER.test(text))) return undefined;
  const body = parseObject(text);
  const model = inPath ?? body?.model;
  const prompt = body && promptIn(path, body);
  if (!prompt || typeof model !== 'string' || !MODEL_NAME.test(model)) return undefined;
  const { counts, caps } = membersOf(body);
  return {
    model,
    input: Math.min(estimateTokens(prompt), MOST_TOKENS),
    answers: writesAnswers(path, model) ? Math.min(firstCount(...counts) ?? 1, MOST_ANSWERS) : 0,
    cap: firstCount(...caps),
    prefixes: text.includes('"cache_control"') ? cachedPrefixesOf(body) : undefined,
    isRepeatable: embeds || (isModelPath(path) && !hasEffects(body)),
  };
}

/** Whether a provider's API has a model answer at this path. */
export const isModelPath = (path: string): boolean => ONLY_ANSWERS.test(path);

/** Whether a POST only has a prompt counted or moderated, which changes nothing and costs nothing. */
export const onlyInspectsPrompt = (path: string, content: string | Uint8Array = ''): boolean =>
  (COUNTS_TOKENS.test(path) || path.endsWith('/v1/moderations')) && PROMPT_MEMBER.test(textOf(content));

export function parseObject(text: string): Members | undefined {
  try {
    return Object(JSON.parse(text));
  } catch {
    return undefined;
  }
}

export const modelInPath = (path: string): string | undefined => MODEL_IN_PATH.exec(path)?.slice(1).find(Boolean);

export const spendsTokens = (path: string): boolean => !COUNTS_TOKENS.test(path);

export const writesAnswers = (path: string, model: string): boolean =>
  !ONLY_READS.test(path) && !ONLY_READS.test(model);

/** The parts of a body that a model reads, if its shape is known. */
export function promptIn(path: string, body: Members): unknown[] | undefined {
  if (EMBEDS_CONTENT.test(path)) return embeddedIn(body);
  return hasPrompt(body) ? promptOf(body) : undefined;
}

function hasPrompt({ messages, contents, input, prompt }: Members): boolean {
  const startsWith = (list: unknown, member: string): boolean => Array.isArray(list) && member in Object(list[0]);
  const isText = (value: unknown): boolean => typeof value === 'string' || Array.isArray(value);
  const isStoredPrompt = 'id' in Object(prompt);
  return (
    startsWith(messages, 'role') || startsWith(contents, 'parts') || isText(input) || isText(prompt) || isStoredPrompt
  );
}

function promptOf(body: Members): unknown[] {
  const { messages, contents, input, prompt, suffix } = body;
  const instructions = [body.system, body.instructions, body.systemInstruction, body.system_instruction];
  const schemas = [body.tools, body.functions, body.response_format, body.text, body.output_config];
  return [messages, contents, input, prompt, suffix, instructions, schemas];
}

function embeddedIn(body: Members): unknown[] {
  return [body.requests ?? body].flat().map((request) => Object(request).content);
}

/** Whether it asks for something to be kept, or lets the provider run tools that can change something. */
function hasEffects({ store, background, conversation, container, mcp_servers: servers, tools }: Members): boolean {
  const acts = (tool: Members | null): boolean => tool?.type === 'mcp' || typeof tool?.container === 'string';
  return (
    Boolean(store || background || conversation || container || servers) || (Array.isArray(tools) && tools.some(acts))
  );
}

/** The members that may say how many answers are wanted, and how long each may be, in the order in which they count. */
export function membersOf(body: Members): { counts: unknown[]; caps: unknown[] } {
  const config: Members = Object(body.generationConfig ?? body.generation_config ?? body.inferenceConfig);
  const own = [body.max_completion_tokens, body.max_tokens, body.max_output_tokens];
  return {
    counts: [body.n, config.candidateCount, config.candidate_count],
    caps: [
      ...own,
      config.maxOutputTokens,
      config.max_output_tokens,
      config.maxTokens,
      Object(body.options).num_predict,
      body.n_predict,
    ],
  };
}

/** The first of the values that can be a number of tokens. */
export function firstCount(...values: unknown[]): number | undefined {
  return values.find(isCount);
}

const isCount = (value: unknown): value is number =>
  typeof value === 'number' && Number.isInteger(value) && value >= 0 && value <= MOST_TOKENS;

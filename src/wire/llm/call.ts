import { cachesForAnHour, listOf } from './cache.js';
import {
  type ChatCap,
  capPathOf,
  cappedAt,
  chatCapPath,
  chatCapsOf,
  LARGEST_COUNT,
  largest,
  type MemberPath,
  memberAt,
} from './cap.js';
import { estimateTokens } from './estimate.js';
import { type Medium, mediaOfCall, onlyDraws } from './media.js';
import { type Members, membersOf, modelInPath, promptIn, spendsTokens, writesAnswers } from './request.js';

export const ASKS_FOR_USAGE: MemberPath = ['stream_options', 'include_usage'];

/** The most that a call which a server has received may spend. Where a client guesses, a server must not be talked down. */
export interface LlmCall {
  /** Empty if it names none. */
  readonly model: string;
  /** The prompt's tokens, estimated. */
  readonly input: number;
  /** How many answers it asks for: none for embeddings. */
  readonly answers: number;
  /** The most tokens that each answer may have. */
  readonly cap: number | undefined;
  /** The member in which the provider looks for a cap, if that holds none and the call's shape is known. */
  readonly capPath: MemberPath | undefined;
  /** The members that can hold a cap, if it is in the shape of OpenAI's chat. */
  readonly chatCaps: Members | undefined;
  /** The one of them that the server wants, if a rule says so. */
  readonly chatCap?: ChatCap;
  /** The kinds of service that it asks for at another price than the usual one, such as `priority`. */
  readonly tiers: readonly string[];
  /** The one of `tiers` that is its `speed`. */
  readonly speed: string | undefined;
  /** The models that it names beside its own, as Anthropic's advisor and fallbacks, and OpenRouter's `models`. */
  readonly otherModels: readonly OtherModel[];
  /** What it sends or asks for that has a price of its own. */
  readonly media: readonly Medium[];
  readonly onlyDraws: boolean;
  /** Whether it offers the model the image tool of Responses, whose images are billed and appear in no usage. */
  readonly hasImageTool: boolean;
  readonly cachesForAnHour: boolean;
  readonly isStream: boolean;
  /** Whether it is a stream in OpenAI's shape, which reports its usage only if asked, and does not ask. */
  readonly lacksUsage: boolean;
  /** Whether it runs in the background and is not streamed, so that its answer will not tell its usage. */
  readonly isDeferred: boolean;
}

interface OtherModel {
  readonly model: string;
  readonly cap: number | undefined;
  /** Whether it may answer in place of the call's own. */
  readonly isFallback: boolean;
}

/** A path that servers read in different ways says nothing about the model, or about what is free. */
const UNCLEAR_PATH = /[;#\\]|\/\.|%2[ef]|%5c/i;
/** Servers in Go also take these names in another case. */
const DECIDING_MEMBERS = new Set([
  ...['model', 'models', 'n', 'max_tokens', 'max_completion_tokens', 'max_output_tokens'],
  ...['stream', 'stream_options', 'background', 'service_tier'],
]);
/** Servers in Python also take these for `true`. */
const TRUE = /^(?:true|t|yes|y|on|1)$/i;
/** Here a model writes, whatever it is called. Some servers ignore its name, and would answer as `embed` too. */
const ALWAYS_WRITES = /\/(?:completions|messages|responses)\/?$/i;
/** Here a model only reads, or something is only stored. */
const NEVER_WRITES =
  /\/v\d\/(?:rerank|files|uploads|assistants|threads|conversations(?:\/[^/]+\/items)?|vector_stores(?:\/[^/]+\/(?:search|file_batches))?)\/?$/;
/** Gemini stores a prompt here, and its model is named in full, as in `models/NAME`. */
const CREATES_CACHE = /\/cachedContents\/?$/;
const STREAMS = /:stream\w+$/;
const USUAL_TIERS = new Set(['auto', 'default', 'standard', 'standard_only', 'on_demand', 'unspecified']);
const LONGEST_MODEL = 256;

/**
 * Reads the parsed body of a call in any shape; one that is not known counts as a prompt in all. Gives null for a call
 * that spends no tokens, and undefined for one that servers could read differently.
 */
export function readLlmCall(target: string, body: Members): LlmCall | null | undefined {
  const written = target.includes('?') ? target.slice(0, target.indexOf('?')) : target;
  const path = UNCLEAR_PATH.test(written) ? '' : written;
  if (!spendsTokens(path)) return null;
  for (const name in body) {
    if (!DECIDING_MEMBERS.has(name) && DECIDING_MEMBERS.has(name.toUpperCase().toLowerCase())) return undefined;
  }
  const named = modelInPath(path) ?? body.model ?? listOf(body.models)[0] ?? '';
  if (typeof named !== 'string' || named.length > LONGEST_MODEL) return undefined;
  const createsCache = CREATES_CACHE.test(path);
  const model = createsCache ? named.slice(named.lastIndexOf('/') + 1) : named;
  const { counts, caps } = membersOf(body);
  // OpenAI's completions answer each of a list of prompts.
  const prompts = Array.isArray(body.prompt) && typeof body.prompt[0] !== 'number' ? body.prompt.length : 1;
  const writes = ALWAYS_WRITES.test(written) || (!createsCache && !onlyReads(path, body) && writesAnswers(path, model));
  const cap = largest(caps);
  const isStream = isTrue(body.stream) || STREAMS.test(written);
  return {
    model,
    input: Math.max(1, estimateTokens(promptIn(path, body) ?? [body])),
    answers: writes ? Math.min((largest([...counts, body.best_of]) ?? 1) * (prompts || 1), LARGEST_COUNT) : 0,
    cap,
    capPath: capPathOf(written, body, model, cap),
    chatCaps: chatCapsOf(written, body),
    tiers: [body.service_tier ?? body.serviceTier, body.speed].filter(isOtherTier),
    speed: isOtherTier(body.speed) ? body.speed : undefined,
    otherModels: otherModelsOf(body, model),
    media: mediaOfCall(written, body),
    onlyDraws: onlyDraws(written),
    hasImageTool: listOf(body.tools).some((tool) => Object(tool).type === 'image_generation'),
    cachesForAnHour: cachesForAnHour(body),
    isStream,
    lacksUsage: isStream && /\/completions\/?$/.test(written) && Object(body.stream_options).include_usage !== true,
    isDeferred: isTrue(body.background) && body.stream !== true,
  };
}

/** The call, for a server that is known to want a chat's cap under this name. */
export const withChatCap = (call: LlmCall, chatCap: ChatCap | undefined): LlmCall =>
  chatCap && call.chatCaps ? { ...call, chatCap, capPath: chatCapPath(call.chatCaps, chatCap) } : call;

/** The members to set in a call's body, so that it reports its usage and keeps to `cap`. Undefined ones are to go. */
export function meteredMembers(body: Members, { lacksUsage, capPath }: LlmCall, cap: number | undefined): Members {
  return {
    ...(lacksUsage && memberAt(body, ASKS_FOR_USAGE, true)),
    ...(cap !== undefined && capPath && cappedAt(body, capPath, cap)),
  };
}

/**
 * The same for what a validator has made of the body of `call`. It may have removed the caller's own cap or request
 * for usage, without which the call would outgrow its reservation or be charged all of it.
 */
export function meteredAfterValidation(target: string, body: Members, call: LlmCall, cap: number | undefined): Members {
  const validated = readLlmCall(target, body);
  if (!validated) return {};
  const capPath = call.capPath ?? withChatCap(validated, call.chatCap).capPath;
  return meteredMembers(body, { ...validated, capPath }, call.cap ?? cap);
}

/** Another API may answer a prompt at such a path. Mistral's conversations do, and name who is to write. */
const onlyReads = (path: string, body: Members): boolean =>
  NEVER_WRITES.test(path) &&
  !promptIn(path, body) &&
  !(path.includes('/conversations') && (body.model || body.agent_id));

const isTrue = (value: unknown): boolean => value !== undefined && typeof value !== 'object' && TRUE.test(`${value}`);

/** The `speed` of speech is a number, which a form gives as text. */
export const isOtherTier = (tier: unknown): tier is string =>
  typeof tier === 'string' && /^[a-z]/i.test(tier) && !USUAL_TIERS.has(tier);

function otherModelsOf({ tools, fallbacks, models }: Members, own: string): OtherModel[] {
  if (!(tools || fallbacks || models)) return [];
  const isAdvisor = (tool: unknown): boolean => {
    const { type } = Object(tool);
    return typeof type === 'string' && type.startsWith('advisor');
  };
  const read = (entry: unknown, isFallback: boolean): OtherModel[] => {
    const { model, max_tokens: cap } = typeof entry === 'string' ? { model: entry } : Object(entry);
    return typeof model === 'string' ? [{ model: model.slice(0, LONGEST_MODEL), cap: largest([cap]), isFallback }] : [];
  };
  const advisors = listOf(tools).filter(isAdvisor);
  const others = [...listOf(fallbacks), ...listOf(models)].filter((entry) => entry !== own);
  return [...advisors.flatMap((entry) => read(entry, false)), ...others.flatMap((entry) => read(entry, true))];
}

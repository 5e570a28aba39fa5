import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { MILLIONTHS } from '../../limits/cost.js';
import type { Cost } from '../../limits/limit.js';
import { isOtherTier, type LlmCall, readLlmCall } from '../../wire/llm/call.js';
import type { Pass, Usage } from '../../wire/llm/counts.js';
import type { MediaTokens } from '../../wire/llm/media.js';
import type { GuardContext } from '../context.js';
import type { Price, Prices } from '../policy/parse-prices.js';
import type { Rule } from '../policy/parse-rule.js';
import { Unreadable } from '../reader.js';

/** What a request asks of a model. Null if it spends no tokens, and undefined if no parser has read its body. */
export type CallReading = LlmCall | Unreadable | null | undefined;

type Tokens = Pick<Usage, 'input' | 'cachedInput' | 'cacheWrite' | 'cacheWrite1h' | 'output' | 'media' | 'searches'>;

/** By unit. */
type Amounts = Record<string, number>;

const UNCLEAR = new Unreadable(400, 'Send a JSON object that names its model and its bounds once each.');
const NOTHING: Tokens = { input: 0, cachedInput: 0, output: 0 };
const FREE: Price = {
  input: 0,
  output: 0,
  cachedInput: 0,
  cacheWrite: 0,
  cacheWrite1h: 0,
  webSearch: 0,
  media: new Map(),
  factor: 1,
  isFree: true,
};
/** The most tokens that the large providers' models write in one answer. */
const LONGEST_ANSWER = 128_000;
const DATE = /-\d{4}-?\d\d-?\d\d$/;
const SEARCHES_PRICED = 1000;
/** Keeps an absurd reservation a whole number. */
const MOST_DOLLARS = 1e9;

export function readCall({ reader }: GuardContext, request: unknown): Awaitable<CallReading> {
  return andThen(reader.body(request), (body): CallReading => {
    if (body === null || body === undefined || body instanceof Unreadable) return body;
    const members = membersIn(body);
    // Express 4's parsers leave an empty object where there is no body.
    if (members && Object.keys(members).length === 0) return null;
    const call = members && readLlmCall(reader.target(request), members);
    return call === undefined ? UNCLEAR : call;
  });
}

/** A call is a JSON object, or for audio a form. */
function membersIn(body: unknown): Record<string, unknown> | undefined {
  if (typeof body !== 'object' || Array.isArray(body)) return undefined;
  const form = body as URLSearchParams;
  if (typeof form.getAll !== 'function') return body as Record<string, unknown>;
  return form.getAll('model').length > 1 ? undefined : Object.fromEntries(form);
}

/** What to hold for a call until its answer is known. */
export function reservationFor(call: LlmCall | null, rule: Rule, prices: Prices): Cost {
  if (call === null) return NO_TOKENS;
  return callsWithin(call)
    .map((each) => reservationOfOne(each, rule, prices(each)))
    .reduce(sumOf);
}

/** The call itself, and one turn of each other model that it names. */
const callsWithin = (call: LlmCall): LlmCall[] => [
  call,
  ...call.otherModels.map(({ model, cap }) => ({ ...call, model, cap: cap ?? call.cap, tiers: [] })),
];

function reservationOfOne(call: LlmCall, rule: Rule, price: Price | undefined): Amounts {
  const { input, output } = reservedTokens(call, rule);
  // Any of the prompt may be written to a cache, at a higher price.
  const cacheWrite1h = call.cachesForAnHour ? input : 0;
  const isDearer = price !== undefined && price.cacheWrite > price.input;
  const [cacheWrite, media] = [isDearer ? input : cacheWrite1h, dearestMedia(call, price, input, output)];
  return costOf({ input, cachedInput: 0, cacheWrite, cacheWrite1h, output, media }, price);
}

/** By unit, what a call without a cap can cost beyond its reservation. */
export function excessOf(call: LlmCall, rule: Rule, price: Price | undefined): Amounts {
  const output = call.answers * Math.max(0, LONGEST_ANSWER - rule.defaultOutputTokens);
  return costOf({ ...NOTHING, output, media: dearestMedia(call, price, 0, output) }, price);
}

/** For tokens that no usage has told apart. A model may answer in images or audio without being asked to. */
function dearestMedia(
  { media }: LlmCall,
  price: Price | undefined,
  input: number,
  output: number,
): MediaTokens | undefined {
  if (!price?.media.size) return undefined;
  const isAudioDearer = (price.media.get('audioOutput') ?? 0) > (price.media.get('imageOutput') ?? 0);
  const sent = media.find((medium) => medium.endsWith('Input'));
  return { [isAudioDearer ? 'audioOutput' : 'imageOutput']: output, ...(sent && { [sent]: input }) };
}

/** Whether no answer to it can cost a dollar, as with a model that runs on the owner's machines. */
export const isFree = (call: LlmCall, prices: Prices): boolean =>
  callsWithin(call).every((each) => prices(each)?.isFree);

/** Why a call cannot be counted in dollars, if it cannot. */
export function whyUnpriced(call: LlmCall, prices: Prices): string | undefined {
  if (call.hasImageTool) return 'The tool "image_generation" cannot be used here, since no answer says what it costs.';
  return callsWithin(call)
    .map((each) => missingPrice(each, prices(each)))
    .find(Boolean);
}

function missingPrice({ model, tiers, media }: LlmCall, price: Price | undefined): string | undefined {
  const medium = media.find((each) => !price?.media.has(each));
  if (price && !medium) return undefined;
  const tier = tiers.length > 0 ? ` in the tier "${tiers.join('" and "')}"` : '';
  return model
    ? `The model "${model}" has no price here${price ? ` for ${medium}` : tier}, so it cannot be used.`
    : 'Name a model.';
}

/** A model whose answer ends with an error has stopped there. `written` estimates what it had sent. */
export function usageOfFailed(call: LlmCall, rule: Rule, reported: Usage | undefined, written: number): Usage {
  const reserved = reservedTokens(call, rule);
  const output = Math.max(reported?.output ?? 0, Math.min(written, reserved.output));
  return { ...reserved, isCacheLimited: true, ...reported, output, lacksOutput: undefined };
}

/** A model that was last heard of in the middle of its answer may have written on to its cap. */
export function usageOfUnfinished(call: LlmCall, rule: Rule, reported: Usage): Usage {
  return { ...reported, output: Math.max(reported.output, reservedTokens(call, rule).output), lacksOutput: true };
}

/** What a call has cost, by its answer. For what that does not tell, the reservation stands. */
export function settlementFor(call: LlmCall, rule: Rule, prices: Prices, usage: Usage): Cost {
  const served = usage.tier === undefined ? call.tiers : [usage.tier, call.speed].filter(isOtherTier);
  const priceOf = (model: string): Price | undefined =>
    prices({ model, tiers: served }) ?? prices({ model, tiers: call.tiers }) ?? prices({ model, tiers: [] });
  if (usage.passes?.length && !usage.lacksOutput) {
    const price = priceOf(call.model);
    const ofPasses = usage.passes.map((pass) => costOf(pass, priceOfPass(pass, call, served, prices) ?? price));
    return ofPasses.reduce(sumOf, costOf({ ...NOTHING, searches: usage.searches }, price));
  }
  if (call.otherModels.length === 0) return costOfAnswer(call, rule, usage, priceOf(call.model));
  return possibleAuthors(call, usage.models)
    .map((model) => costOfAnswer(call, rule, usage, priceOf(model)))
    .reduce((dearest, cost) => (cost.usd! > dearest.usd! ? cost : dearest));
}

/** Those of a call's own model and its fallbacks that the answer names, or all if that is in doubt. */
function possibleAuthors({ model, otherModels }: LlmCall, named: readonly string[] = []): string[] {
  const asked = [model, ...otherModels.filter(({ isFallback }) => isFallback).map(({ model }) => model)];
  // An answer may add a date to a name, and leave out a variant such as `:nitro`.
  const authors = named.map((name) =>
    asked.filter((each) => [name, name.replace(DATE, '')].some((plain) => `${each}:`.startsWith(`${plain}:`))),
  );
  return authors.length > 0 && authors.every(({ length }) => length > 0) ? authors.flat() : asked;
}

function costOfAnswer(call: LlmCall, rule: Rule, usage: Usage, price: Price | undefined): Amounts {
  const reserved = reservedTokens(call, rule);
  // No call has an empty prompt. A server that says so has not counted, so its 0 for the answer means nothing either.
  const isCounted = usage.input + usage.cachedInput > 0;
  const input = isCounted ? usage.input : reserved.input;
  const output = usage.output > 0 || (isCounted && !usage.lacksOutput) ? usage.output : reserved.output;
  if (isCounted && !usage.lacksOutput) {
    const isUnlabelled = call.onlyDraws && !usage.media?.imageOutput;
    return costOf(isUnlabelled ? { ...usage, media: { ...usage.media, imageOutput: output } } : usage, price);
  }
  const media = { ...usage.media, ...dearestMedia(call, price, input, output) };
  return costOf({ ...usage, input, output, media }, price);
}

/** A usage may add a date to the name by which the call asked for a model. */
function priceOfPass(pass: Pass, call: LlmCall, tiers: readonly string[], prices: Prices): Price | undefined {
  const reported = pass.model ?? call.model;
  const asked = [call, ...call.otherModels].map(({ model }) => model).filter((model) => reported.startsWith(model));
  const model = [reported, ...asked].find((model) => prices({ model, tiers: [] }));
  if (model === undefined) return undefined;
  return prices({ model, tiers: pass.isAdvice ? [] : tiers }) ?? prices({ model, tiers: [] });
}

function sumOf(one: Amounts, other: Amounts): Amounts {
  const sum = Object.fromEntries(Object.entries(one).map(([unit, amount]) => [unit, amount + other[unit]!]));
  return { ...sum, usd: Math.min(sum.usd!, MOST_DOLLARS) };
}

export const NO_TOKENS: Cost = costOf(NOTHING, FREE);

function reservedTokens({ input, answers, cap }: LlmCall, { defaultOutputTokens }: Rule): Tokens {
  return { input, cachedInput: 0, output: answers * (cap ?? defaultOutputTokens) };
}

function costOf(tokens: Tokens, price = FREE): Amounts {
  const { input, cachedInput, cacheWrite = 0, cacheWrite1h = 0, output, searches = 0 } = tokens;
  const rates = price.long && input + cachedInput > price.long.above ? price.long : price;
  const written = (cacheWrite - cacheWrite1h) * rates.cacheWrite + cacheWrite1h * rates.cacheWrite1h;
  const prompt = (input - cacheWrite) * rates.input + written + cachedInput * rates.cachedInput;
  let aboveText = 0;
  for (const [medium, rate] of tokens.media ? price.media : []) {
    aboveText +=
      (tokens.media![medium] ?? 0) * Math.max(0, rate - (medium.endsWith('Input') ? rates.input : rates.output));
  }
  const ofTokens = ((prompt + output * rates.output + aboveText) * price.factor) / MILLIONTHS;
  return {
    tokens: input + cachedInput + output,
    'input-tokens': input + cachedInput,
    'output-tokens': output,
    usd: Math.min(ofTokens + (searches * price.webSearch) / SEARCHES_PRICED, MOST_DOLLARS),
  };
}

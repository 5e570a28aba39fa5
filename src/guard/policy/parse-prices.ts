import { ConfigError, invalid } from '../../core/errors.js';
import { checkKeys, wholeNumber } from '../../core/options.js';
import { DOLLARS } from '../../limits/cost.js';
import type { LlmCall } from '../../wire/llm/call.js';
import { MEDIA, type Medium } from '../../wire/llm/media.js';
import type { PriceOptions, TokenPriceOptions } from './options.js';
import type { Rule } from './parse-rule.js';

/** US dollars per million tokens. */
type TokenPrice = Required<TokenPriceOptions>;

export interface Price extends TokenPrice {
  readonly long?: (TokenPrice & { readonly above: number }) | undefined;
  readonly webSearch: number;
  /** The prices that are given for audio and images. */
  readonly media: ReadonlyMap<Medium, number>;
  /** What the call's tier multiplies the prices of tokens by. */
  readonly factor: number;
  /** Whether all of its prices are 0. */
  readonly isFree: boolean;
}

interface Listed {
  readonly price: Price;
  readonly tiers: ReadonlyMap<string, number>;
}

/** The price of a call, if its model and its tier have one. */
export type Prices = (call: Pick<LlmCall, 'model' | 'tiers'>) => Price | undefined;

const TOKEN_KEYS = ['input', 'output', 'cachedInput', 'cacheWrite', 'cacheWrite1h'] as const;
export const PRICE_KEYS = [...TOKEN_KEYS, ...MEDIA, 'long', 'tiers', 'webSearch'] as const;

const PER_MILLION = 'use US dollars per million tokens, such as 2.5, or 0';

const isTable = (spec: unknown): boolean =>
  spec === undefined || Object.prototype.toString.call(spec) === '[object Object]';

export function parsePrices(spec: unknown, rules: readonly Rule[]): Prices {
  if (!isTable(spec)) {
    throw invalid('prices', spec, 'give each model its price, as in { model-a: { input: 2.5, output: 10 } }');
  }
  const prices = Object.entries(spec ?? {}).map(
    ([name, price]) => [name, parsePrice(price, `prices.${name}`)] as const,
  );
  const needy = rules.find(({ cost, units }) => cost === 'llm' && units.includes(DOLLARS));
  if (needy && prices.length === 0) {
    const message = `Rule "${needy.name}" counts dollars, so the policy needs prices, as in prices: { model-a: { input: 2.5, output: 10 } }.`;
    throw new ConfigError(message, { option: `${needy.option}.limit` });
  }
  const byName = new Map(prices);
  const families = prices.filter(([name]) => name.endsWith('*')).sort(([one], [other]) => other.length - one.length);
  return ({ model, tiers }) => {
    const listed = byName.get(model) ?? families.find(([name]) => model.startsWith(name.slice(0, -1)))?.[1];
    if (listed === undefined || tiers.length === 0) return listed?.price;
    if (!tiers.every((tier) => listed.tiers.has(tier))) return undefined;
    return { ...listed.price, factor: tiers.reduce((factor, tier) => factor * listed.tiers.get(tier)!, 1) };
  };
}

function parsePrice(spec: unknown, option: string): Listed {
  checkKeys(spec, PRICE_KEYS, option);
  const given = spec as PriceOptions;
  const { long, tiers, webSearch = 0 } = given;
  const media = MEDIA.filter((name) => given[name] !== undefined);
  if (long !== undefined) checkKeys(long, ['above', ...TOKEN_KEYS], `${option}.long`);
  const remedy = 'give each tier a factor, as in { priority: 2, flex: 0.5 }';
  if (!isTable(tiers)) throw invalid(`${option}.tiers`, tiers, remedy);
  // `flex` costs less than usual, so it needs no price of its own.
  const factors = Object.entries({ flex: 1, ...tiers });
  return {
    price: {
      ...parseTokenPrice(given, option),
      long: long && {
        ...parseTokenPrice(long, `${option}.long`),
        above: wholeNumber(long.above, 1, `${option}.long.above`),
      },
      webSearch: parseAmount(webSearch, `${option}.webSearch`, 'use US dollars per thousand searches, such as 10'),
      media: new Map(media.map((name) => [name, parseAmount(given[name], `${option}.${name}`, PER_MILLION)])),
      factor: 1,
      isFree: !long && [...TOKEN_KEYS, ...MEDIA, 'webSearch' as const].every((name) => !Number(given[name])),
    },
    tiers: new Map(factors.map(([name, factor]) => [name, parseAmount(factor, `${option}.tiers.${name}`, remedy)])),
  };
}

function parseTokenPrice(given: TokenPriceOptions, option: string): TokenPrice {
  const read = (name: keyof TokenPrice, usual?: number): number =>
    parseAmount(given[name] ?? usual, `${option}.${name}`, PER_MILLION);
  const input = read('input');
  return {
    input,
    output: read('output'),
    cachedInput: read('cachedInput', input),
    cacheWrite: read('cacheWrite', input),
    cacheWrite1h: read('cacheWrite1h', 2 * input),
  };
}

function parseAmount(written: unknown, option: string, remedy: string): number {
  // A variable gives a number with decimals as text.
  const amount = typeof written === 'string' && written.trim() !== '' ? Number(written) : written;
  if (typeof amount === 'number' && amount >= 0 && amount < Infinity) return amount;
  throw invalid(option, written, remedy);
}

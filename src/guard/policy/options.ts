import type { Duration } from '../../core/time/duration.js';
import type { Cost, Limits } from '../../limits/limit.js';
import type { Eventually, KeySource } from '../../rules/key-source.js';
import type { Match } from '../../rules/route.js';
import type { OutagePolicy } from '../../stores/store.js';
import type { HeaderStyle } from '../../wire/write-headers.js';

export interface RuleOptions<Request = unknown> {
  /** Names the rule in headers, events and the store. Usage survives an update while the name stays. */
  name?: string;
  /** By default every request. `GET` includes `HEAD`. */
  match?: Match;
  /** Requests that the rule leaves alone, although they fit `match`. Here letter case counts. */
  except?: Match;
  /** By default `ip`. A list makes one key of all its parts. */
  by?: KeySource<Request> | readonly KeySource<Request>[];
  limit: Limits;
  /** What callers on each plan get instead of `limit`. */
  plans?: Readonly<Record<string, Limits>>;
  /** By default 1. `llm` goes by the tokens of the call, and `response-header:NAME` by that header of its answer. */
  cost?: Cost | 'llm' | (string & {}) | ((request: Request) => Eventually<Cost>);
  /** Under `cost: llm`, what is reserved for each answer of a call that sets no cap, and its cap once a quota runs low. By default 4,096. */
  defaultOutputTokens?: number;
  /** Under `cost: llm`, the name under which the server wants a chat's cap. By default `max_tokens`, except for OpenAI's models. */
  chatCap?: 'max_tokens' | 'max_completion_tokens';
  /** Which responses stay charged: `failures` (400 and above), or a list of statuses. By default `all`. */
  count?: 'all' | 'failures' | readonly number[];
  /** Lets up to `size` requests per key wait up to `maxWait` for their turn. */
  queue?: { size: number; maxWait: Duration };
  /** Refuses a key `for` this long, once the rule has refused it `after` times within that long, or a day if that is less. */
  block?: { after: number; for: Duration };
  /** Counts and reports, and never refuses. */
  shadow?: boolean;
  /** How many new keys from one address may be answered 401 or 403. By default `100/min`. */
  badKeys?: Limits | false;
  /** What the rule does while a shared store is down. By default the store's `onFailure`. */
  onFailure?: OutagePolicy;
}

/** A plan or an exception for one key, or for an address or range. */
export interface ClientOptions {
  /** The key itself, or `sha256:` and its hash in hex. */
  key?: string;
  /** Such as `192.0.2.7` or `192.0.2.0/24`. */
  address?: string;
  /** By default a plan or an exemption holds for every rule, and a limit raises only the widest one of its window. */
  rule?: string;
  plan?: string;
  /** Replaces the limit with the same window and unit. The rule's other limits stay. */
  limit?: Limits;
  exempt?: boolean;
  reason?: string;
  /** The last day on which the entry holds (UTC), or the moment at which it ends. */
  until?: string | Date;
}

/** Under pressure `low` goes first and `critical` last, with a 503. Within a priority, the heaviest tenant goes first. */
export interface ShedOptions<Request = unknown> {
  /** The most requests in flight in this process, or `auto` to find that from their latency. */
  // Lets a policy held in a variable, whose texts widen to `string`, pass as well.
  concurrency: number | 'auto' | (string & {});
  /** Who counts as one tenant. By default the key of the request's first rule, and else its address. */
  by?: RuleOptions<Request>['by'];
  critical?: Match;
  low?: Match;
}

/** How to verify the tokens whose claims `jwt:` names. Give one of `jwks`, `secret` and `publicKey`. */
export interface JwtOptions {
  /** The URL of the issuer's keys. */
  jwks?: string;
  /** Text that is Base64 also stands for the bytes that it spells. */
  secret?: string | Uint8Array;
  /** One or more in PEM, or a JWK. */
  publicKey?: string | object;
  issuer?: string | readonly string[];
  audience?: string | readonly string[];
  /** By default all that fit the key. */
  algorithms?: string | readonly string[];
  /** Where the token is: `header:NAME` or `cookie:NAME`, or the first of a list. By default `header:authorization`, and under `cost: llm` the SDKs' other headers too. */
  from?: string | readonly string[];
}

/** A URL that gets a POST of `{ rule, key }`, and answers `{ plan }` or `{ limit }`. */
export interface PlanUrlOptions {
  url: string;
  /** How long an answer is used. By default a minute. */
  cache?: Duration;
  headers?: Record<string, string>;
}

/** US dollars per million tokens. */
export interface TokenPriceOptions {
  input: number;
  output: number;
  /** For the part of a prompt that is read from the provider's cache. By default as `input`. */
  cachedInput?: number;
  /** For the part that is written to it. By default as `input`. */
  cacheWrite?: number;
  /** For the part that is written to it for an hour. By default twice `input`, as at Anthropic. */
  cacheWrite1h?: number;
}

export interface PriceOptions extends TokenPriceOptions {
  /** The prices of all tokens of a call whose prompt has more than `above`. */
  long?: TokenPriceOptions & { above: number };
  /** What a call's `service_tier` or `speed` multiplies the prices of tokens by, as in `{ priority: 2, flex: 0.5 }`. */
  tiers?: Readonly<Record<string, number>>;
  /** US dollars per thousand of the web searches that the answer reports. By default 0. */
  webSearch?: number;
  /** Per million tokens of audio in the prompt. Without this price or the next three, a call that needs it gets 400. */
  audioInput?: number;
  audioOutput?: number;
  /** Only an edit of an image needs it. Elsewhere it is by default as `input`. */
  imageInput?: number;
  imageOutput?: number;
}

export interface PolicyOptions<Request = unknown> {
  /** Every matching rule applies, all-or-nothing. */
  rules?: readonly RuleOptions<Request>[];
  clients?: readonly ClientOptions[];
  shed?: ShedOptions<Request>;
  jwt?: JwtOptions;
  /** By model, for limits in `usd` under `cost: llm`. A name that ends in `*` stands for all that start so. */
  prices?: Readonly<Record<string, PriceOptions>>;
  /** Where a caller's plan is named: `jwt:CLAIM`, `header:NAME` or a URL. */
  plan?: string | PlanUrlOptions;
  /**
   * The addresses or ranges of your proxies, `loopback` or `private`, or how many proxies there are.
   * By default the setting of Express or Fastify is followed, and else no forwarding header is believed.
   */
  trustProxy?: number | string | readonly string[] | false;
  /** The header in which a trusted proxy names the caller, such as `cf-connecting-ip`. By default `X-Forwarded-For`. */
  addressHeader?: string;
  /** How many leading bits of an IPv6 address name a caller. By default 56. */
  ipv6Prefix?: number;
  /** By default `draft-6`. */
  headers?: HeaderStyle | readonly HeaderStyle[];
  /** The version of this format. */
  version?: 1;
  $schema?: string;
}

/** A limit per client address, a list of such limits, or rules. */
export type Policy<Request = unknown> = Limits | PolicyOptions<Request>;

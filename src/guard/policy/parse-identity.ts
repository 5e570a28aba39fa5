import { invalid } from '../../core/errors.js';
import { checkKeys, oneOf } from '../../core/options.js';
import { MINUTE, parseDuration } from '../../core/time/duration.js';
import { type KeyPart, parseKeyParts } from '../../rules/key-source.js';
import type { JwtOptions, PlanUrlOptions, PolicyOptions } from './options.js';
import { type OwnKeys, parsePublicKeys, parseSecret, refuse, WITH_PUBLIC_KEY } from './parse-jwt-key.js';

/** A `jwt` setting that has been checked. */
export interface Jwt {
  readonly key: { readonly jwks: string } | OwnKeys;
  readonly algorithms: string[];
  readonly issuer: string[] | undefined;
  readonly audience: string[] | undefined;
  /** Headers and cookies. The first that a request has holds its token. */
  readonly from: readonly KeyPart[];
  /** Whether `from` is in no order, since nobody has said which of its headers the application reads. */
  readonly isFromAny: boolean;
}

export interface PlanUrl {
  readonly source: 'url';
  readonly url: string;
  readonly cacheMs: number;
  readonly headers: Readonly<Record<string, string>>;
}

export type PlanSource = PlanUrl | { readonly source: 'jwt' | 'header'; readonly name: string };

export const IDENTITY_KEYS = {
  jwt: ['jwks', 'secret', 'publicKey', 'issuer', 'audience', 'algorithms', 'from'],
  plan: ['url', 'cache', 'headers'],
} as const;

/** Where the SDKs of OpenAI, Anthropic, Gemini and Azure put what they are given as their key. */
const SDK_HEADERS = ['header:authorization', 'header:x-api-key', 'header:x-goog-api-key', 'header:api-key'] as const;

export function parseJwt(spec: JwtOptions, servesModels: boolean): Jwt {
  if (typeof spec !== 'object') throw refuse('jwt', 'use { jwks }, { secret } or { publicKey }');
  checkKeys(spec, IDENTITY_KEYS.jwt, 'jwt');
  const key = parseKey(spec);
  // Firebase, Google and Entra sign with one set of keys for all their customers, and any of those could name our users.
  if ('jwks' in key && spec.issuer === undefined && spec.audience === undefined) {
    throw refuse('jwt', 'give issuer, audience or both with jwks, since the same keys may sign tokens for other APIs');
  }
  const fitting = 'jwks' in key ? WITH_PUBLIC_KEY : key.fitting;
  const isFromAny = servesModels && !spec.from;
  const from = parseKeyParts(spec.from ?? (isFromAny ? SDK_HEADERS : 'header:authorization'), 'jwt.from');
  if (from.some(({ source }) => source !== 'header' && source !== 'cookie')) {
    throw invalid('jwt.from', spec.from, 'use header:NAME or cookie:NAME');
  }
  return {
    key,
    algorithms: textsOf(spec, 'algorithms')?.map((name) => oneOf(name, fitting, 'jwt.algorithms')) ?? fitting,
    issuer: textsOf(spec, 'issuer'),
    audience: textsOf(spec, 'audience'),
    from,
    isFromAny,
  };
}

function parseKey({ jwks, secret, publicKey }: JwtOptions): Jwt['key'] {
  if ([jwks, secret, publicKey].filter((given) => given !== undefined).length !== 1) {
    throw refuse('jwt', 'give exactly one of jwks, secret and publicKey');
  }
  if (jwks !== undefined) return { jwks: parseUrl(jwks, 'jwt.jwks') };
  return publicKey === undefined ? parseSecret(secret) : parsePublicKeys(publicKey);
}

/** A key that is present without a value is a variable that was not set, and must not turn a check off. */
function textsOf(spec: JwtOptions, name: 'issuer' | 'audience' | 'algorithms'): string[] | undefined {
  if (!(name in spec)) return undefined;
  const texts: unknown[] = [spec[name]].flat();
  if (texts.length > 0 && texts.every((text) => typeof text === 'string' && text !== '')) return texts as string[];
  throw invalid(`jwt.${name}`, spec[name], 'use text, or a list of texts');
}

function parseUrl(value: unknown, option: string): string {
  const url = typeof value === 'string' && URL.canParse(value) ? new URL(value) : undefined;
  if (url && /^https?:$/.test(url.protocol) && !url.username && !url.password) return url.href;
  throw refuse(option, 'use an http or https URL without a user or a password');
}

export function parsePlanSource(spec: NonNullable<PolicyOptions['plan']>): PlanSource {
  if (typeof spec === 'object') return parsePlanUrl(spec);
  const [part] = typeof spec === 'string' && /^\s*(jwt|header):/i.test(spec) ? parseKeyParts(spec, 'plan') : [];
  if (part) return { source: part.source as 'jwt' | 'header', name: part.name };
  const remedy = 'use jwt:CLAIM, header:NAME or { url }. A function belongs in the options, after the policy';
  throw refuse('plan', remedy);
}

function parsePlanUrl(spec: PlanUrlOptions): PlanUrl {
  checkKeys(spec, IDENTITY_KEYS.plan, 'plan');
  const url = parseUrl(spec.url, 'plan.url');
  const cacheMs = parseDuration(spec.cache ?? MINUTE, 'plan.cache');
  try {
    return { source: 'url', url, cacheMs, headers: Object.fromEntries(new Headers(spec.headers)) };
  } catch {
    throw refuse('plan.headers', 'give each header its text, as in { authorization: "Bearer …" }');
  }
}

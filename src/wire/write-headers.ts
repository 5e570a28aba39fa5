import { invalid } from '../core/errors.js';
import { oneOf } from '../core/options.js';
import { type Decision, tightest } from '../limits/decision.js';
import type { Limit } from '../limits/limit.js';

/** The IETF drafts' `RateLimit` fields, the older `X-RateLimit-*`, or none. */
export type HeaderStyle = 'draft-6' | 'draft-7' | 'draft-8' | 'legacy' | 'none';

const NAMES_BY_STYLE = {
  'draft-6': ['RateLimit-Limit', 'RateLimit-Remaining', 'RateLimit-Reset', 'RateLimit-Policy'],
  'draft-7': ['RateLimit', 'RateLimit-Policy'],
  'draft-8': ['RateLimit', 'RateLimit-Policy'],
  legacy: ['X-RateLimit-Limit', 'X-RateLimit-Remaining', 'X-RateLimit-Reset'],
  none: [],
} as const;

export const HEADER_STYLES = Object.keys(NAMES_BY_STYLE) as readonly HeaderStyle[];

export const EXPOSE_HEADERS = 'Access-Control-Expose-Headers';

export function parseHeaderStyles(value: unknown, option: string): HeaderStyle[] {
  const parse = (style: unknown, at: string): HeaderStyle =>
    oneOf(typeof style === 'string' ? style.trim().toLowerCase() : style, HEADER_STYLES, at);
  const styles = Array.isArray(value)
    ? value.map((style, index) => parse(style, `${option}[${index}]`))
    : [parse(value ?? 'draft-6', option)];
  if (styles.includes('draft-7') && styles.includes('draft-8')) {
    throw invalid(option, value, 'draft-7 and draft-8 both define the RateLimit header; choose one');
  }
  return styles;
}

/** A list of exposed headers with the names of `added` that it lacks. */
export function mergeExposed(existing: unknown, added: string): string {
  if (!existing) return added;
  const present = String(existing)
    .toLowerCase()
    .split(',')
    .map((name) => name.trim());
  return [existing, ...added.split(', ').filter((name) => !present.includes(name.toLowerCase()))].join(', ');
}

/** Limits as the policy header states them. Each text is made once, if a style asks for it. */
export class Adverts {
  readonly hasSlots: boolean;
  readonly #limits: readonly Limit[];
  readonly #prefix: string | undefined;
  #numbered: string | undefined;
  #named: { readonly labels: readonly string[]; readonly policies: string } | undefined;

  /** A limit without a name of its own is called by its text, which others may share. `prefix` tells them apart. */
  constructor(limits: readonly Limit[], prefix?: string) {
    this.#limits = limits;
    this.#prefix = prefix;
    this.hasSlots = limits.some((_, index) => this.isSlots(index));
  }

  /** Whether the limit at `index` is on concurrency. */
  isSlots(index: number): boolean {
    return this.#limits[index]!.kind === 'concurrency';
  }

  /** For drafts 6 and 7, which have no way to state concurrency. */
  get numbered(): string {
    this.#numbered ??= this.#limits
      .flatMap((limit) => (limit.kind === 'concurrency' ? [] : quotaOf(limit, 'unit')))
      .join(', ');
    return this.#numbered;
  }

  /** For draft 8: each limit's name as a structured-field string, and all of their policies. */
  get named(): { readonly labels: readonly string[]; readonly policies: string } {
    if (this.#named === undefined) {
      const labels = this.#limits.map((limit) => quote(this.#nameOf(limit)));
      const policies = this.#limits.map((limit, index) => `${labels[index]};q=${quotaOf(limit, 'qu')}`).join(', ');
      this.#named = { labels, policies };
    }
    return this.#named;
  }

  #nameOf({ name, isNamed }: Limit): string {
    if (isNamed || this.#prefix === undefined) return name;
    return this.#limits.length === 1 ? this.#prefix : `${this.#prefix} ${name}`;
  }
}

function quotaOf({ kind, count, capacity, windowMs, unit, scale = 1 }: Limit, unitParameter: string): string {
  if (kind === 'concurrency') return `${count};${unitParameter}="concurrent-requests"`;
  // Windows are stated in whole seconds, so a shorter one is scaled up.
  const seconds = Math.ceil(windowMs / 1000);
  const quota = inHeader(Math.floor(count * ((seconds * 1000) / windowMs)) / scale);
  const burst = capacity !== count ? `;burst=${inHeader(capacity / scale)}` : '';
  return `${quota};w=${seconds}${burst}${unit === 'requests' ? '' : `;${unitParameter}=${quote(unit)}`}`;
}

/** A structured field's number has at most three decimals. The addition undoes binary error. */
export const inHeader = (amount: number): number =>
  Number.isInteger(amount) ? amount : Math.floor(amount * 1000 + 1e-6) / 1000;

/** Structured-field strings hold printable ASCII only. */
const quote = (text: string): string => JSON.stringify(text.replace(/[^ -~]/g, '?'));

/** Whole seconds until a refused call can pass, or until a limit is restored. */
export function secondsUntil({ allowed, retryAfterMs, resetMs }: Decision): number {
  if (allowed || retryAfterMs === Number.POSITIVE_INFINITY) return Math.ceil(resetMs / 1000);
  return Math.max(1, Math.ceil(retryAfterMs / 1000));
}

/** The limits of one rule, and their states in the same order. */
export interface ShownLimits {
  readonly adverts: Adverts;
  readonly decisions: readonly Decision[];
}

/** Writes one style's headers as names and values by turns. Single values show `binding`. */
type Write = (binding: Decision, shown: readonly ShownLimits[]) => string[];

/** The limit headers of a policy's styles. */
export class HeaderWriter {
  /** The headers that `write` can set. */
  readonly names: readonly string[];
  /** The value of `Access-Control-Expose-Headers`. */
  readonly exposed: string;
  readonly write: Write;
  readonly #retryAfter: string;
  readonly #cacheControl: string;

  /** Node and Fastify index headers by their lower-case names, and making those anew costs more than a whole check. */
  constructor(styles: readonly HeaderStyle[], now: () => number, inLowerCase = false) {
    // Property names are interned, which spares every later use of them a look-up.
    const spell = (names: readonly string[]): string[] =>
      Object.keys(Object.fromEntries(names.map((name) => [inLowerCase ? name.toLowerCase() : name, true])));
    const policyStyle = (['draft-8', 'draft-7', 'draft-6'] as const).find((style) => styles.includes(style));
    const writers = HEADER_STYLES.filter((style) => style !== 'none' && styles.includes(style)).map((style) =>
      style === 'draft-8'
        ? namedWriter(spell(NAMES_BY_STYLE[style]))
        : withoutSlots(numberedWriter(style, spell(NAMES_BY_STYLE[style]), style === policyStyle, now)),
    );
    this.names = [...new Set(styles.flatMap((style) => NAMES_BY_STYLE[style]))];
    this.exposed = ['Retry-After', ...this.names].join(', ');
    this.write =
      writers.length === 1 ? writers[0]! : (binding, shown) => writers.flatMap((write) => write(binding, shown));
    [this.#retryAfter, this.#cacheControl] = spell(['Retry-After', 'Cache-Control']) as [string, string];
  }

  /** Adds a refusal's own headers to a list. `retryAfter` is in seconds. */
  addRefusal(headers: string[], retryAfter: number | undefined): string[] {
    if (retryAfter !== undefined) headers.push(this.#retryAfter, `${retryAfter}`);
    headers.push(this.#cacheControl, 'no-store');
    return headers;
  }
}

function namedWriter(names: readonly string[]): Write {
  const [first, second] = names as [string, string];
  return (_, shown) => {
    let [states, policies] = ['', ''];
    for (const { adverts, decisions } of shown) {
      policies = joined(policies, adverts.named.policies);
      decisions.forEach((decision, index) => {
        states = joined(states, `${adverts.named.labels[index]};r=${decision.remaining};t=${secondsUntil(decision)}`);
      });
    }
    return [first, states, second, policies];
  };
}

/**
 * For the styles that cannot state concurrency, whose readers take the numbers for those of a listed rate. Slots are
 * shown only if they refuse or are all there is, and then beside no policy.
 */
function withoutSlots(write: Write): Write {
  return (binding, shown) => {
    if (!shown.some(hasSlots)) return write(binding, shown);
    const rates = shown.flatMap(({ adverts, decisions }) => decisions.filter((_, index) => !adverts.isSlots(index)));
    const rate = rates.length > 0 ? tightest(rates) : undefined;
    const isShown = rate?.allowed === binding.allowed && rate.retryAfterMs >= binding.retryAfterMs;
    return isShown ? write(rate, shown) : write(binding, []);
  };
}

const hasSlots = ({ adverts }: ShownLimits): boolean => adverts.hasSlots;

/** Only one style of several may state the policy. */
function numberedWriter(style: HeaderStyle, names: readonly string[], statesPolicy: boolean, now: () => number): Write {
  const [first, second, third, fourth] = names as [string, string, string, string];
  if (style === 'legacy') {
    return (binding) => {
      const at = Math.ceil((now() + (binding.allowed ? binding.resetMs : secondsUntil(binding) * 1000)) / 1000);
      return [first, `${binding.limit}`, second, `${binding.remaining}`, third, `${at}`];
    };
  }
  if (style === 'draft-7') {
    return (binding, shown) => {
      const state = `limit=${binding.limit}, remaining=${binding.remaining}, reset=${secondsUntil(binding)}`;
      const policies = numberedPolicies(shown);
      return policies ? [first, state, second, policies] : [first, state];
    };
  }
  return (binding, shown) => {
    const policies = statesPolicy ? numberedPolicies(shown) : '';
    const { limit, remaining } = binding;
    const headers = [first, `${limit}`, second, `${remaining}`, third, `${secondsUntil(binding)}`, fourth, policies];
    return policies ? headers : headers.slice(0, -2);
  };
}

function numberedPolicies(shown: readonly ShownLimits[]): string {
  let policies = '';
  for (let index = 0; index < shown.length; index++) policies = joined(policies, shown[index]!.adverts.numbered);
  return policies;
}

const joined = (list: string, item: string): string => (list && item ? `${list}, ${item}` : list || item);

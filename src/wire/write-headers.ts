import { invalid } from '../core/errors.js';
import { oneOf } from '../core/options.js';
import type { Decision } from '../limits/decision.js';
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

const LOWER_CASE = new Map(
  Object.values(NAMES_BY_STYLE).flatMap((names) => names.map((name): [string, string] => [name, name.toLowerCase()])),
);

/** Node and Fastify index headers by their lower-case names, and making those anew costs more than a whole check. */
export const quickName = (name: string): string => LOWER_CASE.get(name) ?? name;

/** A list of exposed headers with the names of `added` that it lacks. */
export function mergeExposed(existing: unknown, added: string): string {
  if (!existing) return added;
  const present = String(existing)
    .toLowerCase()
    .split(',')
    .map((name) => name.trim());
  return [existing, ...added.split(', ').filter((name) => !present.includes(name.toLowerCase()))].join(', ');
}

/** A limit as the policy header states it. Made once per limit. */
export interface Advert {
  /** The name as a structured-field string. */
  readonly label: string;
  /** For drafts 6 and 7, which have no way to state concurrency. */
  readonly numbered: string;
  /** For draft 8. */
  readonly named: string;
}

export function advertise(name: string, { kind, count, capacity, windowMs, unit }: Limit): Advert {
  const label = quote(name);
  if (kind === 'concurrency') return { label, numbered: '', named: `${label};q=${count};qu="concurrent-requests"` };
  // Windows are stated in whole seconds, so a shorter one is scaled up.
  const seconds = Math.ceil(windowMs / 1000);
  const quota = Math.floor(count * ((seconds * 1000) / windowMs));
  const window = `w=${seconds}${capacity !== count ? `;burst=${capacity}` : ''}`;
  const stated = (parameter: string): string => (unit === 'requests' ? '' : `;${parameter}=${quote(unit)}`);
  return {
    label,
    numbered: `${quota};${window}${stated('unit')}`,
    named: `${label};q=${quota};${window}${stated('qu')}`,
  };
}

/** Structured-field strings hold printable ASCII only. */
const quote = (text: string): string => JSON.stringify(text.replace(/[^ -~]/g, '?'));

/** Whole seconds until a refused call can pass, or until a limit is restored. */
export function secondsUntil({ allowed, retryAfterMs, resetMs }: Decision): number {
  if (allowed || retryAfterMs === Number.POSITIVE_INFINITY) return Math.ceil(resetMs / 1000);
  return Math.max(1, Math.ceil(retryAfterMs / 1000));
}

/** Writes the limit headers of a policy's styles, as a flat list of names and values. */
export class HeaderWriter {
  /** The headers that `write` can set. */
  readonly names: readonly string[];
  /** The value of `Access-Control-Expose-Headers`. */
  readonly exposed: string;
  readonly #has: Record<HeaderStyle, boolean>;
  readonly #now: () => number;

  constructor(styles: readonly HeaderStyle[], now: () => number) {
    this.names = [...new Set(styles.flatMap((style) => NAMES_BY_STYLE[style]))];
    this.exposed = ['Retry-After', ...this.names].join(', ');
    this.#has = Object.fromEntries(HEADER_STYLES.map((style) => [style, styles.includes(style)])) as never;
    this.#now = now;
  }

  /** `decisions[i]` is the state of `adverts[i]`. Single-valued headers show `binding`. */
  write(binding: Decision, adverts: readonly Advert[], decisions: readonly Decision[]): string[] {
    const has = this.#has;
    const { limit, remaining } = binding;
    const reset = secondsUntil(binding);
    const headers = has['draft-6']
      ? ['RateLimit-Limit', `${limit}`, 'RateLimit-Remaining', `${remaining}`, 'RateLimit-Reset', `${reset}`]
      : [];
    if (has['draft-7']) headers.push('RateLimit', `limit=${limit}, remaining=${remaining}, reset=${reset}`);
    if (has['draft-8']) {
      let states = '';
      let policies = '';
      for (let index = 0; index < adverts.length; index++) {
        const decision = decisions[index]!;
        states = joined(states, `${adverts[index]!.label};r=${decision.remaining};t=${secondsUntil(decision)}`);
        policies = joined(policies, adverts[index]!.named);
      }
      headers.push('RateLimit', states, 'RateLimit-Policy', policies);
    } else if (has['draft-6'] || has['draft-7']) {
      let policies = '';
      for (const { numbered } of adverts) policies = joined(policies, numbered);
      if (policies) headers.push('RateLimit-Policy', policies);
    }
    if (has.legacy) {
      const waitMs = binding.allowed ? binding.resetMs : reset * 1000;
      const at = Math.ceil((this.#now() + waitMs) / 1000);
      headers.push(
        'X-RateLimit-Limit',
        `${limit}`,
        'X-RateLimit-Remaining',
        `${remaining}`,
        'X-RateLimit-Reset',
        `${at}`,
      );
    }
    return headers;
  }
}

const joined = (list: string, item: string): string => (list && item ? `${list}, ${item}` : list || item);

import type { ReportOptions } from '../core/events.js';
import type { Clock } from '../core/time/clock.js';
import type { Duration } from '../core/time/duration.js';
import type { Decision } from '../limits/decision.js';
import type { Cost, Limits } from '../limits/limit.js';
import type { Eventually } from '../rules/key-source.js';
import type { Store, StoreEvent, StoreStats } from '../stores/store.js';
import type { Policy } from './policy/options.js';

/** What the guard did with a request, under one rule or in all. */
export type Outcome =
  | 'allowed'
  /** A limit was spent, or the queue was full: 429. */
  | 'refused'
  /** The caller is serving a block, a rule's or an operator's: 429. */
  | 'blocked'
  /** The key is new, and its address has sent too many bad ones: 429. */
  | 'bad-keys'
  /** The cost can never fit: 413. */
  | 'too-large'
  /** The key is repeated or not a plain value (400), or the body that holds it is unreadable. */
  | 'invalid'
  /** Too many requests are in flight: 503. */
  | 'shed'
  /** The store is down, and `onFailure` is `deny`, or a plan that would decide cannot be looked up: 503. */
  | 'unavailable'
  /** The caller left while it waited. */
  | 'abandoned'
  /** A shadow rule would have refused. */
  | 'shadow-refused'
  | 'exempt';

/** A caller has used `percent`, 80 or 100, of the calendar quota `name`. */
export interface ThresholdEvent {
  type: 'quota-threshold';
  rule: string;
  plan: string;
  key: string;
  percent: number;
  /** `previous` if a request has done so that ended after the period in which it began. */
  period: 'current' | 'previous';
  name: string;
  unit: string;
  used: number;
  limit: number;
}

/** An operator's control has been stored. `until` is its end, in ISO 8601. */
export interface ControlEvent {
  type: 'control';
  action: 'block' | 'unblock' | 'raise' | 'unraise';
  key: string;
  rule?: string | undefined;
  limit?: Limits | undefined;
  until?: string | undefined;
  reason?: string | undefined;
}

/** Keys other than addresses appear as `sha256:HEX`, the form that `clients` accepts. */
export type GuardEvent =
  | {
      type: Exclude<Outcome, 'allowed' | 'exempt' | 'abandoned' | 'shed'> | 'block-started';
      rule: string;
      plan: string;
      key: string;
      retryAfterMs: number;
    }
  | ThresholdEvent
  | ControlEvent
  | { type: 'shed'; priority: string }
  | { type: 'untrusted-proxy'; address: string }
  | { type: 'unparsed-body' | 'missing-key' | 'missing-usage' | 'unsaved-quota'; rule: string }
  | { type: 'missing-price'; model: string; missing: string[] }
  | { type: 'jwks-down' | 'plan-down' | 'jwt-mismatch'; reason: string }
  | { type: 'jwks-up' | 'plan-up' }
  | { type: 'failed'; reason: string }
  | StoreEvent;

/** A plan's name, or a limit of the caller's own. Anything that the rule does not list gets the rule's own limit. */
export type Plan = string | { limit: Limits } | null | undefined;

export interface GuardOptions<Request> extends ReportOptions<GuardEvent> {
  /** Keeps this guard's counts apart from those of others on the same store. */
  name?: string;
  /** By default a `memoryStore()` of this guard's own. */
  store?: Store;
  clock?: Clock;
  /** How long a handler keeps its concurrency slot after its caller has left, if it never answers. By default 60 s. */
  timeout?: Duration;
  /** Names the caller's plan under a rule, or gives a limit of its own. Not asked where `clients` names a plan. */
  plan?: (request: Request, rule: string) => Eventually<Plan>;
  /** Lets a request pass uncounted. */
  skip?: (request: Request) => Eventually<boolean>;
  /** The peer's address, where the runtime does not give it. Further arguments are those of the handler. */
  // biome-ignore lint/suspicious/noExplicitAny: each runtime passes its own arguments, which users annotate.
  address?: (request: Request, ...rest: any[]) => Eventually<string | null | undefined>;
  /** Runs before a refusal is sent. Each adapter lets it send or return a response of its own. */
  // biome-ignore lint/suspicious/noExplicitAny: each framework passes its own response object, which users annotate.
  onRefusal?: (request: Request, decision: Decision, ...rest: any[]) => unknown;
}

/**
 * A caller: its key or address as the rule reads it, the key's `sha256:` hash, one text for each part of a `by` list, or a
 * caller without a key.
 */
export type CallerKey = string | readonly string[] | { address: string };

/** Counts since the guard was made. They survive `update`. */
export interface GuardStats {
  /** Requests let through, including those that no rule matched. */
  allowed: number;
  /** Requests turned away, with any status. */
  refused: number;
  /** The part of `refused` that was shed. */
  shed: number;
  /** Requests in flight, where the policy has `shed`. */
  inFlight: number;
  /** How many normal requests `shed` lets be in flight now. Undefined without it. */
  concurrency?: number | undefined;
  rules: RuleStats[];
  /** Up to 20 callers, most refused first. Counts may be too low once more than 1,000 callers have been refused. */
  mostRefused: { rule: string; key: string; count: number }[];
  store: StoreStats;
}

export interface RuleStats {
  name: string;
  shadow: boolean;
  /** Requests by plan, then by outcome. */
  plans: Record<string, Record<Outcome, number>>;
  /** Requests waiting now; waits that have ended, and their total time. */
  queue: { waiting: number; waits: number; waitedMs: number };
}

/** These are kept in the store, and reach every process on it within a second. Each rejects during an outage. */
export interface OperatorControls {
  /** Refuses a key, or all that comes from an address or a range, under one rule or all. */
  block(key: CallerKey, options: { for: Duration; reason?: string; rule?: string }): Promise<void>;
  /** Lifts a block, also one that a rule has started. The caller's usage stays. */
  unblock(key: CallerKey, options?: { reason?: string; rule?: string }): Promise<void>;
  /** Does for a while what `limit` does in an entry of `clients`. */
  raise(key: CallerKey, options: { limit: Limits; for: Duration; reason?: string; rule?: string }): Promise<void>;
  /** Ends a raise early. */
  unraise(key: CallerKey, options?: { reason?: string; rule?: string }): Promise<void>;
}

/** What every adapter's `rateLimit()` offers. */
export interface GuardControls<Request> extends OperatorControls {
  /**
   * The state of each limit for a caller, of one rule or of all that are not shadows. Charges nothing. Rejects during an
   * outage. With `period: 'previous'`, it is how each calendar quota's last period ended.
   */
  usage(key: CallerKey, options?: { rule?: string; plan?: Plan; period?: 'current' | 'previous' }): Promise<Decision[]>;
  /** Forgets a caller's usage, and lifts a block that a rule has started. Rejects during an outage. */
  reset(key: CallerKey, options?: { rule?: string }): Promise<void>;
  /** Corrects what a request was charged, once: refunds the difference, or books it as debt. */
  settle(request: Request, actual: Cost, options?: { rule?: string }): Promise<void>;
  /** Takes back what a request was charged, under one rule or all. The caller's other usage stays. */
  refund(request: Request, options?: { rule?: string }): Promise<void>;
  /** The state of the tightest limit when the request was decided. Undefined if no limit was enforced on it. */
  decisionOf(request: Request): Decision | undefined;
  /** Replaces the policy and keeps usage. A bad policy throws, and the old one stays. */
  update(policy: Policy<Request>): void;
  stats(): GuardStats;
}

import type { Awaitable } from '../core/awaitable.js';
import type { Clock } from '../core/clock.js';
import type { ReportOptions } from '../core/events.js';
import type { Decision } from '../limits/decision.js';
import type { Cost, Limits } from '../limits/limit.js';
import type { Eventually } from '../rules/key-source.js';
import type { Store, StoreEvent, StoreStats } from '../stores/store.js';
import type { Policy } from './policy.js';

/** How the guard reads one framework's request. `Rest` is whatever else the adapter hands to `check`. */
export interface RequestReader<Request, Rest = undefined> {
  /** Set where several guards may see one request in turn, and request objects are never reused. */
  readonly stacks?: boolean;
  /** Where the guard keeps its notes on a request, if adding a property to the request itself is slow. */
  notesOn?(request: Request): object | undefined;
  method(request: Request): string;
  /** The whole path as the caller sent it, with its query; or an absolute URL. */
  target(request: Request): string;
  /** The path that the router goes by, where mounting or rewriting makes it differ. Rules match either. */
  routedTarget?(request: Request): string;
  /** `name` is in lower case. */
  header(request: Request, name: string): string | undefined;
  /** Whether a header came more than once, where the framework can tell. */
  isRepeated?(request: Request, name: string): boolean;
  /** The address of the socket's other end. */
  peer(request: Request, rest: Rest): string | undefined;
  /** The arguments after `request` that the user's `address` callback gets. */
  addressArguments?(rest: Rest): readonly unknown[];
  /**
   * Asked only when a matching rule has a `body:` key. An object, `URLSearchParams` or `FormData`;
   * `null` if the request has no such body; `undefined` if it has one that no parser has read; or an `UnreadableBody`.
   */
  body(request: Request): Awaitable<unknown>;
  /** Aborts when the caller leaves. Asked only when the request has to wait. */
  signal(request: Request, rest: Rest): AbortSignal | undefined;
}

/** What the guard did with a request, under one rule or in all. */
export type Outcome =
  | 'allowed'
  /** A limit was spent, or the queue was full: 429. */
  | 'refused'
  /** The key is serving a block: 429. */
  | 'blocked'
  /** The key is new, and its address has sent too many bad ones: 429. */
  | 'bad-keys'
  /** The cost can never fit: 413. */
  | 'too-large'
  /** The key is repeated or not a plain value (400), or the body that holds it is unreadable. */
  | 'invalid'
  /** Too many requests are in flight: 503. */
  | 'shed'
  /** The caller left while it waited. */
  | 'abandoned'
  /** A shadow rule would have refused. */
  | 'shadow-refused'
  | 'exempt';

export interface Refusal {
  readonly status: number;
  /** An RFC 9457 problem, as JSON text. */
  readonly body: string;
  readonly decision: Decision;
}

/** What one rule made of a request. */
export interface RuleResult {
  readonly rule: { readonly name: string; readonly shadow: boolean };
  /** The plan's name; `default` for the rule's own limit, and `custom` for a limit of this caller's own. */
  readonly plan: string;
  /** Undefined if the request was refused on other grounds, and so was not charged here. */
  readonly outcome: Outcome | undefined;
}

/** The guard's answer, for an adapter to carry out. */
export interface Verdict {
  /** Names and values by turns. A refusal's include `Retry-After`, `Cache-Control` and `Content-Type`. */
  readonly headers: readonly string[];
  /** For a request from another origin: the names to add to `Access-Control-Expose-Headers`. */
  readonly exposed: string | undefined;
  /** If set, answer with it and do not run the handler. */
  readonly refusal: Refusal | undefined;
  /** If set, call it once with the response's status, or with none if the caller left before there was one. */
  readonly answered: ((status: number | undefined) => void) | undefined;
  /** If set, call it once when the response has ended, however it did. */
  readonly ended: (() => void) | undefined;
  /** One for each rule that applied. */
  readonly results: readonly RuleResult[];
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
  | { type: 'shed'; priority: string }
  | { type: 'untrusted-proxy'; address: string }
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
  /** Names the caller's plan under a rule, or gives a limit of its own. Not asked about callers in `clients`. */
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

/** A caller: its key or address as the rule reads it, one text for each part of a `by` list, or a caller without a key. */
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

/** What every adapter's `rateLimit()` offers. */
export interface GuardControls<Request> {
  /** The state of each limit for a caller, of one rule or of all that are not shadows. Charges nothing. */
  usage(key: CallerKey, options?: { rule?: string; plan?: Plan }): Promise<Decision[]>;
  /** Forgets a caller's usage, and lifts its block. */
  reset(key: CallerKey, options?: { rule?: string }): Promise<void>;
  /** Corrects what a request was charged, once: refunds the difference, or books it as debt. */
  settle(request: Request, actual: Cost, options?: { rule?: string }): Promise<void>;
  /** Replaces the policy and keeps usage. A bad policy throws, and the old one stays. */
  update(policy: Policy<Request>): void;
  stats(): GuardStats;
}

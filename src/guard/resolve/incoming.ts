import type { Awaitable } from '../../core/async/awaitable.js';
import type { Priority } from '../../limits/limit.js';
import type { Eventually } from '../../rules/key-source.js';
import type { Claim } from '../../stores/store.js';
import { type CallReading, readCall } from '../billing/llm-cost.js';
import type { GuardContext } from '../context.js';
import type { ControlsInForce } from '../controls/in-force.js';
import type { Control } from '../controls/page.js';
import type { Claims } from '../identity/claims.js';
import type { PlanLookups } from '../identity/plan-lookups.js';
import type { Tokens } from '../identity/tokens.js';
import type { ParsedPolicy } from '../policy/parse-policy.js';
import type { Unreadable } from '../reader.js';
import type { Caller } from '../state/counters.js';
import { answerOf, NONE, orElse } from '../steps.js';
import type { Source, SourceFinder } from './addresses.js';

/** What the requests under one policy share. */
export interface Setup {
  readonly context: GuardContext;
  readonly policy: ParsedPolicy;
  readonly sources: SourceFinder;
  readonly controls: ControlsInForce;
  /** Set if the policy has `jwt`. */
  readonly tokens: Tokens | undefined;
  /** Set if its `plan` is a URL. */
  readonly lookups: PlanLookups | undefined;
}

/** What one rule has charged to one caller. */
interface Payment {
  readonly caller: Caller;
  readonly claims: readonly Claim[];
}

/** One request as the guard reads it, under the policy that was in force when it came. */
export class Incoming {
  readonly context: GuardContext;
  readonly setup: Setup;
  readonly request: unknown;
  readonly rest: unknown;
  readonly priority: Priority;
  /** Whether it claims to be a CORS preflight. */
  readonly isPreflight: boolean;
  /** What earlier passes through this guard have charged. */
  readonly paid: readonly Payment[];
  /** Whether rules are left for a pass after authentication, so that admitting it now is not final. */
  readonly isPartial: boolean;
  readonly #givenPeer: string | undefined;
  #source: Source | null | undefined;
  #controls: readonly Control[] | undefined;
  #call: { readonly reading: Awaitable<CallReading> } | undefined;
  #claims: Awaitable<Claims | Unreadable> | undefined;

  constructor(
    setup: Setup,
    request: unknown,
    rest: unknown,
    priority: Priority,
    isPreflight: boolean,
    givenPeer: string | undefined,
    paid: readonly Payment[],
    isPartial = false,
  ) {
    this.context = setup.context;
    this.setup = setup;
    this.request = request;
    this.rest = rest;
    this.priority = priority;
    this.isPreflight = isPreflight;
    this.paid = paid;
    this.isPartial = isPartial;
    this.#givenPeer = givenPeer;
  }

  /** Null if the runtime gives no address. Worked out only for the rules that need it. */
  get source(): Source | null {
    if (this.#source === undefined) {
      this.#source = this.setup.sources.find(this.setup.policy, this.request, this.rest, this.#givenPeer);
    }
    return this.#source;
  }

  /** The operator's controls on its address. */
  get controls(): readonly Control[] {
    const { controls } = this.setup;
    this.#controls ??= controls.table.hasAddresses ? controls.onSource(this.source) : NONE;
    return this.#controls;
  }

  /** What the request's token says, if it verifies. */
  get claims(): Awaitable<Claims | Unreadable> {
    this.#claims ??= this.setup.tokens!.claimsOf(this.request, () => this.source?.key ?? '');
    return this.#claims;
  }

  /** What the request asks of a language model. */
  get call(): Awaitable<CallReading> {
    this.#call ??= { reading: readCall(this.context, this.request) };
    return this.#call.reading;
  }

  /** Whether the application has answered it already, as when authentication has turned it away. */
  get isAnswered(): boolean {
    return this.context.reader.isAnswered?.(this.request) === true;
  }

  /** What a user's function returns. It may take for granted a user whom an answered request lacks, and then gives nothing. */
  ask<Value>(callback: (request: unknown) => Eventually<Value>): Awaitable<Value | undefined> {
    const answer = (): Awaitable<Value | undefined> => answerOf(callback(this.request));
    return this.isAnswered ? orElse(answer, () => undefined) : answer();
  }

  header(name: string): string | undefined {
    return this.context.reader.header(this.request, name);
  }

  hasArrived(): boolean {
    return this.context.reader.hasArrived?.(this.request, this.rest) ?? true;
  }

  /** Aborts when the caller leaves. */
  signal(): AbortSignal | undefined {
    return this.context.reader.signal(this.request, this.rest);
  }
}

import { ConfigError } from '../../core/errors.js';
import type { Decision } from '../../limits/decision.js';
import type { Claim } from '../../stores/store.js';
import type { GuardContext } from '../context.js';
import type { GroupDecision, RuleDecision } from '../decide/decisions.js';
import type { Charge } from '../resolve/charges.js';
import type { Incoming } from '../resolve/incoming.js';
import type { ActiveRule } from '../state/active-rule.js';

/** Marks a request with its latest record. A `WeakMap` would keep the record, and so the request, alive for longer. */
const LATEST = Symbol('ratepact.record');

/** Stands for a record until one is needed. */
export interface DeferredRecord {
  expand(): RequestRecord;
}

type Notes = { [LATEST]?: RequestRecord | DeferredRecord };

/** The object that holds a request's records. */
export const notesOn = ({ reader }: GuardContext, request: unknown): Notes =>
  (reader.notesOn?.(request) ?? request) as Notes;

export const hasRecord = (notes: Notes): boolean => notes[LATEST] !== undefined;

export function keepOn(notes: Notes, record: RequestRecord | DeferredRecord): void {
  notes[LATEST] = record;
}

function latestOn(notes: Notes): RequestRecord | undefined {
  const latest = notes[LATEST];
  if (latest === undefined || latest instanceof RequestRecord) return latest;
  notes[LATEST] = latest.expand();
  return notes[LATEST];
}

/** What one guard decided on one request. It stays with the request, for the guard's methods and for later guards. */
export class RequestRecord {
  readonly incoming: Incoming;
  /** The groups that were charged, also on an earlier pass through this guard. */
  readonly groups: readonly GroupDecision[];
  /** What the headers show, with the limits of earlier guards. */
  readonly shown: readonly RuleDecision[];
  readonly decision: Decision | undefined;
  /** The record of the guard before this one. */
  readonly previous: RequestRecord | undefined;
  #corrected: Map<Claim, number> | undefined;

  constructor(
    incoming: Incoming,
    groups: readonly GroupDecision[],
    shown: readonly RuleDecision[],
    decision: Decision | undefined,
    previous: RequestRecord | undefined,
  ) {
    const earlier = recordAmong(previous, incoming.context);
    this.incoming = incoming;
    this.groups = earlier ? earlier.groups.concat(groups) : groups;
    this.shown = shown;
    this.decision = decision;
    this.previous = previous;
    this.#corrected = earlier?.corrected;
  }

  /** A refused request has no groups, and an admitted one has at least an empty one. */
  get wasAdmitted(): boolean {
    return this.groups.length > 0;
  }

  get charges(): Charge[] {
    return this.groups.flatMap(({ byRule }) => byRule.map(({ charge }) => charge));
  }

  /**
   * Whether another pass may find something to charge under this rule, which can be of a later policy. Authentication
   * may have supplied or changed a key since, a rewrite the query, and a parser what the cost depends on.
   */
  mayOwe({ state, by, keyIndex, hasCallbacks, needsUser }: ActiveRule): boolean {
    if (this.incoming.isPartial) return needsUser;
    const charged = this.charges.filter(({ rule }) => rule.state === state);
    if (charged.length === 0) return true;
    if (this.incoming.isPreflight) return false;
    const lackedKey = keyIndex >= 0 && charged.every(({ caller }) => caller.counters === state.addresses);
    return lackedKey || hasCallbacks || by.some(({ source }) => source === 'query');
  }

  /** What each claim that has been settled or refunded now stands at. */
  get corrected(): Map<Claim, number> {
    this.#corrected ??= new Map();
    return this.#corrected;
  }
}

/** Makes it the request's latest. */
export function keep(record: RequestRecord): RequestRecord {
  keepOn(notesOn(record.incoming.context, record.incoming.request), record);
  return record;
}

/** The record that a new one for this request follows. None if its object has been used for another request before. */
export function previousRecord(context: GuardContext, request: unknown, rest: unknown): RequestRecord | undefined {
  const latest = latestOn(notesOn(context, request));
  if (latest === undefined || latest.incoming.request !== request) return undefined;
  const isSamePass = context.reader.stacks ? latest.incoming.rest === rest : !recordAmong(latest, context);
  return isSamePass ? latest : undefined;
}

/** The guard's own among a record and those before it. */
export function recordAmong(latest: RequestRecord | undefined, context: GuardContext): RequestRecord | undefined {
  let record = latest;
  while (record !== undefined && record.incoming.context !== context) record = record.previous;
  return record;
}

/** For the guard's methods. A request that was skipped has no record, but anything else without one is a mistake. */
export function recordOf(context: GuardContext, request: unknown): RequestRecord | undefined {
  const record = recordAmong(latestOn(notesOn(context, request)), context);
  if (record !== undefined || isRequest(context, request)) return record;
  const message = "Invalid request: pass what the guard's callbacks get. On Hono that is the context, not c.req.raw.";
  throw new ConfigError(message, { option: 'request' });
}

function isRequest({ reader }: GuardContext, request: unknown): boolean {
  try {
    return typeof reader.method(request) === 'string';
  } catch {
    return false;
  }
}

import type { Refusal } from '../../../guard/verdict.js';
import type { NestRequest } from '../types.js';
import type { Field } from './drivers.js';
import { type Decisions, Gate } from './gate.js';

/** Nest sets `req` unless the application has, and Mercurius sets `reply`. */
type Context = { req?: NestRequest; reply?: { request?: NestRequest } } | undefined;
type Info = { path?: { prev?: object } };

const rawOf = (request: NestRequest): object => request?.raw ?? request;
const infoIn = (args: unknown[]): Info => args.at(-1) as Info;

/** Leads from a resolver's arguments to the gate of its HTTP request. An operation over a WebSocket has none. */
export class Gates {
  readonly #byRequest = new WeakMap<object, Gate>();

  add(request: NestRequest, decisions: Decisions): void {
    this.#byRequest.set(rawOf(request), new Gate(decisions));
  }

  watch(field: Field): void {
    const { resolve } = field;
    if (resolve === undefined) return;
    field.resolve = (...args) => this.#of(args)?.watch(infoIn(args), () => resolve(...args)) ?? resolve(...args);
  }

  beforeGuards(args: unknown[]): void {
    this.#of(args)?.beforeGuards(infoIn(args));
  }

  afterGuards(args: unknown[]): Promise<Refusal | undefined> | undefined {
    const info = infoIn(args);
    return this.#of(args)?.afterGuards(info, info.path?.prev === undefined);
  }

  #of(args: unknown[]): Gate | undefined {
    const context = args.at(-2) as Context;
    return this.#byRequest.get(rawOf(context?.req)) ?? this.#byRequest.get(rawOf(context?.reply?.request));
  }
}

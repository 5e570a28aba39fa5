import type { Refusal } from '../../../guard/verdict.js';
import { RateLimitException } from '../exception.js';
import type { NestRequest } from '../types.js';
import type { Endpoint, Field, ServerOptions } from './drivers.js';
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

  /** Makes every way into an endpoint's resolvers lead through the request's gate. */
  install({ options, guarded, plain }: Endpoint): void {
    this.#followContext(options, guarded.length > 0);
    if (guarded.length === 0) return;
    for (const field of guarded) this.#around(field, (gate, info, resolve) => gate.watch(info, resolve));
    for (const field of plain) this.#around(field, (gate, info, resolve) => pass(gate, info).then(resolve));
  }

  beforeGuards(args: unknown[]): void {
    this.#of(args)?.beforeGuards(infoIn(args));
  }

  afterGuards(args: unknown[]): Promise<Refusal | undefined> | undefined {
    const info = infoIn(args);
    return this.#of(args)?.afterGuards(info, info.path?.prev === undefined);
  }

  #around(field: Field, step: (gate: Gate, info: Info, resolve: () => unknown) => unknown): void {
    const { resolve } = field;
    if (resolve === undefined) return;
    field.resolve = (...args) => {
      const gate = this.#of(args);
      return gate ? step(gate, infoIn(args), () => resolve(...args)) : resolve(...args);
    };
  }

  /** The context may have a `req` of its own making. Where no guard will run, making it is the last step to wait for. */
  #followContext(options: ServerOptions, hasGuards: boolean): void {
    const given = options.context;
    if (hasGuards && typeof given !== 'function') return;
    const make = typeof given === 'function' ? given : () => ({ ...(given as object) });
    const follow = async (gate: Gate, args: unknown[]): Promise<Context> => {
      const context: Context = await make(...args);
      const own = rawOf(context?.req);
      if (own === Object(own)) this.#byRequest.set(own, gate);
      if (!hasGuards) await pass(gate, {});
      return context;
    };
    // On Fastify the first argument is the request, and elsewhere it holds that.
    options.context = (...args: unknown[]) => {
      const gate = this.#byRequest.get(rawOf(args[0])) ?? this.#in(args[0] as Context);
      return gate ? follow(gate, args) : make(...args);
    };
  }

  #of(args: unknown[]): Gate | undefined {
    return this.#in(args.at(-2) as Context);
  }

  #in(context: Context): Gate | undefined {
    return this.#byRequest.get(rawOf(context?.req)) ?? this.#byRequest.get(rawOf(context?.reply?.request));
  }
}

async function pass(gate: Gate, info: Info): Promise<void> {
  const refusal = await gate.afterGuards(info, true);
  if (refusal) throw new RateLimitException(refusal);
}

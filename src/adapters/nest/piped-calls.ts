import { AsyncLocalStorage } from 'node:async_hooks';
import type { Amendment, RequestReader } from '../../guard/reader.js';
import type { FollowUp } from '../../guard/verdict.js';
import { meteredAfterValidation } from '../../wire/llm/call.js';
import type { Members } from '../../wire/llm/request.js';
import { isRaw } from '../body/raw.js';
import { isStream } from '../fastify/streamed-body.js';
import type { NestRequest } from './types.js';

// Pipes run after every guard, so a validator would refuse or remove the members that meter a call to a model.
// They are therefore taken out of the body for the pipes, and a last pipe on `@Body()` puts them into what is left.

/** Where Nest keeps a method's parameters, under keys that begin with their kind. */
const PARAMETERS_METADATA = '__routeArguments__';
const BODY = '3:';

interface Parameter {
  /** The member that it picks, as in `@Body('model')`. */
  data?: unknown;
  pipes: object[];
}

/** For each member that the guard has set, what the caller had sent. */
const replaced = new WeakMap<NestRequest, Members>();
const amendments = new WeakMap<NestRequest, Amendment[]>();
/** A pipe is not told its request. The reference is weak, since a connection that a handler opens keeps the context. */
const current = new AsyncLocalStorage<WeakRef<NestRequest>>();

const isParsed = (body: unknown): body is Members =>
  typeof body === 'object' && body !== null && !Array.isArray(body) && !isRaw(body) && !isStream(body);

const LAST_PIPE = {
  transform(value: unknown): unknown {
    const request = current.getStore()?.deref();
    if (request === undefined) return value;
    const sent = request.body;
    request.body = amended(sent, request);
    return value === sent ? request.body : amended(value, request);
  },
};

/** Changes the body itself where it can, so that it keeps its class. */
function amended(body: unknown, request: NestRequest): unknown {
  if (!isParsed(body)) return body;
  const changed = Object.isExtensible(body) ? body : { ...body };
  for (const amendment of amendments.get(request)!) Object.assign(changed, amendment(changed));
  return changed;
}

/** Gives each of a method's `@Body()` the last pipe, and says whether it has one. Nest must not have built the route yet. */
export function pipeBodies(controller: object, method: string): boolean {
  const parameters: Record<string, Parameter> = Reflect.getMetadata(PARAMETERS_METADATA, controller, method) ?? {};
  const bodies = Object.entries(parameters).filter(([key, { data }]) => key.startsWith(BODY) && !data);
  for (const [, body] of bodies) if (!body.pipes.includes(LAST_PIPE)) body.pipes = [...body.pipes, LAST_PIPE];
  return bodies.length > 0;
}

/** Wraps an amendment, so that it can be undone for the pipes. */
export const undoable =
  (request: NestRequest, amendment: Amendment): Amendment =>
  (body) => {
    const members = amendment(body);
    const sent = Object.fromEntries(Object.keys(members).map((name) => [name, body[name]]));
    replaced.set(request, { ...sent, ...replaced.get(request) });
    return members;
  };

export function noteCall(
  request: NestRequest,
  reader: Pick<RequestReader<NestRequest>, 'target'>,
  followUp: FollowUp,
): void {
  const amendment: Amendment = (body) =>
    meteredAfterValidation(reader.target(request), body, followUp.call!, followUp.cap);
  amendments.set(request, [...(amendments.get(request) ?? []), amendment]);
}

/** `handle` starts the pipes of a method for which `pipeBodies` was true. */
export function throughPipes<Result>(request: NestRequest, handle: () => Result): Result {
  if (!amendments.has(request) || !isParsed(request.body)) return handle();
  for (const [name, sent] of Object.entries(replaced.get(request) ?? {})) {
    if (sent === undefined) delete request.body[name];
    else request.body[name] = sent;
  }
  return current.run(new WeakRef(request), handle);
}

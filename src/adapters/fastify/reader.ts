import type { FastifyReply, FastifyRequest } from 'fastify';
import { CUT_SHORT, type RequestReader } from '../../guard/reader.js';
import { NONE } from '../../guard/steps.js';
import { hasBody } from '../../wire/has-body.js';
import { amendParsed } from '../body/amend.js';
import { expectPrompt } from '../body/bounds.js';
import { fieldsOfRaw, isRaw } from '../body/raw.js';
import { callerByFramework } from '../node/framework-proxy.js';
import { authorityOf, hasArrived, isAmbiguous, nodeReader, peerOf } from '../node/reader.js';
import { closeSignal } from '../node/response.js';
import { prefixesOf } from './routes.js';
import type { SplitDecision } from './split-decision.js';
import { amendStream, fieldsOfStream, isStream } from './streamed-body.js';

function parsedBody(request: FastifyRequest): unknown {
  const { body, headers, raw } = request;
  if (isRaw(body)) return fieldsOfRaw(request, body);
  if (isStream(body)) return fieldsOfStream(request, body);
  if (body === undefined) return hasBody(raw) ? undefined : null;
  return body && /^multipart\//i.test(headers['content-type'] ?? '') ? withoutParts(body) : body;
}

/** `@fastify/multipart` may wrap each value in a part. That refers back to all parts, which no caller's JSON can. */
function withoutParts(body: object): object {
  return Object.fromEntries(
    Object.entries(body).map(([name, entry]) => {
      const unwrap = (part: typeof entry): unknown =>
        part?.type === 'field' && part.fields?.[name] === entry ? part.value : part;
      return [name, Array.isArray(entry) ? entry.map(unwrap) : unwrap(entry)];
    }),
  );
}

/** `splits` holds one plugin's decisions that may wait for a body, and `prefixes` those that it is registered under. */
export const fastifyReader = (
  splits: WeakMap<FastifyRequest, SplitDecision>,
  prefixes: readonly string[],
): RequestReader<FastifyRequest, FastifyReply> => ({
  stacks: true,
  prefersLowerCase: true,
  method: ({ raw }) => raw.method!,
  // Fastify's own `originalUrl` adds a property to each request that it is read from.
  target: ({ raw }) => (raw as { originalUrl?: string }).originalUrl ?? raw.url!,
  routedTarget: ({ raw }) => raw.url!,
  mountPaths(request) {
    if (prefixes.length === 0) return NONE;
    const all = prefixesOf(request.server);
    return all.slice(0, all.findLastIndex((prefix) => prefixes.includes(prefix)) + 1);
  },
  header: ({ raw }, name) => nodeReader.header(raw, name),
  authority: ({ raw }) => authorityOf(raw),
  isAmbiguous: ({ raw }, name) => isAmbiguous(raw, name),
  peer: ({ raw }) => peerOf(raw.socket),
  forwardedPeer(request) {
    if (request.raw.headers['x-forwarded-for'] === undefined) return undefined;
    return callerByFramework(request.server, request.raw, (raw) =>
      Reflect.get(request, 'ip', { raw, socket: raw.socket }),
    );
  },
  addressArguments: (reply) => [reply],
  hasArrived: ({ raw }) => hasArrived(raw),
  hasUnreadBody: (request) => splits.get(request)?.isBeforeParsing === true,
  expectPrompt,
  body(request) {
    const split = splits.get(request);
    return split
      ? split.untilParsed().then((isParsed) => (isParsed ? parsedBody(request) : CUT_SHORT))
      : parsedBody(request);
  },
  amend: (request, amendment) => (isStream(request.body) ? amendStream : amendParsed)(request, amendment),
  signal: (_, reply) => closeSignal(reply.raw),
});

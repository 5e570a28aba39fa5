import type { ServerResponse } from 'node:http';
import type { FastifyInstance, FastifyReply } from 'fastify';
import { ConfigError } from '../../core/errors.js';
import type { RequestReader } from '../../guard/reader.js';
import type { Refusal, Verdict } from '../../guard/verdict.js';
import { expressReader } from '../express.js';
import { fastifyReader } from '../fastify/reader.js';
import { prepareReply, sendProblem as replyWithProblem } from '../fastify/reply.js';
import type { Reply } from '../late/late-check.js';
import { prepareResponse, sendProblem } from '../node/middleware.js';
import type { NestRequest } from './types.js';

type Step<Response> = (request: NestRequest, response: Response, next: (error?: Error) => void) => void;

/** What differs between the servers that Nest runs on. */
export interface Platform<Response extends Reply = Reply, Server = unknown> {
  reader: RequestReader<NestRequest, Response>;
  /** The whole path of the route that the request has reached, as in `/api/users/:id`. */
  patternOf(request: NestRequest): string;
  prepare(response: Response, verdict: Verdict): void;
  refuse(response: Response, refusal: Refusal): void;
  /** Puts a step before the handler that is about to be added at `path`, where the server has parsed the body. */
  precede(server: Server, path: string, step: Step<Response>): void;
}

interface Express {
  use(path: string, step: Step<ServerResponse>): unknown;
}

const EXPRESS: Platform<ServerResponse, Express> = {
  reader: expressReader,
  patternOf: (request) => `${request.route?.path}`,
  prepare: prepareResponse,
  refuse(response, refusal) {
    if (response.headersSent) return;
    response.statusCode = refusal.status;
    sendProblem(response, refusal);
  },
  precede(server, path, step) {
    // Some drivers also answer below their path. `use` finds those requests, but hides the path from its own step.
    const found = new WeakSet<object>();
    server.use(path, (request, _response, next) => {
      found.add(request);
      next();
    });
    server.use('/', (request, response, next) => (found.has(request) ? step(request, response, next) : next()));
  },
};

const FASTIFY: Platform<FastifyReply, FastifyInstance> = {
  reader: fastifyReader(new WeakMap(), []),
  patternOf: (request) => `${request.routeOptions.url}`,
  prepare: prepareReply,
  refuse(reply, refusal) {
    if (!reply.sent) replyWithProblem(reply.code(refusal.status), refusal);
  },
  precede(server, path, step) {
    server.addHook('onRoute', (route) => {
      if (route.routePath !== path) return;
      const others = [route.preHandler ?? []].flat();
      if (others.includes(step)) return;
      route.preHandler = [...others, step];
    });
  },
};

export function platformOf(type: string): Platform {
  if (type === 'express') return EXPRESS;
  if (type === 'fastify') return FASTIFY;
  throw new ConfigError(`ratepact/nest runs on Express or Fastify, and this is ${type}.`);
}

import type { ServerResponse } from 'node:http';
import type { FastifyReply } from 'fastify';
import { ConfigError } from '../../core/errors.js';
import type { RequestReader } from '../../guard/reader.js';
import type { Refusal, Verdict } from '../../guard/verdict.js';
import { expressReader } from '../express.js';
import { fastifyReader } from '../fastify/reader.js';
import { prepareReply, sendProblem as replyWithProblem } from '../fastify/reply.js';
import type { Reply } from '../late/late-check.js';
import { prepareResponse, sendProblem } from '../node/middleware.js';
import type { NestRequest } from './types.js';

/** What differs between the servers that Nest runs on. */
export interface Platform<Response extends Reply = Reply> {
  reader: RequestReader<NestRequest, Response>;
  /** The whole path of the route that the request has reached, as in `/api/users/:id`. */
  patternOf(request: NestRequest): string;
  prepare(response: Response, verdict: Verdict): void;
  refuse(response: Response, refusal: Refusal): void;
}

const EXPRESS: Platform<ServerResponse> = {
  reader: expressReader,
  patternOf: (request) => `${request.route?.path}`,
  prepare: prepareResponse,
  refuse(response, refusal) {
    if (response.headersSent) return;
    response.statusCode = refusal.status;
    sendProblem(response, refusal);
  },
};

const FASTIFY: Platform<FastifyReply> = {
  reader: fastifyReader(new WeakMap(), []),
  patternOf: (request) => `${request.routeOptions.url}`,
  prepare: prepareReply,
  refuse(reply, refusal) {
    if (!reply.sent) replyWithProblem(reply.code(refusal.status), refusal);
  },
};

export function platformOf(type: string): Platform {
  if (type === 'express') return EXPRESS;
  if (type === 'fastify') return FASTIFY;
  throw new ConfigError(`ratepact/nest runs on Express or Fastify, and this is ${type}.`);
}

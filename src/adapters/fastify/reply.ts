import type { ServerResponse } from 'node:http';
import type { FastifyReply } from 'fastify';
import type { Refusal, Verdict } from '../../guard/verdict.js';
import { expose } from '../node/headers.js';
import { followResponse, isHandshake } from '../node/response.js';
import { watchSend } from './silent-handlers.js';
import { meterStreams } from './streams.js';

/** Sets a verdict's headers, and tells its follow-up how the reply ends. */
export function prepareReply(reply: FastifyReply, { headers, exposed, followUp }: Verdict): void {
  const meter = followUp && followResponse(followUp, reply.raw);
  if (meter) meterStreams(reply, meter);
  if (followUp?.holdsSlot) watchSend(reply);
  for (let at = 0; at < headers.length; at += 2) reply.header(headers[at]!, headers[at + 1]);
  if (exposed !== undefined) expose(reply, exposed, 'header');
}

/** Node has given up a handshake's connection, and `@fastify/websocket` closes it only if its own hook ran before ours. */
export function closeIfHandshake({ raw }: FastifyReply): void {
  if (isHandshake(raw)) raw.once('finish', () => raw.req.socket.destroy());
}

/** With a serializer of its own, Fastify adds no charset to the type. */
export function sendProblem(reply: FastifyReply, { body, contentType }: Refusal): void {
  if (reply.request.raw.httpVersionMajor === 1) endInOneWrite(reply.raw);
  reply.header('content-type', contentType).serializer(String).send(body);
}

/**
 * Node's `end(text)` hands the socket the text and an empty piece, and gathering those two is a tenth of what a refusal
 * costs. Text that has gone out before `end()` needs neither.
 */
function endInOneWrite(response: ServerResponse): void {
  const end = response.end as (...args: unknown[]) => ServerResponse;
  response.end = (text?: unknown, encoding?: unknown, callback?: unknown) => {
    if (typeof text !== 'string' || encoding) return end.call(response, text, encoding, callback);
    response.write(text);
    response.socket?.uncork();
    return end.call(response, null, null, callback);
  };
}

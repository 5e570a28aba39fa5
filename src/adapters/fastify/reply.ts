import type { FastifyReply } from 'fastify';
import type { Refusal, Verdict } from '../../guard/verdict.js';
import { expose } from '../node/headers.js';
import { followResponse } from '../node/response.js';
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

/** With a serializer of its own, Fastify adds no charset to the type. */
export function sendProblem(reply: FastifyReply, { body, contentType }: Refusal): void {
  reply.header('content-type', contentType).serializer(String).send(body);
}

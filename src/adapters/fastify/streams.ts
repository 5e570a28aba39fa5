import { Readable } from 'node:stream';
import type { FastifyReply } from 'fastify';
import type { AnswerHead } from '../../guard/verdict.js';
import type { MeterAtSource } from '../node/response.js';
import { isResponse } from '../web/response.js';

/** Meters a stream as its handler sends it, before hooks compress it, and where Fastify's cancelling cannot reach. */
export function meterStreams(reply: FastifyReply, meter: MeterAtSource): void {
  const { send } = reply;
  reply.send = (payload?: unknown) => {
    const sent = metered(payload, reply, meter);
    // If the stream fails, Fastify sends the error the same way.
    if (sent !== payload) reply.send = send;
    return send.call(reply, sent);
  };
}

/** Gives a stream of the payload's own kind, which is what hooks expect. Any other payload stays as it is. */
function metered(payload: unknown, reply: FastifyReply, meter: MeterAtSource): unknown {
  const own = isResponse(payload) ? payload : undefined;
  const head: AnswerHead = {
    status: own?.status ?? reply.statusCode,
    header: (name) => own?.headers.get(name) ?? reply.getHeader(name)?.toString(),
  };
  if (own?.body) return new Response(meter(own.body.getReader(), head), own);
  if (payload instanceof ReadableStream) return meter(payload.getReader(), head);
  if (!(payload instanceof Readable)) return payload;
  const pieces = payload[Symbol.asyncIterator]();
  return Readable.fromWeb(meter({ read: () => pieces.next(), cancel: async () => void payload.destroy() }, head));
}

import { finished, Readable } from 'node:stream';
import type { FastifyRequest } from 'fastify';
import { bytesOf } from '../../core/bodies.js';
import { type Amendment, CUT_SHORT, Unreadable } from '../../guard/reader.js';
import { amendParsed } from '../body/amend.js';
import { boundsOf } from '../body/bounds.js';
import { BodyBuffer } from '../body/buffer.js';
import { fieldsOfRaw } from '../body/raw.js';

// A parser may hand a body on as a stream, as that of `@fastify/http-proxy` does. The guard reads it, and leaves
// a stream of the same bytes in its place.

const readings = new WeakMap<FastifyRequest, Promise<Uint8Array | Unreadable>>();

export const isStream = (body: unknown): body is Readable => body instanceof Readable;

/** Undefined for a stream of objects, which holds no fields that the guard could find. */
export async function fieldsOfStream(request: FastifyRequest, stream: Readable): Promise<unknown> {
  if (stream.readableObjectMode) return undefined;
  if (!readings.has(request)) readings.set(request, read(request, stream));
  const bytes = await readings.get(request)!;
  return bytes instanceof Unreadable ? bytes : fieldsOfRaw(request, bytes);
}

export async function amendStream(request: FastifyRequest, amendment: Amendment): Promise<void> {
  const body = await readings.get(request);
  if (!(body instanceof Uint8Array)) return;
  const amended = { body, headers: request.headers };
  amendParsed(amended, amendment);
  readings.set(request, Promise.resolve(amended.body));
  request.body = streamOf(amended.body);
}

/** Node discards the rest of a refused upload only if nothing has begun to read it. */
export function discardStream(request: FastifyRequest): void {
  if (readings.has(request) && isStream(request.body)) request.body.resume();
}

function read(request: FastifyRequest, stream: Readable): Promise<Uint8Array | Unreadable> {
  return new Promise((resolve) => {
    const buffer = new BodyBuffer(boundsOf(request), stop);
    const add = (piece: Uint8Array | string): void => buffer.add(bytesOf(piece));
    const stopWatching = finished(stream, { writable: false }, (error) => stop(error ? CUT_SHORT : undefined));
    stream.on('data', add).resume();

    function stop(flaw: Unreadable | undefined): void {
      stopWatching();
      stream.off('data', add).pause();
      const bytes = buffer.finish();
      buffer.release();
      // Under a shadow rule, the handler still gets a body that has a flaw.
      if (flaw === undefined) request.body = streamOf(bytes);
      else if (stream.readable) stream.unshift(bytes);
      resolve(flaw ?? bytes);
    }
  });
}

const streamOf = (bytes: Uint8Array): Readable => Readable.from([bytes], { objectMode: false });

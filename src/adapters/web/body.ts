import { ConfigError } from '../../core/errors.js';
import { CUT_SHORT, Unreadable } from '../../guard/reader.js';
import { boundsOf } from '../body/bounds.js';
import { BodyBuffer } from '../body/buffer.js';
import { fieldsOf } from '../body/fields.js';

const COMPRESSED = new Unreadable(415, 'Send the body of this request uncompressed.');

const readings = new WeakMap<Request, Promise<unknown>>();

/** The fields of a request's body. It reads a copy, once for all rules, so the handler still gets the whole body. */
export function bodyOf(request: Request): Promise<unknown> {
  if (!readings.has(request)) readings.set(request, readCopy(request));
  return readings.get(request)!;
}

async function readCopy(request: Request): Promise<unknown> {
  const { body, bodyUsed, headers } = request;
  if (bodyUsed) {
    throw new ConfigError('A rule is keyed by the body, which has been used up. Put the rate limit before its reader.');
  }
  if (body === null) return null;
  if (!/^(identity)?$/i.test(headers.get('content-encoding') ?? '')) return COMPRESSED;
  const reader = request.clone().body!.getReader();
  let flaw: Unreadable | undefined;
  const buffer = new BodyBuffer(boundsOf(request), (why) => {
    flaw = why;
    // Else the copy would keep all that the handler reads. This ends a read that waits, too.
    reader.cancel().catch(() => {});
  });
  try {
    for (let piece = await reader.read(); !piece.done && !flaw; piece = await reader.read()) buffer.add(piece.value);
    return (
      flaw ?? (await fieldsOf(buffer.finish(), headers.get('content-type') ?? undefined, false, boundsOf(request)))
    );
  } catch {
    return CUT_SHORT;
  } finally {
    buffer.release();
  }
}

export function forgetBody(request: Request): void {
  readings.delete(request);
}

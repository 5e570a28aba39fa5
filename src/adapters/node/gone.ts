import type { ServerResponse } from 'node:http';
import type { Verdict } from '../../guard/verdict.js';
import { hasBody } from '../../wire/has-body.js';
import { isCutOff } from './response.js';

/**
 * Whether a request with a slot is not worth serving, since its caller left while it was decided. Parsers and proxies
 * would wait for events that have passed, and keep the slot until `timeout`. A write that is still whole is served.
 */
export function isGone({ refusal, followUp }: Verdict, response: ServerResponse): boolean {
  if (refusal || !followUp?.holdsSlot || !isCutOff(response)) return false;
  const { req: request } = response;
  // Node drops what is still unread, even of a body that had arrived whole.
  const hasLostBody = hasBody(request) && request.destroyed && !request.readableEnded;
  return hasLostBody || request.method === 'GET' || request.method === 'HEAD';
}

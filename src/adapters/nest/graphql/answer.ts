import type { Refusal } from '../../../guard/verdict.js';
import { HeldAnswer } from '../../late/held-answer.js';
import { type Reply, responseOf } from '../../late/late-check.js';

/**
 * A GraphQL server answers a resolver's exception with 200, and fails if something else has answered first. So it is
 * left to finish, and the refusal takes the place of what it writes.
 */
export function replaceAnswer(reply: Reply, refusal: Refusal): void {
  const response = responseOf(reply);
  if (response.headersSent) return;
  const headers = reply.getHeaders();
  const replace = (): void =>
    answer.replace(refusal, () => {
      for (const name of response.getHeaderNames()) response.removeHeader(name);
      return headers;
    });
  const answer: HeldAnswer = new HeldAnswer(response, () => {
    queueMicrotask(replace);
    return true;
  });
}

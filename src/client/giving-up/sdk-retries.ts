import { cloneOf } from '../../core/bodies.js';
import { digest } from '../../core/digest.js';
import type { Clock } from '../../core/time/clock.js';
import { MINUTE, SECOND } from '../../core/time/duration.js';
import { isOrdered } from '../../dead-letters/letter.js';
import type { HttpCall, HttpRequest } from '../fetch/request.js';
import { setAside } from '../fetch/responses.js';
import { Memory, type ResetFilter } from '../memory.js';
import { type Outcome, withOutcome } from '../outcome.js';
import { tellingHeaders } from '../secrets.js';

/** The SDKs of OpenAI, Anthropic and others number their retries in this header. */
const RETRY_COUNT = 'x-stainless-retry-count';
/**
 * These SDKs do not. Their retry is known as the same request again, no later than their longest backoff before it.
 * A `Retry-After` of up to a minute takes that backoff's place.
 */
const UNNUMBERED: readonly [userAgent: RegExp, backoffSeconds: readonly number[], methods?: RegExp][] = [
  [/\bai-sdk\/|\bgoogle-genai-sdk\/|^Stripe\//, [2, 4, 8, 16, 32]],
  // Octokit's backoff goes on from one call to the next, so any retry may come after its longest.
  [/\boctokit\.js\//, [25, 25, 25]],
  [/^got\b/, [1, 2], /^(?!POST|PATCH)/],
];

/** A call that was given up on, and that its SDK may make again. */
interface Earlier {
  /** Ends a retry as the call ended, if sending or parking it again would do the work twice. */
  readonly endAgain: (() => Promise<Response>) | undefined;
  readonly askedMs: number;
  readonly retries: number;
}

/** Keeps an SDK's retries from multiplying the client's, where no header can forbid them. */
export class SdkRetries {
  readonly #earlier: Memory<Earlier>;
  /** Which of an SDK's retries a call is. The backoff before the next starts only when it has ended. */
  readonly #retries = new WeakMap<HttpCall, number>();

  constructor(clock: Clock) {
    this.#earlier = new Memory(clock);
  }

  /** Notes how a call ended. `isDone` says that its write is parked or carried out. */
  note(call: HttpCall, response: Response | undefined, error: unknown, outcome: Outcome, isDone: boolean): void {
    const { request } = call;
    if (call.isStopped && !isDone) return;
    // An SDK that numbers its retries also obeys `x-should-retry`.
    if (!backoffsOf(request) && (response || !request.headers.has(RETRY_COUNT))) return;
    // Two streams or forms cannot be told apart without reading them.
    const isKnown = request.isComplete && (typeof request.body !== 'object' || request.body instanceof Uint8Array);
    // After "on" and "off", a second "on" looks like a retry. Sending a true retry of such a write does no harm.
    const mayBeNew = isOrdered(request.method) && backoffsOf(request) !== undefined;
    const isEnded = isDone && isKnown && !mayBeNew;
    const retries = this.#retries.get(call) ?? 0;
    if (!isEnded && call.attempts <= 1 && retries === 0) return;
    const restore = isEnded && response && setAside(cloneOf(response));
    const endAgain = async (): Promise<Response> => {
      if (!restore) throw error;
      return withOutcome(await restore(), outcome);
    };
    const askedMs = Number(response?.headers.get('retry-after')) * SECOND || 0;
    this.#keep(call, { endAgain: isEnded ? endAgain : undefined, askedMs: askedMs < MINUTE ? askedMs : 0, retries });
  }

  /** Gives the ending of a call that repeats one whose work is done. Any other repeat is left a single attempt. */
  intercept(call: HttpCall): Promise<Response> | undefined {
    if (this.#earlier.isEmpty) return undefined;
    const { request } = call;
    const backoffs = backoffsOf(request);
    if (!(Number(request.headers.get(RETRY_COUNT)) > 0) && !backoffs) return undefined;
    const earlier = this.#earlier.get(fingerprint(call));
    if (earlier === undefined || (backoffs && earlier.retries >= backoffs.length)) return undefined;
    this.#keep(call, { ...earlier, retries: earlier.retries + 1 });
    this.#retries.set(call, earlier.retries + 1);
    call.retries = Infinity;
    return earlier.endAgain?.();
  }

  reset(filter: ResetFilter): void {
    this.#earlier.reset(filter);
  }

  #keep(call: HttpCall, earlier: Earlier): void {
    const backoffs = backoffsOf(call.request);
    const backoffMs = Math.max(earlier.askedMs, (backoffs?.[earlier.retries] ?? 0) * SECOND);
    this.#earlier.set(fingerprint(call), call, earlier, backoffs ? backoffMs + SECOND : MINUTE);
  }
}

/** Only for a request from an SDK that does not number its retries. */
function backoffsOf({ headers, method }: HttpRequest): readonly number[] | undefined {
  const userAgent = headers.get('user-agent') ?? '';
  return UNNUMBERED.find(([pattern, , methods]) => pattern.test(userAgent) && methods?.test(method) !== false)?.[1];
}

function fingerprint({ request, options }: HttpCall): string {
  const { method, target, headers } = request;
  const text = JSON.stringify([options.key, method, target.href, tellingHeaders(headers), textOfBody(request)]);
  // An SDK gives each attempt at a form a new boundary.
  const boundary = /boundary="?([\w-]{16,})/i.exec(headers.get('content-type') ?? '')?.[1];
  return digest(boundary ? text.replaceAll(boundary, '') : text);
}

/** Latin-1 gives each byte a character of its own. Undefined for a body that is not at hand. */
function textOfBody({ body = '' }: HttpRequest): string | undefined {
  if (typeof body === 'string') return body;
  return body instanceof Uint8Array ? new TextDecoder('latin1').decode(body) : undefined;
}

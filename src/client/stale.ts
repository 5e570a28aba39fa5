import { cloneOf, readUpTo } from '../core/bodies.js';
import type { Clock } from '../core/clock.js';
import { SECOND } from '../core/duration.js';
import type { Addressed } from './credentials.js';
import type { Outgoing } from './request.js';
import { type Likeness, rebuild } from './setback.js';

const LARGEST_ANSWER = 4 * 2 ** 20;
const LARGEST_TOTAL = 64 * 2 ** 20;
const LONGEST_READ_MS = 10 * SECOND;
/** About what the objects around an answer weigh. */
const OVERHEAD_BYTES = 1024;

/** Headers that differ on every call and do not change the answer. */
const TRACING =
  /^(traceparent|tracestate|baggage|b3|sentry-trace|newrelic|uber-trace-id|x-(b3|datadog)-.*|x-amzn-trace-id|x-cloud-trace-context|(x-)?(request|correlation|trace)-id|x-stainless-retry-count|x-stripe-client-telemetry)$/;

interface Answer extends Likeness {
  readonly headers: Headers;
  readonly bytes: Uint8Array;
  readonly at: number;
  readonly weight: number;
}

/** The last good answer to each GET, the longest unrefreshed dropped first. */
export class StaleAnswers {
  readonly #maxAgeMs: number;
  readonly #clock: Clock;
  readonly #answers = new Map<string, Answer>();
  /** The newest answer that is still being read, so that an older one never overwrites what came after it. */
  readonly #arriving = new Map<string, Response>();
  #weight = 0;

  constructor(maxAgeMs: number, clock: Clock) {
    this.#maxAgeMs = maxAgeMs;
    this.#clock = clock;
  }

  covers({ method, headers, init, source }: Outgoing): boolean {
    return (
      method === 'GET' && ((init as Partial<Request>).cache ?? source?.cache) !== 'no-store' && !forbidsStoring(headers)
    );
  }

  /** All that could make the answer another caller's. */
  keyOf({ target, headers }: Addressed, tenant: string | undefined): string {
    const fields = [...headers].filter(([name]) => !TRACING.test(name));
    return JSON.stringify([tenant, target.url.href, fields]);
  }

  has(key: string): boolean {
    const answer = this.#answers.get(key);
    return answer !== undefined && !this.#isTooOld(answer);
  }

  recall(key: string): { response: Response; ageMs: number } | undefined {
    if (!this.has(key)) return undefined;
    const answer = this.#answers.get(key)!;
    const ageMs = Math.max(0, this.#clock.now() - answer.at);
    const response = rebuild(answer, answer.bytes, answer.headers);
    response.headers.delete('set-cookie');
    response.headers.set('age', `${(Number(answer.headers.get('age')) || 0) + Math.floor(ageMs / SECOND)}`);
    return { response, ageMs };
  }

  /** Takes note of a final answer. One that cannot be kept, such as a 401 or a 404, still ends the earlier one. */
  note(key: string, response: Response): void {
    const { status, statusText, url, redirected, headers } = response;
    if (status === 304) return;
    if (status !== 200 || !canBeKept(headers)) {
      this.#arriving.delete(key);
      this.#forget(key);
      return;
    }
    const at = this.#clock.now();
    this.#arriving.set(key, response);
    readUpTo(cloneOf(response).body, LARGEST_ANSWER, LONGEST_READ_MS).then(({ bytes, whole }) => {
      if (this.#arriving.get(key) !== response) return;
      this.#arriving.delete(key);
      if (!whole) return;
      let weight = OVERHEAD_BYTES + key.length + bytes.length;
      for (const [name, value] of headers) weight += name.length + value.length;
      this.#keep(key, { status, statusText, url, redirected, headers, bytes, at, weight });
    });
  }

  #keep(key: string, answer: Answer): void {
    this.#forget(key);
    this.#answers.set(key, answer);
    this.#weight += answer.weight;
    if (this.#weight <= LARGEST_TOTAL) return;
    // Room is made in bulk, because finding the first entry of a Map gets slower with each one deleted before it.
    for (const oldest of this.#answers.keys()) {
      if (this.#weight <= LARGEST_TOTAL * 0.9) return;
      this.#forget(oldest);
    }
  }

  #forget(key: string): void {
    this.#weight -= this.#answers.get(key)?.weight ?? 0;
    this.#answers.delete(key);
  }

  #isTooOld({ at }: Answer): boolean {
    return this.#clock.now() - at > this.#maxAgeMs;
  }
}

const forbidsStoring = (headers: Headers): boolean => /no-store/i.test(headers.get('cache-control') ?? '');

function canBeKept(headers: Headers): boolean {
  return (
    !forbidsStoring(headers) &&
    !headers.get('vary')?.includes('*') &&
    !headers.get('content-type')?.startsWith('text/event-stream') &&
    !(Number(headers.get('content-length')) > LARGEST_ANSWER)
  );
}

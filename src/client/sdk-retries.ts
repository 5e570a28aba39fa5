import { digest } from '../core/digest.js';
import { MINUTE } from '../core/duration.js';
import type { Call } from './call.js';
import type { Outgoing } from './request.js';

/** Longer than an SDK backs off. */
const MEMORY_MS = MINUTE;
/** Sent by the SDKs of OpenAI, Anthropic and others. */
const RETRY_COUNT = 'x-stainless-retry-count';

export const isSdkRetry = (request: Outgoing): boolean => Number(request.headers.get(RETRY_COUNT)) > 0;

/**
 * The writes that an SDK made, and that were parked without an answer. No header can tell the SDK not to retry those,
 * and each retry would be sent or parked again, so it gets the first try's error.
 */
export class ParkedSdkCalls {
  #recent = new Map<string, unknown>();
  #older = new Map<string, unknown>();
  #turnedAt = -Infinity;

  note(call: Call, error: unknown): void {
    if (!call.request.headers.has(RETRY_COUNT) || typeof call.request.body === 'object') return;
    this.#age(call);
    this.#recent.set(fingerprint(call), error);
  }

  throwIfRetried(call: Call): void {
    if (this.#recent.size + this.#older.size === 0) return;
    this.#age(call);
    if (!isSdkRetry(call.request)) return;
    const key = fingerprint(call);
    const error = this.#recent.get(key) ?? this.#older.get(key);
    if (error) throw error;
  }

  #age({ context }: Call): void {
    const now = context.clock.now();
    if (now - this.#turnedAt < MEMORY_MS) return;
    this.#older = now - this.#turnedAt < 2 * MEMORY_MS ? this.#recent : new Map();
    this.#recent = new Map();
    this.#turnedAt = now;
  }
}

function fingerprint({ request, options }: Call): string {
  const headers = [...request.headers].filter(([name]) => name !== RETRY_COUNT);
  return digest(JSON.stringify([options.key, request.method, request.target.href, headers, request.body]));
}

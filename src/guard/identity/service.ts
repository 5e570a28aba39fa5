import { readUpTo, textOf } from '../../core/bodies.js';
import { SECOND } from '../../core/time/duration.js';
import type { GuardContext } from '../context.js';

/** Requests wait for the answer, so it must come soon. Keys get longer, since no token is served without them. */
const TIMEOUTS_MS = { jwks: 4 * SECOND, plan: 2 * SECOND };
const LARGEST_ANSWER = 2 ** 20;

const NAMES = { jwks: 'The JWKS URL', plan: 'The plan URL' };

/** A URL that the guard asks for JSON. One event says that it has begun to fail, and one that it answers again. */
export class Service {
  /** In a row. */
  failures = 0;
  readonly #kind: keyof typeof NAMES;
  readonly #url: string;
  readonly #context: GuardContext;

  constructor(kind: keyof typeof NAMES, url: string, context: GuardContext) {
    this.#kind = kind;
    this.#url = url;
    this.#context = context;
  }

  /** What `read` makes of the answer, which is null for 204 and 404. Undefined if anything fails, `read` included. */
  async ask<Result>(init: RequestInit, read: (answer: unknown) => Result): Promise<Result | undefined> {
    const { report } = this.#context;
    // The rest of a URL may be a secret.
    const name = `${NAMES[this.#kind]} at ${new URL(this.#url).origin}`;
    try {
      const result = read(await this.#fetch(init));
      if (this.failures > 0) report('warn', { type: `${this.#kind}-up` }, `${name} answers again.`);
      this.failures = 0;
      return result;
    } catch (error) {
      const { message, cause } = error as Error;
      const reason = ((cause as Error | undefined)?.message || message).replace(/\.$/, '');
      const event = { type: `${this.#kind}-down`, reason } as const;
      if (this.failures++ === 0) report('error', event, `${name} failed: ${reason}. Any earlier answers hold.`);
      return undefined;
    }
  }

  async #fetch(init: RequestInit): Promise<unknown> {
    const timeoutMs = TIMEOUTS_MS[this.#kind];
    // A redirect could carry a caller's key elsewhere, or bring signing keys from there.
    const response = await fetch(this.#url, { ...init, redirect: 'manual', signal: AbortSignal.timeout(timeoutMs) });
    const { bytes, whole } = await readUpTo(response.body, LARGEST_ANSWER, timeoutMs);
    if (response.status === 204 || response.status === 404) return null;
    if (!response.ok) throw new Error(`it answered ${response.status}`);
    if (!whole) throw new Error('its answer was cut short, or is over 1 MiB');
    return JSON.parse(textOf(bytes));
  }
}

/** When a reply was made. */
export interface Moment {
  /** By Redis's clock. */
  readonly at: number;
  /** By `performance.now()`. */
  readonly sentAt: number;
  readonly receivedAt: number;
}

/** What its replies have told of one server's clock. */
export class RedisClock {
  /** It is ahead of `performance.now()` by at least this. */
  #offsetMs = -Infinity;

  get isKnown(): boolean {
    return this.#offsetMs > -Infinity;
  }

  /** The least that it will show when `performance.now()` is `localTime`, or 0 if that is unknown. */
  earliestAt(localTime: number): number {
    return Math.max(0, Math.floor(localTime + this.#offsetMs));
  }

  learn(reply: Buffer, sentAt: number): Moment {
    const receivedAt = performance.now();
    const at = reply.readDoubleLE(0);
    // The quickest reply gives the best bound, until another proves that the clock has fallen behind it.
    this.#offsetMs = Math.min(Math.max(this.#offsetMs, at - receivedAt), at + 1 - sentAt);
    return { at, sentAt, receivedAt };
  }
}

import { joinBytes } from '../../core/bodies.js';
import { Unreadable } from '../../guard/reader.js';
import type { BodyBounds } from './fields.js';

/**
 * What a piece may take beside its bytes, so that a body in tiny pieces counts for what it costs. That is about 600 bytes
 * in a web stream, which keeps a copy for the handler.
 */
const PIECE_BYTES = 1024;

export const CROWDED_OUT = new Unreadable(503, 'The body arrived too slowly while the service was busy.');

/** The bodies that share some bounds. */
interface Pool {
  /** Oldest first. */
  readonly unfinished: Set<BodyBuffer>;
  buffered: number;
}

const pools = new Map<BodyBounds, Pool>();

/**
 * The pieces of one body. When all bodies together are too large, the oldest unfinished ones are given up,
 * so that callers who stall keep nobody else out.
 */
export class BodyBuffer {
  readonly #bounds: BodyBounds;
  readonly #pool: Pool;
  readonly #giveUp: (why: Unreadable) => void;
  readonly #pieces: Uint8Array[] = [];
  #length = 0;
  #weight = 0;

  /** `giveUp` is called at most once, when no more of the body should be read. */
  constructor(bounds: BodyBounds, giveUp: (why: Unreadable) => void) {
    if (!pools.has(bounds)) pools.set(bounds, { unfinished: new Set(), buffered: 0 });
    this.#bounds = bounds;
    this.#pool = pools.get(bounds)!;
    this.#giveUp = giveUp;
    this.#pool.unfinished.add(this);
  }

  add(piece: Uint8Array): void {
    this.#pieces.push(piece);
    this.#length += piece.length;
    this.#weight += piece.length + PIECE_BYTES;
    this.#pool.buffered += piece.length + PIECE_BYTES;
    if (this.#length > this.#bounds.bytes) this.#stop(this.#bounds.tooLarge);
    if (this.#pool.buffered <= this.#bounds.bufferedBytes) return;
    for (const oldest of this.#pool.unfinished) {
      if (oldest.#weight > 0) oldest.#stop(CROWDED_OUT);
      if (this.#pool.buffered <= this.#bounds.bufferedBytes) break;
    }
  }

  /** What has come so far. It goes on counting until `release`. */
  finish(): Uint8Array {
    this.#pool.unfinished.delete(this);
    const pieces = this.#pieces.splice(0);
    return pieces.length === 1 ? pieces[0]! : joinBytes(pieces);
  }

  release(): void {
    this.#pool.unfinished.delete(this);
    this.#pool.buffered -= this.#weight;
    this.#weight = 0;
  }

  #stop(why: Unreadable): void {
    this.release();
    this.#giveUp(why);
  }
}

import type { CryptoKey, JWSHeaderParameters } from 'jose';
import { bytesOfEntry, RecentMap } from '../../core/recent-map.js';
import { MINUTE, SECOND } from '../../core/time/duration.js';
import type { GuardContext } from '../context.js';
import type { Jwt } from '../policy/parse-identity.js';
import type { OwnKey } from '../policy/parse-jwt-key.js';
import { Service } from './service.js';

type Key = CryptoKey | Uint8Array;

/** The keys that may have signed a token. */
export interface SigningKeys {
  /** Changes when a key may have been withdrawn. */
  readonly version: string;
  /** Whether their server fails, which has an event of its own. */
  readonly isDown?: boolean;
  /** Those that fit the header's algorithm and key id. Reading past the known ones looks for newer ones. */
  find(header: JWSHeaderParameters): AsyncIterable<Key>;
  /** Whether `find` had no key for this header, and their server has not answered since the first such header came. */
  mayLack?(header: JWSHeaderParameters): boolean;
  /** Called for each request, so that the keys stay fresh without a timer. */
  renewIfOld?(now: number): void;
}

export function signingKeysOf({ key }: Jwt, context: GuardContext): SigningKeys {
  if ('jwks' in key) return new KeySet(key.jwks, context);
  const byAlgorithm = new Map<string, Promise<Key[]>>();
  return {
    version: '',
    async *find({ alg = '' }) {
      if (!byAlgorithm.has(alg)) byAlgorithm.set(alg, importFitting(key.keys, alg));
      yield* await byAlgorithm.get(alg)!;
    },
  };
}

/** Importing a key for an algorithm of another kind of key fails, which pins the one to the other. */
async function importFitting(keys: readonly OwnKey[], algorithm: string): Promise<Key[]> {
  const { importJWK, importSPKI } = await import('jose');
  const imports = keys.map((key) => {
    if (key instanceof Uint8Array) return key;
    return typeof key === 'string' ? importSPKI(key, algorithm) : importJWK(key, algorithm);
  });
  return (await Promise.allSettled(imports)).flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []));
}

const RENEW_AFTER_MS = 10 * MINUTE;
/** However many tokens no known key verifies, and however often it fails, the set is fetched no more often than this. */
const LEAST_GAP_MS = 5 * SECOND;
/** A token without a key id is tried with each key of its kind, up to this many. */
const MOST_CANDIDATES = 4;
/** Each of two generations: about 1,000 key ids. Only forged tokens name more than a few. */
const MISSING_BYTES = 2 ** 17;

const nameOf = ({ alg, kid }: JWSHeaderParameters): string => JSON.stringify([alg, kid]);

/** A JWKS. The remote set of `jose` would forget its keys during an outage, and then fetch for every token. */
class KeySet implements SigningKeys {
  version = '';
  readonly #service: Service;
  readonly #context: GuardContext;
  /** For each key that the set lacked, how often the server had answered when a token first named it. */
  readonly #missing = new RecentMap<number>(MISSING_BYTES, bytesOfEntry);
  #answers = 0;
  #select: ((header: JWSHeaderParameters) => Promise<Key>) | undefined;
  #fetching: Promise<void> | undefined;
  #renewsAt = -Infinity;
  #searchedAt = -Infinity;

  constructor(url: string, context: GuardContext) {
    this.#service = new Service('jwks', url, context);
    this.#context = context;
  }

  get isDown(): boolean {
    return this.#service.failures > 0;
  }

  renewIfOld(now: number): void {
    if (now >= this.#renewsAt) this.#fetch(now);
  }

  mayLack(header: JWSHeaderParameters): boolean {
    return this.#missing.get(nameOf(header)) === this.#answers;
  }

  async *find(header: JWSHeaderParameters): AsyncIterable<Key> {
    const [version, answers] = [this.version, this.#answers];
    const known = await this.#candidates(header);
    if (known.length === 0 && this.#missing.get(nameOf(header)) === undefined)
      this.#missing.set(nameOf(header), answers);
    yield* known;
    // An issuer may give a new key the old one's id, or use no ids.
    const now = this.#context.clock.now();
    if (!this.#fetching && !this.isDown && Math.abs(now - this.#searchedAt) >= LEAST_GAP_MS) {
      this.#searchedAt = now;
      this.#fetch(now);
    }
    await this.#fetching;
    if (this.version !== version) yield* await this.#candidates(header);
  }

  async #candidates(header: JWSHeaderParameters): Promise<Key[]> {
    const keys: Key[] = [];
    try {
      if (this.#select) keys.push(await this.#select(header));
    } catch (error) {
      // Where several keys fit, the error lists them.
      const several = Symbol.asyncIterator in Object(error) ? (error as AsyncIterable<Key>) : [];
      for await (const key of several) if (keys.push(key) === MOST_CANDIDATES) break;
    }
    return keys;
  }

  #fetch(now: number): void {
    this.#renewsAt = now + LEAST_GAP_MS;
    // Workers drop a fetch whose request has ended, so the next must not wait for it.
    this.#fetching = import('jose')
      .then(({ createLocalJWKSet }) =>
        this.#service.ask({}, (answer) => {
          if (!(Object(answer).keys?.length > 0)) throw new Error('it gave no keys');
          this.#select = createLocalJWKSet(answer as never);
          this.version = JSON.stringify(answer);
          this.#answers++;
          this.#renewsAt = now + RENEW_AFTER_MS;
        }),
      )
      .catch(this.#context.failed)
      .finally(() => {
        this.#fetching = undefined;
      });
  }
}

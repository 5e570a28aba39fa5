import { createHash } from 'node:crypto';
import type { Call } from '../client/delivery/call.js';
import { Target } from '../client/fetch/target.js';
import type { StoredRequest } from '../client/giving-up/parking.js';
import { type Withheld, withheldFrom } from '../client/giving-up/withheld.js';
import { isIdentity, tellingHeaders } from '../client/secrets.js';
import { type DeadLetter, describeError } from '../dead-letters/letter.js';
import type { DeadLetterStore } from '../dead-letters/store.js';
import type { RelayRequest } from './outgoing/request.js';

type RelayCall = Call<RelayRequest>;

const MICROSECONDS_PER_MS = 1000;
/** 128 bits in hex. */
const TARGET_LENGTH = 32;

/** An API's dead letters. Unlike a client's, they come from callers that have their own keys and their own retries. */
export class Letters {
  /** For the client's code to park in. */
  readonly store: DeadLetterStore;
  /** The calls that are being given up on, by their correlation ids. */
  readonly #calls = new Map<string, RelayCall>();

  constructor(store: DeadLetterStore) {
    const park = async (letter: DeadLetter): Promise<void> => {
      const call = this.#calls.get(letter.correlationId)!;
      await store.park(completed(letter, call));
      call.report('warn', 'parked', `parked as dead letter ${letter.id}`, { deadLetterId: letter.id });
    };
    this.store = { ...store, park };
  }

  /** Runs what may park the call. */
  async mayPark<Result>(call: RelayCall, finish: () => Result | PromiseLike<Result>): Promise<Result> {
    this.#calls.set(call.correlationId, call);
    try {
      return await finish();
    } finally {
      this.#calls.delete(call.correlationId);
    }
  }

  /** A POST that comes again after it was parked may be its caller's retry, so a replay leaves the letter for a person. */
  noteArrival(call: RelayCall): void {
    const identity = postIdentityOf(call);
    if (!identity) return;
    this.store.laterWrites?.note({ ...identity, method: call.method, body: undefined }, (error) => {
      const reason = describeError(error);
      call.context.report('warn', { type: 'store-down', reason }, `a replay may repeat a write. ${reason}`);
    });
  }
}

function completed(letter: DeadLetter, call: RelayCall): DeadLetter {
  const request = letter.request as StoredRequest;
  const withheld = withCallersKey(request.withheld, call);
  return { ...letter, ...postIdentityOf(call), request: { ...request, ...(withheld && { withheld }) } };
}

/** What is the same in each copy of a POST that is not safe to repeat, and the present time. */
function postIdentityOf(call: RelayCall): { target: string; madeAt: number } | undefined {
  const { request, options, clock } = call;
  if (call.method !== 'POST' || !request.isComplete || call.isIdempotent) return undefined;
  const hash = createHash('sha256')
    .update(JSON.stringify([options.key, request.target.href, tellingHeaders(request.headers)]))
    .update(request.content ?? '');
  return { target: hash.digest('hex').slice(0, TARGET_LENGTH), madeAt: Math.round(clock.now() * MICROSECONDS_PER_MS) };
}

/** Has a replay supply the caller's own key, since another would write to another account. A pool's replay checks none. */
function withCallersKey(withheld: Withheld | undefined, call: RelayCall): Withheld | undefined {
  const { headers: sent, target } = call.request;
  const { searchParams } = target.url;
  const ownHeaders = [...sent.keys()].filter(isIdentity);
  const ownQuery = [...new Set(searchParams.keys())].filter(isIdentity);
  if (call.route || ownHeaders.length + ownQuery.length === 0) return withheld;
  const headers = [...(withheld?.headers ?? []), ...ownHeaders];
  const query = [...(withheld?.query ?? []), ...ownQuery];
  const values = [...headers.map((name) => sent.get(name)!), ...query.flatMap((name) => searchParams.getAll(name))];
  const mayBeGuessed = withheld?.checksum === null || /^basic /i.test(sent.get('authorization') ?? '');
  return { headers, query, checksum: mayBeGuessed ? null : checksumOf(values, call) };
}

/** A checksum covers only values, so the client gives it for these as those of a name that it withholds. */
function checksumOf(values: string[], { origin, correlationId }: RelayCall): string | null {
  const target = new Target(`${origin}/?${values.map((value) => `key=${encodeURIComponent(value)}`).join('&')}`);
  return withheldFrom({ target, headers: new Headers() }, correlationId)?.checksum ?? null;
}

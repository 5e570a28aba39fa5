import { isIdempotencyKey } from '../../client/secrets.js';
import { ignoreFailure } from '../../core/async/awaitable.js';
import type { HeardAnswer, RecordContext } from '../../core/record-context.js';
import { isModelPath } from '../../wire/llm/request.js';
import { attemptsOf, isFromRelay } from './relayed.js';
import { RELAYED_KEY } from './sent-keys.js';

export interface HeardRequest {
  readonly origin: string;
  readonly method: string;
  readonly path: string;
  headers(): [name: string, value: string][];
}

/** A write that is on its way to a relay. */
export interface RelayedWrite {
  /** Resolves once its note is stored, and rejects if it must not leave. */
  readonly noted: Promise<unknown> | undefined;
  answered(answer: HeardAnswer): void;
  failed(error: unknown): void;
}

/** The context of a step or a batch, which may write through a relay without a client. */
export interface RelayCaller extends RecordContext {
  /** A client notes its own writes, and knows better which are safe to repeat. */
  readonly hasClient: boolean;
  /** As `noteWrite`, for a write that may have left. */
  noteRelayed(key: RelayedKey): Promise<() => void> | undefined;
  /** A relay has answered such a write. */
  relayAnswered(key: RelayedKey, status: number): void;
}

/** Undefined for a write that is not safe to repeat. */
export type RelayedKey = typeof RELAYED_KEY | undefined;

/** Bounds what is remembered of origins and step names, which may be made from records. */
export const MOST_REMEMBERED = 1000;
/** Whether each origin that has answered a write is a relay. */
const relays = new Map<string, boolean>();

const NEVER_CONNECTED = new Set(['ECONNREFUSED', 'ENOTFOUND', 'EAI_AGAIN', 'UND_ERR_CONNECT_TIMEOUT']);
const TOKEN_PATH = /\/(?:access_)?token$/;

/** Notes a request that a step or a batch has made without a client, if it writes through a relay. */
export function relayedWrite(record: RecordContext, request: HeardRequest): RelayedWrite | undefined {
  const { origin, method } = request;
  if ((method !== 'POST' && method !== 'PATCH') || !isRelayCaller(record) || record.hasClient) return undefined;
  const headers = new Map(request.headers());
  if (isHarmless(request.path.split('?')[0]!, headers)) return undefined;
  // Not every write can be held back if its key turns out to differ, so only the step's own key makes it safe.
  const isKeyed = [...headers].some(([name, value]) => isIdempotencyKey(name) && value.includes(record.correlationId));
  const key = isKeyed ? RELAYED_KEY : undefined;
  // A relay speaks plain HTTP, so such an origin counts as one until it answers.
  let noted = (relays.get(origin) ?? origin.startsWith('http:')) ? note(record, key) : undefined;
  const withdraw = (): void => ignoreFailure(noted?.then((withdrawNote) => withdrawNote()));
  return {
    noted,
    answered(answer) {
      const isRelay = isFromRelay(answer);
      // An error may come from a proxy in front of the relay.
      if (isRelay || answer.status < 500) {
        if (relays.size >= MOST_REMEMBERED) relays.clear();
        relays.set(origin, isRelay);
      }
      if (isRelay) record.relayAnswered(key, answer.status);
      if (isRelay ? mayBeApplied(answer, isKeyed) : relays.get(origin)) noted ??= note(record, key);
      else withdraw();
    },
    failed(error) {
      if (NEVER_CONNECTED.has(Object(error).code)) withdraw();
    },
  };
}

const isRelayCaller = (record: RecordContext): record is RelayCaller => 'noteRelayed' in record;

function note(record: RelayCaller, key: RelayedKey): Promise<() => void> | undefined {
  const noting = record.noteRelayed(key);
  ignoreFailure(noting);
  return noting;
}

/** The body is not heard, so this goes by the path. Services for text messages share the path of Anthropic's API. */
function isHarmless(path: string, headers: Map<string, string>): boolean {
  const stated = headers.get('ratepact-idempotent');
  if (stated !== undefined) return stated.toLowerCase() === 'true';
  return (
    TOKEN_PATH.test(path) || (isModelPath(path) && (!path.endsWith('/messages') || headers.has('anthropic-version')))
  );
}

/** The relay retries a write with a key after a 5xx, so a last refusal says nothing of the attempts before it. */
function mayBeApplied(answer: HeardAnswer, isKeyed: boolean): boolean {
  const { status } = answer;
  const attempts = attemptsOf(answer);
  return attempts > 0 && (status < 400 || status === 408 || status >= 500 || (isKeyed && attempts > 1));
}

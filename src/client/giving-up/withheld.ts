import { digest } from '../../core/digest.js';
import type { Addressed } from '../fetch/credentials.js';
import { isCredential, isIdentity, isSecretParameter, mayBeCredential, SHORTEST_ISSUED_KEY } from '../secrets.js';

/** Names that a letter leaves out because they may be credentials, but may also be data. A replay must supply them. */
export interface Withheld {
  headers: string[];
  query: string[];
  /** Tells whether a replay has the same values. It is null if it would help to guess them. */
  checksum?: string | null;
}

/** People choose these, so their length proves nothing. */
const PASSWORD = /pass|pwd/i;
const BASIC = /^basic /i;
/** Another value goes unnoticed once in four billion times. */
const CHECKSUM_LENGTH = 8;

export const OTHER_VALUE = 'the write was not sent, as the client may have another value than the call had for';

/**
 * What a replay must supply, if anything. A header that is surely a credential only says who is calling. In a query,
 * even a `token` or a `secret` may name what the write acts on. If callers bring `theirOwnKeys`, a replay must have the
 * same key too, since another would write to another account.
 */
export function withheldFrom(
  request: Addressed & { identity: string },
  salt: string,
  theirOwnKeys = false,
): Withheld | undefined {
  const inDoubt = (names: Iterable<string>, isSure: (name: string) => boolean): string[] =>
    [...new Set(names)].filter(
      (name) => mayBeCredential(name) && (!isSure(name) || (theirOwnKeys && isIdentity(name))),
    );
  const headers = inDoubt(request.headers.keys(), isCredential);
  const secrets = [...request.target.url.searchParams].filter((pair) => isSecretParameter(...pair, request.identity));
  const query = inDoubt(
    secrets.map(([name]) => name),
    isIdentity,
  );
  if (headers.length + query.length === 0) return undefined;
  return { headers, query, checksum: checksumOf({ headers, query }, request, salt) };
}

function checksumOf({ headers, query }: Withheld, request: Addressed, salt: string): string | null {
  const values = [
    ...headers.map((name) => request.headers.get(name)!),
    ...query.flatMap((name) => request.target.url.searchParams.getAll(name)),
  ];
  const isHardToGuess = values.some(({ length }) => length >= SHORTEST_ISSUED_KEY);
  const hasPassword =
    [...headers, ...query].some((name) => PASSWORD.test(name)) || values.some((value) => BASIC.test(value));
  if (!isHardToGuess || hasPassword) return null;
  return digest(JSON.stringify([salt, values])).slice(0, CHECKSUM_LENGTH);
}

/** Why a replay cannot be sent, if it lacks a name. Without `?key=…`, a write such as a DELETE could mean something else. */
export function whyUnsupplied(withheld: Withheld, { headers, target }: Addressed): string | undefined {
  const header = withheld.headers.find((name) => !headers.has(name));
  const name = header ?? withheld.query.find((name) => !target.url.searchParams.has(name));
  if (name === undefined) return undefined;
  return `"${name}" was not stored, as it may be a credential; supply it with the client's option ${header ? 'headers' : 'query'}`;
}

/** Why a replay that has every name may still be another call. Only a person can tell a renewed key from other data. */
export function whyDifferent(withheld: Withheld, request: Addressed, salt: string): string | undefined {
  const { checksum, headers, query } = withheld;
  if (checksum === undefined || (checksum !== null && checksum === checksumOf(withheld, request, salt)))
    return undefined;
  const names = [...headers, ...query].map((name) => `"${name}"`).join(', ');
  return `${OTHER_VALUE} ${names}; check the client's value, and then replay the letter as uncertain`;
}

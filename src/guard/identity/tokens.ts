import type { JWTPayload } from 'jose';
import type { Awaitable } from '../../core/async/awaitable.js';
import { ownCopy } from '../../core/own-copy.js';
import { bytesOfEntry, RecentMap } from '../../core/recent-map.js';
import { SECOND } from '../../core/time/duration.js';
import { hasStrayWords } from '../../rules/credentials.js';
import type { GuardContext } from '../context.js';
import type { Jwt } from '../policy/parse-identity.js';
import { AMBIGUOUS, Unreadable } from '../reader.js';
import { cookiesOf, decodeCookie } from '../resolve/fields.js';
import { type Claims, misfitOf } from './claims.js';
import { Ration } from './ration.js';
import type { SigningKeys } from './signing-keys.js';

interface Verified {
  readonly claims: Claims;
  readonly expiresAt: number;
}

const NO_CLAIMS: Claims = {};
/** V8 hashes longer strings by their length alone, and Node takes no longer header. */
const LONGEST_TOKEN = 16_000;
/** A JWT begins with a JSON object in Base64, which an API key or a placeholder does not. */
const LIKE_TOKEN = /(?:^|[\s"])e[wy][\w-]+\.[\w-]+\./;
/** Each of two generations: 20,000 tokens of 800 characters. Their claims take about as much again. */
const REMEMBERED_BYTES = 16 * 2 ** 20;
/** APIs allow for clocks that differ, ASP.NET by this much. A token that they still accept must stay within its limits. */
const LEEWAY_SECONDS = 300;
/** How many signatures from one address may be checked in vain. */
const FAILURES = { rate: '200/s', burst: 2000 };
/** If this many tokens fail before any signature is found right, the policy's key is likely to be the wrong one. */
const SUSPICIOUS_FAILURES = 5;
// Counting by address would do here too, but then spending the ration would free a valid token from its own limits.
const TOO_MANY_FAILURES = new Unreadable(429, 'Too many invalid tokens came from your address.');
const TOO_LONG = new Unreadable(400, `A token may have at most ${LONGEST_TOKEN} characters.`);
// Counting by address would leave a customer's requests off its bill, and refuse them by a limit that is not its own.
export const KEY_UNKNOWN: Unreadable = new Unreadable(503, 'Your token cannot be verified at the moment.');

/** Verifies the tokens of one `jwt` setting, each only once. */
export class Tokens {
  readonly jwt: Jwt;
  readonly keys: SigningKeys;
  readonly #context: GuardContext;
  readonly #failures = new Ration(FAILURES);
  readonly #verifying = new Map<string, Promise<Claims | Unreadable>>();
  #verified = new RecentMap<Verified>(REMEMBERED_BYTES, bytesOfEntry);
  #version = '';
  #hasWarned = false;
  #failuresUntilWarning = SUSPICIOUS_FAILURES;

  constructor(jwt: Jwt, keys: SigningKeys, context: GuardContext) {
    this.jwt = jwt;
    this.keys = keys;
    this.#context = context;
  }

  /** `sender` gives the request's address. */
  claimsOf(request: unknown, sender: () => string): Awaitable<Claims | Unreadable> {
    const { reader, clock } = this.#context;
    if (reader.claims) return reader.claims(request);
    const sent = this.#sentIn(request);
    if (typeof sent !== 'string') return sent ?? NO_CLAIMS;
    const now = clock.now();
    this.keys.renewIfOld?.(now);
    this.#forgetIfKeysChanged();
    const known = this.#verified.get(sent);
    if (known !== undefined) return now < known.expiresAt ? known.claims : NO_CLAIMS;
    // The application might take any of the words for the token.
    if (hasStrayWords(sent)) return AMBIGUOUS;
    if (sent.split('.', 4).length !== 3) return NO_CLAIMS;
    if (sent.length > LONGEST_TOKEN) return TOO_LONG;
    if (!this.#verifying.has(sent)) {
      const address = sender();
      if (!this.#failures.hasRoom(address)) return TOO_MANY_FAILURES;
      this.#verifying.set(
        sent,
        this.#verify(sent, address).finally(() => this.#verifying.delete(sent)),
      );
    }
    return this.#verifying.get(sent)!;
  }

  #sentIn(request: unknown): string | Unreadable | undefined {
    const { reader } = this.#context;
    let found: string | undefined;
    for (const { source, name } of this.jwt.from) {
      if (source === 'header' && reader.isAmbiguous?.(request, name)) return AMBIGUOUS;
      const values =
        source === 'header'
          ? [reader.header(request, name)]
          : cookiesOf(reader.header(request, 'cookie') ?? '', name).exact.map(decodeCookie);
      if (values.some((value) => value !== values[0])) return AMBIGUOUS;
      const [value] = values;
      if (!value) continue;
      if (!this.jwt.isFromAny) return value;
      // A placeholder or a forgery in one header must not hide the token that the application reads from another.
      if (found !== undefined && !LIKE_TOKEN.test(value)) continue;
      if (found !== undefined && LIKE_TOKEN.test(found) && tokenIn(value) !== tokenIn(found)) return AMBIGUOUS;
      found = value;
    }
    return found;
  }

  #forgetIfKeysChanged(): void {
    if (this.keys.version === this.#version) return;
    this.#version = this.keys.version;
    this.#verified = new RecentMap(REMEMBERED_BYTES, bytesOfEntry);
  }

  async #verify(sent: string, address: string): Promise<Claims | Unreadable> {
    const { decodeJwt, decodeProtectedHeader, errors, jwtVerify } = await import('jose');
    const { algorithms } = this.jwt;
    const { clock } = this.#context;
    const token = tokenIn(sent);
    const header = await (async () => decodeProtectedHeader(token))().catch(() => undefined);
    if (header === undefined) return NO_CLAIMS;
    if (!algorithms.includes(header.alg!)) return this.#noKeyFits();
    let wrongKeys = 0;
    for await (const key of this.keys.find(header)) {
      const checks = {
        algorithms,
        clockTolerance: LEEWAY_SECONDS,
        currentDate: new Date(clock.now()),
      };
      const { claims, error } = await jwtVerify(token, key, checks).then(
        ({ payload }) => ({ claims: payload, error: undefined }),
        (error: unknown) => ({ claims: undefined, error }),
      );
      if (!claims) {
        this.#failures.spend(address);
        wrongKeys++;
        // These come after the signature has been found right, so no other key would help.
        if (!(error instanceof errors.JWTExpired || error instanceof errors.JWTClaimValidationFailed)) continue;
      }
      this.#failuresUntilWarning = Infinity;
      if (!claims) return NO_CLAIMS;
      // It is not the sender's fault that other keys were tried first.
      if (wrongKeys > 0) this.#failures.giveBack(address, wrongKeys);
      const misfit = misfitOf(claims, this.jwt);
      if (misfit !== undefined) return this.#turnDown(misfit, address);
      const expiresAt = expiryOf(claims);
      this.#forgetIfKeysChanged();
      this.#verified.set(ownCopy(sent), { claims, expiresAt });
      return clock.now() < expiresAt ? claims : NO_CLAIMS;
    }
    return this.keys.mayLack?.(header) && this.#wouldCount(() => decodeJwt(token)) ? KEY_UNKNOWN : this.#noKeyFits();
  }

  /** Whether a token's unverified claims would count if its signature were right. */
  #wouldCount(read: () => JWTPayload): boolean {
    try {
      const claims = read();
      return misfitOf(claims, this.jwt) === undefined && this.#context.clock.now() < expiryOf(claims);
    } catch {
      return false;
    }
  }

  #noKeyFits(): Claims {
    if (this.keys.isDown || --this.#failuresUntilWarning !== 0) return NO_CLAIMS;
    const reason = `none of the first ${SUSPICIOUS_FAILURES} tokens fits the keys and algorithms of jwt`;
    this.#context.report(
      'warn',
      { type: 'jwt-mismatch', reason },
      `Callers are counted by address, because ${reason}.`,
    );
    return NO_CLAIMS;
  }

  /** The issuer has signed this token, so the mistake may well be in the policy. */
  #turnDown(reason: string, address: string): Claims {
    this.#failures.spend(address);
    const message = `A token with a valid signature is counted by its address, because ${reason}.`;
    if (!this.#hasWarned) this.#context.report('warn', { type: 'jwt-mismatch', reason }, message);
    this.#hasWarned = true;
    return NO_CLAIMS;
  }
}

const expiryOf = ({ exp }: JWTPayload): number => ((exp ?? Infinity) + LEEWAY_SECONDS) * SECOND;

/** Some libraries accept other spellings of a signature. Those must not free a token from its limits. */
function tokenIn(sent: string): string {
  const token = sent.replace(/^\S+\s+/, '').replace(/^"|"$/g, '');
  const end = token.lastIndexOf('.');
  const signature = token.slice(end).replaceAll('+', '-').replaceAll('/', '_');
  return token.slice(0, end) + signature.replace(/=.*|[^\w.-]/gs, '');
}

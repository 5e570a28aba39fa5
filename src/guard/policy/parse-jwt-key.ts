import type { KeyObject } from 'node:crypto';
import type { JWK } from 'jose';
import { ConfigError } from '../../core/errors.js';

/** A key that the policy itself holds: a secret, a public key in SPKI's PEM, or a JWK. */
export type OwnKey = Uint8Array | string | JWK;

export interface OwnKeys {
  /** Any of them may have signed a token. */
  readonly keys: readonly OwnKey[];
  /** The algorithms that they can verify. */
  readonly fitting: string[];
}

const sized = (...families: string[]): string[] =>
  families.flatMap((name) => [256, 384, 512].map((bits) => name + bits));
export const WITH_PUBLIC_KEY = [...sized('RS', 'PS', 'ES'), 'EdDSA', 'Ed25519'];

/** By Node's name for the curve, or else for the type of key. */
const ALGORITHMS_OF: Readonly<Record<string, string[]>> = {
  rsa: sized('RS', 'PS'),
  prime256v1: ['ES256'],
  secp384r1: ['ES384'],
  secp521r1: ['ES512'],
  ed25519: ['EdDSA', 'Ed25519'],
};
/** `jose` verifies nothing with a shorter RSA key. */
const LEAST_RSA_BITS = 2048;
const PEM_BLOCK = /-----BEGIN ([A-Z0-9 ]+)-----([^-]*)-----END \1-----/g;
const BASE64 = /^(?:[\w+/-]{4})*(?:[\w+/-]{2}(?:==)?|[\w+/-]{3}=?|[\w+/-]{4})$/;

/** For values that may be secrets, and so are not shown. */
export const refuse = (option: string, remedy: string): ConfigError =>
  new ConfigError(`Invalid ${option}: ${remedy}.`, { option });

export function parseSecret(secret: unknown): OwnKeys {
  const fitting = sized('HS');
  if (secret instanceof Uint8Array && secret.length > 0) return { keys: [secret], fitting };
  if (typeof secret !== 'string' || secret === '') {
    throw refuse('jwt.secret', 'use text that is not empty, with quotes if it looks like a number');
  }
  if (secret.includes('-----BEGIN'))
    throw refuse('jwt.secret', 'this is a key in PEM; give the public one as publicKey');
  const keys = [new TextEncoder().encode(secret)];
  // Some issuers sign with the text, and others with the bytes that it spells. Either takes knowing the secret.
  const spelled = secret.replace(/\r?\n/g, '');
  if (BASE64.test(spelled)) {
    keys.push(Uint8Array.from(atob(spelled.replaceAll('-', '+').replaceAll('_', '/')), (byte) => byte.charCodeAt(0)));
  }
  return { keys, fitting };
}

export function parsePublicKeys(given: string | JWK): OwnKeys {
  if (typeof given === 'string' ? given.includes('PRIVATE KEY') : given?.d !== undefined) {
    throw refuse('jwt.publicKey', 'this is a private key; give its public one');
  }
  const read = (typeof given === 'string' ? blocksIn(given) : [given]).map(parsePublicKey);
  const own = typeof given === 'object' && given.alg;
  const fitting = WITH_PUBLIC_KEY.filter(
    (name) => (!own || name === own) && read.some((key) => key.fitting.includes(name)),
  );
  if (fitting.length === 0) throw refuse('jwt.publicKey', 'its alg is not one that this key can verify tokens with');
  return { keys: read.flatMap(({ keys }) => keys), fitting };
}

/** Variables and templates indent a PEM, or hold its line breaks as `\n` or as spaces. */
function blocksIn(text: string): string[] {
  const blocks = [...text.replace(/\\[rn]/g, '\n').matchAll(PEM_BLOCK)].map(
    ([, label, body]) => `-----BEGIN ${label}-----\n${body!.trim().replace(/\s+/g, '\n')}\n-----END ${label}-----`,
  );
  return blocks.length > 0 ? blocks : [text];
}

function parsePublicKey(key: string | JWK): OwnKeys {
  // Web Crypto reads keys only asynchronously. Where there is nothing else, a bad key shows as tokens that do not verify.
  const crypto = globalThis.process?.getBuiltinModule?.('node:crypto');
  if (crypto?.createPublicKey === undefined) return { keys: [key], fitting: WITH_PUBLIC_KEY };
  let read: KeyObject;
  try {
    read = crypto.createPublicKey(typeof key === 'string' ? key : { key: { ...key }, format: 'jwk' });
  } catch {
    throw refuse('jwt.publicKey', 'use a public key or a certificate in PEM, or a JWK');
  }
  const { namedCurve, modulusLength = LEAST_RSA_BITS } = read.asymmetricKeyDetails ?? {};
  const kind = namedCurve ?? `${read.asymmetricKeyType}`;
  const fitting = ALGORITHMS_OF[kind];
  if (fitting === undefined || modulusLength < LEAST_RSA_BITS) {
    const usable = `use RSA of at least ${LEAST_RSA_BITS} bits, P-256, P-384, P-521 or Ed25519`;
    throw refuse('jwt.publicKey', `${usable}, since this key ${fitting ? `has ${modulusLength} bits` : `is ${kind}`}`);
  }
  return { keys: [typeof key === 'string' ? `${read.export({ type: 'spki', format: 'pem' })}` : key], fitting };
}

import { sha256 } from '@noble/hashes/sha2.js';
import { bytesToHex } from '@noble/hashes/utils.js';

const encoder = new TextEncoder();

/** The SHA-256 of `text` in hex. Synchronous on every runtime, unlike Web Crypto. */
export function digest(text: string): string {
  return bytesToHex(sha256(encoder.encode(text)));
}

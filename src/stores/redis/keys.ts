/// <reference lib="es2024.string" />
import { digest } from '../../core/digest.js';

const LONGEST_KEY = 128;
/** Every key of a limit repeats its scope, so a long one is worth shortening. */
const LONGEST_SCOPE = 32;

/**
 * A cluster runs one script on one slot, so keys are gathered into these few, where they can travel together.
 * The n-th tag falls in the n-th 64th of the slots, which gives every node its share. Part of the stored format.
 */
export const SHARD_TAGS: readonly string[] = (
  'bh bd by bq aa ai ap ax c2 ds b9 b1 fh fd a0 a8 bi ba bx bp ad ah aq ay c3 dr b8 b0 fi fa a1 a9 ' +
  'bj bb ca bs ac ak ar az c0 c8 dh b3 fj fb a2 fs bk bc bz br ab aj as f2 c1 c9 di b2 fk fc a3 fr'
).split(' ');

/** FNV-1a, folded. All states of one key share a shard, whatever their scope. */
export function shardIndex(key: string): number {
  let hash = 0x811c9dc5;
  for (let index = 0; index < key.length; index++) hash = Math.imul(hash ^ key.charCodeAt(index), 0x01000193);
  return (hash ^ (hash >>> 16)) & (SHARD_TAGS.length - 1);
}

/** The start of a Redis key, up to the caller's key. No two scopes and states share one. */
export function keyStem(scope: string, stateId: string): string {
  const isPlain = scope.length <= LONGEST_SCOPE && /^[ -{]*$/.test(scope);
  return `${isPlain ? scope : `~${digest(JSON.stringify(scope)).slice(0, 16)}`}|${stateId}|`;
}

/** Hashes text that is long, or that UTF-8 could not tell from other text. */
export function bounded(text: string): string {
  return text.length > LONGEST_KEY || !text.isWellFormed() ? digest(JSON.stringify(text)) : text;
}

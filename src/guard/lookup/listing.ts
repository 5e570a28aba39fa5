import { HASH_PREFIX } from '../../core/digest.js';
import { ConfigError, invalid } from '../../core/errors.js';
import type { Limit } from '../../limits/limit.js';
import { type Counter, fromStore } from '../../stores/store.js';
import { claimOn } from '../billing/ledger.js';
import type { ActiveRule } from '../state/active-rule.js';
import type { Counters } from '../state/counters.js';
import { partsInWords, readCallerKey, rulesIn } from './caller-key.js';
import { findCallers, type Lookup } from './find.js';
import { everyLedger } from './ledgers.js';
import type { Period } from './usage.js';

/** What one caller has used of one calendar quota, from one time until another, both in ISO 8601. */
export interface UsageRow {
  readonly rule: string;
  /** A hash or an address, unless the key was given. */
  readonly key: string;
  readonly used: number;
  readonly unit: string;
  readonly from: string;
  readonly until: string;
}

/** One period of one quota, for one kind of caller. */
interface Book {
  readonly lookup: Lookup;
  readonly counters: Counters;
  readonly counter: Counter;
  readonly now: number;
  readonly isGranted: boolean;
  row(key: string, used: number): UsageRow;
}

/** Every caller with usage, a part at a time and in no order. Bad input rejects before the first part. */
export async function listUsage(lookups: readonly Lookup[], period: Period): Promise<AsyncIterable<UsageRow[]>> {
  const books = await booksOf(lookups, period);
  if (lookups[0]!.context.store.list === undefined) throw new ConfigError('This store cannot list its keys.');
  return rowsIn(books);
}

async function* rowsIn(books: readonly Book[]): AsyncGenerator<UsageRow[]> {
  for (const { lookup, counters, counter, now, row } of books) {
    for await (const part of lookup.context.store.list!(counter, now))
      yield part.map(([key, used]) => row(counters.show({ key }), used));
  }
}

/** The usage of these keys, also where it is none, in their order and under their own text. Tabs divide a key's parts. */
export async function usageOfKeys(
  lookups: readonly Lookup[],
  period: Period,
  keys: readonly string[],
): Promise<UsageRow[]> {
  if (keys.some((key) => key.toLowerCase().startsWith(HASH_PREFIX)))
    throw new ConfigError('Invalid keys: give the keys themselves. The whole list shows hashes.', { option: 'keys' });
  const books = await booksOf(lookups, period);
  const rowOf = async (key: string, { lookup, counters, counter, isGranted, row }: Book): Promise<UsageRow[]> => {
    const parts = partsFor(lookup, key);
    // As in the whole list, an address stands for its requests without a key.
    const { source } = readCallerKey(parts, lookup.policy);
    const named = source && !counters.holdsKeys ? { address: source.key } : parts;
    const found = (await findCallers(lookup, named)).find(({ caller }) => caller.counters === counters);
    if (found === undefined || found.rule.by[0]!.source === 'global') return [];
    const { decisions } = fromStore(await lookup.context.store.peek([claimOn(counter, found.caller.key, 0)]));
    const { used } = decisions[0]!;
    return used === 0 && (isGranted || (source && counters.holdsKeys)) ? [] : [row(key, used)];
  };
  return (await Promise.all(keys.flatMap((key) => books.map((book) => rowOf(key, book))))).flat();
}

/** A quota that a key cannot be looked up in must not be left out of a bill unnoticed. */
function partsFor(lookup: Lookup, key: string): string[] {
  const parts = key.split('\t');
  const rule = rulesIn([lookup])[0]!;
  if (rule.keyIndex < 0 || rule.by.length === parts.length) return parts;
  const remedy = 'Give a value for each part, with a tab between them, or name the rule to list';
  throw new ConfigError(`Invalid keys: rule "${rule.name}" counts by ${partsInWords(rule)}. ${remedy}.`, {
    option: 'keys',
  });
}

async function booksOf(lookups: readonly Lookup[], period: Period): Promise<Book[]> {
  const byRule = lookups.flatMap((lookup) =>
    lookup.rules
      .filter(({ name, shadow }) => (lookup.named === undefined ? !shadow : lookup.named === name))
      .map((rule) => booksUnder({ ...lookup, named: rule.name }, rule, period === 'previous')),
  );
  const books = (await Promise.all(byRule)).flat();
  if (books.length > 0) return books;
  const { named } = lookups[0]!;
  const remedy = 'only a calendar quota, such as 10000/month, can be listed';
  throw named === undefined ? new ConfigError(`No rule has a quota: ${remedy}.`) : invalid('rule', named, remedy);
}

async function booksUnder(lookup: Lookup, rule: ActiveRule, isPrevious: boolean): Promise<Book[]> {
  const kinds = rule.keyIndex < 0 ? [rule.state.addresses] : [rule.state.keys, rule.state.addresses];
  const ledgers = await Promise.all(kinds.map((counters) => everyLedger(lookup, rule, counters)));
  const now = lookup.context.clock.now();
  return kinds.flatMap((counters, kind) => {
    return ledgers[kind]!.map(({ ledger, isGranted }): Book => {
      const { quota } = ledger;
      const { unit, scale = 1 } = quota;
      const at = isPrevious ? periodStart(quota, now) - 1 : now;
      const [from, until] = [periodStart(quota, at), quota.periodEnd!(at)].map((time) => new Date(time).toISOString());
      const row: Book['row'] = (key, used) => ({
        rule: rule.name,
        key,
        used: used / scale,
        unit,
        from: from!,
        until: until!,
      });
      return {
        lookup,
        counters,
        counter: isPrevious ? ledger.pageAt(now, true) : ledger.current(),
        now,
        isGranted,
        row,
      };
    });
  });
}

/** When the period that holds `time` began. No period is twice as long as is usual. */
function periodStart({ periodEnd, windowMs }: Limit, time: number): number {
  let start = periodEnd!(time - 2 * windowMs);
  while (periodEnd!(start) <= time) start = periodEnd!(start);
  return start;
}

import type { Claim, Lease } from './claim.js';
import { matcher } from './filter.js';
import { type DeadLetter, firstFailedAt, isOrdered, MICROSECONDS_PER_MS } from './letter.js';

/** How many ids one claim names. A store searches them all for each batch. */
const MOST_IDS = 100;

/** What a letter overwrites, if it does. Tenants may have the same URLs. */
function queueNameOf({ request, key }: DeadLetter): string | undefined {
  return request && isOrdered(request.method) ? JSON.stringify([key, request.url]) : undefined;
}

type IsWanted = (letter: DeadLetter) => boolean;

/** The API has had a newer write than a superseded letter, so that holds back no other unless it is replayed too. */
const standsAside = (letter: DeadLetter, isWanted: IsWanted): boolean =>
  letter.cause === 'superseded' && !isWanted(letter);

/** By target, the ids of its letters, with the oldest last. */
async function queuesOf(
  letters: AsyncIterable<DeadLetter> | DeadLetter[],
  isWanted: IsWanted,
): Promise<Map<string, string[]>> {
  const found = new Map<string, { target: string; madeAt: number }>();
  for await (const letter of letters) {
    const target = queueNameOf(letter);
    if (target && !standsAside(letter, isWanted))
      found.set(letter.id, { target, madeAt: letter.madeAt ?? firstFailedAt(letter) * MICROSECONDS_PER_MS });
  }
  const oldestFirst = [...found].sort(([, a], [, b]) => a.madeAt - b.madeAt);
  const queues = new Map<string, string[]>();
  for (const [id, { target }] of oldestFirst.reverse()) {
    if (!queues.get(target)?.push(id)) queues.set(target, [id]);
  }
  return queues;
}

/** Those of `wanted` that a replay gives out if each is delivered. `all` are all of their owner's letters. */
export async function notHeldBack(wanted: DeadLetter[], all: DeadLetter[]): Promise<DeadLetter[]> {
  const ids = new Set(wanted.map(({ id }) => id));
  for (const queue of (await queuesOf(all, ({ id }) => ids.has(id))).values()) {
    const oldestStaying = queue.findLastIndex((id) => !ids.has(id));
    for (const id of queue.slice(0, oldestStaying + 1)) ids.delete(id);
  }
  return wanted.filter(({ id }) => ids.has(id));
}

/** By id, the letters that wait for an older one, and the id of the oldest. `all` are all of one owner's letters. */
export async function waitingFor(all: DeadLetter[]): Promise<[id: string, oldest: string][]> {
  const queues = [...(await queuesOf(all, () => false)).values()];
  return queues.flatMap((queue) => queue.slice(0, -1).map((id): [string, string] => [id, queue.at(-1)!]));
}

/**
 * One pass that gives out a letter only when no older one for its target is left in the store, be that not due, uncertain,
 * or in another replay's hand. `scan` reads all of the owner's letters, and is called only if one has a target.
 */
export async function* claimInOrder(
  claim: Claim,
  take: (claim: Claim) => AsyncIterable<Lease>,
  scan: () => AsyncIterable<DeadLetter>,
): AsyncGenerator<Lease> {
  const wanted = claim.filter.id === undefined ? undefined : new Set([claim.filter.id].flat());
  const isWanted = matcher(claim.filter);
  let queues: Map<string, string[]> | undefined;
  let scanned: Set<string> | undefined;
  /** The letters whose turn has come during this pass, and that it has not given out. */
  const next = new Set<string>();
  let awaited = 0;
  let wake = (): void => {};

  function followed(lease: Lease, queue: string[]): Lease {
    awaited++;
    let hasEnded = false;
    const end = (): void => {
      if (!hasEnded) awaited--;
      hasEnded = true;
      wake();
    };
    const advance = (): void => {
      queue.pop();
      claim.heldBack?.delete(queue.at(-1)!);
      if (wanted?.has(queue.at(-1)!) ?? true) next.add(queue.at(-1)!);
    };
    return {
      ...lease,
      release: (letter) =>
        lease
          .release(letter)
          .then(() => (letter && standsAside(letter, isWanted) ? advance() : undefined))
          .finally(end),
      remove: () => lease.remove().then(advance).finally(end),
    };
  }

  function holdBack(id: string, queue: string[]): void {
    scanned ??= new Set([...queues!.values()].flat());
    // One that was parked after the scan may be the oldest.
    if (scanned.has(id)) claim.heldBack!.set(id, queue.at(-1)!);
  }

  async function* inTurn(part: Claim): AsyncGenerator<Lease> {
    const early: Promise<unknown>[] = [];
    for await (const lease of take(part)) {
      const target = queueNameOf(lease.letter);
      if (target)
        queues ??= await queuesOf(scan(), isWanted).catch((error) => lease.release().then(() => Promise.reject(error)));
      const queue = target ? queues!.get(target) : [lease.letter.id];
      if (queue?.at(-1) === lease.letter.id) {
        next.delete(lease.letter.id);
        yield queue.length > 1 ? followed(lease, queue) : lease;
      } else {
        if (queue && claim.heldBack) holdBack(lease.letter.id, queue);
        // If this fails, the lease runs out.
        early.push(lease.release().catch(() => {}));
        if (early.length >= part.batch) await Promise.all(early.splice(0));
      }
    }
    await Promise.all(early);
  }

  yield* inTurn(claim);
  while (next.size > 0 || awaited > 0) {
    if (next.size === 0) await new Promise<void>((resolve) => (wake = resolve));
    const id: string[] = [];
    for (const one of next) if (next.delete(one) && id.push(one) === MOST_IDS) break;
    if (id.length > 0) yield* inTurn({ ...claim, filter: { ...claim.filter, id } });
  }
}

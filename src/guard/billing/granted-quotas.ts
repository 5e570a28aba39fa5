import { StoreError } from '../../core/errors.js';
import { HOUR, SECOND } from '../../core/time/duration.js';
import type { Limit } from '../../limits/limit.js';
import type { Pages } from '../../stores/store.js';
import type { GuardContext } from '../context.js';
import { parseRuleLimits } from '../policy/parse-rule.js';

/** The page is a JSON list of these. */
type Entry = readonly [period: string, timeZone: string, resetDay: number, unit: string, endsAt: number];

const PAGE = ['quotas'];
/** Usage is readable for two periods, which differ in length, and an entry may be `RENEWED_MS` older than the usage. */
const PERIODS_KEPT = 3;
const RENEWED_MS = HOUR;
const RETRY_MS = 5 * SECOND;
const MOST_TRIES = 20;

const kindOf = (entry: Entry): string => entry.slice(0, -1).join(' ');

/**
 * Keeps in the store the kinds of quota that a plan URL or callback has given a rule's callers. No policy names those,
 * so a process that has not served such a caller would leave it out of the bill.
 */
export class GrantedQuotas {
  readonly #context: GuardContext;
  readonly #scope: string;
  /** By state, when its entry is next written. */
  readonly #dueAt = new Map<string, number>();
  #writing: Promise<unknown> = Promise.resolve();

  constructor(context: GuardContext, scope: string) {
    this.#context = context;
    this.#scope = `${scope}:granted`;
  }

  /** Nobody waits for the store. */
  note({ stateId, calendar, unit, windowMs }: Limit): void {
    const { store, clock } = this.#context;
    const { pages } = store;
    const now = clock.now();
    if (pages === undefined || now < (this.#dueAt.get(stateId) ?? 0)) return;
    this.#dueAt.set(stateId, now + RENEWED_MS);
    const { period, timeZone, resetDay } = calendar!;
    this.#writing = this.#writing
      .then(() => this.#write(pages, [period, timeZone, resetDay, unit, now + PERIODS_KEPT * windowMs]))
      .catch(() => this.#dueAt.set(stateId, clock.now() + RETRY_MS));
  }

  /** One quota of each kind, with a count that means nothing. Rejects during an outage. */
  async read(): Promise<Limit[][]> {
    await this.#writing;
    const [text] = (await this.#context.store.pages?.read(this.#scope, PAGE)) ?? [];
    return this.#entriesIn(text).map(([period, timeZone, resetDay, unit]) =>
      parseRuleLimits({ quota: `1/${period}`, timeZone, unit, ...(period === 'month' && { resetDay }) }, 'limit'),
    );
  }

  async #write(pages: Pages, entry: Entry): Promise<void> {
    for (let tries = 0; tries < MOST_TRIES; tries++) {
      const [expected] = await pages.read(this.#scope, PAGE);
      const entries = [...this.#entriesIn(expected).filter((other) => kindOf(other) !== kindOf(entry)), entry];
      const ttlMs = Math.ceil(Math.max(...entries.map((each) => each[4])) - this.#context.clock.now());
      if (await pages.swap(this.#scope, PAGE, { expected, texts: [JSON.stringify(entries)], ttlMs })) return;
    }
    throw new StoreError('Too many processes are noting quotas at once.');
  }

  #entriesIn(text: string | undefined): Entry[] {
    const now = this.#context.clock.now();
    return (JSON.parse(text ?? '[]') as Entry[]).filter((entry) => entry[4] > now);
  }
}

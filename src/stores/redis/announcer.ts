import { systemClock } from '../../core/clock.js';
import { createReport, type LogLevel, type Report } from '../../core/events.js';
import type { Claim, StoreEvent } from '../store.js';
import type { Failure } from './failure.js';
import type { OutagePolicy, Settings } from './options.js';

const CONSEQUENCES: Record<OutagePolicy, string> = {
  local: 'Until it is back, each process applies the limits by itself.',
  allow: 'Until it is back, everything is allowed.',
  deny: 'Until it is back, everything is refused.',
};

/** Tells of a store's events: once per outage, however many shards it strikes. */
export class Announcer {
  readonly #settings: Settings;
  readonly #own: Report<StoreEvent>;
  readonly #standardError: Report<StoreEvent> = createReport({}, systemClock);
  readonly #watchers = new Set<Report<StoreEvent>>();
  readonly #failing = new Set<object>();
  #hasToldOfSetup = false;

  constructor(settings: Settings) {
    this.#settings = settings;
    this.#own = createReport({ ...settings, logger: settings.logger ?? false }, systemClock);
  }

  get isHealthy(): boolean {
    return this.#failing.size === 0;
  }

  watch(report: Report<StoreEvent>): () => void {
    // Wrapped, so that two watches with one function end separately.
    const watcher: Report<StoreEvent> = (...event) => report(...event);
    this.#watchers.add(watcher);
    return () => void this.#watchers.delete(watcher);
  }

  down(shard: object, { error: { message }, isSetup }: Failure): void {
    const isNews = this.isHealthy || (isSetup && !this.#hasToldOfSetup);
    this.#failing.add(shard);
    if (!isNews) return;
    this.#hasToldOfSetup = isSetup;
    const consequence = isSetup ? 'Until then, decisions fail.' : CONSEQUENCES[this.#settings.onFailure];
    this.#tell('error', { type: 'store-down', reason: message }, `${message} ${consequence}`);
  }

  up(shard: object): void {
    if (!this.#failing.delete(shard) || !this.isHealthy) return;
    this.#tell('warn', { type: 'store-up' }, `${this.#settings.transport.label} is back, and limits are shared again.`);
  }

  /** The key is left out, since it may be a secret. */
  unreadable({ counter }: Claim): void {
    const reason = `A value stored for the limit ${counter.limit.name} could not be read, so its key starts afresh.`;
    this.#tell('warn', { type: 'store-unreadable', reason }, reason);
  }

  #tell(level: LogLevel, event: StoreEvent, message: string): void {
    const reports = [this.#own, ...this.#watchers];
    if (this.#watchers.size === 0 && this.#settings.logger === undefined) reports.push(this.#standardError);
    // Later, so that a listener can neither re-enter the store halfway nor, by throwing, leave steps unanswered.
    for (const report of reports) queueMicrotask(() => report(level, event, message));
  }
}

import type { ServerResponse } from 'node:http';
import { isDeepStrictEqual } from 'node:util';
import { ConfigError } from '../core/errors.js';
import { MINUTE, SECOND } from '../core/time/duration.js';
import { openDeadLetters } from '../dead-letters/open.js';
import type { DeadLetterStore } from '../dead-letters/store.js';
import { Reloads, textsOf } from '../server/config/reloads.js';
import type { ServerSettings } from '../server/config/settings.js';
import { connectStore, type ServerStore } from '../server/config/store.js';
import { type Listener, leadsTo, listen } from '../server/listener.js';
import { ServedRequest } from '../server/served-request.js';
import { QuotaKeepingStore } from '../stores/memory/quota-keeping-store.js';
import type { RelayStatus } from './admin/status.js';
import { Api } from './api.js';
import { type ApiConfig, destinationsOf, toldLimitsOf } from './config/apis.js';
import { type RelayFlags, requireToken, type Setup, storeFor, withRelaySetup } from './config/setup.js';
import { refuseUnreadable } from './incoming/problems.js';
import { Router } from './router.js';

/** How long calls go on waiting after a shutdown has begun. Docker kills after 10 s, and writes must be parked by then. */
const WAITING_GRACE_MS = 5 * SECOND;
/** Calls in flight are given up on this long before their connections are closed, so that they are answered and parked. */
const LAST_WORD_MS = SECOND;

/** Clients behind a listener, for programs in any language. */
export class Relay {
  readonly #source: string;
  readonly #flags: RelayFlags;
  readonly #settings: ServerSettings;
  readonly #store: ServerStore;
  readonly #router: Router;
  /** By where they are. One stays open until the end, since a replaced API may still park in it. */
  readonly #deadLetters = new Map<string, DeadLetterStore>();
  /** APIs that a reload has replaced or removed, and that still have calls in flight. */
  readonly #retiring = new Set<Api>();
  readonly #endless = new Set<ServerResponse>();
  readonly #reloads = new Reloads();
  readonly #startedAt = new Date();
  #listener: Listener | undefined;
  #admin: Listener | undefined;
  #draining = false;

  /** Starts a relay from a file, or for one API's URL. If it rejects, nothing is left running. */
  static async start(source: string, flags: RelayFlags = {}): Promise<Relay> {
    const [setup, store] = await withRelaySetup(
      source,
      flags,
      async (setup) => [setup, await storeFor(setup.settings, source)] as const,
    );
    const relay = new Relay(source, flags, setup, store);
    try {
      await relay.#open(setup);
      return relay;
    } catch (error) {
      await relay.close();
      throw error;
    }
  }

  private constructor(source: string, flags: RelayFlags, { settings, admission }: Setup, store: ServerStore) {
    this.#source = source;
    this.#flags = flags;
    this.#settings = settings;
    this.#store = store;
    this.#router = new Router(admission);
  }

  async #open(setup: Setup): Promise<void> {
    const { admin, listen: address, timeoutMs } = this.#settings;
    await connectStore(this.#store);
    await this.#use(setup);
    const adminPages = admin && (await import('./admin/pages.js'));
    const options = { address, timeoutMs: Math.min(timeoutMs, MINUTE), Request: ServedRequest, endless: this.#endless };
    this.#listener = await listen({ ...options, refuseUnreadable }, this.#router.handle);
    this.#refuseLoop(setup.apis);
    this.#admin = await adminPages?.startRelayAdmin(admin!, () => this.status());
  }

  /** An API that has not changed keeps what it has learned. If this rejects, nothing has changed. */
  async #use({ apis: configs, admission }: Setup): Promise<void> {
    requireToken(this.#settings, admission.token, 'token');
    this.#refuseLoop(configs);
    for (const config of configs) await this.#openStoresOf(config);
    if (this.#draining) return;
    const before = this.#router.apis;
    const apis = new Map<string, Api>();
    for (const config of configs) {
      const running = before.get(config.segment);
      apis.set(config.segment, running && isDeepStrictEqual(running.config, config) ? running : this.#apiFor(config));
    }
    this.#router.apis = apis;
    this.#router.load.admission = admission;
    for (const [segment, api] of before) {
      if (apis.get(segment) === api) continue;
      this.#retiring.add(api);
      void api.close(Infinity, apis.get(segment)).finally(() => this.#retiring.delete(api));
    }
  }

  /** Tried now, so that a mistake of setup does not show only when the first letter is lost. */
  async #openStoresOf(config: ApiConfig): Promise<void> {
    const hasQuota = toldLimitsOf(config).some(({ calendar }) => calendar);
    if (hasQuota && this.#store instanceof QuotaKeepingStore) await this.#store.keepQuotas();
    const where = config.deadLetters;
    if (where === undefined || this.#deadLetters.has(where)) return;
    const letters = await openDeadLetters(where);
    try {
      await letters.list({ limit: 1 });
    } catch (error) {
      await letters.close?.();
      throw error;
    }
    this.#deadLetters.set(where, letters);
  }

  #apiFor(config: ApiConfig): Api {
    return new Api(config, {
      // A store in memory costs time, and is of use only to keep told limits through reloads and restarts.
      store: this.#store.shared || toldLimitsOf(config).length > 0 ? this.#store : undefined,
      deadLetters: config.deadLetters === undefined ? undefined : this.#deadLetters.get(config.deadLetters),
      timeoutMs: this.#settings.timeoutMs,
      endless: this.#endless,
    });
  }

  #refuseLoop(apis: readonly ApiConfig[]): void {
    const listener = this.#listener;
    const own = listener && apis.flatMap(destinationsOf).find(({ baseUrl }) => leadsTo(baseUrl!, listener));
    if (own)
      throw new ConfigError(`The relay would call itself at ${new URL(own.baseUrl!).origin}: choose another --listen.`);
  }

  /** Where quota usage is kept, if an API has a quota and no store is named. */
  get quotaFile(): string | undefined {
    return this.#store instanceof QuotaKeepingStore ? this.#store.path : undefined;
  }

  status(): RelayStatus {
    return {
      url: this.#listener!.url,
      adminUrl: this.#admin?.url,
      apis: [...this.#router.apis.values()],
      load: this.#router.load,
      stats: { store: this.#store.stats() },
      onFailure: this.#store.onFailure,
      reloads: this.#reloads,
      startedAt: this.#startedAt,
      draining: this.#draining,
    };
  }

  /** Reads the file again. Resolves with the changed settings that only a restart applies. */
  reload(): Promise<string[]> {
    return this.#reloads.run(this.#settings, () =>
      withRelaySetup(this.#source, this.#flags, async (setup) => {
        await this.#use(setup);
        this.#settings.drainMs = setup.settings.drainMs;
        return textsOf(setup.settings);
      }),
    );
  }

  /** Finishes the calls in flight, gives up on those that would wait for long, and lets go of everything. */
  async close(): Promise<void> {
    this.#draining = true;
    const closeApis = (timeoutMs: number): Promise<unknown> =>
      Promise.all([...this.#router.apis.values(), ...this.#retiring].map((api) => api.close(timeoutMs)));
    const { drainMs } = this.#settings;
    const answerMs = Math.max(drainMs - LAST_WORD_MS, drainMs / 2);
    const graceMs = Math.min(WAITING_GRACE_MS, answerMs);
    const giveUp = setTimeout(closeApis, graceMs, answerMs - graceMs);
    await this.#listener?.close(drainMs);
    clearTimeout(giveUp);
    await closeApis(0);
    const stores = [this.#store, ...this.#deadLetters.values()];
    await Promise.all([this.#admin?.close(), ...stores.map((store) => store.close?.())]);
  }
}

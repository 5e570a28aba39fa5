import { setTimeout as sleep } from 'node:timers/promises';
import { logLine } from '../admin/log.js';
import { ConfigError } from '../core/errors.js';
import { createReport } from '../core/events.js';
import { systemClock } from '../core/time/clock.js';
import { Guard } from '../guard/guard.js';
import type { PolicyOptions } from '../guard/policy/options.js';
import type { ParsedPolicy } from '../guard/policy/parse-policy.js';
import { Reloads } from '../server/config/reloads.js';
import { connectStore, type ServerStore } from '../server/config/store.js';
import { Upstream } from '../server/forwarding/upstream.js';
import { type Listener, leadsTo, listen } from '../server/listener.js';
import { QuotaKeepingStore } from '../stores/memory/quota-keeping-store.js';
import { type GatewayGuard, headReader } from './admit.js';
import { reread } from './config/reread.js';
import type { Settings } from './config/settings.js';
import { type Flags, storeFor, withSetup } from './config/setup.js';
import { readCertificate } from './config/tls.js';
import { decider, LARGEST_QUESTION } from './decide.js';
import { bodyReader, unseenBodyReader } from './proxy/body.js';
import { ReverseProxy } from './proxy/proxy.js';
import { logRefusals } from './refusal-log.js';
import { GatewayRequest } from './request.js';
import type { Status } from './status.js';

/** The most by which waiting for the last costs prolongs a shutdown. */
const SETTLING_POLL_MS = 50;

/** A guard behind a listener: a reverse proxy, or a decision endpoint for another proxy. */
export class Gateway {
  readonly #file: string | undefined;
  readonly #flags: Flags;
  readonly #settings: Settings;
  readonly #store: ServerStore;
  readonly #guard: GatewayGuard;
  readonly #proxy: ReverseProxy | undefined;
  readonly #reloads = new Reloads();
  readonly #startedAt = new Date();
  #listener: Listener | undefined;
  #admin: Listener | undefined;
  #stopLogging: (() => void) | undefined;
  #draining = false;

  /** Starts a gateway from a policy file, flags or both. If it rejects, nothing is left running. */
  static async start(file: string | undefined, flags: Flags): Promise<Gateway> {
    const gateway = await withSetup(
      file,
      flags,
      async (settings, policy) => new Gateway(file, flags, settings, policy, await storeFor(settings, file)),
    );
    try {
      await gateway.#open();
      return gateway;
    } catch (error) {
      await gateway.close();
      throw error;
    }
  }

  private constructor(
    file: string | undefined,
    flags: Flags,
    settings: Settings,
    policy: PolicyOptions,
    store: ServerStore,
  ) {
    if (!settings.upstream && !settings.decide) {
      throw new ConfigError('Name the API to protect with --upstream URL, or use --decide behind a proxy.');
    }
    this.#file = file;
    this.#flags = flags;
    this.#settings = settings;
    this.#store = store;
    const { upstream: url, preserveHost, timeoutMs } = settings;
    const upstream = url && new Upstream({ url, preserveHost, timeoutMs }, createReport({}, systemClock));
    const reader = { ...headReader, ...(upstream ? bodyReader : unseenBodyReader) };
    this.#guard = new Guard(reader, policy, { store, timeout: timeoutMs }, { onThreshold: logLine });
    this.#proxy = upstream && new ReverseProxy(this.#guard, upstream);
  }

  async #open(): Promise<void> {
    const { admin, upstream, listen: address, timeoutMs, tls } = this.#settings;
    const certificate = tls && (await readCertificate(tls, this.#file));
    await connectStore(this.#store);
    await this.#keepQuotasOf(this.#guard.policy);
    const adminPages = admin && (await import('./admin.js'));
    const options = { address, timeoutMs, certificate, Request: GatewayRequest };
    this.#listener = await (this.#proxy
      ? listen({ ...options, endless: this.#proxy.endless }, this.#proxy.handle)
      : listen({ ...options, maxHeaderSize: LARGEST_QUESTION }, decider(this.#guard)));
    if (upstream && leadsTo(upstream, this.#listener)) {
      throw new ConfigError(`The gateway would be its own upstream at ${upstream.origin}: choose another --listen.`);
    }
    this.#admin = await adminPages?.startGatewayAdmin(admin!, () => this.status(), this.#guard.lookups);
    if (this.#settings.logRefusals) this.#stopLogging = logRefusals(this.#guard.lookups()[0]!.refusals);
  }

  async #keepQuotasOf({ rules, clients, plan }: ParsedPolicy): Promise<void> {
    const hasQuota = rules.some(({ limits, plans }) =>
      [limits, ...plans.values()].flat().some(({ calendar }) => calendar),
    );
    // A plan's URL may answer with any limit.
    const mayHaveQuota = hasQuota || clients.withQuotas.size > 0 || plan?.source === 'url';
    if (this.#store instanceof QuotaKeepingStore && mayHaveQuota) await this.#store.keepQuotas();
  }

  /** Where quota usage is kept, if the policy has a quota and no store is named. */
  get quotaFile(): string | undefined {
    return this.#store instanceof QuotaKeepingStore ? this.#store.path : undefined;
  }

  status(): Status {
    return {
      url: this.#listener!.url,
      adminUrl: this.#admin?.url,
      upstream: this.#proxy?.upstream,
      stats: this.#guard.controls.stats(),
      reloads: this.#reloads,
      startedAt: this.#startedAt,
      draining: this.#draining,
    };
  }

  /**
   * Reads the file and the certificate again, and keeps usage. Resolves with the changed settings that only a restart applies.
   * If it rejects, the old policy stays.
   */
  reload(): Promise<string[]> {
    return this.#reloads.run(this.#settings, async () => {
      const { settings, policy } = await reread(this.#file, this.#flags);
      if (settings.decide !== `${this.#settings.decide}`)
        throw new ConfigError('A change of "decide" needs a restart.');
      // Only a restart turns TLS on or off.
      const tls: Settings['tls'] = this.#settings.tls && settings.tls ? JSON.parse(settings.tls) : undefined;
      const certificate = tls && (await readCertificate(tls, this.#file));
      await this.#keepQuotasOf(policy);
      this.#guard.use(policy);
      if (certificate) this.#listener!.useCertificate!(certificate);
      Object.assign(this.#settings, { drainMs: Number(settings.drainMs) }, tls && { tls });
      return settings;
    });
  }

  /** Finishes the requests in flight, and lets go of everything. */
  async close(): Promise<void> {
    this.#draining = true;
    const deadline = performance.now() + this.#settings.drainMs;
    await this.#listener?.close(this.#settings.drainMs);
    // The last responses give their concurrency slots back just after their sockets have closed.
    await sleep(0);
    // To hang up on the upstream now would bill a caller who has stopped an answer for its whole cap.
    while (this.#proxy?.unsettled.size && performance.now() < deadline) await sleep(SETTLING_POLL_MS);
    this.#stopLogging?.();
    await this.#proxy?.upstream.close();
    await this.#guard.idle();
    await Promise.all([this.#admin?.close(), this.#store.close?.()]);
  }
}

import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Queue, QueueOptions } from 'bullmq';
import { detached } from '../../core/async/async-context.js';
import { ConfigError, StoreError } from '../../core/errors.js';
import { systemClock } from '../../core/time/clock.js';
import { formatDuration } from '../../core/time/duration.js';
import type { Server } from '../../stores/redis/server-url.js';
import { ClosedStoreError } from '../store.js';

/** One live connection to Redis, and the queues that were opened on it. */
export interface Session {
  command<Reply>(...args: string[]): Promise<Reply>;
  queue(name: string): Queue<string>;
}

export interface Connection {
  /** Runs `task`, and runs it again on a new connection if this one is lost, for `tryingMs` or until the timeout. */
  use<Result>(task: (session: Session) => Promise<Result>, tryingMs?: number): Promise<Result>;
  close(): void;
}

interface Link {
  session: Promise<Session>;
  isLost(): boolean;
  destroy(): void;
}

const RECONNECT_MS = 100;
/** Long enough for a program that uses the store at once to get its own error instead. */
const SETUP_CHECK_MS = 100;
const WRONG_PASSWORD = /WRONGPASS|NOAUTH/;

class EvictionError extends StoreError {}

/**
 * Connects on first use, and nothing that it does unasked keeps the process alive. If it is not used at once, it looks
 * at the setup by itself, so that `onMistake` hears of a fault before a letter depends on it.
 */
export function connectionTo(
  server: Server,
  timeoutMs: number,
  queueOptions: object,
  onMistake: (error: Error) => void,
): Connection {
  checkVersion();
  let link: Link | undefined;
  let isClosed = false;
  let libraries: ReturnType<typeof loadLibraries> | undefined;

  const checkSetup = async (): Promise<void> => {
    if (libraries || isClosed) return;
    libraries = loadLibraries();
    const loaded = await libraries;
    if (isClosed) return;
    link ??= connect(loaded, server, queueOptions);
    await link.session;
  };
  const tellOfMistake = (error: Error): void => {
    if (error instanceof EvictionError || error instanceof ConfigError || WRONG_PASSWORD.test(String(error)))
      onMistake(error);
  };
  systemClock.setTimer(() => checkSetup().catch(tellOfMistake), SETUP_CHECK_MS, { background: true });

  return {
    async use(task, tryingMs = timeoutMs) {
      libraries ??= loadLibraries();
      const loaded = await libraries;
      const lastTryAt = Date.now() + Math.min(tryingMs, timeoutMs);
      for (const until = Date.now() + timeoutMs; ; await sleep(RECONNECT_MS)) {
        if (isClosed) throw new ClosedStoreError();
        if (!link || link.isLost()) link = detached(() => connect(loaded, server, queueOptions));
        const used = link;
        let timer: NodeJS.Timeout | undefined;
        const timedOut = new Promise<never>((_, reject) => {
          const giveUp = (): void => {
            reject(new StoreError(`Redis did not answer within ${formatDuration(timeoutMs)}`));
            used.destroy();
          };
          timer = setTimeout(giveUp, Math.max(RECONNECT_MS, until - Date.now()));
        });
        try {
          return await Promise.race([used.session.then(task), timedOut]);
        } catch (error) {
          const isFinal = error instanceof StoreError || WRONG_PASSWORD.test(String(error));
          if (isFinal || !used.isLost() || Date.now() >= lastTryAt) throw error;
        } finally {
          clearTimeout(timer);
        }
      }
    },
    close() {
      isClosed = true;
      link?.destroy();
    },
  };
}

const NEEDS_BULLMQ = 'Dead letters on Redis need BullMQ 6.9. Run "npm install bullmq@~6.9"';

/** At once, so that another version does not show itself by losing the first letter. */
function checkVersion(): void {
  let version: string;
  try {
    ({ version } = createRequire(import.meta.url)('bullmq/package.json'));
  } catch {
    // It is missing, which loading it will report, or bundled.
    return;
  }
  if (!version.startsWith('6.9.')) throw new ConfigError(NEEDS_BULLMQ);
}

async function loadLibraries(): Promise<[typeof import('bullmq'), typeof import('@redis/client')]> {
  const bullmq = await import('bullmq').catch((cause) => {
    throw new ConfigError(NEEDS_BULLMQ, { cause });
  });
  return [bullmq, await import('@redis/client')];
}

function connect(
  [bullmq, redis]: Awaited<ReturnType<typeof loadLibraries>>,
  server: Server,
  queueOptions: object,
): Link {
  const { host, port, family, secure, servername, ...login } = server;
  const plain = { host, port, family, reconnectStrategy: false } as const;
  const socket = secure ? ({ ...plain, servername, tls: true } as const) : plain;
  const client = redis.createClient({ ...login, RESP: 2, socket }).on('error', () => {});
  const queues = new Map<string, Queue<string>>();
  const destroy = (): void => {
    if (client.isOpen) client.destroy();
  };
  const open = async (): Promise<Session> => {
    client.unref();
    await client.connect();
    const policy = /^maxmemory_policy:(\S+)/m.exec(String(await client.info('memory')))?.[1] ?? 'noeviction';
    // Letters have no TTL, so the `volatile-` policies leave them alone.
    if (policy.startsWith('allkeys-')) {
      throw new EvictionError(
        `this Redis evicts keys (maxmemory-policy ${policy}) and could lose letters; use noeviction or volatile-lru`,
      );
    }
    const connection = bullmq.createNodeRedisClient(client);
    connection.on('error', () => {});
    return {
      command: (...args) => client.sendCommand(args),
      queue(name) {
        if (!queues.has(name)) {
          // BullMQ's check would warn of every policy but noeviction.
          const options = { ...queueOptions, connection, skipVersionCheck: policy !== 'noeviction' };
          const queue = new bullmq.Queue<string>(name, options as QueueOptions);
          queues.set(
            name,
            queue.on('error', () => {}),
          );
        }
        return queues.get(name)!;
      },
    };
  };
  const session = open();
  session.catch(destroy);
  return { session, isLost: () => !client.isOpen, destroy };
}

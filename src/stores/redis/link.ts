import { ConfigError } from '../../core/errors.js';
import type { Script } from './lua/script.js';

/** A script call. Its first key, at index 3, decides which cluster node runs it. */
export type Command = [name: 'EVAL' | 'EVALSHA', script: string, keyCount: string, ...rest: (string | Buffer)[]];

export function commandOf(
  script: Script,
  withSource: boolean,
  keys: readonly string[],
  deadline: number,
  args: readonly (string | Buffer)[],
): Command {
  const [name, text] = withSource ? (['EVAL', script.source] as const) : (['EVALSHA', script.sha] as const);
  return [name, text, `${keys.length}`, ...keys, `${deadline}`, ...args];
}

/** The command did not run, and the link now leads to the node that would run it. */
export class Redirect extends Error {}

/** The way to the Redis that holds one shard of the keys. */
export interface Link {
  /** Resolves once the code that it needs is loaded. */
  load?(): Promise<unknown>;
  send(command: Command): Promise<Buffer>;
  /** Told that the connection has fallen silent, so that the next command may try a new one. */
  abandon?(): void;
}

/** The ways to one Redis or one cluster. */
export interface Transport {
  /** Names the server in messages. Never holds a password. */
  readonly label: string;
  readonly clustered: boolean;
  /** Whether a command may be sent a second time, behind our back, when its reply was lost. */
  readonly resends: boolean;
  link(): Link;
  close?(): void;
}

/** A client of the `ioredis` or the `redis` package: single, Sentinel or cluster. */
export type RedisClient = { sendCommand(...args: never[]): unknown };

/** Makes `redis` return strings as bytes: by the protocol's `$`, which is 36, and by the option of version 4. */
export const AS_BYTES = { typeMapping: { 36: Buffer }, returnBuffers: true };

interface IoRedis {
  isCluster?: boolean;
  evalBuffer(args: unknown[]): Promise<Buffer>;
  evalshaBuffer(args: unknown[]): Promise<Buffer>;
}

interface NodeRedis {
  readonly options?: { legacyMode?: boolean };
  /** In the legacy mode of version 4, only this has commands that give promises. */
  readonly v4: NodeRedis;
  sendCommand(...args: unknown[]): Promise<Buffer>;
}

/** Sends through the user's client, which keeps its own connections and is never closed from here. */
export function borrow(client: RedisClient): Transport {
  const transport = (clustered: boolean, resends: boolean, send: Link['send']): Transport => ({
    label: 'Redis',
    clustered,
    resends,
    link: () => ({ send: async (command) => send(command) }),
  });
  if (typeof client?.sendCommand !== 'function') {
    throw new ConfigError('Invalid client: use a client of the "ioredis" or the "redis" package.', {
      option: 'client',
    });
  }
  if ('evalshaBuffer' in client) {
    const ioredis = client as unknown as IoRedis;
    return transport(ioredis.isCluster === true, true, ([name, ...args]) =>
      name === 'EVAL' ? ioredis.evalBuffer(args) : ioredis.evalshaBuffer(args),
    );
  }
  const given = client as NodeRedis;
  const redis = given.options?.legacyMode ? given.v4 : given;
  if ('masters' in client) {
    return transport(true, false, (command) => redis.sendCommand(command[3], false, command, AS_BYTES));
  }
  if ('getMasterNode' in client)
    return transport(false, true, (command) => redis.sendCommand(false, command, AS_BYTES));
  return transport(false, false, (command) => redis.sendCommand(command, AS_BYTES));
}

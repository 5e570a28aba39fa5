import type { ConnectionOptions } from 'node:tls';
import { detached } from '../../core/async-context.js';
import { reasonOf } from './failure.js';
import { AS_BYTES, type Command, type Link, Redirect, type Transport } from './link.js';
import { type Address, type Server, servernameOf } from './server-url.js';

interface Client {
  sendCommand(command: Command | string[], options?: object): Promise<Buffer>;
  destroy(): void;
}

/** One connection, from its opening to its first failure. It never reconnects, so it never sends anything twice. */
class Connection {
  readonly opened: Promise<Client>;
  isOpen = false;
  isBroken = false;
  readonly #abort = new AbortController();
  #client: Client | undefined;

  constructor(server: Server, tls: ConnectionOptions | undefined) {
    this.opened = detached(() => this.#open(server, tls));
    this.opened.catch(() => this.destroy());
  }

  destroy(): void {
    this.isBroken = true;
    this.#client?.destroy();
    // The client cannot close a socket that is still connecting.
    if (!this.isOpen) this.#abort.abort();
  }

  async #open(
    { host, port, secure, servername, ...login }: Server,
    tls: ConnectionOptions | undefined,
  ): Promise<Client> {
    // Loaded only now: it is slow to load, and users who bring a client never need it.
    const { createClient } = await import('@redis/client');
    const security = secure && { servername, ...tls, tls: true };
    const socket = { ...security, host, port, reconnectStrategy: false, signal: this.#abort.signal };
    const commandOptions = { timeout: undefined };
    const client = createClient({
      ...login,
      socket: socket as object,
      commandOptions,
      RESP: 2,
      disableClientInfo: true,
    });
    const failed = new Promise<never>((_, reject) => client.on('error', reject));
    failed.catch(() => queueMicrotask(() => this.destroy()));
    this.#abort.signal.throwIfAborted();
    this.#client = client as unknown as Client;
    client.unref();
    await Promise.race([failed, client.connect()]);
    this.isOpen = true;
    return this.#client;
  }
}

/** Our own connections: one to a single Redis, or one to each cluster node that holds a shard in use. */
export class Connections implements Transport {
  readonly label: string;
  readonly clustered: boolean;
  readonly resends = false;
  readonly #tls: ConnectionOptions | undefined;
  /** Every node that was given or heard of, by host and port. */
  readonly #nodes = new Map<string, { server: Server; connection?: Connection }>();
  readonly #first: Server;

  constructor(servers: readonly Server[], clustered: boolean, tls: ConnectionOptions | undefined) {
    for (const server of servers) this.#nodes.set(nameOf(server), { server });
    this.#first = servers[0]!;
    this.#tls = tls;
    this.clustered = clustered;
    this.label = `${clustered ? 'Redis Cluster' : 'Redis'} at ${nameOf(this.#first)}`;
  }

  /** A shard is one slot, so a link needs no map of the cluster: it asks any node, and follows where that points. */
  link(): Link {
    let home: Address | undefined = this.clustered ? undefined : this.#first;
    let used: Connection | undefined;
    const sendTo = (address: Address, command: Command, asking = false): Promise<Buffer> => {
      used = this.#connectionTo(address);
      return used.opened.then((client) => {
        if (asking) client.sendCommand(['ASKING']).catch(() => {});
        return client.sendCommand(command, AS_BYTES);
      });
    };
    const abandon = (): void => {
      used?.destroy();
      if (this.clustered) home = undefined;
    };
    const follow = (error: unknown, command: Command): Promise<Buffer> => {
      const reason = reasonOf(error);
      const [, redirect, host, port] = (this.clustered && /^(MOVED|ASK) \d+ (.*):(\d+)$/.exec(reason)) || [];
      if (redirect === undefined) {
        // After a failover, a new connection to the same name may reach the new primary.
        if (used?.isBroken || reason.includes('READONLY')) abandon();
        throw error;
      }
      const address = { host: host || (home ?? this.#first).host, port: Number(port) };
      if (redirect === 'ASK') return sendTo(address, command, true).catch((error) => follow(error, command));
      home = address;
      throw new Redirect(reason);
    };
    const send = (command: Command): Promise<Buffer> => {
      if (home !== undefined) return sendTo(home, command).catch((error) => follow(error, command));
      return this.#anyNode().then((address) => {
        home ??= address;
        return send(command);
      });
    };
    return { send, abandon };
  }

  close(): void {
    for (const { connection } of this.#nodes.values()) connection?.destroy();
    this.#nodes.clear();
  }

  #connectionTo(address: Address): Connection {
    const name = nameOf(address);
    let node = this.#nodes.get(name);
    if (node === undefined) {
      if (this.#nodes.size === 0) throw new Error('the store is closed');
      // A cluster may point to bare addresses, while its certificate bears only the name that was given.
      node = {
        server: { ...this.#first, ...address, servername: servernameOf(address.host) ?? this.#first.servername },
      };
      this.#nodes.set(name, node);
    }
    if (node.connection?.isBroken ?? true) node.connection = new Connection(node.server, this.#tls);
    return node.connection!;
  }

  /** A node that is connected, or else the first to answer. */
  async #anyNode(): Promise<Address> {
    const nodes = [...this.#nodes.values()];
    const open = nodes.filter(({ connection }) => connection?.isOpen && !connection.isBroken);
    const candidates = open.length > 0 ? open : nodes;
    return Promise.any(candidates.map(({ server }) => this.#connectionTo(server).opened.then(() => server)));
  }
}

function nameOf({ host, port }: Address): string {
  return `${host}:${port}`;
}

import { isIP, type Socket } from 'node:net';
import { buildConnector, Client } from 'undici';
import type { Report } from '../../core/events.js';
import type { ResponseHeaders } from './headers.js';

export type UpstreamFailure = 'unreachable' | 'timeout' | 'cut-short';

const MOST_IDLE = 1024;
/**
 * How long an idle connection is used again, unless the upstream says how long it keeps one. A request that meets the
 * upstream's closing is lost, and gunicorn, for one, closes after 2 s without saying so.
 */
const KEEP_ALIVE_MS = 1000;

export const CLOSED_BY_PEER = ['UND_ERR_SOCKET', 'ECONNRESET', 'EPIPE'];

interface UpstreamSettings {
  readonly url: URL;
  /** Whether it gets the caller's `Host` in place of its own. */
  readonly preserveHost: boolean;
  readonly timeoutMs: number;
  /** The most bytes in an answer's head. By default it is Node's 16 KiB. */
  readonly maxHeaderSize?: number;
}

/** A server that requests are forwarded to, and the connections kept open to it. */
export class Upstream {
  /** The upstream's path, put before each request's. */
  readonly prefix: string;
  /** Its URL with no slash at the end. */
  readonly base: string;
  readonly preservesHost: boolean;
  /** The name on its certificate, whatever `Host` says. Empty for an address. */
  readonly servername: string;
  readonly timeoutMs: number;
  readonly failures: Record<UpstreamFailure, number> = { unreachable: 0, timeout: 0, 'cut-short': 0 };
  readonly #origin: string;
  readonly #maxHeaderSize: number | undefined;
  readonly #report: Report<{ type: string }>;
  /** Connections that go on waiting for an answer although their caller has left. */
  readonly abandoned = new Set<Client>();
  // A stack, where undici's own pool would search all its connections for each request.
  readonly #idle: Client[] = [];
  readonly #sockets = new WeakMap<Client, Socket>();

  constructor({ url, preserveHost, timeoutMs, maxHeaderSize }: UpstreamSettings, report: Report<{ type: string }>) {
    this.#origin = url.origin;
    this.#maxHeaderSize = maxHeaderSize;
    this.prefix = url.pathname.replace(/\/$/, '');
    this.base = url.origin + this.prefix;
    this.preservesHost = preserveHost;
    this.servername = isIP(url.hostname.replace(/[[\]]/g, '')) ? '' : url.hostname;
    this.timeoutMs = timeoutMs;
    this.#report = report;
  }

  /** A connection for one request at a time. The caller's socket keeps the time, so undici's timers are off. */
  borrow(fresh: boolean): Client {
    const idle = fresh ? undefined : this.#idle.pop();
    if (idle) return idle;
    const connection: Client = new Client(this.#origin, {
      headersTimeout: 0,
      bodyTimeout: 0,
      keepAliveTimeout: KEEP_ALIVE_MS,
      maxHeaderSize: this.#maxHeaderSize,
      connect: connector((socket) => this.#sockets.set(connection, socket)),
    });
    return connection;
  }

  /** Tells the upstream that nothing more will come, and goes on listening for its answer. */
  halfClose(connection: Client): void {
    this.#sockets.get(connection)?.end();
  }

  /**
   * Whether an answer that undici has ended was cut short. It takes a reset for the end of a body that has neither a
   * length nor chunks. A server that refuses an upload often resets the connection after its whole answer.
   */
  wasReset(connection: Client, status: number, answer: Pick<ResponseHeaders, 'length'> | undefined): boolean {
    return answer?.length === undefined && status < 300 && Boolean(this.#sockets.get(connection)?.errored);
  }

  giveBack(connection: Client): void {
    if (this.#idle.length < MOST_IDLE) this.#idle.push(connection);
    else void connection.destroy();
  }

  failed(kind: UpstreamFailure, reason: string): void {
    this.failures[kind]++;
    this.#report('error', { type: `upstream-${kind}` }, `The upstream ${this.#origin} failed: ${reason}`);
  }

  async close(): Promise<void> {
    await Promise.all([...this.#idle.splice(0), ...this.abandoned].map((connection) => connection.destroy()));
  }
}

const open = buildConnector({});

function connector(onOpen: (socket: Socket) => void): buildConnector.connector {
  return (options, callback) =>
    open(options, (...result) => {
      const [, socket] = result;
      if (socket) {
        readOnAfterHangUp(socket);
        onOpen(socket);
      }
      callback(...result);
    });
}

/**
 * An upstream may answer during an upload, and close. The next write then fails, for which Node would destroy the
 * socket with the answer unread. So such a write never completes, and reading finds the answer or the end.
 */
function readOnAfterHangUp(socket: Socket): void {
  type Callback = (error?: NodeJS.ErrnoException | null) => void;
  const unlessClosed =
    (callback: Callback): Callback =>
    (error) => {
      if (!CLOSED_BY_PEER.includes(error?.code ?? '')) callback(error);
    };
  const { _write: write, _writev: writev } = socket;
  socket._write = (chunk, encoding, callback) => write.call(socket, chunk, encoding, unlessClosed(callback));
  socket._writev = (chunks, callback) => writev!.call(socket, chunks, unlessClosed(callback));
}

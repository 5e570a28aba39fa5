import type { IncomingMessage } from 'node:http';

// Headers travel as flat lists of names and values, which keeps their order, spelling and repeats.

const HOP_BY_HOP = ['connection', 'keep-alive', 'proxy-connection', 'te', 'trailer', 'transfer-encoding', 'upgrade'];
const NOT_FOR_CALLER = new Set([...HOP_BY_HOP, 'proxy-authenticate']);
export const NOT_FOR_UPSTREAM: ReadonlySet<string> = new Set([
  ...HOP_BY_HOP,
  ...['proxy-authorization', 'http2-settings', 'host', 'expect'],
  ...['x-forwarded-for', 'x-forwarded-host', 'x-forwarded-proto'],
]);
/**
 * With underscores too, since CGI-style servers read those as dashes. IIS and older PHP frameworks route by
 * `X-Original-URL` and `X-Rewrite-URL`, and so by a path that no rule has seen.
 */
const FORWARDING = /^(forwarded$|x[-_](forwarded[-_]|real[-_]ip$|(original|rewrite)[-_]url$))/;

const isForwarding = (name: string, addressHeader: string | undefined): boolean =>
  FORWARDING.test(name) || (name.length === addressHeader?.length && dashed(name) === dashed(addressHeader));

const dashed = (name: string): string => name.replaceAll('_', '-');

/** What the upstream gets. Earlier hops' forwarding headers are kept only if the peer is a trusted proxy. */
export function requestHeaders(
  request: IncomingMessage,
  fromTrustedProxy: boolean,
  preservesHost: boolean,
  addressHeader: string | undefined,
): string[] {
  const { rawHeaders, headers } = request;
  const alsoDropped = namedIn(headers.connection);
  const kept: string[] = [];
  for (let index = 0; index < rawHeaders.length; index += 2) {
    const name = rawHeaders[index]!.toLowerCase();
    if (
      NOT_FOR_UPSTREAM.has(name) ||
      alsoDropped?.has(name) ||
      (!fromTrustedProxy && isForwarding(name, addressHeader))
    )
      continue;
    kept.push(rawHeaders[index]!, rawHeaders[index + 1]!);
  }
  const earlier = (fromTrustedProxy ? headers : {}) as Record<string, string | undefined>;
  const peer = request.socket.remoteAddress?.replace('::ffff:', '') ?? 'unknown';
  const host = earlier['x-forwarded-host'] ?? headers.host;
  kept.push('x-forwarded-for', earlier['x-forwarded-for'] ? `${earlier['x-forwarded-for']}, ${peer}` : peer);
  kept.push('x-forwarded-proto', earlier['x-forwarded-proto'] ?? ('encrypted' in request.socket ? 'https' : 'http'));
  if (host) kept.push('x-forwarded-host', host);
  if (preservesHost && headers.host) kept.push('host', headers.host);
  return kept;
}

/** The headers that a `Connection` header marks as meant for one hop only. */
export function namedIn(connection: string | undefined): Set<string> | undefined {
  if (connection === undefined || connection === 'keep-alive') return undefined;
  return new Set(connection.split(',').map((name) => name.trim().toLowerCase()));
}

/** What the caller gets of an upstream's headers, and the ones that the gateway acts on. */
export class ResponseHeaders {
  list: string[] = [];
  length: string | undefined;
  isEventStream = false;
  hasLimitHeaders = false;

  /** `base` is the upstream's own URL: a redirect to it is made to lead through the gateway. */
  constructor(raw: readonly Buffer[], base?: string) {
    let alsoDropped: Set<string> | undefined;
    for (let index = 0; index < raw.length; index += 2) {
      const spelling = raw[index]!.toString('latin1');
      const name = spelling.toLowerCase();
      let value = raw[index + 1]!.toString('latin1');
      if (name === 'content-length') {
        this.length = value;
        continue;
      }
      if (name === 'connection') alsoDropped = namedIn(value);
      else if (name === 'content-type') this.isEventStream = value.startsWith('text/event-stream');
      else if (name === 'location' && base !== undefined && value.startsWith(`${base}/`))
        value = value.slice(base.length).replace(/^[/\\\t]+/, '/');
      else if (name.includes('ratelimit')) this.hasLimitHeaders = true;
      if (!NOT_FOR_CALLER.has(name)) this.list.push(spelling, value);
    }
    if (alsoDropped) this.list = without(this.list, alsoDropped);
    // Last, because Node re-encodes a Content-Disposition that follows it.
    if (this.length !== undefined) this.list.push('Content-Length', this.length);
  }

  get(name: string): string | undefined {
    const found = this.list.findIndex(
      (text, at) => at % 2 === 0 && text.length === name.length && text.toLowerCase() === name,
    );
    return found < 0 ? undefined : this.list[found + 1];
  }

  /** For a body that will not be passed on as it is. */
  forgetLength(): void {
    if (this.length !== undefined) this.list = this.list.slice(0, -2);
    this.length = undefined;
  }

  pairs(): [string, string][] {
    return this.list.flatMap((name, at) => (at % 2 === 0 ? [[name, this.list[at + 1]!]] : []));
  }

  /** The list with the gateway's limit headers. They replace the upstream's own, unless it is the one that refused. */
  withLimits(limits: readonly string[], status: number): string[] {
    if (!this.hasLimitHeaders) return limits.concat(this.list);
    const limitNames = (list: readonly string[]): Set<string> =>
      new Set(list.filter((text, at) => at % 2 === 0 && /ratelimit/i.test(text)).map((name) => name.toLowerCase()));
    return status === 429
      ? without(limits, limitNames(this.list)).concat(this.list)
      : limits.concat(without(this.list, limitNames(limits)));
  }
}

export function without(list: readonly string[], names: ReadonlySet<string>): string[] {
  return list.filter((_, index) => !names.has(list[index & ~1]!.toLowerCase()));
}

import { discard } from '../core/bodies.js';
import type { Addressed } from './credentials.js';
import type { Input, Outgoing } from './request.js';
import { mayBeCredential } from './secrets.js';

export type Send = (input: Input, init: RequestInit) => Promise<Response>;

const REDIRECTS = [301, 302, 303, 307, 308];
const MOST_REDIRECTS = 20;

/** Sends one attempt. */
export function transmit(send: Send, request: Outgoing, to: Addressed, signal?: AbortSignal): Promise<Response> {
  const { source } = request;
  const init = request.initFor(to.headers, signal);
  const input = source && to.url === request.url ? source : to.url.href;
  if (source && input !== source) init.redirect ??= source.redirect;
  if (source) init.method ??= source.method;
  const follows = (init.redirect ?? source?.redirect ?? 'follow') === 'follow';
  if (!follows || to.headers === request.headers) return send(input, init);
  init.redirect = 'manual';
  return followRedirects(send, request, to.url, input, init);
}

/** `fetch` would carry a header such as `X-Api-Key` to whatever origin a redirect names. This leaves it behind. */
async function followRedirects(
  send: Send,
  request: Outgoing,
  url: URL,
  input: Input,
  first: RequestInit,
): Promise<Response> {
  let init = first;
  for (let hops = 0; hops <= MOST_REDIRECTS; hops++) {
    const response = await send(hops === 0 ? input : url.href, init);
    const { status } = response;
    const location = REDIRECTS.includes(status) ? response.headers.get('location') : null;
    if (location === null)
      return hops === 0 ? response : Object.defineProperty(response, 'redirected', { value: true });
    discard(response.body);
    const next = URL.canParse(location, url.href) ? new URL(location, url) : undefined;
    if (!next || !/^https?:$/.test(next.protocol) || next.username || next.password) throw failed('invalid redirect');
    const staysHome = next.origin === url.origin;
    let headers = [...new Headers(staysHome ? init.headers : request.headers)];
    if (!staysHome) headers = headers.filter(([name]) => !mayBeCredential(name));
    const method = init.method?.toUpperCase() ?? 'GET';
    if (status === 303 ? method !== 'HEAD' : status < 303 && method === 'POST') {
      init = { ...init, method: 'GET', body: null, headers: headers.filter(([name]) => !name.startsWith('content-')) };
    } else {
      const recording = init.body ? request.recording : undefined;
      if (recording?.repeatable === false) throw failed('a long stream cannot follow a redirect');
      init = { ...init, headers, body: recording?.open() ?? init.body };
    }
    init.signal ??= request.signal;
    url = next;
  }
  throw failed('redirect count exceeded');
}

const failed = (reason: string): TypeError => new TypeError('fetch failed', { cause: new Error(reason) });

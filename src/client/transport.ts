import { discard } from '../core/bodies.js';
import type { Addressed } from './credentials.js';
import type { Input, Outgoing } from './request.js';
import { mayBeCredential } from './secrets.js';
import type { Target } from './target.js';

export type Send = (input: Input, init: RequestInit) => Promise<Response>;

const REDIRECTS = [301, 302, 303, 307, 308];
const MOST_REDIRECTS = 20;

export function sendThrough(custom: Send | undefined): Send {
  // Looked up at each attempt, so that a test's or a tracer's replacement is seen.
  if (!custom) return (input, init) => fetch(input, init);
  // It gets copies, so that what it adds reaches neither the next attempt nor a dead letter.
  return (input, init) => {
    const { headers } = init;
    if (!headers) return custom(input, { ...init });
    const copy = headers instanceof Headers ? new Headers(headers) : Object.assign({}, headers);
    return custom(input, { ...init, headers: copy });
  };
}

/** Sends one attempt. */
export function transmit(send: Send, request: Outgoing, to: Addressed, signal?: AbortSignal): Promise<Response> {
  const { source, recording, target } = request;
  const input = source && to.target === target ? source : to.target.href;
  if (to === request && !signal && !recording) return send(input, request.init);
  const init: RequestInit = Object.assign(
    source ? { method: source.method, redirect: source.redirect } : {},
    request.init,
  );
  init.signal = signal ?? request.signal;
  if (recording) Object.assign(init, { body: recording.open(), duplex: 'half' });
  if (to === request) return send(input, init);
  init.headers = to.headers;
  if ((init.redirect ?? 'follow') !== 'follow') return send(input, init);
  init.redirect = 'manual';
  return followRedirects(send, request, to.target, input, init);
}

/** `fetch` would carry a header such as `X-Api-Key` to whatever origin a redirect names. This leaves it behind. */
async function followRedirects(
  send: Send,
  request: Outgoing,
  target: Target,
  input: Input,
  first: RequestInit,
): Promise<Response> {
  let init = first;
  let { href, origin } = target;
  for (let hops = 0; hops <= MOST_REDIRECTS; hops++) {
    const response = await send(hops === 0 ? input : href, init);
    const { status } = response;
    const location = REDIRECTS.includes(status) ? response.headers.get('location') : null;
    if (location === null)
      return hops === 0 ? response : Object.defineProperty(response, 'redirected', { value: true });
    discard(response.body);
    const next = URL.canParse(location, href) ? new URL(location, href) : undefined;
    if (!next || !/^https?:$/.test(next.protocol) || next.username || next.password) throw failed('invalid redirect');
    const staysHome = next.origin === origin;
    let fields = [...new Headers(staysHome ? init.headers : request.headers)];
    if (!staysHome) fields = fields.filter(([name]) => !mayBeCredential(name));
    const method = init.method?.toUpperCase() ?? 'GET';
    if (status === 303 ? method !== 'HEAD' : status < 303 && method === 'POST') {
      init = {
        ...init,
        method: 'GET',
        body: null,
        headers: new Headers(fields.filter(([name]) => !name.startsWith('content-'))),
      };
    } else {
      const recording = init.body ? request.recording : undefined;
      if (recording?.repeatable === false) throw failed('a long stream cannot follow a redirect');
      init = { ...init, headers: new Headers(fields), body: recording?.open() ?? init.body };
    }
    ({ href, origin } = next);
  }
  throw failed('redirect count exceeded');
}

const failed = (reason: string): TypeError => new TypeError('fetch failed', { cause: new Error(reason) });

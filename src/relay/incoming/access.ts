import { timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { withoutParameters } from '../../client/fetch/target.js';
import { mayBeCredential } from '../../client/secrets.js';
import { asksAtLoopback } from '../../server/served-request.js';
import { RelayProblem } from './problems.js';

const FROM_PAGE = new RelayProblem(
  'foreign_request',
  'Requests from web pages are refused, since any site could make them.',
);
const FOREIGN_HOST = new RelayProblem('foreign_request', 'Without a token, call the relay at localhost or 127.0.0.1.');
const NO_TOKEN = new RelayProblem(
  'bad_token',
  "Send the relay's token as the API key, or in the header Ratepact-Token.",
);

/** Why a request may not use the relay. If it may, the token has been taken out of it. */
export function whyDenied(request: IncomingMessage, token: string | undefined): RelayProblem | undefined {
  const { origin, host, 'sec-fetch-site': site = 'none' } = request.headers;
  // An image or a link sends no Origin.
  if (site !== 'none' || (origin !== undefined && origin !== `http://${host}`)) return FROM_PAGE;
  if (token === undefined) return asksAtLoopback(request) ? undefined : FOREIGN_HOST;
  return takeToken(request, Buffer.from(token)) ? undefined : NO_TOKEN;
}

/** Each SDK sends its key in a place of its own, so every credential is looked at. No copy goes on to the API. */
function takeToken(request: IncomingMessage, token: Buffer): boolean {
  let isFound = false;
  const holdsToken = (name: string, value: string): boolean => {
    const holds = mayBeCredential(name) && secretsIn(value).some((secret) => isSame(Buffer.from(secret), token));
    isFound ||= holds;
    return holds;
  };
  const { headers } = request;
  for (const name in headers) if (holdsToken(name, `${headers[name]}`)) headers[name] = undefined;
  request.url = withoutParameters(request.url!, holdsToken);
  return isFound;
}

/** The value, what follows its scheme, the value of PagerDuty's `Token token=…`, or the user and the password. */
function secretsIn(value: string): string[] {
  const [, scheme = '', credentials = value] = /^(\S+) +(.*)$/.exec(value) ?? [];
  if (/^token$/i.test(scheme)) return [credentials.replace(/^token=("?)(.*)\1$/, '$2')];
  if (!/^basic$/i.test(scheme)) return [credentials];
  return Buffer.from(credentials, 'base64').toString().split(/:(.*)/s, 2);
}

const isSame = (one: Buffer, other: Buffer): boolean => one.length === other.length && timingSafeEqual(one, other);

import type { IncomingMessage, ServerResponse } from 'node:http';
import { ConfigError } from '../core/errors.js';
import type { PolicyOptions } from '../guard/policy/options.js';
import { parsePolicy } from '../guard/policy/parse-policy.js';
import type { Verdict } from '../guard/verdict.js';
import type { Limits } from '../limits/limit.js';
import { asHostName } from '../rules/key-spellings.js';
import { escapeBytes } from '../rules/path-readings.js';
import type { Handler } from '../server/listener.js';
import { send, sendProblem } from '../server/reply.js';
import { admit, type GatewayGuard, limitHeaders } from './admit.js';
import type { GatewayRequest } from './request.js';

const UNSEEN = {
  body: "a request's body",
  status: "a response's status",
  answer: 'the response',
  end: 'when a response ends',
};

/** The policy as a gateway that only decides runs it. Throws for what it could not enforce. */
export function forDeciding(policy: PolicyOptions): PolicyOptions {
  const refuse = (option: string, need: keyof typeof UNSEEN): never => {
    const message = `--decide cannot enforce ${option}, as it never sees ${UNSEEN[need]}: remove it, or use --upstream.`;
    throw new ConfigError(message, { option });
  };
  const refuseConcurrency = (limits: Limits | undefined, option: string): void => {
    if ([limits].flat().some((limit) => 'concurrency' in Object(limit))) refuse(option, 'end');
  };
  const { rules, shed } = parsePolicy({ trustProxy: 1, ...policy, clients: undefined });
  if (shed) refuse('shed', 'end');
  for (const [index, { option, by, count, cost }] of rules.entries()) {
    const { limit, plans = {} } = policy.rules![index]!;
    if (by.some(({ source }) => source === 'body' || source === 'model')) refuse(`${option}.by`, 'body');
    if (typeof cost === 'string') refuse(`${option}.cost`, 'answer');
    if (count) refuse(`${option}.count`, 'status');
    refuseConcurrency(limit, `${option}.limit`);
    for (const [plan, limits] of Object.entries(plans)) refuseConcurrency(limits, `${option}.plans.${plan}`);
  }
  for (const [index, client] of [policy.clients ?? []].flat().entries())
    refuseConcurrency(client?.limit, `clients[${index}].limit`);
  // Whoever asks is a proxy, so its word on the caller's address is taken like its word on the path.
  return { trustProxy: 1, ...policy };
}

/** NGINX lets a request have 32 KiB of headers, and its question may hold the target twice. */
export const LARGEST_QUESTION = 2 ** 16;

const OLD_SNIPPET =
  'NGINX asks with the auth_request snippet of 0.1.0, which opens locations under "satisfy any". See Upgrading in the changelog.';

const NO_NEXT_LOCATION =
  'NGINX skipped "set $ratepact_next". Move limit_except and "rewrite ... break" to the named location.';

/** Where deploy/nginx/ratepact.conf asks. Other proxies pass a caller's headers on, so no header could prove that. */
const SNIPPET_PATH = '/ratepact.conf';
/** The snippet's answer if the request is allowed. It stays in `$upstream_status` through internal redirects. */
const ALLOWED_STATUS = 299;

const isSubrequest = ({ headers }: IncomingMessage): boolean => headers['ratepact-request-length'] === '0';

/** Whether NGINX asks for a subrequest, or has redirected a request that was allowed into another limited location. */
function isPartOfAnother(request: IncomingMessage, target: string | undefined): boolean {
  const { url, headers } = request;
  // Envoy asks at the caller's own path.
  if (url !== SNIPPET_PATH || target === undefined || target === url) return false;
  return isSubrequest(request) || headers['ratepact-upstream-status']?.includes(`${ALLOWED_STATUS}`) === true;
}

/** Answers the question of NGINX, ingress-nginx, Traefik, Caddy or Envoy: 200, or the refusal. */
export function decider(guard: GatewayGuard): Handler<GatewayRequest> {
  let hasWarned = false;
  return (request, response) => {
    const { headers } = request;
    const { method, target, host } = describedBy(request);
    if (method === null || target === null || host === null) {
      return sendProblem(response, { status: 400, detail: 'The forwarding headers describe different requests.' });
    }
    if ((method === undefined || target === undefined) && dependsOnRequestLine(guard)) {
      const detail = 'The proxy must send X-Forwarded-Method and X-Forwarded-Uri, or no rule could be matched.';
      guard.failed(detail);
      return sendProblem(response, { status: 500, detail });
    }
    if (headers['ratepact-next'] === '@') {
      guard.failed(NO_NEXT_LOCATION);
      return sendProblem(response, { status: 500, detail: NO_NEXT_LOCATION });
    }
    if (!hasWarned && headers['ratepact-proxy'] === 'nginx') {
      hasWarned = true;
      guard.failed(OLD_SNIPPET);
    }
    if (isPartOfAnother(request, target)) return allow(request, response, []);
    request.method = method?.toUpperCase() ?? request.method;
    if (target !== undefined) request.url = escapeBytes(target);
    if (host !== undefined) headers.host = host;
    admit(guard, request, response, answer);
  };
}

/** Undefined where the proxy says nothing, and null where two descriptions differ. */
type Description = Record<'method' | 'target' | 'host', string | null | undefined>;

/** A proxy sets one description and may pass another on from the caller, so none may overrule the others. */
function describedBy(request: IncomingMessage): Description {
  const headers = request.headers as Record<string, string | undefined>;
  const namedTarget = headers['x-forwarded-uri'] ?? headers['x-original-uri'];
  // ingress-nginx sends the URL with the method. Alone beside another target, it is a note of a proxy further out.
  const url = headers['x-original-method'] || !namedTarget ? headers['x-original-url'] : undefined;
  const [, urlHost, urlTarget] = /^\w+:\/\/([^/]*)(.*)$/s.exec(url ?? '') ?? [];
  const own = isAskedByEnvoy(request, namedTarget ?? urlTarget) ? request : undefined;
  const hosts = [headers['x-forwarded-host'], urlHost, own?.headers.host];
  return {
    method: agreed([headers['x-forwarded-method'], headers['x-original-method'], own?.method]),
    target: agreed([headers['x-forwarded-uri'], headers['x-original-uri'], urlTarget, own?.url]),
    host: agreed(hosts.map((host) => host && asHostName(host))),
  };
}

/**
 * Envoy asks with the caller's own method, path and host. Its marks are also on the questions of other proxies that
 * stand behind it or in a mesh. Those name a target, and ask at that target or with `GET /`.
 */
function isAskedByEnvoy({ headers, method, url }: IncomingMessage, target: string | undefined): boolean {
  if (!headers['x-envoy-internal'] && !headers['x-envoy-expected-rq-timeout-ms']) return false;
  return !target || !(url === target || (method === 'GET' && url!.split('?', 1)[0] === '/'));
}

function agreed(values: readonly (string | undefined)[]): string | null | undefined {
  const first = values.find(Boolean);
  return values.every((value) => !value || value === first) ? first : null;
}

function dependsOnRequestLine({ policy }: GatewayGuard): boolean {
  return policy.rules.some(
    ({ routes, except, by }) =>
      except.length > 0 || routes.some(({ isCatchAll }) => !isCatchAll) || by.some(({ source }) => source === 'query'),
  );
}

/** The snippet names the location that serves an allowed request. */
function allow(request: IncomingMessage, response: ServerResponse, headers: readonly string[]): void {
  const next = request.headers[isSubrequest(request) ? 'ratepact-next' : 'ratepact-main-next'];
  if (next === undefined) send(response, 200, headers, '');
  else send(response, ALLOWED_STATUS, [...headers, 'X-Accel-Redirect', `${next}`], '');
}

function answer(request: GatewayRequest, response: ServerResponse, verdict: Verdict): void {
  const { refusal, followUp } = verdict;
  if (followUp?.hasNewKeys) followUp.handedOn();
  const headers = limitHeaders(verdict);
  if (!refusal) return void allow(request, response, headers);
  const asked = request.headers;
  const isAuthRequest = asked['x-sent-from'] === 'nginx-ingress-controller' || asked['ratepact-proxy'] === 'nginx';
  if (!isAuthRequest) return void send(response, refusal.status, headers, refusal.body);
  // `auth_request` knows no refusal but 401 and 403, and drops the body. A configuration can restore both from these.
  const body = Buffer.from(refusal.body).toString('latin1');
  send(response, 403, [...headers, 'Ratepact-Status', `${refusal.status}`, 'Ratepact-Problem', body], '');
}

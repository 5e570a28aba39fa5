import type { ServerResponse } from 'node:http';
import { DONE } from '../../core/async/awaitable.js';
import type { Verdict } from '../../guard/verdict.js';
import { afterReads } from '../../server/after-reads.js';
import { requestHeaders } from '../../server/forwarding/headers.js';
import { whyUnfit } from '../../server/forwarding/target.js';
import type { Upstream } from '../../server/forwarding/upstream.js';
import { send, sendProblem } from '../../server/reply.js';
import { admit, type GatewayGuard, limitHeaders } from '../admit.js';
import type { GatewayRequest } from '../request.js';
import { AllowedOrigins } from './allowed-origins.js';
import { isSmall } from './body.js';
import { forMetering, meteredBody } from './call-body.js';
import { Exchange, type Forwarding } from './exchange.js';

/** The reverse proxy: asks the guard about each request, then refuses or forwards it. */
export class ReverseProxy implements Forwarding {
  readonly upstream: Upstream;
  readonly origins = new AllowedOrigins();
  readonly endless = new Set<ServerResponse>();
  readonly unsettled = new Set<Exchange>();
  readonly guard: GatewayGuard;
  readonly #send = afterReads((exchange: Exchange) => exchange.send());

  constructor(guard: GatewayGuard, upstream: Upstream) {
    this.guard = guard;
    this.upstream = upstream;
  }

  readonly handle = (request: GatewayRequest, response: ServerResponse): void => {
    const detail = whyUnfit(request, this.upstream.prefix !== '');
    if (detail) sendProblem(response, { status: 400, detail });
    // Node parses a body that came with its head only when this handler has returned.
    else if (this.guard.policy.hasPrompts && isSmall(request))
      void DONE.then(() => admit(this.guard, request, response, this.#carryOut));
    else admit(this.guard, request, response, this.#carryOut);
  };

  readonly #carryOut = (request: GatewayRequest, response: ServerResponse, verdict: Verdict): void => {
    const { bodyUnpacked } = request;
    request.fields = request.bodyUnpacked = undefined;
    if (verdict.refusal) {
      // Node discards the rest of a body only if none of it has been read.
      if (request.bodyRead) request.resume();
      request.bodyRead = undefined;
      const headers = limitHeaders(verdict).concat(this.origins.headersFor(request.headers.origin));
      send(response, verdict.refusal.status, headers, verdict.refusal.body);
      return;
    }
    request.askForBody();
    const sent = requestHeaders(
      request,
      this.guard.trustsPeer(request.socket.remoteAddress),
      this.upstream.preservesHost,
      this.guard.policy.addressHeader,
    );
    const call = verdict.followUp?.call;
    const changed = call && meteredBody(bodyUnpacked!, call, verdict.followUp!.cap);
    if (changed) request.bodyRead = changed;
    const headers = call ? forMetering(request, sent, changed !== undefined) : sent;
    this.#send(new Exchange(this, request, response, verdict, headers));
  };
}

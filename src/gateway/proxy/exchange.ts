import type { ServerResponse } from 'node:http';
import { type Duplex, PassThrough, pipeline } from 'node:stream';
import type { Client, Dispatcher } from 'undici';
import { bareAnswer, type Verdict } from '../../guard/verdict.js';
import { breakOff, passChunk, passEnd, passHead } from '../../server/forwarding/answer.js';
import { ResponseHeaders } from '../../server/forwarding/headers.js';
import { CLOSED_BY_PEER, type Upstream } from '../../server/forwarding/upstream.js';
import { type Problem, send, sendProblem } from '../../server/reply.js';
import { noteMoved } from '../../server/tuning.js';
import type { Sink } from '../../wire/codings.js';
import { hasBody } from '../../wire/has-body.js';
import { dialectOf, writeLlmError } from '../../wire/llm/dialects.js';
import { withoutUsage } from '../../wire/llm/stream-usage.js';
import { type GatewayGuard, limitHeaders, withdraw } from '../admit.js';
import { type GatewayRequest, SAFE_METHODS } from '../request.js';
import type { AllowedOrigins } from './allowed-origins.js';
import { BODY_STOPPED, searching } from './body.js';
import { FIELD_UNCLEAR } from './field-search.js';

/** What all of a proxy's exchanges share. */
export interface Forwarding {
  readonly guard: GatewayGuard;
  readonly upstream: Upstream;
  readonly origins: AllowedOrigins;
  /** Event streams and WebSockets, which may never end by themselves. */
  readonly endless: Set<ServerResponse>;
  /** Those whose caller has left, and whose cost the upstream has yet to state. */
  readonly unsettled: Set<Exchange>;
}

type Controller = Dispatcher.DispatchController;

const NOTHING = Buffer.alloc(0);
/** A model that does not stream is silent until it has finished. By default this gives the 10 minutes that the SDKs wait. */
const TIMEOUTS_FOR_A_MODEL = 10;

/** Carries one admitted request to the upstream and its answer back. The `on…` methods are undici's callbacks. */
export class Exchange implements Dispatcher.DispatchHandler {
  readonly #forwarding: Forwarding;
  readonly #request: GatewayRequest;
  readonly #response: ServerResponse;
  readonly #verdict: Verdict;
  readonly #headers: string[];
  /** Set while the upstream is at work. */
  #connection: Client | undefined;
  #hasReachedUpstream = false;
  #mayResend = false;
  #upload: PassThrough | undefined;
  /** Whether the gateway itself broke the upload off before any answer, so that the upstream may still be at work. */
  #isCutOff = false;
  #answer: ResponseHeaders | undefined;
  #bytesAnswered = 0;
  #controller: Controller | undefined;
  /** Set if the gateway has asked for the usage of a stream, and the caller has not. */
  #withoutUsage: Sink | undefined;
  /** Set while the upstream works for a caller that has left. */
  #lastWait: NodeJS.Timeout | undefined;

  constructor(
    forwarding: Forwarding,
    request: GatewayRequest,
    response: ServerResponse,
    verdict: Verdict,
    headers: string[],
  ) {
    this.#forwarding = forwarding;
    this.#request = request;
    this.#response = response;
    this.#verdict = verdict;
    this.#headers = headers;
    response.on('close', () => this.#closed()).on('timeout', () => this.#timedOut());
    if (verdict.followUp?.call) request.socket.setTimeout(TIMEOUTS_FOR_A_MODEL * forwarding.upstream.timeoutMs);
  }

  send(fresh = false): void {
    if (this.#response.destroyed) return;
    const { upstream } = this.#forwarding;
    const { method = '', url, upgrade } = this.#request;
    const body = hasBody(this.#request) ? this.#body() : null;
    const options = {
      method,
      path: upstream.prefix + url,
      headers: this.#headers,
      body,
      upgrade: upgrade ? 'websocket' : null,
      servername: upstream.servername,
    };
    this.#connection = upstream.borrow(fresh);
    this.#mayResend = body === null && SAFE_METHODS.includes(method) && this.#connection.stats.connected;
    this.#connection.dispatch(options, this);
  }

  #body(): Buffer | PassThrough {
    const request = this.#request;
    const { bodyRead, searches } = request;
    request.bodyRead = undefined;
    if (request.complete && !searches) return Buffer.concat([bodyRead ?? NOTHING, request.read() ?? NOTHING]);
    // undici destroys a body that it stops reading. That must not be the request, which has yet to be answered.
    this.#upload = searches ? searching(searches, bodyRead!, () => this.#refuseLateField()) : new PassThrough();
    this.#upload.on('error', () => {});
    if (bodyRead && !searches) this.#upload.write(bodyRead);
    return request.on('data', noteMoved).pipe(this.#upload);
  }

  #refuseLateField(): void {
    this.#isCutOff = !this.#answer;
    this.#hangUp();
    if (!this.#response.headersSent) this.#fail(FIELD_UNCLEAR as Problem);
    else if (!this.#response.writableEnded) breakOff(this.#response);
  }

  onRequestStart(): void {
    this.#hasReachedUpstream = true;
  }

  onResponseStart(controller: Controller, status: number, _: unknown, statusText = ''): void {
    if (status < 200) return;
    const { followUp } = this.#verdict;
    const call = followUp?.call;
    if (this.#lastWait && !followUp!.isMetered && !followUp!.hasNewKeys) return void this.#finish();
    const answer = this.#read(status, controller);
    this.#controller = controller;
    if (this.#lastWait) return void (call ? this.#waitWithoutCaller() : this.#finish());
    if (call) this.#request.socket.setTimeout(this.#forwarding.upstream.timeoutMs);
    if (answer.isEventStream && call?.lacksUsage) {
      this.#withoutUsage = withoutUsage(this.#toCaller(controller), answer.get('content-encoding'));
      answer.forgetLength();
    }
    passHead(this.#response, status, statusText, answer.withLimits(limitHeaders(this.#verdict), status), answer);
    if (answer.isEventStream) this.#forwarding.endless.add(this.#response);
  }

  onResponseData(controller: Controller, chunk: Buffer): void {
    if (!this.#connection) return;
    this.#bytesAnswered += chunk.length;
    this.#verdict.followUp?.watcher?.wrote(chunk);
    if (this.#lastWait) return;
    if (this.#withoutUsage) this.#withoutUsage.write(chunk);
    else passChunk(this.#response, chunk, this.#answer!, controller);
  }

  onResponseEnd(controller: Controller): void {
    if (!this.#connection) return;
    if (this.#forwarding.upstream.wasReset(this.#connection, this.#response.statusCode, this.#answer))
      return void this.onResponseError(controller, new Error('it reset the connection within an answer'));
    this.#verdict.followUp?.watcher?.finished?.();
    if (this.#lastWait) return void this.#finish();
    this.#forwarding.upstream.giveBack(this.#connection);
    this.#connection = undefined;
    if (this.#withoutUsage) this.#withoutUsage.end(true);
    else passEnd(this.#response, controller);
  }

  /** Takes an edited stream, whose pieces may come after the connection has gone to another request. */
  #toCaller(controller: Controller): Sink {
    const response = this.#response.on('drain', () => this.#connection && controller.resume());
    return {
      write: (piece) => {
        if (!response.write(piece) && this.#connection && !this.#lastWait) controller.pause();
      },
      end: (isWhole) => (isWhole ? passEnd(response, controller) : breakOff(response)),
    };
  }

  onRequestUpgrade(controller: Controller, status: number, _: unknown, tunnel: Duplex): void {
    if (this.#lastWait) {
      tunnel.destroy();
      return void this.#finish();
    }
    const headers = this.#read(status, controller).withLimits(limitHeaders(this.#verdict), status);
    const { socket } = this.#request;
    this.#connection = undefined;
    this.#forwarding.endless.add(this.#response);
    this.#response.writeHead(status, [...headers, 'Connection', 'Upgrade', 'Upgrade', 'websocket']).flushHeaders();
    socket.setKeepAlive(true, 60_000);
    pipeline(socket, tunnel, socket, () => {
      socket.destroy();
      tunnel.destroy();
    });
  }

  onResponseError(_: Controller, error: NodeJS.ErrnoException): void {
    if (!this.#connection) return;
    if (this.#lastWait) return void this.#finish();
    this.#hangUp();
    if (this.#response.writableEnded) return;
    if (this.#response.headersSent) {
      this.#forwarding.upstream.failed('cut-short', error.message);
      breakOff(this.#response);
    } else if (this.#mayResend && CLOSED_BY_PEER.includes(error.code!)) {
      // The upstream may have closed a kept connection just as it was used again.
      this.#hasReachedUpstream = false;
      this.send(true);
    } else if (error.code === 'UND_ERR_INVALID_ARG') {
      this.#fail({ status: 400, detail: 'The request cannot be forwarded as it is written.' });
    } else if (error.code === 'UND_ERR_CONNECT_TIMEOUT') {
      this.#tooSlow();
    } else {
      this.#forwarding.upstream.failed('unreachable', error.message || String(error.code));
      this.#fail({ status: 502, detail: 'The upstream server gave no valid answer.' });
    }
  }

  #read(status: number, { rawHeaders }: Controller): ResponseHeaders {
    const answer = new ResponseHeaders(rawHeaders as Buffer[], this.#forwarding.upstream.base);
    const { origin } = this.#request.headers;
    const { followUp } = this.#verdict;
    if (origin !== undefined) this.#forwarding.origins.learn(origin, answer);
    followUp?.watcher?.begun({ status, header: (name) => answer.get(name) });
    if (followUp?.readsAnswer === false) followUp.answered(bareAnswer(status), !!this.#lastWait && !followUp.isMetered);
    this.#answer = answer;
    return answer;
  }

  /** Nothing has moved on the caller's socket for too long. */
  #timedOut(): void {
    const response = this.#response;
    const callerIsReading = response.writableLength === 0;
    if (this.#forwarding.endless.has(response) && callerIsReading) return;
    this.#hangUp();
    if (response.headersSent) {
      if (callerIsReading) this.#forwarding.upstream.failed('cut-short', 'it fell silent within an answer');
      breakOff(response);
    } else if (this.#request.complete || this.#request.readableLength > 0) {
      this.#tooSlow();
    } else {
      this.#fail(BODY_STOPPED as Problem);
    }
  }

  #tooSlow(): void {
    this.#forwarding.upstream.failed('timeout', 'it did not answer in time');
    this.#fail({ status: 504, detail: 'The upstream server did not answer in time.' });
  }

  #fail(problem: Problem): void {
    const { url, headers: sent } = this.#request;
    const headers = [...limitHeaders(this.#verdict), ...this.#forwarding.origins.headersFor(sent.origin)];
    if (!this.#verdict.followUp?.call) return void sendProblem(this.#response, problem, headers);
    const { status, detail: message } = problem;
    const body = writeLlmError(dialectOf(url!, 'anthropic-version' in sent), { status, message });
    send(this.#response, status, [...headers, 'Content-Type', 'application/json', 'Cache-Control', 'no-store'], body);
  }

  #hangUp(): void {
    const connection = this.#connection;
    // Forgotten first, because destroying it can call `onResponseError` at once.
    this.#connection = undefined;
    void connection?.destroy();
  }

  #closed(): void {
    const { endless, upstream } = this.#forwarding;
    // A caller that was answered early may still be sending, and reads the answer only when it has finished.
    if (this.#upload) this.#request.unpipe(this.#upload).resume();
    if (endless.size > 0) endless.delete(this.#response);
    // An upstream seldom stops when its caller leaves. If that freed the slot, hanging up would pile work up.
    // Nor must it spare the caller a cost that only the answer states, or leave a valid key counted as a bad one.
    const { followUp } = this.#verdict;
    const isKeyAwaited = followUp?.hasNewKeys && this.#request.complete;
    const isAwaited = this.#answer ? followUp?.call : followUp?.holdsSlot || followUp?.isMetered || isKeyAwaited;
    if (!this.#connection || !this.#hasReachedUpstream || !isAwaited) return void this.#finish();
    this.#waitWithoutCaller();
    this.#controller?.resume();
    // Many servers close when a body is cut off, and work on. No handler of a GET waits for one, so that is not told.
    if (!this.#upload || this.#upload.writableEnded || SAFE_METHODS.includes(this.#request.method!)) return;
    if (!followUp!.mayEndEarly()) return;
    this.#upload.pause();
    upstream.halfClose(this.#connection!);
  }

  #waitWithoutCaller(): void {
    clearTimeout(this.#lastWait);
    this.#forwarding.upstream.abandoned.add(this.#connection!);
    if (this.#verdict.followUp!.isMetered) this.#forwarding.unsettled.add(this);
    this.#lastWait = setTimeout(() => this.#finish(), this.#forwarding.upstream.timeoutMs);
  }

  #finish(): void {
    if (this.#lastWait) {
      clearTimeout(this.#lastWait);
      this.#forwarding.upstream.abandoned.delete(this.#connection!);
      this.#forwarding.unsettled.delete(this);
    }
    this.#hangUp();
    if (!this.#hasReachedUpstream) return void withdraw(this.#forwarding.guard, this.#request, this.#verdict);
    const { followUp } = this.#verdict;
    if (followUp === undefined) return;
    const answer = this.#answer;
    const { headersSent, statusCode: status } = this.#response;
    followUp.answered(
      headersSent ? { status, header: (name) => answer?.get(name), length: this.#bytesAnswered } : undefined,
    );
    if (this.#isCutOff && followUp.holdsSlot && !followUp.mayEndEarly()) followUp.endAtTimeout();
    else followUp.ended();
  }
}

import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { PassThrough } from 'node:stream';
import type { CallOptions } from '../../client/call-options.js';
import { LARGEST_KEPT_BODY } from '../../client/fetch/body.js';
import { onAbort } from '../../core/async/abort.js';
import { systemClock } from '../../core/time/clock.js';
import { SECOND } from '../../core/time/duration.js';
import { breakOff } from '../../server/forwarding/answer.js';
import type { ServedRequest } from '../../server/served-request.js';
import { noteMoved } from '../../server/tuning.js';
import { hasBody } from '../../wire/has-body.js';
import type { Admission } from '../config/setup.js';
import { RelayProblem } from './problems.js';

/** What the calls hold that have arrived and are not yet being answered. */
export interface Load {
  admission: Admission;
  calls: number;
  bytes: number;
  /** Calls that got a 503, because the relay was at one of its bounds. */
  turnedAway: number;
}

/** More than the buffers at both ends of a connection hold, so a hang-up is at most this far behind the body's start. */
const LOOK_AHEAD_BYTES = 16 * 2 ** 20;
/** What was sent long ago comes without a gap, so after one this long the caller is still there. */
const LOOK_AHEAD_GAP_MS = 50;
/** Shorter than the life of a turn, which a caller that sends slowly must not outlast. */
const LOOK_AHEAD_MS = 400;

const HUNG_UP = new Error('The caller hung up.');
const hangUps = new WeakMap<Socket, AbortSignal>();

/** One signal for all of a connection's calls, since making one takes a tenth of a whole call's time. */
function hangUpOf(socket: Socket): AbortSignal {
  let signal = hangUps.get(socket);
  if (signal) return signal;
  const controller = new AbortController();
  signal = controller.signal;
  hangUps.set(socket, signal);
  socket.once('close', () => controller.abort(HUNG_UP));
  // Keeps the listener in place between calls.
  onAbort(signal, () => {});
  return signal;
}

/** The side of one call that faces its caller: the request with its body, and the response. */
export class Caller {
  readonly request: ServedRequest;
  readonly response: ServerResponse;
  readonly options: CallOptions;
  readonly signal: AbortSignal;
  readonly arrivedAt: number = systemClock.now();
  /** The whole body, or the start of one that is streamed. */
  body: Buffer | undefined;
  /** Whether the body is too large to keep. */
  isStreamed = false;
  readonly #load: Load;
  #bytes = 0;
  #isCounted = true;

  constructor(request: ServedRequest, response: ServerResponse, options: CallOptions, load: Load) {
    this.request = request;
    this.response = response;
    this.options = options;
    this.signal = hangUpOf(request.socket);
    this.#load = load;
    load.calls++;
    response.on('timeout', onSilence);
  }

  get needsToken(): boolean {
    return this.#load.admission.token !== undefined;
  }

  /** Whether there is room for the call and the body that it declares. If not, it has been answered. */
  admit(): boolean {
    const { calls, admission } = this.#load;
    if (calls > admission.maxWaiting) return this.#turnAway(`${admission.maxWaiting} calls already wait (maxWaiting).`);
    const declared = Number(this.request.headers['content-length'] ?? 0);
    this.isStreamed = this.#isTooLargeToKeep(declared);
    if (!this.isStreamed && !this.#hold(declared)) return false;
    this.request.askForBody();
    return true;
  }

  /** Calls back once the body is at hand, or has proved too large to keep. If neither happens, the call is over. */
  receive(received: (caller: Caller) => void): void {
    const { request } = this;
    if (this.signal.aborted) return void this.release();
    if (this.isStreamed || !hasBody(request)) return void received(this);
    if (request.complete && request.readableLength <= this.#bytes) {
      this.body = request.read();
      return void received(this);
    }
    const pieces: Buffer[] = [];
    let size = 0;
    const stopReading = (): unknown => request.off('data', add).off('end', end).off('close', cutShort);
    const cutShort = (): void => this.release();
    const end = (): void => {
      stopReading();
      this.body = Buffer.concat(pieces.splice(0));
      received(this);
    };
    const add = (piece: Buffer): void => {
      pieces.push(piece);
      size += piece.length;
      this.isStreamed = this.#isTooLargeToKeep(size);
      if (this.isStreamed) {
        request.pause();
        end();
      } else if (size > this.#bytes && !this.#hold(size - this.#bytes)) stopReading();
    };
    request.on('data', add).on('end', end).on('close', cutShort);
  }

  /** A hang-up shows only behind the bytes that were sent before it. This reads on until one would have shown. */
  async lookAhead(): Promise<void> {
    const { request } = this;
    const load = this.#load;
    const pieces = this.body ? [this.body] : [];
    const enough = this.#bytes + LOOK_AHEAD_BYTES;
    await new Promise<void>((resolve) => {
      const stop = (): void => {
        for (const timer of [gap, limit]) clearTimeout(timer);
        request.pause().off('data', add);
        resolve();
      };
      const add = (piece: Buffer): void => {
        if (!this.#isCounted) return void stop();
        pieces.push(piece);
        load.bytes += piece.length;
        this.#bytes += piece.length;
        gap.refresh();
        if (this.#bytes >= enough || load.bytes >= load.admission.maxBufferedBytes) stop();
      };
      const [gap, limit] = [setTimeout(stop, LOOK_AHEAD_GAP_MS), setTimeout(stop, LOOK_AHEAD_MS)];
      request.on('data', add).resume();
    });
    if (this.#isCounted) this.body = Buffer.concat(pieces);
    else request.resume();
  }

  /** A streamed body, once. undici destroys a body that it stops reading, and that must not be the request. */
  upload(): PassThrough {
    const upload = new PassThrough().on('error', () => {});
    if (this.body) upload.write(this.body);
    // A caller that was answered early may still be sending, and reads the answer only when it has finished.
    this.response.once('finish', () => this.request.unpipe(upload).resume());
    return this.request.on('data', noteMoved).pipe(upload);
  }

  /** The call no longer counts against the relay's bounds. */
  release(): void {
    if (!this.#isCounted) return;
    this.#isCounted = false;
    this.#load.calls--;
    this.#load.bytes -= this.#bytes;
    this.body = undefined;
  }

  fail(problem: RelayProblem, headers?: readonly string[]): void {
    this.release();
    if (this.response.headersSent || this.signal.aborted) return void breakOff(this.response);
    // Node discards the rest of a body only if none of it has been read.
    this.request.resume();
    problem.send(this.response, headers);
  }

  #isTooLargeToKeep(bytes: number): boolean {
    return bytes > Math.min(LARGEST_KEPT_BODY, this.#load.admission.maxBufferedBytes);
  }

  /** Counts more of the body against the relay's bound. If there is no room, the call has been answered. */
  #hold(bytes: number): boolean {
    const most = this.#load.admission.maxBufferedBytes;
    if (this.#load.bytes + bytes > most)
      return this.#turnAway(`Waiting calls already hold ${most / 2 ** 20} MiB (maxBufferedMiB).`);
    this.#load.bytes += bytes;
    this.#bytes += bytes;
    return true;
  }

  #turnAway(reason: string): false {
    this.#load.turnedAway++;
    this.fail(new RelayProblem('relay_unavailable', reason, SECOND));
    return false;
  }
}

/** Waiting for a turn or an answer is not the caller's silence. To stop sending or reading is. */
function onSilence(this: ServerResponse): void {
  const stoppedSending = !this.req.complete && this.req.readableLength === 0 && !this.headersSent;
  if (stoppedSending || this.writableLength > 0) breakOff(this);
}

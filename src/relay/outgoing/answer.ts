import type { ServerResponse } from 'node:http';
import type { Transform } from 'node:stream';
import type { Client, Dispatcher } from 'undici';
import type { BodyObserver } from '../../client/delivery/transport.js';
import { breakOff, passChunk, passEnd, passHead } from '../../server/forwarding/answer.js';
import { ResponseHeaders, without } from '../../server/forwarding/headers.js';
import { decodedFor, decoderFor, type OpenDecoder, type Sink } from '../../wire/codings.js';
import type { Head } from '../../wire/reading.js';
import type { Destination } from './destination.js';
import { type Mask, masking } from './echoes.js';

type Controller = Dispatcher.DispatchController;

/** Until an answer is passed on, this much of it is fetched: enough to find a refusal in it, or to keep an error. */
const HELD_BYTES = 64 * 1024;
/** How long an answer that is set aside for a retry may go on arriving. */
const SET_ASIDE_MS = 1000;
const LENGTH = new Set(['content-length']);
const LENGTH_AND_CODING = new Set([...LENGTH, 'content-encoding']);
const HUNG_UP = new Error('The attempt was ended.');

/**
 * One attempt's answer, from its sending to its last byte. It is held until the client has judged it, and then passes
 * to the caller as it comes, still compressed. The `on…` methods are undici's callbacks.
 */
export class Answer implements Head, Dispatcher.DispatchHandler {
  readonly destination: Destination;
  status = 0;
  statusText = '';
  readonly headers = new Map<string, string>();
  /** As they are passed on. */
  raw!: ResponseHeaders;
  /** Set if the body may quote a key, or has a link to lead back. It then passes decoded. */
  mask: Mask | undefined;
  #connection: Client | undefined;
  #controller!: Controller;
  #ending: 'whole' | 'cut-short' | undefined;
  /** Whether it was the API that cut it short. */
  #isBroken = false;
  #held: Buffer[] = [];
  #heldBytes = 0;
  #observers: BodyObserver[] = [];
  #response: ServerResponse | undefined;
  /** With a mask, the body's way to the response. */
  #masking: Transform | undefined;
  /** Set until the first bytes of a compressed body are masked. */
  #openDecoder: OpenDecoder | undefined;
  #resolve!: (answer: Answer) => void;
  #reject!: (error: unknown) => void;

  constructor(destination: Destination) {
    this.destination = destination;
  }

  /** Resolves when the head has come. */
  fetch(request: Dispatcher.DispatchOptions): Promise<Answer> {
    return new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
      this.#connection = this.destination.upstream.borrow(false);
      this.#connection.dispatch(request, this);
    });
  }

  onRequestStart(controller: Controller): void {
    this.#controller = controller;
  }

  onResponseStart({ rawHeaders }: Controller, status: number, _: unknown, statusText = ''): void {
    if (status < 200) return;
    this.status = status;
    this.statusText = this.destination.echoes.maskHeaders([statusText])[0]!;
    this.raw = new ResponseHeaders(rawHeaders as Buffer[]);
    const { list } = this.raw;
    for (let index = 0; index < list.length; index += 2) {
      const name = list[index]!.toLowerCase();
      const earlier = this.headers.get(name);
      this.headers.set(name, earlier === undefined ? list[index + 1]! : `${earlier}, ${list[index + 1]}`);
    }
    this.#resolve(this);
  }

  onResponseData(_: Controller, chunk: Buffer): void {
    if (this.#ending || chunk.length === 0) return;
    for (const observer of this.#observers) observer.write?.(chunk);
    if (this.#response) return void this.#passChunk(this.#response, chunk);
    this.#held.push(chunk);
    this.#heldBytes += chunk.length;
    if (this.#heldBytes > HELD_BYTES) this.pause();
  }

  onResponseEnd(): void {
    if (this.#ending) return;
    const { upstream } = this.destination;
    this.#isBroken = upstream.wasReset(this.#connection!, this.status, this.raw);
    if (this.#isBroken) return void this.discard();
    upstream.giveBack(this.#connection!);
    this.#end('whole');
  }

  onResponseError(_: Controller, error: Error): void {
    this.#isBroken ||= this.isOpen;
    this.discard(error);
  }

  pause(): void {
    if (!this.#ending) this.#controller.pause();
  }

  resume(): void {
    if (!this.#ending) this.#controller.resume();
  }

  /** Hangs up, unless all has come. */
  discard(reason: Error = HUNG_UP): void {
    if (this.#ending) return;
    this.#end('cut-short');
    this.#reject(reason);
    void this.#connection?.destroy();
  }

  /** Frees the connection soon. What has come by then stays, in case no better answer follows. */
  setAside(): void {
    if (!this.#ending) setTimeout(() => this.#response ?? this.discard(), SET_ASIDE_MS).unref();
  }

  /** Shows the whole body to an observer. Call it before `passTo`. Returns a function that ends this early. */
  observe(observer: BodyObserver): () => void {
    const sink = { write: observer.write, end: (isWhole: boolean) => observer.end(isWhole, this.#isBroken) };
    const decoding = sink.write ? decodedFor(sink as Sink, this.headers.get('content-encoding')) : sink;
    for (const chunk of this.#held) decoding.write?.(chunk);
    if (this.#ending) decoding.end(this.#ending === 'whole');
    else this.#observers.push(decoding);
    return () => {
      this.#observers = this.#observers.filter((other) => other !== decoding);
      decoding.end(false);
    };
  }

  /** The decoded body, until it ends, outgrows `maxBytes` or takes `waitMs`. The caller still gets all of it. */
  async read(maxBytes: number, waitMs: number): Promise<{ bytes: Uint8Array; whole: boolean }> {
    const chunks: Uint8Array[] = [];
    let size = 0;
    let timer: NodeJS.Timeout | undefined;
    let stop: (() => void) | undefined;
    const whole = await new Promise<boolean>((end) => {
      const write = (chunk: Uint8Array): void => {
        chunks.push(chunk);
        size += chunk.length;
        if (size > maxBytes) end(false);
      };
      timer = setTimeout(end, waitMs, false);
      stop = this.observe({ write, end });
    });
    clearTimeout(timer);
    stop!();
    const bytes = Buffer.concat(chunks, Math.min(size, maxBytes));
    return { bytes: this.mask ? Buffer.from(this.mask(bytes.toString('latin1')), 'latin1') : bytes, whole };
  }

  /** Whether more of the body is to come. */
  get isOpen(): boolean {
    return this.#ending === undefined;
  }

  /** Whether it broke off, or was hung up on, so that only its start is held. */
  get isCutShort(): boolean {
    return this.#ending === 'cut-short';
  }

  passTo(response: ServerResponse, headers: string[]): void {
    this.#response = response;
    if (this.mask) this.#passMasked(response, headers, this.mask);
    else passHead(response, this.status, this.statusText, headers, this.raw);
    for (const chunk of this.#held.splice(0)) this.#passChunk(response, chunk);
    if (this.#ending) return void this.#passEnding(response);
    response.once('close', () => this.discard());
    if (!(this.#masking ?? response).writableNeedDrain) this.resume();
  }

  #passMasked(response: ServerResponse, headers: string[], mask: Mask): void {
    this.#openDecoder = decoderFor(this.headers.get('content-encoding'));
    const outdated = this.#openDecoder ? LENGTH_AND_CODING : LENGTH;
    const masker = masking(mask);
    passHead(response, this.status, this.statusText, without(headers, outdated), {});
    masker.on('end', () => (this.isCutShort ? flushAndBreakOff(response) : response.end()));
    masker.pipe(response, { end: false });
    this.#masking = this.#openDecoder ? masker : masker.on('drain', () => this.resume());
  }

  #passChunk(response: ServerResponse, chunk: Buffer): void {
    if (!this.#masking) return void passChunk(response, chunk, this.raw, this);
    if (this.#openDecoder) {
      const decoder = this.#openDecoder(chunk);
      decoder.on('error', () => flushAndBreakOff(response)).pipe(this.#masking);
      this.#masking = decoder.on('drain', () => this.resume());
      this.#openDecoder = undefined;
    }
    if (!this.#masking.write(chunk)) this.pause();
  }

  #end(ending: 'whole' | 'cut-short'): void {
    this.#ending = ending;
    for (const observer of this.#observers) observer.end(ending === 'whole');
    if (this.#response) this.#passEnding(this.#response);
  }

  #passEnding(response: ServerResponse): void {
    if (this.#masking) this.#masking.end();
    else if (this.#ending === 'whole') passEnd(response, this.#controller);
    else if (!response.writableEnded) flushAndBreakOff(response);
  }
}

/** What has come of the answer is still sent. */
function flushAndBreakOff(response: ServerResponse): void {
  response.socket?.write('', () => breakOff(response));
}

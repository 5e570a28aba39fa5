import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Refusal } from '../../guard/verdict.js';
import { keepHeaderLists } from '../node/headers.js';

const WRITERS = ['writeHead', 'flushHeaders', 'write', 'end'] as const;
const TRUE = { value: true, configurable: true };

type Writer = (typeof WRITERS)[number];
type Writers = Record<Writer, (...args: unknown[]) => unknown>;

const writersOf = (response: ServerResponse): Writers => {
  const { writeHead, flushHeaders, write, end } = response;
  return { writeHead, flushHeaders, write, end } as Writers;
};

/** Whether an answer has been written that may yet be replaced. Only then is this property the response's own. */
export const isHeld = (response: ServerResponse): boolean => Object.hasOwn(response, 'headersSent');

/** Keeps what an application writes to a response from the caller, until it is released or replaced. */
export class HeldAnswer {
  readonly #response: ServerResponse;
  #writers: Writers;
  #held: [Writer, unknown[]][] | undefined;
  #heldLength = 0;
  #isReplaced = false;

  /** `holds` is asked at each write that would pass. */
  constructor(response: ServerResponse, holds: () => boolean) {
    keepHeaderLists(response);
    this.#response = response;
    this.#writers = writersOf(response);
    for (const name of WRITERS) {
      (response as unknown as Writers)[name] = (...args) => {
        if (this.#isReplaced) return name === 'write' ? false : response;
        if (this.#held === undefined && !holds()) return this.#writers[name].apply(response, args);
        this.#hold(name, args);
        return name === 'write' ? !this.#isFull : response;
      };
    }
  }

  /** Whatever `prepare` wraps around the response's methods sees the held writes, and earlier wrappers not twice. */
  release(prepare: () => void): void {
    const response = this.#response;
    const [held, outer] = [this.#takeHeld(), writersOf(response)];
    Object.assign(response, this.#writers);
    prepare();
    this.#writers = writersOf(response);
    Object.assign(response, outer);
    for (const [name, args] of held) this.#writers[name].apply(response, args);
    if (this.#isFull && !response.writableEnded && !response.writableNeedDrain) response.emit('drain');
  }

  /** Sends a refusal instead, with the headers that `prepare` gives, and drops whatever else the application writes. */
  replace({ status, body, contentType }: Refusal, prepare: () => OutgoingHttpHeaders): void {
    this.#takeHeld();
    const headers = { ...prepare(), 'content-type': contentType, 'content-length': Buffer.byteLength(body) };
    this.#writers.writeHead.call(this.#response, status, headers);
    this.#writers.end.call(this.#response, body);
    this.#isReplaced = true;
  }

  get #isFull(): boolean {
    return this.#heldLength >= this.#response.writableHighWaterMark;
  }

  #hold(name: Writer, args: unknown[]): void {
    this.#held ??= [];
    this.#held.push([name, args]);
    if (name === 'write') this.#heldLength += (args[0] as string | Uint8Array).length;
    // The rules that were decided earlier learn the status now.
    if (name === 'writeHead') this.#response.statusCode = args[0] as number;
    // Frameworks go by these to tell whether they still have to answer.
    Object.defineProperty(this.#response, 'headersSent', TRUE);
    if (name === 'end') Object.defineProperty(this.#response, 'writableEnded', TRUE);
  }

  #takeHeld(): [Writer, unknown[]][] {
    const held = this.#held!;
    this.#held = undefined;
    Reflect.deleteProperty(this.#response, 'headersSent');
    Reflect.deleteProperty(this.#response, 'writableEnded');
    return held;
  }
}

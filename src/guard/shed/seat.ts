import { bytesOf } from '../../core/bodies.js';
import type { Clock } from '../../core/time/clock.js';
import { SECOND } from '../../core/time/duration.js';
import type { Sink } from '../../wire/codings.js';
import { type AnswerHead, type AnswerWatcher, isEventStream } from '../verdict.js';
import type { Finish } from './capacity.js';
import { watchProgress } from './stream-progress.js';

/** A generated answer that has sent only pings for this long, or up to twice that, is waiting for events. */
const IDLE_MS = 2 * SECOND;
/** What a full application answers, or a proxy before it, or Anthropic. A 429 is about one caller. */
const FULL_STATUSES: ReadonlySet<number | undefined> = new Set([502, 503, 529]);

/** A request's place under `shed`, from its admission until its work is over or it only keeps a connection open. */
export class Seat implements AnswerWatcher {
  readonly #method: string;
  readonly #asksModel: () => boolean;
  readonly #clock: Clock;
  readonly #finish: Finish | undefined;
  #leave: (() => void) | undefined;
  #status: number | undefined;
  #stream: Sink | undefined;
  #hasMoved = false;
  #cancelTimer: (() => void) | undefined;

  /** `finish` is given where the capacity is being found. */
  constructor(method: string, asksModel: () => boolean, clock: Clock, leave: () => void, finish: Finish | undefined) {
    this.#method = method;
    this.#asksModel = asksModel;
    this.#clock = clock;
    this.#leave = leave;
    this.#finish = finish;
  }

  /**
   * An event stream that answers a GET is a subscription. Any other is work while it moves. A model's is work to its end,
   * since it is silent while the model thinks, and while it waits in the queue of an overloaded server.
   */
  begun(head: AnswerHead): void {
    this.#status = head.status;
    const isStream = isEventStream(head);
    if (head.status === 101 || (isStream && this.#method !== 'POST')) this.#giveUp(undefined);
    else if (isStream && !this.#asksModel()) this.#watch(head);
  }

  wrote(piece: Uint8Array | string): void {
    this.#stream?.write(typeof piece === 'string' ? bytesOf(piece) : piece);
  }

  ended(): void {
    this.#giveUp(this.#status !== undefined && this.#status < 400);
  }

  #watch(head: AnswerHead): void {
    if (this.#leave === undefined) return;
    this.#stream = watchProgress(head.header('content-encoding'), () => {
      this.#hasMoved = true;
    });
    this.#giveUpOnceIdle();
  }

  #giveUpOnceIdle(): void {
    const look = (): void => (this.#hasMoved ? this.#giveUpOnceIdle() : this.#giveUp(undefined));
    this.#hasMoved = false;
    this.#cancelTimer = this.#clock.setTimer(look, IDLE_MS, { background: true });
  }

  #giveUp(isSuccess: boolean | undefined): void {
    const [leave, finish] = [this.#leave, this.#finish];
    if (leave === undefined) return;
    this.#leave = undefined;
    this.#cancelTimer?.();
    this.#stream?.end(false);
    this.#stream = undefined;
    if (finish === undefined) return void leave();
    // Requests also queue in the event loop, before the guard sees them. Holding the seat until the loop has turned makes
    // that delay part of the latency, and lets the limit bound the work of one turn.
    afterThisTurn(() => {
      finish(isSuccess, FULL_STATUSES.has(this.#status));
      leave();
    });
  }
}

const afterThisTurn: (callback: () => void) => void = globalThis.setImmediate ?? queueMicrotask;

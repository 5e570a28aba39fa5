import { randomUUID } from 'node:crypto';
import type { StoreError } from '../../core/errors.js';
import type { State } from '../../limits/algorithms/algorithm.js';
import { bounded } from '../shared/names.js';
import { Shard, type ShardContext, type Slice } from '../shared/shard.js';
import { apply, needsMark, Op, type Step } from '../shared/step.js';
import { caughtUp, type Moment, type Steady } from '../shared/time.js';
import type { Swap } from '../store.js';
import { Batch } from './batch.js';
import { failureOf } from './failure.js';
import { type Call, Lane } from './lane.js';
import type { Link, Transport } from './link.js';
import { FORMAT } from './lua/format.js';
import { type Script, TIME_BYTES } from './lua/script.js';
import { READ_NOTE, SCAN_STATES, SWAP_NOTES, WRITE_NOTE } from './lua/side-scripts.js';
import { CONFIRM_SCRIPT, STATE_SCRIPT } from './lua/state-script.js';
import { decode, decodeMarks, encode } from './lua/wire.js';
import { probe } from './probe.js';
import type { Rounds } from './rounds.js';

/** Enough to keep both sides busy, and few enough that none waits long inside Redis. */
const MOST_IN_FLIGHT = { single: 16, clustered: 4 };

/** The keys that one script call can reach: all of them, or on a cluster those of one slot. */
export class RedisShard extends Shard {
  readonly #prefix: string;
  readonly #transport: Transport;
  readonly #link: Link;
  readonly #lane: Lane;
  readonly #rounds: Rounds;
  #open: Batch | undefined;
  #isFlushDue = false;
  #lastMark = 0;

  constructor(prefix: string, transport: Transport, rounds: Rounds, context: ShardContext) {
    super(context);
    const { timeoutMs } = context.settings;
    const mostInFlight = MOST_IN_FLIGHT[transport.clustered ? 'clustered' : 'single'];
    this.#prefix = prefix;
    this.#transport = transport;
    this.#rounds = rounds;
    this.#link = transport.link();
    this.#lane = new Lane(this.#link, { timeoutMs, mostInFlight, onFailure: (cause) => this.health.fail(cause) });
  }

  get isIdle(): boolean {
    return this.#open === undefined && this.#lane.isIdle;
  }

  name(stem: string, key: string): string {
    return this.#prefix + stem + bounded(key);
  }

  async writeNote(name: string, text: string, ttlMs: number): Promise<void> {
    await this.#runAside(WRITE_NOTE, [name], [text, `${ttlMs}`]);
  }

  async readNote(name: string): Promise<string | undefined> {
    const value = await this.#runAside(READ_NOTE, [name], []);
    return value.startsWith(FORMAT) ? value.slice(FORMAT.length) : undefined;
  }

  async swapNotes(names: readonly string[], { expected = '', texts, ttlMs }: Swap): Promise<boolean> {
    return (await this.#runAside(SWAP_NOTES, names, [expected, `${ttlMs}`, ...texts])) !== '';
  }

  async scan(stem: string, from = '0'): Promise<Slice> {
    const reply = await this.#runAside(SCAN_STATES, [this.name(stem, '')], [from]);
    if (reply === '') throw this.health.failure;
    const [cursor, ...states] = JSON.parse(reply) as [string, ...Slice['states']];
    return { states, cursor: cursor === '0' ? undefined : cursor };
  }

  protected send(step: Step): void {
    const time = this.context.settings.clock?.now();
    if (this.#open?.time !== time) this.#flush();
    this.#open ??= new Batch(time);
    this.#open.add(step);
    if (this.#open.isFull) {
      this.#flush();
    } else if (!this.#isFlushDue) {
      this.#isFlushDue = true;
      this.#rounds.join(this.#endTurn);
    }
  }

  protected probe(background: boolean): Promise<void> {
    // The two keys differ in slot, so a cluster that was given as a single Redis gives itself away.
    const keys = (this.#transport.clustered ? ['probe'] : ['probe', 'probe2']).map((key) => this.#prefix + key);
    const { timeoutMs } = this.context.settings;
    return probe({ link: this.#link, keys, timeoutMs, clock: this.#lane.clock }, background);
  }

  protected confirm(): Promise<(mark: number) => boolean> {
    return new Promise((resolve, reject) =>
      this.#lane.send({
        script: CONFIRM_SCRIPT,
        keys: [this.writer],
        args: () => [`${this.#lastMark}`],
        answer: (reply) => {
          const made = decodeMarks(reply);
          resolve((mark) => made.has(mark));
        },
        fail: () => reject('its answer about the calls before the outage was lost'),
      }),
    );
  }

  protected failureOf(cause: unknown): StoreError {
    return failureOf(cause, this.#transport.label, this.#lane.clock.isKnown);
  }

  #runAside(script: Script, keys: readonly string[], args: string[]): Promise<string> {
    this.#flush();
    return new Promise((resolve, reject) =>
      this.#transmit({
        script,
        keys,
        args: () => args,
        answer: (reply) => resolve(reply.toString('utf8', TIME_BYTES + 1)),
        fail: () => (this.health.failure!.isOutage ? resolve('') : reject(this.health.failure)),
      }),
    );
  }

  readonly #endTurn = (): void => {
    this.#isFlushDue = false;
    this.#flush();
  };

  #flush(): void {
    const batch = this.#open;
    if (batch === undefined) return;
    this.#open = undefined;
    this.#transmit(this.#callOf(batch, false));
  }

  #transmit(call: Call): void {
    if (this.health.failure === undefined) this.#lane.send(call);
    else call.fail();
  }

  /** A call that `isBare` names no key but its states, as it must while their slot is being moved. */
  #callOf(batch: Batch, isBare: boolean): Call {
    const steady = this.steady(batch.time);
    const mark = !isBare && batch.steps.some(needsMark) ? ++this.#lastMark : 0;
    let keys = mark > 0 ? [...batch.keys, this.writer] : batch.keys;
    // Redis keeps the reply until the deadline, and gives it again if the call is repeated.
    if (!isBare && this.#transport.resends) keys = [...keys, `${this.#prefix}reply|${randomUUID()}`];
    let hasLeft = false;
    const onAnswer = this.#rounds.count();
    return {
      script: STATE_SCRIPT,
      keys,
      args: (earliest, latest) => {
        hasLeft = true;
        return [encode(batch, steady, mark, earliest, latest)];
      },
      answer: (reply, moment) => {
        this.#answer(batch, steady, reply, moment);
        batch.clear();
        onAnswer();
      },
      fail: () => {
        for (const step of batch.steps) {
          if (hasLeft) step.mark = mark;
          this.giveUp(step);
        }
      },
      split: () => batch.split().map((part) => this.#callOf(part, true)),
    };
  }

  /** Does to the states that the script found what it did to them, which gives the decisions. */
  #answer({ steps, slots, keys, firstClaims, time }: Batch, steady: Steady, reply: Buffer, moment: Moment): void {
    const { refusals, fallback, onUnreadable } = this.context;
    const { states, unreadable } = decode(reply, firstClaims);
    const at = time ?? moment.at;
    const steadyAt = Math.max(at + steady.offsetMs, steady.latest);
    if (time === undefined) this.readClock(at);
    let latest = steadyAt;
    for (let slot = 0; slot < keys.length; slot++)
      latest = caughtUp(latest, states[slot]!, firstClaims[slot]!.counter.limit);
    const wasBehind = latest > steadyAt;
    if (wasBehind) this.time.catchUp(latest);
    const own: State[] = [];
    let first = 0;
    let refused: Set<number> | undefined;
    for (const step of steps) {
      const { op, claims, names, detail } = step;
      for (let index = 0; index < claims.length; index++) own[index] = states[slots[first + index]!]!;
      const receipt = apply(step, own, at, steadyAt);
      if (!receipt.allowed && op === Op.take && !wasBehind) {
        refused ??= new Set();
        for (let index = 0; index < claims.length; index++) refused.add(slots[first + index]!);
      }
      first += claims.length;
      // A refusal changed nothing, so it can be decided again at the right time.
      step.resolve(wasBehind && !receipt.allowed ? this.run(op, claims, names, detail) : receipt);
    }
    for (let slot = 0; slot < keys.length; slot++) {
      const state = states[slot]!;
      fallback.remember(keys[slot]!, firstClaims[slot]!, state.at === -Infinity ? undefined : state);
    }
    refusals.forget(keys);
    if (refused) for (const slot of refused) refusals.remember(keys[slot]!, states[slot]!, { ...moment, at, steadyAt });
    if (unreadable >= 0) onUnreadable(firstClaims[unreadable]!);
  }
}

import { type Timed, Timeline } from '../core/time/timeline.js';
import type { Priority } from '../limits/limit.js';
import type { Waiter } from './waiter.js';

/** The waiters that compete for one thing, in order: by priority, then first come first served. */
export class Lane implements Timed {
  /** When the line next looks at this lane. */
  at = Infinity;
  place = -1;
  readonly key: string;
  size = 0;
  /** The first waiter cannot pass before this time, and so neither can those behind it. */
  blockedUntil = -Infinity;
  /** Whether the lane is being served, and whether something has changed since its attempts were made. */
  serving = false;
  changed = false;
  /** How many attempts may travel to a remote store together. */
  stride = 1;
  #deadlines: Timeline<Waiter> | undefined;
  /** The first of each priority. Each priority is a ring, so its last is the one before its first. */
  #critical: Waiter | undefined;
  #normal: Waiter | undefined;
  #low: Waiter | undefined;

  constructor(key: string) {
    this.key = key;
  }

  get first(): Waiter | undefined {
    return this.#critical ?? this.#normal ?? this.#low;
  }

  /** The waiter with the nearest deadline. */
  get mostUrgent(): Waiter | undefined {
    return this.#deadlines?.first;
  }

  /** The first waiter and those behind it of the same priority, up to `count` in all. */
  front(count: number): Waiter[] {
    const first = this.first!;
    const waiters = [first];
    for (let next = first.next!; next !== first && waiters.length < count; next = next.next!) waiters.push(next);
    return waiters;
  }

  *[Symbol.iterator](): Iterator<Waiter> {
    for (const first of [this.#critical, this.#normal, this.#low]) {
      for (let waiter = first; waiter; waiter = waiter.next === first ? undefined : waiter.next) yield waiter;
    }
  }

  add(waiter: Waiter): void {
    const first = this.#firstOf(waiter.priority) ?? waiter;
    const last = first.previous ?? waiter;
    waiter.previous = last;
    waiter.next = first;
    last.next = first.previous = waiter;
    if (first === waiter) this.#setFirst(waiter.priority, waiter);
    if (waiter.at < Infinity) {
      this.#deadlines ??= new Timeline();
      this.#deadlines.put(waiter);
    }
    this.size++;
  }

  remove(waiter: Waiter): void {
    const { previous, next, priority } = waiter;
    previous!.next = next;
    next!.previous = previous;
    if (this.#firstOf(priority) === waiter) this.#setFirst(priority, next === waiter ? undefined : next);
    waiter.previous = waiter.next = undefined;
    this.#deadlines?.remove(waiter);
    this.size--;
  }

  #firstOf(priority: Priority): Waiter | undefined {
    return priority === 'normal' ? this.#normal : priority === 'low' ? this.#low : this.#critical;
  }

  #setFirst(priority: Priority, waiter: Waiter | undefined): void {
    if (priority === 'normal') this.#normal = waiter;
    else if (priority === 'low') this.#low = waiter;
    else this.#critical = waiter;
  }
}

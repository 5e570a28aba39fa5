import { isSettled, slowdownOf, type UsualLatencies } from './latencies.js';
import { FEWEST_ANSWERS, LATE } from './round.js';

/** So many requests are judged. In a queue nearly all are late, and where work merely varies, about a third. */
const JUDGED = { count: 20, lateShare: 0.75 };

export interface TimedRequest {
  readonly route: string;
  readonly since: number;
  /** Undefined while it is in flight. */
  endedAt: number | undefined;
}

/** The latest requests to begin, ended or not. Answers alone show a queue late, since the quick ones come first. */
export class RecentRequests {
  readonly #usual: UsualLatencies;
  #requests: TimedRequest[] = [];

  constructor(usual: UsualLatencies) {
    this.#usual = usual;
  }

  /** Keeps those that are too young to judge, which are a few for each seat, and enough before them. */
  add(request: TimedRequest, seats: number): void {
    const kept = Math.ceil(2 * LATE * seats) + JUDGED.count;
    if (this.#requests.push(request) > 2 * kept) this.#requests = this.#requests.slice(-kept);
  }

  /** Whether nearly all are late, of the latest to well-known routes that began long enough ago to tell. */
  areLate(now: number): boolean {
    let [judged, late] = [0, 0];
    for (let at = this.#requests.length - 1; at >= 0 && judged < JUDGED.count; at--) {
      const { route, since, endedAt = now } = this.#requests[at]!;
      const usual = this.#usual.of(route);
      if (usual === undefined || !isSettled(usual) || slowdownOf(usual, now - since) <= LATE) continue;
      judged++;
      if (slowdownOf(usual, endedAt - since) > LATE) late++;
    }
    return late >= Math.max(FEWEST_ANSWERS, JUDGED.lateShare * judged);
  }
}

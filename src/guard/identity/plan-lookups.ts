import type { Awaitable } from '../../core/async/awaitable.js';
import { bytesOfEntry, RecentMap } from '../../core/recent-map.js';
import { IS_WORKER } from '../../core/runtime.js';
import { SECOND } from '../../core/time/duration.js';
import type { GuardContext } from '../context.js';
import { hashOf } from '../hashed-keys.js';
import type { PlanUrl } from '../policy/parse-identity.js';
import { parseGrantedLimits, type Rule } from '../policy/parse-rule.js';
import type { Plan } from '../types.js';
import { Ration } from './ration.js';
import { Service } from './service.js';

/** Whose plan is asked for. */
interface Question {
  readonly rule: Rule;
  /** As the rule reads it. */
  readonly key: string;
  /** The address that it came from, unless the key is known to be real. */
  readonly sender: string | undefined;
  /** Whether the rule's own limit would refuse the key. An invented key seldom gets that far, so these are rationed apart. */
  readonly isUrgent?: boolean;
}

interface Known {
  readonly plan: Plan;
  readonly freshUntil: number;
  /** The setting under which it was asked for. */
  readonly source: PlanUrl;
}

/** Each of two generations, for callers with a plan and again for those without; about 100,000 keys. */
const REMEMBERED_BYTES = 12_000_000;
const MOST_IN_FLIGHT = 20;
/** Requests that wait for a turn to ask. Further ones go on without. */
const MOST_WAITING = 2000;
/** After so many failures in a row nobody waits for the service, and it is tried once in `RETRY_MS`. */
const FAILURES_WHEN_DOWN = 3;
const RETRY_MS = SECOND;
/** Look-ups of keys that may be invented, for one address and for all. One that finds no plan counts as `MISS`. */
const FROM_ONE = { rate: '10/s', burst: 250 };
const FROM_ALL = { rate: '500/s', burst: 5000 };
const MISS = 10;

type Rations = Record<'fromOne' | 'fromAll', Ration>;

const newRations = (): Rations => ({ fromOne: new Ration(FROM_ONE), fromAll: new Ration(FROM_ALL) });

/** Asks a `plan` URL about each caller once in its `cache` time. Without an answer, the last one holds. */
export class PlanLookups {
  /** Another setting with the same URL may replace it. All answers so far are then old. */
  source: PlanUrl;
  readonly #context: GuardContext;
  readonly #service: Service;
  // Apart, so that invented keys do not push customers out.
  readonly #withPlan = new RecentMap<Known>(REMEMBERED_BYTES, bytesOfEntry);
  readonly #withoutPlan = new RecentMap<Known>(REMEMBERED_BYTES, bytesOfEntry);
  /** The look-ups that are in flight or wait for their turn. */
  readonly #pending = new Map<string, Promise<Plan>>();
  readonly #waiting: (() => void)[] = [];
  readonly #usual = newRations();
  readonly #urgent = newRations();
  #inFlight = 0;
  #retryAt = 0;

  constructor(source: PlanUrl, context: GuardContext) {
    this.source = source;
    this.#context = context;
    this.#service = new Service('plan', source.url, context);
  }

  /** Null if the key has no plan, and undefined if that is not known. */
  planOf(question: Question): Awaitable<Plan> {
    const name = `${question.rule.name}\n${hashOf(question.key)}`;
    const known = this.#withPlan.get(name) ?? this.#withoutPlan.get(name);
    const now = this.#context.steadyClock.now();
    if (known?.source === this.source && now < known.freshUntil) return known.plan;
    const asking = known?.plan ? { ...question, sender: undefined } : question;
    if (!this.#pending.has(name) && this.#mayAsk(asking) && this.#waiting.length < MOST_WAITING) {
      const asked = this.#askInTurn(name, asking, known);
      this.#pending.set(
        name,
        asked.finally(() => this.#pending.delete(name)),
      );
    }
    // Workers drop a fetch that no request waits for.
    return (this.#isDown && !IS_WORKER ? undefined : this.#pending.get(name)) ?? this.#unasked(known);
  }

  /** Unless the service is down, an old answer of no plan counts for nothing: the caller may have bought one since. */
  #unasked(known: Known | undefined): Plan {
    return this.#isDown ? known?.plan : (known?.plan ?? undefined);
  }

  #rationsFor({ isUrgent }: Question): Rations {
    return isUrgent ? this.#urgent : this.#usual;
  }

  get #isDown(): boolean {
    return this.#service.failures >= FAILURES_WHEN_DOWN;
  }

  #mayAsk(question: Question): boolean {
    if (this.#isDown && this.#context.steadyClock.now() < this.#retryAt) return false;
    const { fromOne, fromAll } = this.#rationsFor(question);
    return question.sender === undefined || (fromOne.hasRoom(question.sender) && fromAll.hasRoom(''));
  }

  async #askInTurn(name: string, question: Question, known: Known | undefined): Promise<Plan> {
    if (this.#inFlight < MOST_IN_FLIGHT) this.#inFlight++;
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    try {
      // Those before it may have shown the service to be down, or the sender's keys to be invented.
      return this.#mayAsk(question) ? await this.#ask(name, question, known) : this.#unasked(known);
    } finally {
      const next = this.#waiting.shift();
      if (next) next();
      else this.#inFlight--;
    }
  }

  async #ask(name: string, question: Question, known: Known | undefined): Promise<Plan> {
    const { rule, key, sender } = question;
    const { steadyClock } = this.#context;
    const { source } = this;
    const headers = { ...source.headers, 'content-type': 'application/json' };
    const body = JSON.stringify({ rule: rule.name, key });
    this.#retryAt = steadyClock.now() + RETRY_MS;
    const answered = await this.#service.ask({ method: 'POST', headers, body }, (answer) => planIn(answer, rule));
    const plan = answered === undefined ? known?.plan : answered;
    const freshUntil = steadyClock.now() + (answered === undefined ? RETRY_MS : source.cacheMs);
    (plan ? this.#withoutPlan : this.#withPlan).delete(name);
    (plan ? this.#withPlan : this.#withoutPlan).set(name, { plan, freshUntil, source });
    if (sender !== undefined) {
      const cost = (typeof plan === 'string' ? rule.plans.has(plan) : plan) ? 1 : MISS;
      const { fromOne, fromAll } = this.#rationsFor(question);
      fromOne.spend(sender, cost);
      fromAll.spend('', cost);
    }
    return plan;
  }
}

/** Null if the caller has none. Throws for an answer that the rule cannot use. */
function planIn(answer: unknown, rule: Rule): Plan {
  const { plan = null, limit } = Object(answer);
  if (typeof answer !== 'object' || Array.isArray(answer) || (plan !== null && typeof plan !== 'string')) {
    throw new Error('its answer is neither { plan } nor { limit }');
  }
  if (limit === undefined || limit === null) return plan;
  parseGrantedLimits(rule, limit, 'limit');
  return { limit };
}

import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { type Clock, systemClock } from '../../core/time/clock.js';
import { PRIORITIES, type Priority } from '../../limits/limit.js';
import { foldIds } from '../../rules/fold-ids.js';
import type { Route } from '../../rules/route.js';
import { RouteMatcher } from '../../rules/route-matcher.js';
import { RuleMatcher } from '../../rules/rule-matcher.js';
import { isModelPath } from '../../wire/llm/request.js';
import type { GuardContext } from '../context.js';
import type { GroupDecision } from '../decide/decisions.js';
import type { ParsedPolicy } from '../policy/parse-policy.js';
import type { Shed } from '../policy/parse-shed.js';
import { Unreadable } from '../reader.js';
import { callerOf } from '../resolve/charges.js';
import { pathOf } from '../resolve/forms.js';
import type { Incoming } from '../resolve/incoming.js';
import { readKeys } from '../resolve/keys.js';
import { type ActiveRule, activate } from '../state/active-rule.js';
import type { Caller } from '../state/counters.js';
import { RuleState } from '../state/rule-state.js';
import { Capacity } from './capacity.js';
import { FairLine, type Place, type Room } from './fair-line.js';
import { Seat } from './seat.js';

const LOW_SHARE = 0.5;
const NORMAL_SHARE = 0.8;
/** Enough of a path to tell routes apart. */
const LONGEST_ROUTE = 200;

type Ranked = { routes: readonly Route[]; except: readonly Route[] };

/** The requests in flight, and what they have shown of the capacity. Both outlast a policy. */
export class Load {
  readonly line: FairLine;
  readonly capacity: Capacity;

  constructor({ clock, steadyClock }: GuardContext) {
    this.line = new FairLine(clock === systemClock ? steadyClock : withRealTimers(steadyClock));
    this.capacity = new Capacity(steadyClock);
  }
}

/** A test expects its 503 without moving its manual clock, so a wait also ends in real time. */
function withRealTimers(clock: Clock): Clock {
  return {
    now: clock.now,
    setTimer(callback, delayMs) {
      const cancel = (): void => {
        for (const each of cancels) each();
      };
      const fire = (): void => {
        cancel();
        callback();
      };
      const cancels = [clock, systemClock].map((each) => each.setTimer(fire, delayMs));
      return cancel;
    },
  };
}

/** Ranks requests, finds their tenants, and seats them in one policy's room. */
export class Shedder implements Room {
  /** Whether a request's method can change its rank. */
  readonly namesMethods: boolean;
  readonly #shed: Shed;
  readonly #critical: RouteMatcher<Ranked>;
  readonly #low: RuleMatcher<Ranked>;
  readonly #shares: Readonly<Record<Priority, number>>;
  readonly #tenants: ActiveRule | undefined;
  readonly #line: FairLine;
  /** Undefined if the policy states it. */
  readonly #capacity: Capacity | undefined;

  constructor(policy: ParsedPolicy, context: GuardContext, { line, capacity }: Load) {
    const shed = policy.shed!;
    const { concurrency, critical, low, tenants } = shed;
    const normal = critical.length > 0 ? NORMAL_SHARE : 1;
    // What has been found is the capacity for normal requests, and critical ones come on top.
    const whole = concurrency === 'auto' ? normal : 1;
    this.namesMethods = [...critical, ...low].some(({ method }) => method !== undefined);
    this.#shed = shed;
    this.#critical = new RouteMatcher([{ routes: critical, except: [] }]);
    this.#low = new RuleMatcher([{ routes: low, except: [] }]);
    this.#shares = { critical: 1 / whole, normal: normal / whole, low: LOW_SHARE / whole };
    this.#tenants = tenants && activate(tenants, -1, new RuleState(context, 'shed', 'shed'), policy, context);
    this.#line = line;
    this.#capacity = concurrency === 'auto' ? capacity : undefined;
    line.use(this);
  }

  get isCertain(): boolean {
    return this.#capacity?.isOverloaded ?? true;
  }

  get isStated(): boolean {
    return this.#capacity === undefined;
  }

  /** How many normal requests may be in flight now, with those that hold no seat. */
  get concurrency(): number {
    return this.seatsFor('normal') + this.#line.aside;
  }

  seatsFor(priority: Priority): number {
    const share = this.#shares[priority];
    return this.#capacity?.limitFor(share) ?? Math.max(1, Math.floor((this.#shed.concurrency as number) * share));
  }

  crowded(): void {
    this.#capacity?.crowded();
  }

  /** The lowest priority of any reading, so that `/payments/../analytics` gains nothing. */
  priorityOf(methods: readonly string[], target: string): Priority {
    const rank = (method: string): Priority => {
      if (this.#critical.matchSurely(method, target).length > 0) return 'critical';
      return this.#low.match(method, target).length > 0 ? 'low' : 'normal';
    };
    const ranks = methods.map(rank);
    return PRIORITIES.findLast((priority) => ranks.includes(priority))!;
  }

  /** Whether the request has no chance of a seat. It is then spared the work of its rules, and its body is not read. */
  turnsAway(incoming: Incoming, rules: readonly ActiveRule[]): Awaitable<boolean> {
    if (!this.#line.isFull || this.#capacity?.isBystander(routeOf(incoming))) return false;
    const { context, request, priority } = incoming;
    const rule = this.#tenantRule(rules);
    if ((rule?.readsBody || rule?.hasCallbacks) && context.reader.hasUnreadBody?.(request)) return false;
    return andThen(readTenant(incoming, rule), (tenant) => this.#line.turnsAway(tenant, priority));
  }

  /** Seats a request that its rules have admitted, perhaps after a wait. Gives nothing if it is shed. */
  seat(
    incoming: Incoming,
    rules: readonly ActiveRule[],
    groups: readonly GroupDecision[],
  ): Awaitable<Seat | undefined> {
    const rule = this.#tenantRule(rules);
    const charged = groups.flatMap(({ byRule }) => byRule).find((each) => each.rule === rule);
    const route = this.#capacity ? routeOf(incoming) : '';
    return andThen(charged ? nameOf(charged.charge.caller) : readTenant(incoming, rule), (tenant) =>
      andThen(
        this.#capacity?.isBystander(route)
          ? this.#line.pass(tenant)
          : this.#line.enter(tenant, incoming.priority, () => incoming.signal()),
        (place) => place && this.#seatOf(incoming, rules, route, place),
      ),
    );
  }

  #seatOf(incoming: Incoming, rules: readonly ActiveRule[], route: string, place: Place): Seat {
    const { reader, clock } = incoming.context;
    const asksModel = (): boolean => rules.some(({ readsPrompt }) => readsPrompt) || isModelPath(barePathOf(incoming));
    return new Seat(
      reader.method(incoming.request),
      asksModel,
      clock,
      place.leave,
      this.#capacity?.start(route, place),
    );
  }

  #tenantRule(rules: readonly ActiveRule[]): ActiveRule | undefined {
    return this.#tenants ?? rules.find(({ by, shadow }) => !shadow && by[0]!.source !== 'global');
  }
}

const nameOf = ({ counters, key }: Caller): string => (counters.holdsKeys ? `key ${key}` : key);

/** A request that lacks its key goes by its address. A preflight has none, which a callback may not expect. */
function readTenant(incoming: Incoming, rule: ActiveRule | undefined): Awaitable<string> {
  const address = (): string => incoming.source?.key ?? '';
  if (rule === undefined || incoming.isPreflight) return address();
  return andThen(readKeys(incoming, rule), (keys) =>
    keys instanceof Unreadable || keys[0]!.includes('') ? address() : nameOf(callerOf(rule, keys[0]!)),
  );
}

const barePathOf = ({ context: { reader }, request }: Incoming): string =>
  pathOf(reader.target(request)).split('?', 1)[0]!;

function routeOf(incoming: Incoming): string {
  const path = barePathOf(incoming).slice(0, LONGEST_ROUTE);
  return `${incoming.context.reader.method(incoming.request)} ${foldIds(path)}`;
}

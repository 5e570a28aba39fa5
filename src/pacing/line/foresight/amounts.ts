import type { Lane } from '../lanes.js';
import type { Ticket } from '../ticket.js';
import { toldMeasure } from './supply.js';

const PROMPT_UNITS = ['tokens', 'input-tokens'];
/** An estimate with nothing in it, which leaves of a call's claims what is stated. */
const NO_TOKENS = { tokens: 0, 'input-tokens': 0, 'output-tokens': 0 };

/** The least that some calls will spend, by measure. An answer may be empty, so of an estimate only the prompt counts. */
export class Amounts {
  readonly #stated = new Map<string, number>();
  readonly #prompts = new Map<string, number>();

  static of({ call: { cost, priority, prompt } }: Ticket, { plan, scope }: Lane): Amounts {
    const amounts = new Amounts();
    const count = (measure: string, unit: string, stated: number | undefined): void => {
      if (stated) amounts.#stated.set(measure, stated);
      else if (prompt && PROMPT_UNITS.includes(unit)) amounts.#prompts.set(measure, prompt.uncachedTokens);
    };
    const byUnit = { requests: 1, ...(typeof cost === 'object' && cost) } as Record<string, number>;
    for (const unit of [...Object.keys(byUnit), ...(cost === undefined ? PROMPT_UNITS : [])])
      count(unit, unit, byUnit[unit]);
    const claims = plan.claims(scope, { cost, priority, estimate: prompt && NO_TOKENS });
    for (const [index, claim] of claims.entries()) count(toldMeasure(index), claim.counter.limit.unit, claim.cost);
    return amounts;
  }

  /** `promptShare` is how much of the prompts' estimate is sure to be counted. */
  in(measure: string, promptShare: number): number {
    return (this.#stated.get(measure) ?? 0) + promptShare * (this.#prompts.get(measure) ?? 0);
  }

  add(other: Amounts, sign: 1 | -1 = 1): this {
    addTo(this.#stated, other.#stated, sign);
    addTo(this.#prompts, other.#prompts, sign);
    return this;
  }
}

function addTo(sums: Map<string, number>, amounts: ReadonlyMap<string, number>, sign: number): void {
  for (const [measure, amount] of amounts) sums.set(measure, (sums.get(measure) ?? 0) + sign * amount);
}

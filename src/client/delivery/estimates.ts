import type { Clock } from '../../core/time/clock.js';
import { HOUR, MINUTE } from '../../core/time/duration.js';
import type { Usage } from '../../wire/llm/counts.js';
import type { LlmRequest } from '../../wire/llm/request.js';
import type { Reading } from '../../wire/reading.js';
import { Memory, type Owner, type ResetFilter } from '../memory.js';

/** Expected of an answer until a model has given one. It is a few pages of text. */
const USUAL_OUTPUT = 1024;
/** The expected length follows a longer answer at once, and shorter ones over about this many. */
const AVERAGED = 8;
/** Where output is counted as it is made, a stream's headers leave out the answers under way, so more is kept back. */
const LATE_OUTPUT_MARGIN = 2;
/** A prompt counts for at least this share of the least that any has, each measured against its estimate. */
const SURE_SHARE = 0.75;
/** A model that is not called for this long is forgotten. */
const MODEL_LIFE_MS = HOUR;
/** Anthropic keeps a cached prefix for at least this long after its last use. */
const CACHE_LIFE_MS = 5 * MINUTE;

/** What the answers of one model have shown, for one origin and key. */
interface Model extends Owner {
  readonly id: string;
  /** The tokens to expect of one answer. */
  output: number | undefined;
  /** Whether its limits count an answer's cap on admission, as OpenAI's, Azure's and Bedrock's do. */
  chargesCap: boolean;
  /** The least that a prompt has counted for, as a share of its estimate. */
  promptShare?: number;
}

/** What a client has learned from the `usage` of its calls to language models. */
export class Estimates {
  readonly #models: Memory<Model>;
  /** The prefixes that are in a cache, from which reading counts against no limit. */
  readonly #cached: Memory<true>;

  constructor(clock: Clock) {
    this.#models = new Memory(clock);
    this.#cached = new Memory(clock);
  }

  open({ origin, key }: Owner, request: LlmRequest): Estimate {
    const id = `${origin} ${request.model} ${key}`;
    const model = this.#models.get(id) ?? { id, origin, key, output: undefined, chargesCap: true };
    this.#models.set(id, model, model, MODEL_LIFE_MS);
    return new Estimate(request, model, this.#cached);
  }

  reset(filter: ResetFilter): void {
    this.#models.reset(filter);
    this.#cached.reset(filter);
  }
}

/** What one call will spend. It is worked out when asked for, so a call that waits gains from earlier answers. */
export class Estimate {
  readonly request: LlmRequest;
  readonly #model: Model;
  readonly #cached: Memory<true>;

  constructor(request: LlmRequest, model: Model, cached: Memory<true>) {
    this.request = request;
    this.#model = model;
    this.#cached = cached;
  }

  get byUnit(): Record<string, number> {
    const { input, cap, answers, prefixes } = this.request;
    const { id, output: usual = USUAL_OUTPUT, chargesCap } = this.#model;
    const output = answers * (chargesCap ? (cap ?? usual) : Math.min(cap ?? Infinity, LATE_OUTPUT_MARGIN * usual));
    const cached = prefixes?.findLast((prefix) => this.#cached.get(`${prefix.id} ${id}`))?.tokens ?? 0;
    return { tokens: input + output, 'input-tokens': Math.max(1, input - cached), 'output-tokens': output };
  }

  get uncachedTokens(): number {
    const { input, prefixes } = this.request;
    return Math.max(0, input - (prefixes?.at(-1)?.tokens ?? 0));
  }

  get leastShare(): number {
    return SURE_SHARE * (this.#model.promptShare ?? 0);
  }

  /** Takes in the call's answer. */
  learn({ input, cachedInput, output, isCacheLimited }: Usage, { quotas }: Reading): void {
    const { answers, prefixes = [] } = this.request;
    const model = this.#model;
    model.promptShare = Math.min(model.promptShare ?? 1, (input + cachedInput) / Math.max(1, this.request.input));
    // Anthropic counts output as it is made. Others that speak its API need not, so only its own quotas show that.
    model.chargesCap = !quotas.some(({ name }) => name.startsWith('anthropic-'));
    if (answers > 0) {
      const latest = output / answers;
      const usual = model.output ?? latest;
      model.output = Math.ceil(Math.max(latest, usual + (latest - usual) / AVERAGED));
    }
    for (const { id } of prefixes) {
      if (isCacheLimited) this.#cached.delete(`${id} ${model.id}`);
      else this.#cached.set(`${id} ${model.id}`, model, true, CACHE_LIFE_MS);
    }
  }
}

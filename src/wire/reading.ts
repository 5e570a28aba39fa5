/** An answer's headers, by lower-case name. `Headers` fits, and so does a `Map`. */
export interface HeaderFields extends Iterable<[name: string, value: string]> {
  get(name: string): string | null | undefined;
}

/** An answer without its body. A `Response` fits. */
export interface Head {
  readonly status: number;
  readonly headers: HeaderFields;
}

/** One allowance that a response reports. */
export interface Quota {
  limit?: number;
  remaining?: number;
  /** The time until the provider's reset. */
  resetMs?: number;
}

/** What a response says about rate limits. */
export interface RateLimitInfo {
  /** Whether a rate limit or a quota refused this request, whatever the status. */
  limited: boolean;
  /** Whether another try can help: false for a spent budget, a plain 4xx or a success. */
  retryable: boolean;
  /** How long the provider asks to wait, after a refusal or a server error. Null if it does not say. */
  retryAfterMs: number | null;
  quotas: Quota[];
}

/** A quota with all that pacing can use. */
export interface Gauge extends Quota {
  /** Tells this quota from the provider's others, from one response to the next. */
  name: string;
  /** What is counted: `requests`, `tokens`, `concurrent-requests`, … */
  unit: string;
  /** The time in which `limit` may be spent, if stated. */
  windowMs?: number;
  /** How much later than the truth `resetMs` may be, through rounding. */
  slackMs?: number;
  /** The reset as the provider's own clock has it, if it was sent so. */
  resetAt?: number;
  /** Whether the provider is known to refill steadily: `limit` in each `windowMs`. */
  refills?: boolean;
  /** What this request cost, if stated. */
  cost?: number;
}

/** `RateLimitInfo`, and what only the client needs. */
export interface Reading extends RateLimitInfo {
  quotas: Gauge[];
  /** The provider's own word on retrying (`x-should-retry`, `Stripe-Should-Retry`), which overrides the status. */
  shouldRetry?: boolean;
  /** The provider's name for the set of endpoints that share these quotas. */
  bucket?: string;
  /** How many calls the provider is known to allow in flight. */
  mostInFlight?: number | undefined;
  /** Whether a refusal holds for all endpoints, although the provider names buckets. */
  global?: boolean;
  /** The refusal says that the key's long quota or credit is used up, so that other calls would be refused too. */
  spentQuota?: boolean;
  /** The request is larger than the whole limit. No wait cures that, and it says nothing about other calls. */
  tooLarge?: boolean;
  /** Another request holds a lock on the same record, so the refusal says nothing about a limit. */
  isLocked?: boolean;
  /** A GraphQL request was refused only in part, so that some of its fields may have been carried out. */
  isPartial?: boolean;
  /** The body says that the credential is not valid, although the status is not 401. */
  isBadKey?: boolean;
  /** A 402 is about a customer's payment, and not about the caller's own credit. */
  isDeclined?: boolean;
  /** The account lacks the call's model, or an object that it names, such as a file. Only a pool looks for this. */
  missing?: 'model' | 'object' | undefined;
  /** Whether the provider stated `retryAfterMs`, in a header or the body. False if it follows from a reset. */
  isWaitStated?: boolean;
  /** Whether the body is an event stream, which may stay open for long. */
  isEventStream?: boolean;
  /** The response's `Date`. */
  date?: number;
  /** Reads a failure again, with each quota as `meaningOf` gives it. One for which that gives nothing is no reason. */
  revised?(meaningOf: (quota: Gauge) => Gauge | undefined): Reading;
}

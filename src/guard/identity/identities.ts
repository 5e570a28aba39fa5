import type { GuardContext } from '../context.js';
import type { ParsedPolicy } from '../policy/parse-policy.js';
import { PlanLookups } from './plan-lookups.js';
import { signingKeysOf } from './signing-keys.js';
import { Tokens } from './tokens.js';

const isSame = (one: object | undefined, other: object | undefined): boolean =>
  JSON.stringify(one) === JSON.stringify(other);

/** Keeps keys and plans through updates of the policy while they come from the same place, since that may be down. */
export class Identities {
  tokens: Tokens | undefined;
  lookups: PlanLookups | undefined;
  readonly #context: GuardContext;

  constructor(context: GuardContext) {
    this.#context = context;
  }

  renew({ jwt, plan }: ParsedPolicy): Pick<Identities, 'tokens' | 'lookups'> {
    const url = plan?.source === 'url' ? plan : undefined;
    const { tokens, lookups } = this;
    if (!isSame(jwt, tokens?.jwt)) {
      const keys = isSame(jwt?.key, tokens?.jwt.key) ? tokens?.keys : undefined;
      this.tokens = jwt && new Tokens(jwt, keys ?? signingKeysOf(jwt, this.#context), this.#context);
    }
    if (!lookups || lookups.source.url !== url?.url) this.lookups = url && new PlanLookups(url, this.#context);
    else if (!isSame(url, lookups.source)) lookups.source = url;
    return { tokens: this.tokens, lookups: this.lookups };
  }
}

import type { Target } from '../../client/fetch/target.js';
import { identityOf } from '../../client/secrets.js';

// Some providers take one key in several ways, and their SDKs and curl examples differ.

/** The keys of GitHub and Stripe, which usually follow `Bearer`. */
const BEARER_KEY = /^(?:gh[pousr]_|github_pat_|[sr]k_(?:live|test)_)/;
/** The keys of GitLab, Anthropic, Google and Azure, which usually have a header of their own. */
const BARE_KEY = /^(?:glpat-|sk-ant-|AIza|AQ\.|\w{52}JQQJ)/;

/** The identity that a caller's own credential would have if it were sent in the usual way. */
export function usualIdentityOf(headers: Iterable<[string, unknown]>, target: Target): string {
  const identity = identityOf(headers, target);
  if (identity === '') {
    const key = target.href.includes('key=') ? target.url.searchParams.get('key') : null;
    return key && BARE_KEY.test(key) ? key : '';
  }
  const [, scheme = '', token = ''] = /^(bearer|token|basic) +(.*)/i.exec(identity) ?? [];
  const parts = /basic/i.test(scheme) ? Buffer.from(token, 'base64').toString().split(':') : [token];
  const bearer = /bearer/i.test(scheme) ? token : parts.find((part) => BEARER_KEY.test(part));
  return parts.find((part) => BARE_KEY.test(part)) ?? (bearer ? `Bearer ${bearer}` : identity);
}

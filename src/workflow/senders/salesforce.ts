import { invalid } from '../../core/errors.js';
import type { Send } from '../batch/options.js';
import {
  type BatchFormat,
  checkSenderOptions,
  type SenderOptions,
  type Subrequest,
  type Subresponse,
  sendBatch,
} from './subrequest.js';

interface CompositeResult {
  referenceId: string;
  httpStatusCode: number;
  httpHeaders?: Record<string, string>;
  body: unknown;
}

/** Salesforce takes five of these in a call, among 25 subrequests in all. */
const QUERY_OR_COLLECTION = /(^|\/)(query|queryAll|composite\/sobjects)([/?]|$)/;
const INHERITED_HEADERS = ['accept', 'content-type'];

/**
 * A batcher's `send` for Salesforce's Composite resource. `url` ends in `/services/data/vXX.X/composite`, and an
 * item's `url` may be relative to that version, as in `sobjects/Contact/ID`.
 */
export function salesforceComposite(options: SenderOptions): Send<Subrequest, Subresponse> {
  const url = checkSenderOptions(options, 'salesforceComposite');
  const root = /(\/services\/data\/v\d+\.\d\/)composite\/?$/.exec(url)?.[1];
  if (!root) throw invalid('url', url, 'use one that ends like /services/data/v62.0/composite');

  const format: BatchFormat = {
    check(call) {
      if (!call.url.startsWith('/services/data/v')) call.url = root + call.url.replace(/^\//, '');
      const inherited = INHERITED_HEADERS.find((name) => name in call.headers);
      if (inherited) throw invalid('header', inherited, 'Salesforce does not allow it in a subrequest');
    },
    cost: () => 1,
    write(calls) {
      // Unguessable, or text such as "@{r0.id}" in one item could quote another's result.
      const prefix = `r${crypto.randomUUID().slice(-12)}_`;
      const compositeRequest = calls.map(({ method, url, headers, json }, at) => ({
        method,
        url,
        referenceId: prefix + at,
        ...(Object.keys(headers).length > 0 && { httpHeaders: headers }),
        ...(json !== undefined && { body: JSON.parse(json) }),
      }));
      const read = (text: string): (Subresponse | undefined)[] => {
        const results: CompositeResult[] = JSON.parse(text).compositeResponse;
        if (!Array.isArray(results)) throw new Error('it has no compositeResponse.');
        const byId = new Map(results.map((result) => [result.referenceId, toSubresponse(result)]));
        return compositeRequest.map(({ referenceId }) => byId.get(referenceId));
      };
      return { contentType: 'application/json', body: JSON.stringify({ allOrNone: false, compositeRequest }), read };
    },
  };
  const weight = (item: Subrequest): number => Number(QUERY_OR_COLLECTION.test(item?.url));
  const bounds = { size: 25, maxSize: 25, weight, maxWeight: 5 };
  return Object.assign((items: Subrequest[]) => sendBatch(options, format, items), { bounds });
}

function toSubresponse({ httpStatusCode, httpHeaders, body }: CompositeResult): Subresponse {
  return { status: httpStatusCode, headers: Object.fromEntries(new Headers(httpHeaders ?? {})), body };
}

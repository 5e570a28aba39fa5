import { foldIds } from '../../rules/fold-ids.js';

/** As in `/sheets/1234:batchUpdate` and `/lists/7/import`. */
const BATCH = /batch|bulk|^(?:upsert|import|sync|data|people|inventory|stock)$/i;

/** As in PostgREST's `?id=eq.7`. */
const ID_PARAMETER = /[?&]id=[^&]/;

/** Keys too short for `foldIds`: any with a digit that is no version, as Jira's `OPS-12`, and OData's `Items('A')`. */
const SHORT_KEY = /^(?!v\d+$).*\d|[^(]\)$/;

/** The name of one part of a record, such as `status`, `address` or `settings`. Other plurals hold many records. */
const PART = /^[a-z_-]*(?:[a-rt-z]|ss|us|settings|preferences)$/i;

const isId = (segment = ''): boolean => SHORT_KEY.test(segment) || foldIds(`/${segment}`) === '/:id';

/** Whether all writes to a URL concern the same record: it ends in an id, or in an id and a part of that record. */
export function namesOneRecord(path: string, href: string): boolean {
  const [last = '', before, collection] = path.replace(/\/$/, '').split('/').reverse();
  // Without a collection before it, such a number may be the API's version.
  const isPart = PART.test(last) && isId(before) && collection?.endsWith('s') === true;
  return !BATCH.test(last) && (isId(last) || isPart || ID_PARAMETER.test(href));
}

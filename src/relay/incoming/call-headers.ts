import type { IncomingHttpHeaders } from 'node:http';
import type { CallOptions } from '../../client/call-options.js';
import { ConfigError, invalid } from '../../core/errors.js';
import { oneOf, suggest } from '../../core/options.js';
import { parseDuration, SECOND } from '../../core/time/duration.js';
import { type Cost, PRIORITIES } from '../../limits/limit.js';

export const OWN_HEADER = 'ratepact-';

const flag = (value: string, header: string): boolean =>
  oneOf(value.toLowerCase(), ['true', 'false'], header) === 'true';

const READERS: Record<string, (value: string, header: string) => CallOptions> = {
  'Ratepact-Priority': (value, header) => ({ priority: oneOf(value.toLowerCase(), PRIORITIES, header) }),
  'Ratepact-Deadline': (value, header) => ({ deadline: parseDuration(value, header) }),
  'Ratepact-Key': (value) => (value ? { key: value } : {}),
  'Ratepact-Idempotent': (value, header) => ({ idempotent: flag(value, header) }),
  'Ratepact-Park': (value, header) => ({ park: flag(value, header) }),
  'Ratepact-Cost': (value, header) => ({ cost: parseCost(value, header) }),
  'Ratepact-Token': () => ({}),
};
const SPELLINGS = new Map(Object.keys(READERS).map((header) => [header.toLowerCase(), header]));

/** A wait ends this long before an SDK would stop listening, or a tenth of its timeout if that is less. */
const SDK_MARGIN_MS = SECOND / 2;

/** A call's options, with its deadline in milliseconds. Throws a `ConfigError` that names a bad header. */
export function callOptionsIn(headers: IncomingHttpHeaders): CallOptions {
  const options: CallOptions = { deadline: sdkDeadlineMs(headers) };
  for (const name in headers) {
    if (!name.startsWith(OWN_HEADER) || headers[name] === undefined) continue;
    const header = SPELLINGS.get(name);
    if (!header) throw new ConfigError(`Unknown header ${name}: ${suggest(name, Object.keys(READERS))}.`);
    Object.assign(options, READERS[header]!(`${headers[name]}`, header));
  }
  return options;
}

/** Python's SDKs name the header differently. Both also send what is no time, such as `NOT_GIVEN`, or 0 for under a second. */
function sdkDeadlineMs(headers: IncomingHttpHeaders): number | undefined {
  const timeoutMs = SECOND * (Number(headers['x-stainless-timeout']) || Number(headers['x-stainless-read-timeout']));
  return timeoutMs > 0 ? timeoutMs - Math.min(SDK_MARGIN_MS, timeoutMs / 10) : undefined;
}

function parseCost(value: string, header: string): Cost {
  if (/^\d{1,15}$/.test(value)) return Number(value);
  const amounts = value.split(',').map((part) => /^\s*([a-z][\w-]*)\s*=\s*(\d{1,15})\s*$/i.exec(part));
  if (amounts.includes(null))
    throw invalid(header, value, 'use a whole number, or units such as "tokens=500, requests=2"');
  return Object.fromEntries(amounts.map((amount) => [amount![1], Number(amount![2])]));
}

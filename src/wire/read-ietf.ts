import { type List, type Parameters, parseDictionary, parseList } from 'structured-headers';
import { SECOND } from '../core/duration.js';
import { readNumber, toMs } from './read-values.js';
import type { Gauge } from './reading.js';

/** The quotas in a `RateLimit` field: a dictionary in draft 7, and a list of named items from draft 8 on. */
export function readIetfField(field: string, policyField: string | undefined): Gauge[] {
  if (/^(limit|remaining|reset)=/.test(field)) {
    const members = parsed(parseDictionary, field);
    const [limit, remaining, reset] = ['limit', 'remaining', 'reset'].map((key) => readNumber(members?.get(key)?.[0]));
    return [{ name: 'ratelimit', unit: 'requests', limit, remaining, ...resetIn(reset) }];
  }
  const policies = new Map(listOf(policyField).map(([name, parameters]) => [nameOf(name), parameters]));
  return listOf(field).flatMap(([item, state]) => {
    const name = nameOf(item);
    const policy = policies.get(name);
    const remaining = readNumber(state.get('r') ?? state.get('a'));
    if (remaining === undefined) return [];
    const unit = String(policy?.get('qu') ?? 'requests');
    return {
      name,
      unit: unit === 'request' ? 'requests' : unit,
      limit: readNumber(policy?.get('q')),
      remaining,
      windowMs: windowOf(policy),
      cost: readNumber(state.get('c')),
      ...resetIn(readNumber(state.get('t') ?? state.get('w'))),
    };
  });
}

/** The window that a policy list of drafts 6 and 7, such as `20;w=1, 500;w=3600`, states for `limit`. */
export function readIetfWindow(policyField: string | undefined, limit: number | undefined): number | undefined {
  return windowOf(listOf(policyField).find(([count, parameters]) => count === limit && parameters.has('w'))?.[1]);
}

function resetIn(seconds: number | undefined): Partial<Gauge> {
  return seconds === undefined ? {} : { resetMs: toMs(seconds, SECOND), slackMs: SECOND };
}

function windowOf(policy: Parameters | undefined): number | undefined {
  return toMs(readNumber(policy?.get('w')) ?? 0, SECOND) || undefined;
}

function nameOf(item: unknown): string {
  return String(item).toLowerCase();
}

function listOf(field: string | undefined): List {
  return (field && parsed(parseList, field)) || [];
}

/** The drafts tell clients to ignore a malformed field. */
function parsed<Value>(parse: (field: string) => Value, field: string): Value | undefined {
  try {
    return parse(field);
  } catch {
    return undefined;
  }
}

import { invalid } from '../../core/errors.js';
import type { PolicyOptions } from '../../guard/policy/options.js';
import { parsePolicy } from '../../guard/policy/parse-policy.js';
import { parseKeyParts } from '../../rules/key-source.js';
import { parseProxyTrust } from '../../rules/proxy-trust.js';
import { addressesOf, callersBy, forwardingOf } from '../logs/callers.js';
import { rowsWhere } from '../logs/columns.js';
import { notesOnLogs } from '../logs/notes.js';
import { groupByCaller, peaksOf } from '../logs/peaks.js';
import { type LogOptions, type LogSummary, readLogs } from '../logs/read.js';
import { type Timeline, timelineOf } from '../logs/timeline.js';
import { type ClientTally, outcomeOf, refusedClients } from '../replay/outcome.js';
import type { RunOptions } from '../replay/run.js';
import { breakTies } from '../replay/ties.js';
import { callersAbove, markBadKeys } from './at-risk.js';
import { type ClientPeaks, heaviestClients } from './client-peaks.js';
import { adviseEndpoints, type EndpointAdvice } from './endpoint-advice.js';
import { Endpoints } from './endpoints.js';
import { separate, WINDOWS } from './outliers.js';
import { notesOnEvidence, proposeLimits, type WindowAdvice } from './proposal.js';

interface AdviseOptions extends LogOptions, Pick<RunOptions, 'createClock'> {
  /** `ip`, a key as a policy names it, or the name of a logged field. */
  by: string;
  /** How many times the heaviest ordinary client's peak a limit is at least. */
  headroom: number;
  /** How many clients to list. */
  top: number;
  trustProxy?: PolicyOptions['trustProxy'] | undefined;
}

export interface Advice extends LogSummary {
  clients: number;
  outliers: number;
  by: string;
  limits: string[];
  windows: WindowAdvice[];
  /** What the proposed policy would have refused of this traffic. */
  refused: number;
  refusedClients: number;
  affectedClients: number;
  mostRefused: ClientTally[];
  heaviestClients: ClientPeaks[];
  endpoints: EndpointAdvice[];
  policy: PolicyOptions;
  notes: string[];
  timeline: Timeline;
}

const ANY_REQUEST = [{ method: 'GET', path: '/', rules: [0], signature: '' }];

/** Proposes limits that the ordinary clients in the logs would live within. */
export async function advise(options: AdviseOptions): Promise<Advice> {
  const { trustProxy, top, headroom, onProgress } = options;
  parseProxyTrust(trustProxy, '--trust-proxy');
  const { by, field } = keyFor(options.by);
  const policyOf = (limit: string[]): PolicyOptions => ({
    ...(trustProxy !== undefined && { trustProxy }),
    rules: [{ name: 'overall', by, limit }],
  });
  const parsed = parsePolicy(policyOf(['1/s']));
  const endpoints = new Endpoints();
  const fields = new Map([...(field ? [[by, field] as const] : []), ...(options.fields ?? [])]);
  const wanted = { keys: by === 'ip' ? [] : [by], ...forwardingOf(parsed), routeOf: endpoints.routeOf };
  const { traffic, summary } = await readLogs({ ...options, fields }, wanted);
  if (traffic.keys.get(by)?.texts.length === 1) {
    throw invalid('--by', options.by, `no request in the logs has it; if a field does, give that field's name`);
  }

  onProgress?.('Finding peaks');
  const addresses = addressesOf(traffic, parsed);
  const callers = callersBy(parsed.rules[0]!.by, traffic, addresses);
  const grouped = groupByCaller(traffic.rows, callers);
  const peaks = peaksOf(
    grouped,
    callers,
    traffic.times,
    WINDOWS.map(({ ms }) => ms),
  );
  const separation = separate(peaks);
  const windows = proposeLimits(traffic, peaks, separation, headroom);
  const limits = windows.flatMap(({ limit }) => limit ?? []);
  const isCaught = callersAbove(1, windows, peaks, callers);
  const byEndpoint = adviseEndpoints(endpoints, { traffic, callers, grouped, isCaught }, options);

  // A client that never comes within half of a limit cannot be refused by it, and needs no replay.
  const atRisk = callersAbove(0.5, windows, peaks, callers);
  markBadKeys(atRisk, parsed.rules[0]!, traffic, callers, addresses);
  const rows = rowsWhere(traffic.rows, (row) => atRisk[callers.ids[row]!]);
  const replayed = { ...traffic, rows, routes: new Uint32Array(traffic.routes.length) };
  breakTies(replayed, ANY_REQUEST);
  const policy = policyOf(limits);
  const outcome = await outcomeOf({ ...policy, headers: 'none' }, parsed, {
    traffic: replayed,
    classes: ANY_REQUEST,
    createClock: options.createClock,
    onProgress: (share) => onProgress?.('Trying the limits', share),
  });
  const refused = refusedClients(outcome, parsed, traffic, addresses, top);

  const shadows = byEndpoint
    .filter(({ inPolicy }) => inPolicy)
    .map(({ endpoint, limit }, index) => ({ name: `endpoint-${index + 1}`, match: endpoint, by, limit, shadow: true }));
  const notes = [
    ...notesOnEvidence(traffic),
    ...notesOnLogs(traffic, summary.formats, by === 'ip' ? addresses : undefined, parsed, '--trust-proxy'),
  ];
  if (field) notes.push(`The policy takes ${field} to be ${by}. Change its "by" if requests carry it elsewhere.`);
  return {
    clients: peaks.callers.length,
    outliers: separation.isOutlier.reduce((count, one) => count + one, 0),
    by,
    limits,
    refused: outcome.refused,
    refusedClients: refused.count,
    affectedClients: refused.affected,
    ...summary,
    windows,
    mostRefused: refused.most,
    heaviestClients: heaviestClients(peaks, separation.isOutlier, callers, top),
    endpoints: byEndpoint,
    policy: { ...policy, rules: [...policy.rules!, ...shadows] },
    notes,
    timeline: timelineOf(traffic, outcome.isRefused),
  };
}

/** A policy needs to know where a request carries the key. For a logged field that is a guess: the like-named header. */
function keyFor(asked: string): { by: string; field?: string } {
  if (/^(ip|address)$/i.test(asked)) return { by: 'ip' };
  if (/^\w+:/.test(asked)) return { by: parseKeyParts(asked, '--by')[0]!.text };
  if (asked === 'user') return { by: 'header:authorization' };
  const words = asked
    .toLowerCase()
    .replace(/^(?:(?:http|request|req|headers?|cs)[_.(-])+/, '')
    .match(/[a-z\d]+/g);
  const header = (words ?? ['key']).join('-').replace(/^api-?key$/, 'x-api-key');
  return { by: `header:${header}`, field: asked };
}

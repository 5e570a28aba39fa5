import type { Registry } from 'prom-client';
import type { Status } from '../status.js';
import { GUARD_METRICS, STORE_METRICS } from './definitions.js';
import { expose, type Metric } from './expose.js';

const GATEWAY_METRICS: Metric<Status>[] = [
  {
    name: 'upstream_failures_total',
    help: 'Requests that the upstream failed: unreachable (502), timeout (504) or cut-short.',
    labels: ['kind'],
    read: ({ upstream }) => Object.entries(upstream?.failures ?? {}).map(([kind, count]) => [count, { kind }]),
  },
  {
    name: 'reloads_total',
    help: 'Readings of the policy file after the first.',
    labels: ['result'],
    read: ({ reloads }) => [
      [reloads.applied, { result: 'applied' }],
      [reloads.failed, { result: 'failed' }],
    ],
  },
  {
    name: 'policy_stale',
    help: '1 while the policy file is broken and an older one is in force.',
    read: ({ reloads }) => Number(reloads.error !== undefined),
  },
];

export function registerGatewayMetrics(status: () => Status, registry: Registry): void {
  expose(registry, [...GUARD_METRICS, ...STORE_METRICS], () => status().stats);
  expose(registry, GATEWAY_METRICS, status);
}

import type { GuardStats } from '../../guard/types.js';
import type { StoreStats } from '../../stores/store.js';
import type { Metric } from './expose.js';

// Every label comes from the policy or from a fixed list, so none grows with the number of callers.

export const STORE_METRICS: Metric<{ store: StoreStats }>[] = [
  {
    name: 'store_up',
    help: '1 while the store answers, 0 during an outage.',
    read: ({ store }) => Number(store.healthy),
  },
  { name: 'store_keys', help: "States held in this process's memory.", read: ({ store }) => store.keys },
  {
    name: 'store_evictions_total',
    help: 'States dropped at maxKeys before they had run out.',
    read: ({ store }) => store.evictions,
  },
];

const perRule = (
  read: (queue: GuardStats['rules'][number]['queue']) => number,
): Pick<Metric<GuardStats>, 'labels' | 'read'> => ({
  labels: ['rule'],
  read: ({ rules }) => rules.map(({ name, queue }) => [read(queue), { rule: name }]),
});

export const GUARD_METRICS: Metric<GuardStats>[] = [
  {
    name: 'requests_total',
    help: 'Requests, each counted once: allowed, refused, or shed under load.',
    labels: ['outcome'],
    read: ({ allowed, refused, shed }) => [
      [allowed, { outcome: 'allowed' }],
      [refused - shed, { outcome: 'refused' }],
      [shed, { outcome: 'shed' }],
    ],
  },
  {
    name: 'decisions_total',
    help: 'What each rule made of the requests that it matched.',
    labels: ['rule', 'plan', 'outcome'],
    read: ({ rules }) =>
      rules.flatMap(({ name: rule, plans }) =>
        Object.entries(plans).flatMap(([plan, counts]) =>
          Object.entries(counts)
            .filter(([outcome, count]) => count > 0 || outcome === 'allowed' || outcome === 'refused')
            .map(([outcome, count]) => [count, { rule, plan, outcome }] as const),
        ),
      ),
  },
  { name: 'queue_waiting', help: "Requests waiting in a rule's queue now.", ...perRule(({ waiting }) => waiting) },
  { name: 'queue_waits_total', help: "Waits in a rule's queue that have ended.", ...perRule(({ waits }) => waits) },
  {
    name: 'queue_wait_seconds_total',
    help: 'The time that those waits took.',
    ...perRule(({ waitedMs }) => waitedMs / 1000),
  },
  { name: 'in_flight', help: 'Requests in flight, where the policy has shed.', read: ({ inFlight }) => inFlight },
  ...STORE_METRICS,
];

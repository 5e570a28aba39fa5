import { inFreshProcess, inTurns } from '../support/measure.mjs';

const measure = (...args) => inFreshProcess(new URL('../subjects/workflow.mjs', import.meta.url), ...args);
const row = (measure, unit, better, values) => ({ measure, unit, better, values });

/** For each API: calls, seconds, dialect and algorithm. */
const WORKFLOWS = {
  'sliding logs': [
    [600, 60],
    [100, 10],
    [50, 1],
  ],
  'mixed providers': [
    [300, 60, 'github', 'fixed-window'],
    [100, 10, 'draft-8', 'sliding-window'],
    [500, 60, 'openai', 'token-bucket'],
  ],
};

export default async function () {
  const rows = [];
  for (const size of [5, 50, 1000]) {
    const values = await inTurns(['ratepact', 'dataloader'], (subject) => measure('batching', subject, size), 9);
    rows.push(row(`Batching one item, in batches of ${size}`, 'ns', 'lower', values));
  }

  for (const [name, limits] of Object.entries(WORKFLOWS)) {
    const { ratio, refusals } = await measure('threeApis', JSON.stringify(limits), 3000);
    rows.push(
      row(`Three-API workflow, ${name}: time over the tightest limit's`, 'x', 'lower', { ratepact: ratio }),
      row(`Three-API workflow, ${name}: refusals`, 'calls', 'lower', { ratepact: refusals }),
    );
  }

  const { heapMb, recordUs } = await measure('flowing');
  rows.push(
    row('Live heap of a workflow', 'MB', 'lower', { '100,000 records': heapMb[0], '1,000,000 records': heapMb[1] }),
    row('CPU for a record of three steps', 'µs', 'lower', { ratepact: recordUs }),
  );

  const stores = {
    'SQLite, 1,000,000': await measure('parking', 'sqlite', 1_000_000),
    'BullMQ, 1,000,000': await measure('parking', 'bullmq', 1_000_000),
  };
  const of = (field) => Object.fromEntries(Object.entries(stores).map(([store, result]) => [store, result[field]]));
  return [
    ...rows,
    row('Durable parking', 'letters/s', 'higher', of('parked')),
    row('Claiming and removing', 'letters/s', 'higher', of('replayed')),
    row('Listing 100 letters', 'ms', 'lower', of('listMs')),
    row('Summing up all letters', 'ms', 'lower', of('summaryMs')),
  ];
}

import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { all, setUp } from '../../test/support/workflows.js';
import { runWorkflow } from './workflow.js';

test.for([
  ['already aborted', { signal: AbortSignal.abort() }],
  ['already aborted, without id', { signal: AbortSignal.abort(), id: undefined }],
  ['refused', {}],
])('a start that is %s closes its stream', async ([, more]) => {
  const { options } = setUp({ id: String });
  const holder = runWorkflow([1, 2], String, options);
  await holder.next();
  let isCancelled = false;
  function cancel() {
    isCancelled = true;
  }
  const streams = [Readable.from([1]), new ReadableStream({ cancel })];
  await Promise.allSettled(streams.map((stream) => all(runWorkflow(stream, String, { ...options, ...more }))));
  expect([streams[0].destroyed, isCancelled]).toEqual([true, true]);
  await holder.return();
});

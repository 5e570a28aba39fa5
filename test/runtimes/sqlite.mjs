// Parks a record through `node:sqlite`, with no other driver installed, and replays it. Then shares a limit.
import assert from 'node:assert/strict';
import { createLimiter } from 'ratepact';
import { sqliteDeadLetters, sqliteStore } from 'ratepact/sqlite';
import { replayWorkflow, runWorkflow } from 'ratepact/workflow';

const optionsOf = () => ({ name: 'try', deadLetters: sqliteDeadLetters('letters.db'), logger: false });
const statuses = async (results) => (await Array.fromAsync(results)).map(({ status }) => status);

assert.deepEqual(await statuses(runWorkflow([1], () => Promise.reject(new Error('down')), optionsOf())), ['failed']);
assert.deepEqual(await statuses(replayWorkflow(async () => 'up', optionsOf())), ['done']);
assert.deepEqual(await optionsOf().deadLetters.list(), []);

// Every Node runs this in the same folder, so each has a key of its own.
const take = () => createLimiter({ limit: '2/month', store: sqliteStore('limits.db') }).take(process.version);
assert.deepEqual((await Promise.all([take(), take(), take()])).map(({ allowed }) => allowed).sort(), [
  false,
  true,
  true,
]);

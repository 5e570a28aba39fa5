import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import Libsql from 'libsql';
import { expect, test } from 'vitest';
import { aLetter, temporaryPath } from '../../../test/support/letters.js';
import { replayWorkflow, runWorkflow } from '../../workflow/workflow.js';
import { sqliteDeadLetters } from './sqlite-dead-letters.js';

const Driver = process.getBuiltinModule('node:sqlite')?.DatabaseSync ?? Libsql;

test.for(['missing', 'empty'])('keeps a %s file, and its log, from other users', async (state) => {
  const path = temporaryPath();
  if (state === 'empty') writeFileSync(path, '', { mode: 0o644 });
  await sqliteDeadLetters(path).park(aLetter());
  for (const suffix of ['', '-wal', '-shm']) expect(statSync(path + suffix).mode & 0o777).toBe(0o600);
});

test('leaves alone what is not its own', () => {
  const [text, foreign, later, missing] = [0, 1, 2, 3].map(() => temporaryPath());
  writeFileSync(text, 'id,name\n'.repeat(100));
  new Driver(foreign).exec('CREATE TABLE users (id)');
  sqliteDeadLetters(later);
  new Driver(later).exec('PRAGMA user_version = 4');
  const before = [text, foreign].map((path) => readFileSync(path));

  expect(() => sqliteDeadLetters(text)).toThrow('not a database');
  expect(() => sqliteDeadLetters(foreign)).toThrow('not a ratepact database');
  expect(() => sqliteDeadLetters(later)).toThrow('schema version 4');
  expect(() => sqliteDeadLetters(missing, { create: false })).toThrow('no such file');
  expect(() => sqliteDeadLetters(`${missing}/letters.db`)).toThrow('ENOENT');
  expect([text, foreign].map((path) => readFileSync(path))).toEqual(before);
  expect(existsSync(missing)).toBe(false);
});

test('waits for another writer without holding up the event loop, and close waits too', async () => {
  const path = temporaryPath();
  const store = sqliteDeadLetters(path);
  const other = new Driver(path);
  other.exec('BEGIN IMMEDIATE');
  const parked = store.park(aLetter());
  const closed = store.close();
  await sleep(50);
  other.exec('COMMIT');
  await closed;
  expect(await sqliteDeadLetters(path).list()).toHaveLength(1);
  await parked;
});

test('opens the letters of 0.1.0 whole, replays them, and journals beside them', async () => {
  const path = temporaryPath();
  new Driver(path).exec(readFileSync('test/data/dead-letters-0.1.0.sql', 'utf8'));
  const rows = () => new Driver(path).prepare('SELECT * FROM letters').all();
  const before = rows().map((row) => ({ ...row, target: null, overtaken: 0 }));
  const [deadLetters] = [sqliteDeadLetters(path), sqliteDeadLetters(path)];
  expect(rows()).toEqual(before);
  expect(await deadLetters.list()).toMatchObject([
    { key: 'acme', request: { body: new Uint8Array([0, 255]) } },
    { uncertain: true, request: { body: "it's é" } },
    { record: { id: 7n, at: new Date(5) } },
  ]);

  const options = { name: 'enrich', deadLetters, id: String };
  const enrich = async (_, step) => step('note', async () => (await step('company', () => new Map())).get('name'));
  const values = [];
  for await (const { value } of replayWorkflow(enrich, options)) values.push(value);
  for await (const { status } of runWorkflow([1], enrich, options)) values.push(status);
  expect([values, rows()]).toEqual([['Acme', 'done'], before.slice(0, 2)]);
});

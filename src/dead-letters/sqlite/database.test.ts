import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import Libsql from 'libsql';
import { expect, test } from 'vitest';
import { aLetter, temporaryPath } from '../../../test/support/letters.js';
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
  new Driver(later).exec('PRAGMA user_version = 2');
  const before = [text, foreign].map((path) => readFileSync(path));

  expect(() => sqliteDeadLetters(text)).toThrow('not a database');
  expect(() => sqliteDeadLetters(foreign)).toThrow('not a ratepact database');
  expect(() => sqliteDeadLetters(later)).toThrow('schema version 2');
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

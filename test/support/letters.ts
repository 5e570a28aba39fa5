import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { newLetter } from '../../src/dead-letters/letter.js';

/** A parked POST of the client `crm`, refused at time 1000. */
export function aLetter({ now = 1000, failure = {}, ...work } = {}) {
  const request = { method: 'POST', url: 'https://crm.example/contacts', headers: {}, body: '{}' };
  return newLetter(
    { name: 'crm', correlationId: 'c1', ...('record' in work ? {} : { request }), ...work },
    { reason: 'HTTP 429', status: 429, attempts: 3, retryAfterMs: null, uncertain: false, ...failure },
    now,
  );
}

/** A path in a folder that is removed when the current test ends. */
export function temporaryPath(name = 'letters.db') {
  const folder = mkdtempSync(join(tmpdir(), 'ratepact-letters-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return join(folder, name);
}

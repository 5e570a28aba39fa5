import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { newLetter } from '../../src/dead-letters/letter.js';
import { createClient } from '../../src/entries/client.js';

/** A parked POST of the client `crm`, refused at time 1000. */
export function aLetter({ now = 1000, failure = {}, ...work } = {}) {
  const request = { method: 'POST', url: 'https://crm.example/contacts', headers: {}, body: '{}' };
  return newLetter(
    { name: 'crm', correlationId: 'c1', ...('record' in work ? {} : { request }), ...work },
    { reason: 'HTTP 429', status: 429, attempts: 3, retryAfterMs: null, uncertain: false, ...failure },
    now,
  );
}

/** A client that never retries. `write` says which status a call gets, a replay gets 200, and `applied` lists the bodies that got 200. */
export function aCrm(deadLetters, options = {}) {
  const applied = [];
  let next = 200;
  async function fetch(input, init) {
    const status = next;
    next = 200;
    if (status === 200) applied.push(await new Request(input, init).text());
    return new Response(null, { status, headers: { 'x-should-retry': `${status === 503}` } });
  }
  const settings = { name: 'crm', baseUrl: 'https://crm.example', retry: { retries: 0 }, logger: false };
  const api = createClient({ ...settings, deadLetters, fetch, ...options });
  function write(path, method, body, status = 200, rateLimit = {}) {
    next = status;
    return api.fetch(path, { method, body: typeof body === 'string' ? body : JSON.stringify(body), rateLimit });
  }
  return { api, applied, write };
}

/** A path in a folder that is removed when the current test ends. */
export function temporaryPath(name = 'letters.db') {
  const folder = mkdtempSync(join(tmpdir(), 'ratepact-letters-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return join(folder, name);
}

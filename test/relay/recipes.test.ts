import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { startFake } from '../support/client.js';
import { requireProgram } from '../support/programs.mjs';
import { QUICK, relayOf } from './setup.js';

const run = promisify(execFile);
const [, recipes] = /^## Recipes$(.*?)^## /ms.exec(readFileSync('docs/relay.md', 'utf8'));
const node = [process.execPath, '--input-type=module', '--eval'];
const recipeWith = (mark) => [...recipes.matchAll(/^```\w+\n(.*?)^```/gms)].find(([, code]) => code.includes(mark))[1];

test.each([
  ['curl', 'curl ', ['sh', '-c'], /first/],
  ["Python's standard library", 'urllib', [requireProgram('python3'), '-c'], /first/],
  ['axios', "from 'axios'", node, /first/],
  ['got', "from 'got'", node, /first.*second/s],
])("the manual's recipe for %s gets its answer through a refusal", async (_, mark, [program, ...args], printed) => {
  const upstream = await startFake({
    faults: { at: 1, status: 429 },
    respond: ({ url }) =>
      url.includes('page=2')
        ? ['second']
        : Response.json(['first'], { headers: { link: `<${url}?page=2>; rel="next"` } }),
  });
  const { origin, stats } = await relayOf({ apis: { github: { baseUrl: upstream.url, retry: QUICK } } });
  const code = recipeWith(mark);
  const env = { ...process.env, PATH: `${dirname(requireProgram('curl'))}:${process.env.PATH}`, no_proxy: '*' };
  const { stdout } = await run(program, [...args, code.replace('http://127.0.0.1:8081', origin)], { env });
  expect(stdout).toMatch(printed);
  expect(stats()).toMatchObject({ refused: 1, attempts: upstream.requests.length });
});

test("the manual's recipe for Stripe on Node reaches an API that a file names", async () => {
  const upstream = await startFake({ respond: ({ url }) => ({ url }) });
  const { origin } = await relayOf({ apis: { stripe: upstream.url } });
  const [program, ...args] = node;
  const code = recipeWith("from 'stripe'").replace('8081', new URL(origin).port);
  const { stdout } = await run(program, [...args, code], { env: { ...process.env, STRIPE_KEY: 'sk_test_one' } });
  expect(stdout).toContain(`${upstream.url}/v1/customers?limit=3`);
});

test('the example serves every call through the relay', async () => {
  const { stdout } = await run(process.execPath, ['examples/relay.mjs']);
  expect(stdout).toMatch(/^Through the relay: 30 of 30 served.*\nDirectly: \d+ of 30/);
});

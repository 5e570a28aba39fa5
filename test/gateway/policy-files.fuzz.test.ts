import { readFileSync, writeFileSync } from 'node:fs';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { checkPolicyFile } from '../../src/gateway/check.js';
import { policyFile } from './setup.js';

const SETTINGS = 'upstream: http://a.test\nlisten: 80\nadmin: { listen: 81 }\ntimeout: 1s\nstore: { maxKeys: 5000 }\n';
const SOUND = SETTINGS + readFileSync('examples/ratepact.yaml', 'utf8').replace(/^#.*\n/gm, '');
const MARKS = [
  '\n',
  ': ',
  '- ',
  '[',
  '{',
  '}',
  '&a ',
  '*a',
  '${',
  '\uE000',
  '!!set ',
  '"',
  '~',
  '? ',
  '<<: ',
  '__proto__',
];

test('an edited file is valid, or gets an error that names the file', async () => {
  const file = policyFile('');
  const edit = fc.tuple(
    fc.nat(SOUND.length),
    fc.nat(12),
    fc.oneof(fc.constantFrom(...MARKS), fc.json({ maxDepth: 1 }), fc.string()),
  );
  await fc.assert(
    fc.asyncProperty(fc.array(edit, { maxLength: 3 }), async (edits) => {
      writeFileSync(
        file,
        edits.reduce((text, [at, cut, put]) => text.slice(0, at) + put + text.slice(at + cut), SOUND),
      );
      await checkPolicyFile(file, {}).then(
        ({ ok }) => expect(ok).toBe(true),
        (error) => expect(error).toMatchObject({ name: 'ConfigError', message: expect.stringContaining(file) }),
      );
    }),
  );
}, 600_000);

test('long runs of unfinished references and brackets are refused', async () => {
  for (const piece of ['${a:-', '\uE000a:-', '[']) {
    await expect(checkPolicyFile(policyFile(`rules: ${piece.repeat(200_000)}`), {})).rejects.toThrow('line 1');
  }
});

import { expect, test, vi } from 'vitest';
import { bullmqDeadLetters } from '../src/dead-letters/bullmq/bullmq-dead-letters.js';

const installed = vi.hoisted(() => ({ version: undefined }));

vi.mock('node:module', async (original) => {
  const module = await original();
  const createRequire = (from) => (name) => {
    if (name !== 'bullmq/package.json') return module.createRequire(from)(name);
    if (installed.version === undefined) throw new Error('Cannot find module');
    return installed;
  };
  return { ...module, createRequire };
});

/** It is closed before it would connect. */
function openWith(version) {
  installed.version = version;
  return bullmqDeadLetters('redis://127.0.0.1:1').close();
}

test.each(['5.81.0', '6.0.0', '6.8.12', '6.10.0', '10.0.0'])(
  'BullMQ %s is refused at once, with the command that mends it',
  (version) => {
    expect(() => openWith(version)).toThrow(
      expect.objectContaining({ name: 'ConfigError', message: expect.stringContaining('npm install bullmq@~6.9') }),
    );
  },
);

test.each(['6.9.0', '6.9.14'])('BullMQ %s is accepted', async (version) => {
  await expect(openWith(version)).resolves.toBeUndefined();
});

test('a BullMQ whose version cannot be read, as in a bundle, is accepted', async () => {
  await expect(openWith(undefined)).resolves.toBeUndefined();
});

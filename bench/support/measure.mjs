import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

export const run = promisify(execFile);

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** Measures the subjects in turns, so that a noisy moment hits all alike, and returns each one's median. */
export async function inTurns(subjects, measure, rounds = 3) {
  const samples = subjects.map(() => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, subject] of subjects.entries()) samples[index].push(await measure(subject));
  }
  return Object.fromEntries(subjects.map((subject, index) => [subject, median(samples[index])]));
}

/** Runs a script in a fresh process, so that no subject warms or spoils another's code, and parses the JSON it prints. */
export async function inFreshProcess(script, ...args) {
  const { stdout } = await run(process.execPath, ['--expose-gc', fileURLToPath(script), ...args.map(String)]);
  return JSON.parse(stdout);
}

/** Three significant digits, which is more than any of these measurements holds. */
export const figure = (value) => value.toLocaleString('en', { maximumSignificantDigits: 3 });

import type { Command } from 'commander';
import { ConfigError } from '../core/errors.js';
import type { PolicyCheck } from '../gateway/check.js';
import { printReport, table } from './terminal.js';

export function addCheck(program: Command): void {
  program
    .command('check')
    .description('validate a policy, and show its rules')
    .argument('<file>', 'a policy in YAML or JSON')
    .option('--decide', 'also check that `serve --decide` can enforce it')
    .option('--json', 'print JSON')
    .action(async (file: string, { json, ...flags }: { json?: boolean; decide?: boolean }) => {
      const { checkPolicyFile } = await import('../gateway/check.js');
      try {
        printReport(await checkPolicyFile(file, flags), { json }, asText);
      } catch (error) {
        if (json && error instanceof ConfigError) {
          printReport({ ok: false, file, error: error.message, option: error.option }, { json }, String);
        }
        throw error;
      }
    });
}

function asText({ file, rules, clients, notes }: PolicyCheck): string {
  const rows = rules.flatMap(({ name, shadow, match, by, limits, plans }) =>
    Object.entries({ default: limits, ...plans }).map(([plan, granted], index) => [
      ...(index === 0 ? [shadow ? `${name} (shadow)` : name, match.join(', '), by.join(', ')] : ['', '', '']),
      plan,
      granted.map(({ text }) => text).join(', '),
    ]),
  );
  const count = (amount: number, noun: string): string =>
    `${amount.toLocaleString('en-US')} ${noun}${amount === 1 ? '' : 's'}`;
  const summary = `${file} is valid: ${count(rules.length, 'rule')}, ${count(clients, 'client')}.`;
  return [summary, table(['Rule', 'Match', 'By', 'Plan', 'Limit'], rows), notes.join('\n')].join('\n\n');
}

import type { Command } from 'commander';
import { keepTicksFast } from '../core/fast-ticks.js';
import type { RelayFlags } from '../relay/config/setup.js';
import { collect } from './common/flags.js';
import { keptIn, supervise } from './supervise.js';

export function addRelay(program: Command): void {
  program
    .command('relay')
    .description("pace and retry any program's calls to APIs; it changes only its base URL")
    .argument('<url-or-file>', "one API's URL, or a file in YAML or JSON that is reloaded when it changes")
    .option(
      '--listen <address>',
      'where to take calls (default: 127.0.0.1:8081); off loopback, set RATEPACT_RELAY_TOKEN',
    )
    .option('--limit <limit>', 'with a URL: its limit, such as 100/min; may be repeated (default: learned)', collect)
    .option('--store <url>', 'share the limits through redis://…, postgres://… or sqlite:PATH (default: memory)')
    .option('--admin <address>', 'where to serve /metrics, /healthz and the status page (default: off)')
    .option('--timeout <duration>', 'how long an API may stay silent (default: 10min)')
    .option('--drain <duration>', 'how long a shutdown waits for the calls in flight (default: 25s)')
    .action(relay);
}

async function relay(source: string, flags: RelayFlags): Promise<void> {
  // First, since loading the rest already causes collections.
  keepTicksFast();
  (await import('../server/tuning.js')).keepHeapSmall();
  const { Relay } = await import('../relay/relay.js');
  const { isUrl } = await import('../relay/config/setup.js');
  const running = await supervise(Relay.start(source, flags), isUrl(source) ? undefined : source);
  const { url, adminUrl, apis } = running.status();
  const lines = [
    running.quotaFile && keptIn(running.quotaFile),
    `ratepact is listening on ${url} as a relay`,
    ...apis.map(
      ({ config: { segment }, baseUrls }) =>
        `  ${url}${segment && `/${segment}`} leads to ${[...new Set(baseUrls)].join(', ')}`,
    ),
    adminUrl && `Admin pages on ${adminUrl}`,
  ];
  console.log(lines.filter(Boolean).join('\n'));
}

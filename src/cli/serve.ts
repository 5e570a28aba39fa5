import type { Command } from 'commander';
import { keepTicksFast } from '../core/fast-ticks.js';
import type { Flags } from '../gateway/config/setup.js';
import { collect } from './common/flags.js';
import { keptIn, supervise } from './supervise.js';

export function addServe(program: Command): void {
  program
    .command('serve')
    .description('enforce limits in front of an API, or decide for a proxy')
    .argument('[file]', 'a policy in YAML or JSON; reloaded when it changes')
    .option('--upstream <url>', 'the API to forward allowed requests to')
    .option('--decide', 'only answer the questions of NGINX, Traefik, Caddy or Envoy')
    .option('--limit <limit>', 'a limit per client address, such as 100/min; may be repeated', collect)
    .option('--listen <address>', 'where to take requests (default: 127.0.0.1:8080)')
    .option(
      '--store <url>',
      'share the limits through redis://…, postgres://… or sqlite:PATH; or memory (default: memory, with quotas in a file)',
    )
    .option('--admin <address>', 'where to serve /metrics, /healthz, the status page and the admin API (default: off)')
    .option('--preserve-host', "send the upstream the caller's Host header instead of its own")
    .option('--timeout <duration>', 'how long the upstream or a caller may stay silent (default: 60s)')
    .option('--drain <duration>', 'how long a shutdown waits for the requests in flight (default: 25s)')
    .action(serve);
}

async function serve(file: string | undefined, flags: Flags): Promise<void> {
  // First, since loading the rest already causes collections.
  keepTicksFast();
  const { Gateway } = await import('../gateway/gateway.js');
  const gateway = await supervise(Gateway.start(file, flags), file);

  const { url, adminUrl, upstream } = gateway.status();
  const lines = [
    gateway.quotaFile && keptIn(gateway.quotaFile),
    `ratepact is listening on ${url} ${upstream ? `in front of ${upstream.base}` : 'and deciding for a proxy'}`,
    adminUrl && `Admin pages on ${adminUrl}`,
  ];
  console.log(lines.filter(Boolean).join('\n'));
}

// `npm start`: the gateway on loopback, in front of a small example API. Further flags go to `ratepact serve`.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import http from 'node:http';
import { relative } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

const here = (path) => relative('.', fileURLToPath(new URL(path, import.meta.url)));

const api = http.createServer((request, response) => {
  const [status, body] = request.url === '/login' ? [401, { error: 'Wrong password' }] : [200, { hello: 'world' }];
  response.writeHead(status, { 'Content-Type': 'application/json' }).end(`${JSON.stringify(body)}\n`);
});
await once(api.listen(0, '127.0.0.1'), 'listening');

/** The port if it is free, and else 0, which means any that is. */
async function preferably(port) {
  const trial = http.createServer().listen(port, '127.0.0.1');
  try {
    await once(trial, 'listening');
    await once(trial.close(), 'close');
    return port;
  } catch {
    return 0;
  }
}

const policy = here('ratepact.yaml');
const upstream = `http://127.0.0.1:${api.address().port}`;
const ports = ['--listen', process.env.PORT ?? (await preferably(8080)), '--admin', await preferably(8081)];
const args = [here('../dist/cli.js'), 'serve', policy, '--upstream', upstream, ...ports, ...process.argv.slice(2)];
const gateway = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'inherit'] });
gateway.on('close', (code) => process.exit(code ?? 1));
process.on('SIGTERM', () => gateway.kill());
process.on('SIGINT', () => gateway.kill());

for await (const line of createInterface(gateway.stdout)) {
  console.log(line);
  const url = /listening on (\S+)/.exec(line)?.[1];
  const hint = `\nTry this six times; the limit is 5 in 10 seconds:\n\n  curl -i ${url}/api/hello\n\nThe policy is ${policy}.`;
  if (url) setImmediate(console.log, hint);
}

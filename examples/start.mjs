// `npm start`: the gateway on loopback, in front of a small example API. PORT chooses the gateway's port.
import { once } from 'node:events';
import http from 'node:http';
import { relative } from 'node:path';
import { fileURLToPath } from 'node:url';

const api = http.createServer((request, response) => {
  const [status, body] = request.url === '/login' ? [401, { error: 'Wrong password' }] : [200, { hello: 'world' }];
  response.writeHead(status, { 'Content-Type': 'application/json' }).end(`${JSON.stringify(body)}\n`);
});
await once(api.listen(0, '127.0.0.1').unref(), 'listening');

/** The port if it is free, and else any that is. */
async function freePort(preferred) {
  const trial = http.createServer().listen(preferred, '127.0.0.1');
  await once(trial, 'listening').catch(() => once(trial.listen(0, '127.0.0.1'), 'listening'));
  const { port } = trial.address();
  await once(trial.close(), 'close');
  return port;
}

const policy = relative('.', fileURLToPath(new URL('ratepact.yaml', import.meta.url)));
const port = Number(process.env.PORT) || (await freePort(8080));
const flags = `--upstream http://127.0.0.1:${api.address().port} --listen ${port} --admin ${await freePort(9464)}`;
console.log(`$ ratepact serve ${policy} ${flags}`);
process.argv.splice(2, Infinity, 'serve', policy, ...flags.split(' '));
await import('../dist/cli.js');

if (!process.exitCode) {
  console.log(`\nTry this six times; the limit is 5 in 10 seconds:\n\n  curl -i http://127.0.0.1:${port}/api/hello\n`);
}

// Serves the application with the runtime's own server.
import app from './app.mjs';

const address = { hostname: '127.0.0.1', port: Number(process.argv[2]) };
if (globalThis.Bun) Bun.serve({ ...address, ...app, websocket: { message() {} } });
else if (globalThis.Deno) Deno.serve(address, app.fetch);
else (await import('@hono/node-server')).serve({ ...address, ...app });

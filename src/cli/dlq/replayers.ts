import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { type Client, createClient } from '../../client/client.js';
import { ConfigError } from '../../core/errors.js';
import { describeError, type LetterKind } from '../../dead-letters/letter.js';
import type { ReplayOptions } from '../../dead-letters/replay.js';
import type { DeadLetterStore } from '../../dead-letters/store.js';
import type { Workflow } from '../../workflow/steps/step.js';
import { replayWorkflow } from '../../workflow/workflow.js';

/** Replays the letters of one client or workflow. */
export interface Replayer {
  name: string;
  kind: LetterKind;
  replay(options: ReplayOptions & { deadLetters: DeadLetterStore }): Promise<unknown>;
}

const forClient = (client: Client): Replayer => ({ name: client.name, kind: 'request', replay: client.replay });

export const withoutCredentials = (name: string): Replayer => forClient(createClient({ name }));

/** A client for each API in a relay's file. On a shared store, they stay within the limits that the relay uses. */
export async function relayReplayers(file: string): Promise<Replayer[]> {
  const { storeFor, withRelaySetup } = await import('../../relay/config/setup.js');
  return withRelaySetup(file, {}, async ({ settings, apis }) => {
    const store = await storeFor(settings, file);
    return apis.map(({ client }) => forClient(createClient({ ...client, store: store.shared ? store : undefined })));
  });
}

/** Every client that the module exports, and each function in its export `workflows`. */
export async function loadReplayers(path: string): Promise<Replayer[]> {
  const module = await import(pathToFileURL(resolve(path)).href).catch((cause) => {
    throw new ConfigError(`Could not load ${path}: ${describeError(cause)}`, { option: '--client', cause });
  });
  // A CommonJS module's exports are members of the default export.
  const exports = { ...module.default, ...module };
  const clients = Object.values<Client | undefined>(exports).filter((value) => typeof value?.replay === 'function');
  const workflows = Object.entries<Workflow<unknown, unknown>>(exports.workflows ?? {});
  if (clients.length + workflows.length === 0) {
    throw new ConfigError(`${path} exports neither a client from createClient() nor "workflows".`, {
      option: '--client',
    });
  }
  const byName = new Map<string, Client>();
  for (const client of clients as Client[]) {
    // Views made with `with` share `close`.
    if ((byName.get(client.name) ?? client).close !== client.close) {
      throw new ConfigError(`${path} exports two clients named "${client.name}". Give each its own name.`);
    }
    byName.set(client.name, client);
  }
  return [...[...byName.values()].map(forClient), ...workflows.map(([name, workflow]) => forWorkflow(name, workflow))];
}

function forWorkflow(name: string, workflow: Workflow<unknown, unknown>): Replayer {
  return {
    name,
    kind: 'record',
    async replay(options) {
      for await (const _ of replayWorkflow(workflow, { ...options, name }));
    },
  };
}

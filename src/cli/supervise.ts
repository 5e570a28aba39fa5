import { systemCodeOf } from '../core/errors.js';
import { printable } from '../core/text/printable.js';
import { watchForChanges } from '../server/config/watch.js';

const RETRY_MS = 1000;

export const keptIn = (path: string): string => `Quota usage is kept in ${path}`;

interface Supervised {
  readonly quotaFile: string | undefined;
  /** Reads the file again, and resolves with the changed settings that only a restart applies. */
  reload(): Promise<string[]>;
  close(): Promise<void>;
}

/** Reloads a server when its file changes or on SIGHUP, and closes it on SIGTERM or SIGINT. */
export async function supervise<Server extends Supervised>(
  starting: Promise<Server>,
  file: string | undefined,
): Promise<Server> {
  // One at a time, so that an older version of the file never lands after a newer one.
  let reloading: Promise<unknown> = starting.catch(() => {});
  let retry: NodeJS.Timeout | undefined;
  const reloadNext = (isRetry = false): void => {
    if (file === undefined) return;
    reloading = reloading.then(async () => {
      clearTimeout(retry);
      const code = systemCodeOf(await reload(starting, file, isRetry));
      // A file that is missing is seen when it returns. A lack of descriptors or memory ends without a sign.
      if (code !== undefined && code !== 'ENOENT') retry = setTimeout(reloadNext, RETRY_MS, true).unref();
    });
  };
  if (file) watchForChanges(file, reloadNext);
  process.on('SIGHUP', () => reloadNext());

  const server = await starting;
  const signals = ['SIGTERM', 'SIGINT'];
  const shutDown = (): void => {
    for (const signal of signals) process.off(signal, shutDown).on(signal, () => process.exit(1));
    console.log('Finishing the requests in flight. Signal again to stop at once.');
    void server.close();
  };
  for (const signal of signals) process.on(signal, shutDown);
  return server;
}

/** Resolves with what went wrong, if anything did. */
async function reload(server: Promise<Supervised>, file: string, isRetry: boolean): Promise<unknown> {
  try {
    const running = await server;
    const { quotaFile } = running;
    const needRestart = await running.reload();
    if (running.quotaFile !== quotaFile) console.log(keptIn(running.quotaFile!));
    if (needRestart.length > 0) console.error(`ratepact: Restart to apply the change of ${needRestart.join(' and ')}.`);
    console.log(`Reloaded ${file}`);
  } catch (error) {
    if (!isRetry || systemCodeOf(error) === undefined)
      console.error(`ratepact: Not reloaded, the previous settings stay. ${printable((error as Error).message)}`);
    return error;
  }
}

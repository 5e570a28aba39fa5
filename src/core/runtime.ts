const { navigator } = globalThis as { navigator?: { userAgent: string } };

/** Whether this is Cloudflare's runtime, where each request owns its timers and I/O. */
export const IS_WORKER: boolean = navigator?.userAgent === 'Cloudflare-Workers';

/** Bun, Deno and Workers give a version of Node too. */
export const IS_NODE: boolean =
  !IS_WORKER && !('Bun' in globalThis || 'Deno' in globalThis) && globalThis.process?.versions?.node !== undefined;

const { navigator } = globalThis as { navigator?: { userAgent: string } };

/** Whether this is Cloudflare's runtime, where each request owns its timers and I/O. */
export const IS_WORKER: boolean = navigator?.userAgent === 'Cloudflare-Workers';

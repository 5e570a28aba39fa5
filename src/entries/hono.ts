export { type HonoGuard, rateLimit } from '../adapters/hono.js';
export * from '../guard/public.js';

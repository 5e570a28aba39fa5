export { rateLimit, type WebGuard } from '../adapters/web.js';
export * from '../guard/public.js';

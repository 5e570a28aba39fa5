export { type ExpressGuard, type ExpressRequest, rateLimit } from '../adapters/express.js';
export * from '../guard/public.js';

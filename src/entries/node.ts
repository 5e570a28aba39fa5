export { type NodeGuard, rateLimit } from '../adapters/node.js';
export * from '../guard/public.js';

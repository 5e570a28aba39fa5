export { type FastifyGuard, type FastifyGuardOptions, rateLimit } from '../adapters/fastify.js';
export * from '../guard/public.js';

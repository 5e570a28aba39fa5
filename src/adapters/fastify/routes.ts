import type { FastifyReply, FastifyRequest } from 'fastify';
import type { Guard } from '../../guard/guard.js';
import type { LimitedRoute } from '../route-guards.js';

/** The part of a Fastify route's `config` that counts here. */
export interface RouteConfig extends LimitedRoute<FastifyRequest> {
  method?: string | string[];
  url?: string;
}

export type RouteGuard = Guard<FastifyRequest, FastifyReply>;

export const configOf = (request: FastifyRequest): RouteConfig => request.routeOptions.config;

export const hasBodyKeys = ({ policy }: RouteGuard): boolean => policy.hasBodyKeys;

/** The routing of one plugin. */
export function fastifyRouting() {
  /** By path, the methods of each route that has GET in a list. The route for HEAD does not show them. */
  const listsWithGet = new Map<string, string[]>();

  /** Fastify adds a route for HEAD, and one with a final slash. They run the same handler, so they share its name. */
  function nameOf({ method = '', url = '(not found)' }: RouteConfig): string {
    const path = url.replace(/(?<=.)\/$/, '');
    if (Array.isArray(method) && method.includes('GET')) listsWithGet.set(path, method);
    return `${method === 'HEAD' ? (listsWithGet.get(path) ?? 'GET') : method} ${path}`.trim();
  }

  return { option: 'config.rateLimit', routeOf: configOf, nameOf };
}

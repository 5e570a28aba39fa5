import { format } from 'node:util';
import type { FastifyReply, FastifyRequest, RouteOptions } from 'fastify';
import type { Guard } from '../../guard/guard.js';
import { NONE } from '../../guard/steps.js';
import type { LimitedRoute } from '../route-guards.js';

/** Where a route keeps its name if its method and path do not tell it from another route. */
const NAME = Symbol('ratepact.routeName');

/** The part of a Fastify route's `config` that counts here. */
export interface RouteConfig extends LimitedRoute<FastifyRequest> {
  method?: string | string[];
  url?: string;
  [NAME]?: string;
}

export type RouteGuard = Guard<FastifyRequest, FastifyReply>;

export const configOf = (request: FastifyRequest): RouteConfig => request.routeOptions.config;

export const hasBodyKeys = ({ policy }: RouteGuard): boolean => policy.hasBodyKeys;

/** The prefix of a plugin's context, after those of the contexts around it, from which it inherits. */
export function prefixesOf(context: { readonly prefix?: string }): readonly string[] {
  return context.prefix ? [...prefixesOf(Object.getPrototypeOf(context)), context.prefix] : NONE;
}

/** The routing of one plugin. */
export function fastifyRouting() {
  /** By path, the methods of each route that has GET in a list. The route for HEAD does not show them. */
  const listsWithGet = new Map<string, string[]>();
  /** By name, the constraints of the first route that had it. */
  const firstConstraints = new Map<string, string>();

  /** Fastify adds a route for HEAD, and one with a final slash. They run the same handler, so they share its name. */
  function nameOf({ method = '', url = '(not found)', [NAME]: name }: RouteConfig): string {
    const path = url.replace(/(?<=.)\/$/, '');
    if (Array.isArray(method) && method.includes('GET')) listsWithGet.set(path, method);
    return name ?? `${method === 'HEAD' ? (listsWithGet.get(path) ?? 'GET') : method} ${path}`.trim();
  }

  /** Names a new route apart from others on its path. Only now does Fastify show its constraints, such as a version. */
  function add(route: RouteOptions): RouteConfig {
    const { method, url, constraints = {} } = route;
    const usual = nameOf({ method, url });
    // The HEAD route that Fastify adds comes after its GET, so one that comes first is the application's own.
    const base = method === 'HEAD' && !firstConstraints.has(usual) ? usual.replace('GET', 'HEAD') : usual;
    const text = Object.entries(constraints)
      .map(([key, value]) => ` ${key}=${format('%s', value)}`)
      .join('');
    if (!firstConstraints.has(base)) firstConstraints.set(base, text);
    const name = firstConstraints.get(base) === text ? base : base + (text || ' unconstrained');
    if (name !== usual) route.config = Object.assign({}, route.config, { [NAME]: name });
    return { ...route.config, method, url };
  }

  const mountPaths = ({ server }: FastifyRequest): readonly string[] => prefixesOf(server);

  return { option: 'config.rateLimit', routeOf: configOf, nameOf, mountPaths, add };
}

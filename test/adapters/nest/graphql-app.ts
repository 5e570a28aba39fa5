// A Nest application with a GraphQL endpoint, which `graphql.test.ts` compiles.
import { ApolloDriver } from '@nestjs/apollo';
import { Controller, Get, Injectable, Module, UnauthorizedException, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { GqlExecutionContext, GraphQLModule, Mutation, Query, Resolver, Subscription } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { RatepactGuard, RatepactModule } from '../../../src/entries/nest.js';

export { RatepactGuard };

/** The resolvers that have run. */
export const ran = [];

/** Takes longer than a field without a guard needs to reach its resolver. */
@Injectable()
class SignIn {
  async canActivate(context) {
    const { req } = GqlExecutionContext.create(context).getContext();
    await new Promise((resolve) => setTimeout(resolve, 5));
    if (!req.headers.user) throw new UnauthorizedException();
    req.user = { id: req.headers.user };
    return true;
  }
}

function run(name) {
  ran.push(name);
  return name;
}

@Resolver()
class Fields {
  @Query(() => String)
  open() {
    return run('open');
  }

  @Query(() => String, { nullable: true })
  @UseGuards(SignIn)
  me() {
    return run('me');
  }

  @Mutation(() => String, { nullable: true })
  vote() {
    return run('vote');
  }

  @Mutation(() => String, { nullable: true })
  @UseGuards(SignIn)
  save() {
    return run('save');
  }

  @Subscription(() => String)
  async *news() {
    yield { news: 'first' };
  }
}

@Controller()
class Rest {
  @Get('rest')
  rest() {}
}

const apollo = { driver: ApolloDriver, allowBatchedHttpRequests: true, subscriptions: { 'graphql-ws': true } };
const mercurius = { driver: MercuriusDriver, allowBatchedQueries: true, subscription: true, jit: 1 };

const SERVERS = {
  'Apollo on Express': [ExpressAdapter, apollo],
  'Apollo on Fastify': [FastifyAdapter, apollo],
  Mercurius: [FastifyAdapter, mercurius],
};

export function create(server, policy, { providers = [Fields], ...options }) {
  const [Adapter, { driver, ...usual }] = SERVERS[server];
  const useFactory = async () => ({ autoSchemaFile: true, ...usual, ...options });
  @Module({ imports: [GraphQLModule.forRootAsync({ driver, useFactory })], providers })
  class Api {}
  @Module({ imports: [Api, RatepactModule.forRoot(policy, { logger: false })], controllers: [Rest] })
  class Root {}
  return NestFactory.create(Root, new Adapter(), { logger: false, abortOnError: false });
}

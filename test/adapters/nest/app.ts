// A Nest application as its users write one. `nest.test.ts` compiles it against each version of Nest.
import {
  BadRequestException,
  Body,
  Catch,
  Controller,
  Get,
  Inject,
  Injectable,
  Module,
  Post,
  Req,
  Sse,
  UnauthorizedException,
  UseFilters,
  UseGuards,
  Version,
} from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { of } from 'rxjs';
import {
  RateLimit,
  RateLimitException,
  RatepactGuard,
  RatepactModule,
  SkipRateLimit,
} from '../../../src/entries/nest.js';

export { VersioningType } from '@nestjs/common';
export { APP_GUARD, RatepactGuard, RatepactModule };

/** Signs in whoever names a user, as Passport's guards do: late, and by throwing for the rest. */
@Injectable()
export class SignIn {
  async canActivate(context) {
    const request = context.switchToHttp().getRequest();
    await new Promise(setImmediate);
    if (!request.headers.user || request.headers.user.startsWith('invented')) throw new UnauthorizedException();
    request.user = { id: request.headers.user, plan: request.headers.plan };
    return true;
  }
}

@Catch(RateLimitException)
class OwnRefusal {
  catch(refusal, host) {
    host
      .switchToHttp()
      .getResponse()
      .status(refusal.getStatus())
      .send({ said: refusal.message, ...refusal.decision });
  }
}

@Controller()
class Main {
  constructor(@Inject(RatepactGuard) readonly guard) {}

  @Get('open')
  open() {}

  @Get('private')
  @UseGuards(SignIn)
  private() {}

  @Get('bound')
  @UseGuards(RatepactGuard, SignIn, RatepactGuard)
  bound() {}

  @Post('login')
  @UseGuards(SignIn)
  login() {}

  @Get('versioned')
  @Version(['beta', '7'])
  versioned() {}

  @Get('search')
  @RateLimit('2/h')
  search() {}

  @Get('export')
  @UseGuards(SignIn)
  @RateLimit({ by: (request) => request.user?.id, limit: '10/h', cost: 8 })
  async export(@Req() request) {
    await this.guard.settle(request, 1);
  }

  @Get('health')
  @SkipRateLimit()
  health() {}

  @Get('filtered')
  @UseFilters(OwnRefusal)
  filtered() {}

  @Sse('events')
  @UseGuards(SignIn)
  events() {
    return of({ data: 'secret' });
  }
}

class Listing {
  @Get('list')
  @RateLimit('1/h')
  list() {}
}

/** Each call gives a controller of the same name, with an inherited route. */
function users(path, decorator) {
  @Controller(path)
  @decorator
  class Users extends Listing {
    @Get('a')
    a() {}

    @Get('b')
    b() {}
  }
  return Users;
}

export function byParameter(match) {
  @Controller('items')
  class Items {
    @Get(':id')
    @RateLimit({ match, by: 'param:id', limit: '1/h' })
    one() {}
  }
  return { controllers: [Items] };
}

/** Answers with what its handler gets. The pipe knows three members, and refuses or removes the others. */
export function validatedChat(refusesOthers) {
  const pipe = {
    async transform({ model, messages, stream, ...others }) {
      await new Promise(setImmediate);
      if (refusesOthers && Object.keys(others).length > 0) throw new BadRequestException();
      return { model, messages, stream };
    },
  };
  @Controller('chat')
  class Chat {
    @Post('completions')
    complete(@Body(pipe) piped, @Body('model') model, @Req() request) {
      return { piped, model, whole: request.body };
    }
  }
  return { controllers: [Chat] };
}

export const MISTAKES = {
  badLimit: () => ({ controllers: [users('bad', RateLimit('lots'))] }),
  twoDecorators: () => RateLimit('1/s')(users('twice', RateLimit('9/h'))),
  notController() {
    class Resolver {
      @RateLimit('1/s')
      find() {}
    }
    return { providers: [Resolver] };
  },
};

@Module({ providers: [{ provide: 'LIMIT', useValue: '1/h' }], exports: ['LIMIT'] })
export class Settings {}

export function create(platform, module, { controllers = [], providers = [], trustProxy = false } = {}) {
  const all = [Main, users('v1', RateLimit('2/h')), users('v2', SkipRateLimit()), ...controllers];
  @Module({ imports: [module], controllers: all, providers })
  class Root {}
  const server = platform === 'Express' ? new ExpressAdapter() : new FastifyAdapter({ trustProxy });
  if (platform === 'Express') server.set('trust proxy', trustProxy);
  return NestFactory.create(Root, server, { logger: false, abortOnError: false });
}

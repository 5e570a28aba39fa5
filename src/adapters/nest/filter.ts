import { type ArgumentsHost, Catch, type ExceptionFilter } from '@nestjs/common';
import type { Checks } from './checks.js';
import { RateLimitException } from './exception.js';

/** Sends a refusal as the other adapters do. */
export class RefusalFilter implements ExceptionFilter {
  readonly #checks: Checks;

  constructor(checks: Checks) {
    this.#checks = checks;
  }

  catch(exception: RateLimitException, host: ArgumentsHost): void {
    // A resolver has no response of its own, and must fail.
    if (host.getType() !== 'http') throw exception;
    this.#checks.refuse(host.switchToHttp().getResponse(), exception);
  }
}

Catch(RateLimitException)(RefusalFilter);

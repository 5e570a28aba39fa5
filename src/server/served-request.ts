import { IncomingMessage } from 'node:http';
import { hasBody } from '../wire/has-body.js';
import { isLoopback } from './config/settings.js';

/**
 * Lets only a WebSocket handshake count as an upgrade. Others are served as plain HTTP:
 * a tunnel to h2c would carry any number of requests past the limits.
 */
export class ServedRequest extends IncomingMessage {
  // Declared only: Node's constructor sets it, through the setter.
  declare private asksForUpgrade: boolean;
  /** Set until a caller that waits for `100 Continue` has been sent it. */
  sendContinue: (() => void) | undefined;

  askForBody(): void {
    this.sendContinue?.();
    this.sendContinue = undefined;
  }

  get upgrade(): boolean {
    if (!this.asksForUpgrade || this.method === 'CONNECT') return this.asksForUpgrade;
    return this.method === 'GET' && this.headers.upgrade?.toLowerCase() === 'websocket' && !hasBody(this);
  }

  set upgrade(asks: boolean) {
    this.asksForUpgrade = asks;
  }
}

/** Any website can point a name of its own at loopback, and then use what is served there. Its `Host` shows that. */
export const asksAtLoopback = ({ headers }: IncomingMessage): boolean =>
  isLoopback(headers.host?.replace(/:\d+$/, '') ?? '');

import type { Awaitable } from '../core/async/awaitable.js';
import type { FieldPaths } from '../rules/key-source.js';

/** Why a key cannot be read from a request, which is then refused with this status. */
export class Unreadable {
  readonly status: 400 | 408 | 413 | 415 | 429 | 503;
  /** Without one, the caller is told how to send the rule's key. */
  readonly detail: string | undefined;

  constructor(status: Unreadable['status'], detail?: string) {
    this.status = status;
    this.detail = detail;
  }
}

/** A key that the guard and the application might read differently. */
export const AMBIGUOUS: Unreadable = new Unreadable(400);

/** The request ended before its body could be read. */
export const CUT_SHORT: Unreadable = new Unreadable(400, 'The body was cut short.');

/** Stands for the fields of a body that goes to the application without passing the guard. They may say anything. */
export const UNSEEN: unique symbol = Symbol('unseen');

/** Whether fields that turn up after the decision would have added no charge to it. */
export type IsCounted = (fields: unknown) => boolean;

/** How the guard reads one framework's request. `Rest` is whatever else the adapter hands to `check`. */
export interface RequestReader<Request, Rest = undefined> {
  /** Set where guards may see one request in turn, and a request is never used again with the same `Rest`. */
  readonly stacks?: boolean;
  /** Set where the guard runs apart from the application, which therefore cannot call `refund`. */
  readonly isOutsideApplication?: boolean;
  /** Set where the framework takes header names quickest in lower case. */
  readonly prefersLowerCase?: boolean;
  /** Where the guard keeps its notes on a request, if adding a property to the request itself is slow. */
  notesOn?(request: Request): object | undefined;
  method(request: Request): string;
  /** The whole path as the caller sent it, with its query; or an absolute URL. */
  target(request: Request): string;
  /** The path that the router goes by, where mounting or rewriting makes it differ. Rules match either. */
  routedTarget?(request: Request): string;
  /** The starts of that path at which the routers around the guard are mounted, outermost first: `/v1`, `/v1/:tenant`. */
  mountPaths?(request: Request): readonly string[];
  /** `name` is in lower case. */
  header(request: Request, name: string): string | undefined;
  /** The host that the request names elsewhere than in `Host`: in HTTP/2's `:authority`, or in an absolute URL. */
  authority?(request: Request, rest: Rest): string | undefined;
  /** Whether a header came more than once or in another spelling, where the framework can tell. */
  isAmbiguous?(request: Request, name: string): boolean;
  /** The address of the socket's other end. */
  peer(request: Request, rest: Rest): string | undefined;
  /** The caller by the application's own proxy setting, if it has one that does not trust everyone. */
  forwardedPeer?(request: Request): string | undefined;
  /** The arguments after `request` that the user's `address` callback gets. */
  addressArguments?(rest: Rest): readonly unknown[];
  /** Whether all of the request has been received, so that its caller cannot put the answer off. By default it has. */
  hasArrived?(request: Request, rest: Rest): boolean;
  /** Whether the body has yet to be received and parsed. Rules that need none are then decided first. */
  hasUnreadBody?(request: Request): boolean;
  /**
   * Asked when a matching rule `needsUser`. If true, the request has yet to be authenticated: such rules are left out,
   * and the adapter must check the request again afterwards.
   */
  defers?(request: Request, rest: Rest): boolean;
  /** Whether the request was answered before that second check, and so may lack the user or the body for good. */
  isAnswered?(request: Request): boolean;
  /** Said before a body is asked for that holds a prompt, and so may be far larger than others. */
  expectPrompt?(request: Request): void;
  /**
   * Asked only when a matching rule has a `body:` key or reads a prompt. An object, `URLSearchParams` or `FormData`;
   * `null` if the request has no such body; `undefined` if it has one that no parser has read; or an `Unreadable`.
   */
  body(request: Request): Awaitable<unknown>;
  /** Sets members of a JSON body that `body` has read, so that the handler finds them there. */
  amend?(request: Request, amendment: Amendment, rest: Rest): Awaitable<void>;
  /**
   * Like `body`, where the application may take a query parameter or the method from it. Only the field at `paths` is
   * needed, so the body's size is no flaw. The request must not be served with a later value, unless it `isCounted`.
   * It may also be `UNSEEN`.
   */
  formFields?(request: Request, paths: FieldPaths, isCounted: IsCounted): Awaitable<unknown>;
  /** Whether the application may be handed a field of `formFields` when it asks for a query parameter. */
  mergesBodyIntoQuery?(request: Request): boolean;
  /** The claims of the request's token, where they are known without one, as in a log. */
  claims?(request: Request): Readonly<Record<string, unknown>>;
  /** Aborts when the caller leaves. Asked only when the request has to wait. */
  signal(request: Request, rest: Rest): AbortSignal | undefined;
}

/** Gives the members to set in a JSON object. */
export type Amendment = (body: Record<string, unknown>) => Record<string, unknown>;

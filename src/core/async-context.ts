// Asked for at run time, because an import would keep this module from loading on Workers.
const hooks = globalThis.process?.getBuiltinModule?.('node:async_hooks');

/** A value that follows a task through its awaits. Where the runtime cannot do that, it is always undefined. */
export interface AsyncContext<Value> {
  run<Result>(value: Value, task: () => Result): Result;
  getStore(): Value | undefined;
}

export function createAsyncContext<Value>(): AsyncContext<Value> {
  return hooks ? new hooks.AsyncLocalStorage<Value>() : { run: (_, task) => task(), getStore: () => undefined };
}

/** Runs `task` outside the caller's async context, so that a timer or socket it starts keeps no request alive. */
export const detached: <Result>(task: () => Result) => Result =
  hooks?.AsyncLocalStorage.snapshot() ?? ((task) => task());

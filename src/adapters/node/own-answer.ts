type Method = (...args: unknown[]) => unknown;

/**
 * Returns a test of whether one of these methods has been called since. They begin an answer whose head may be written
 * only later, as when a template is read from disk, so `headersSent` does not show that a callback has answered.
 */
export function watchAnswering(response: object, methods: readonly string[]): () => boolean {
  let hasBegun = false;
  for (const name of methods) {
    const method: Method | undefined = Reflect.get(response, name);
    if (method === undefined) continue;
    Reflect.set(response, name, (...args: unknown[]) => {
      const result = method.apply(response, args);
      hasBegun = true;
      return result;
    });
  }
  return () => hasBegun;
}

/** Calls back each time that Express sets this member of a request. */
export function onAssignment<Request extends object, Name extends keyof Request>(
  request: Request,
  name: Name,
  listener: (value: Request[Name]) => void,
): void {
  let value = request[name];
  Object.defineProperty(request, name, {
    configurable: true,
    enumerable: true,
    get: () => value,
    set(next: Request[Name]) {
      value = next;
      listener(next);
    },
  });
}

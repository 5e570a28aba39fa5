// Dividing whole doubles rounds the right way as long as the dividend is a safe integer.

/** `a * b / divisor`, rounded down, exactly. */
export function scaleDown(a: number, b: number, divisor: number): number {
  const product = a * b;
  return product <= Number.MAX_SAFE_INTEGER ? Math.floor(product / divisor) : scaleLarge(a, b, 0, divisor);
}

/** `a * b / divisor`, rounded up, exactly. */
export function scaleUp(a: number, b: number, divisor: number): number {
  const product = a * b;
  return product <= Number.MAX_SAFE_INTEGER ? Math.ceil(product / divisor) : scaleLarge(a, b, divisor - 1, divisor);
}

function scaleLarge(a: number, b: number, extra: number, divisor: number): number {
  return Number((BigInt(a) * BigInt(b) + BigInt(extra)) / BigInt(divisor));
}

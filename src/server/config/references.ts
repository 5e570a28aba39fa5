import { ConfigError } from '../../core/errors.js';

// Characters for private use stand in for `${` and `}` while the file is parsed, since YAML gives braces a meaning.
// Variables are put in afterwards, so what they hold is never read as YAML, and comments need none.
const WRITTEN = /\$\{(\w+(?::-[^{}\n]*)?)\}/g;
const MASKED = /(\$?)\uE000(\w+)(?::-([^\uE000\uE001]*))?\uE001/g;

/** Where a variable that holds `123` or `true` still means text. */
const TEXT_OPTION = /\.(key|token|secret|name|plan|rule|reason|account|(headers|query)\.[^.]+)$/;

/** In code a number is milliseconds. In a file `for: 60` may well mean seconds, so it is read as text without a unit. */
const DURATION_OPTION = /\.(maxWait|stale|retry\.(base|cap|timeout)|block\.for|store\.timeout|store\.lease)$/;

// Aliases can make a few lines stand for an endless document.
const MOST_VALUES = 5_000_000;
const DEEPEST = 20;

export const maskReferences = (text: string): string => text.replace(WRITTEN, '\uE000$1\uE001');

/** A copy of a parsed document, with the environment's values for `${NAME}` and `${NAME:-default}`. */
export function resolveReferences(document: unknown): unknown {
  let values = 0;
  function resolve(value: unknown, option: string, depth: number): unknown {
    if (++values > MOST_VALUES || depth > DEEPEST) {
      const message = `The policy holds over ${MOST_VALUES} values, or is nested over ${DEEPEST} deep.`;
      throw new ConfigError(message, { option });
    }
    if (typeof value !== 'object' || value === null) {
      const scalar = typeof value === 'string' && value.includes('\uE000') ? substitute(value, option) : value;
      return typeof scalar === 'number' && DURATION_OPTION.test(option) ? `${scalar}` : scalar;
    }
    if (Array.isArray(value)) return value.map((item, index) => resolve(item, `${option}[${index}]`, depth + 1));
    const copy: Record<string, unknown> = { ...value };
    for (const key in copy) copy[key] = resolve(copy[key], `${option}.${key}`, depth + 1);
    return copy;
  }
  return resolve(document, 'policy', 0);
}

function substitute(masked: string, option: string): unknown {
  const text = masked.replace(MASKED, (_, escaped: string, name: string, fallback: string | undefined) => {
    if (escaped) return `\${${name}${fallback === undefined ? '' : `:-${fallback}`}}`;
    const value = (Object.hasOwn(process.env, name) && process.env[name]) || fallback;
    if (value !== undefined) return value;
    throw new ConfigError(`The variable ${name} is not set: set it, or write \${${name}:-default}.`, { option });
  });
  return /^(true|false|0|[1-9]\d*|0\.\d+)$/.test(text) && !TEXT_OPTION.test(option) ? JSON.parse(text) : text;
}

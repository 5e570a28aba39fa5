import { readFile, stat } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { ConfigError } from '../../core/errors.js';
import { maskReferences } from './references.js';
import { lineOf, parseYaml } from './yaml.js';

const LARGEST_FILE_MIB = 64;
const SPLIT_NUMBER = /[[{].*\s\d+,\d{3}\b|\[\d+,\d{3}\//;
const SPLIT_NUMBER_HINT = ' Within [ ] or { } a comma ends a value: write 10,000 as 10000.';

/**
 * Reads a YAML or JSON file for `use`, which passes the parts that it needs through `resolveReferences`.
 * A `ConfigError` about a value in the file gets the file and the line.
 */
export async function withDocument<Result>(
  path: string,
  use: (document: NonNullable<unknown>) => Result | Promise<Result>,
): Promise<Result> {
  const text = maskReferences(await readText(path));
  const document = parseYaml(text, path);
  try {
    return await use(document);
  } catch (error) {
    if (!(error instanceof ConfigError) || !error.option || error.option.startsWith('--')) throw error;
    const line = lineOf(text, error.option.replace(/^policy\.?/, ''));
    const hint = SPLIT_NUMBER.test(
      text
        .split(/\r\n?|\n/, line)
        .at(-1)!
        .slice(0, 1000),
    )
      ? SPLIT_NUMBER_HINT
      : '';
    throw new ConfigError(`${path}, line ${line}: ${error.message}${hint}`, { option: error.option, cause: error });
  }
}

/** Reads a file that `option` names, relative to the configuration's `file`. */
export async function readBeside(file: string | undefined, path: string, option: string): Promise<string> {
  try {
    return await readFile(resolve(dirname(file ?? '.'), path), 'utf8');
  } catch (cause) {
    // The value may be a key that was given in place of its path, so it is not shown.
    const { code } = cause as NodeJS.ErrnoException;
    throw new ConfigError(`Cannot read the file that ${option} names (${code}).`, { option, cause });
  }
}

async function readText(path: string): Promise<string> {
  try {
    if ((await stat(path)).size > LARGEST_FILE_MIB * 2 ** 20) throw new Error(`it is over ${LARGEST_FILE_MIB} MiB`);
    return await readFile(path, 'utf8');
  } catch (cause) {
    throw new ConfigError(`Cannot read the file ${path}: ${(cause as Error).message}.`, { cause });
  }
}

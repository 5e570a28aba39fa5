import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { transformSync } from 'esbuild';
import { onTestFinished } from 'vitest';

/** Runs the code under a heading of a page. `scope` gives what it imports and declares; `result` is an expression to return. */
export function runRecipe(heading: string, scope: object, result = '', file = 'docs/recipes.md') {
  const page = readFileSync(file, 'utf8');
  const [, source] = new RegExp(`^## ${heading}$.*?^\`\`\`ts\n(.*?)^\`\`\``, 'ms').exec(page);
  const { code } = transformSync(source.replace(/^import .*\n/gm, ''), { loader: 'ts' });
  return new Function(...Object.keys(scope), `return (async () => { ${code}; return ${result}; })()`)(
    ...Object.values(scope),
  );
}

/** A path in a folder that is removed when the current test ends. */
export function scratchPath(name: string) {
  const folder = mkdtempSync(join(tmpdir(), 'ratepact-recipe-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return join(folder, name);
}

import { rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import { buildSync } from 'esbuild';

/** Loads one of the applications here, with the packages that are installed in `folder`. */
export function compileIn(folder, name) {
  const outfile = resolve(folder, `.compiled/nest-${name}-${process.pid}.mjs`);
  const tsconfigRaw = { compilerOptions: { experimentalDecorators: true } };
  const entryPoints = [`test/adapters/nest/${name}.ts`];
  buildSync({ entryPoints, outfile, tsconfigRaw, bundle: true, packages: 'external', format: 'esm', platform: 'node' });
  try {
    // Most Nest applications are CommonJS, and so load the package in this way.
    return createRequire(import.meta.url)(outfile);
  } finally {
    rmSync(outfile);
  }
}

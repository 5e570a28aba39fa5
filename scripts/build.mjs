// Bundles each entry point, because loading a few files is several times quicker than loading each module.
import { chmodSync, readdirSync, rmSync } from 'node:fs';
import { build } from 'esbuild';

rmSync('dist', { recursive: true, force: true });
await build({
  entryPoints: readdirSync('src/entries').map((file) => `src/entries/${file}`),
  outdir: 'dist',
  chunkNames: 'chunks/[hash]',
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20.19',
  // Inlines constants, which the bundler would otherwise turn into variables.
  minifySyntax: true,
  packages: 'external',
  logLevel: 'warning',
});
chmodSync('dist/cli.js', 0o755);

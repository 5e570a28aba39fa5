// Bundles each entry point, because loading a few files is several times quicker than loading each module.
// A library that is imported from `devDependencies` is bundled too: its package is many times the size of what is used.
// Each such library needs a row in THIRD-PARTY-NOTICES.md.
import { chmodSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { build } from 'esbuild';

const { dependencies, peerDependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
const common = { bundle: true, platform: 'node', target: 'node20.19', logLevel: 'warning' };

/** An application that is bundled as an ES module has no `require` to load Node's own modules with. */
const builtinsWithoutRequire = {
  name: 'builtins-without-require',
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^[^.]/, namespace: 'file' }, ({ path }) =>
      isBuiltin(path) ? { path, namespace: 'builtin' } : undefined,
    );
    onLoad({ filter: /./, namespace: 'builtin' }, ({ path }) => ({
      contents: `module.exports = process.getBuiltinModule?.('${path}') ?? require('${path}');`,
    }));
  },
};

rmSync('dist', { recursive: true, force: true });
await build({
  ...common,
  entryPoints: readdirSync('src/entries').map((file) => `src/entries/${file}`),
  outdir: 'dist',
  // Beside the entries, so that one relative path leads every file to the Redis client.
  chunkNames: 'chunk-[hash]',
  splitting: true,
  format: 'esm',
  // Inlines constants, which the bundler would otherwise turn into variables.
  minifySyntax: true,
  alias: { '@redis/client': './redis-client.cjs' },
  external: [...Object.keys({ ...dependencies, ...peerDependencies }), 'cloudflare:workers', './redis-client.cjs'],
});
// It stays CommonJS, since it requires the two external packages. It does so only for features that are not used.
await build({
  ...common,
  stdin: { contents: "export { createClient, RedisClient } from '@redis/client';", resolveDir: '.' },
  outfile: 'dist/redis-client.cjs',
  minifyWhitespace: true,
  plugins: [builtinsWithoutRequire],
  external: ['@node-rs/xxhash', '@opentelemetry/api'],
});
chmodSync('dist/cli.js', 0o755);

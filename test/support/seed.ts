import fc from 'fast-check';

// Property tests repeat exactly. `npm run fuzz` sets these variables to explore further.
fc.configureGlobal({ seed: Number(process.env.FUZZ_SEED ?? 429), numRuns: Number(process.env.FUZZ_RUNS ?? 100) });

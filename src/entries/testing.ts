export { type FakeApi, type FakeApiOptions, type FakeRequest, fakeApi } from '../testing/fake-api.js';
export type { DialectName } from '../testing/fake-dialects.js';
export type { Faults, RandomFault, ScriptedFault } from '../testing/fake-faults.js';
export { type ManualClock, manualClock } from '../testing/manual-clock.js';
export { memoryDeadLetters } from '../testing/memory-dead-letters.js';

import { mostIn } from './allowance.js';
import { type Call, countPassed, spanOf } from './caller.js';
import { type Finding, fail, notTested, pass, showTime } from './finding.js';
import { LARGEST_WAVE, type Session } from './session.js';

/** How much of the limit is left for the last wave to race for. */
const CONTESTED = 20;

export async function checkConcurrency(session: Session): Promise<Finding> {
  session.known();
  await session.rest();
  const finding = await race(session);
  return (finding.result === 'fail' && (await session.again(() => race(session)))) || finding;
}

async function race(session: Session): Promise<Finding> {
  const allowance = session.known();
  const contested = Math.min(allowance.calls, CONTESTED);
  const calls: Call[] = [];
  for (let left = allowance.calls - contested; left > 0; left -= LARGEST_WAVE) {
    calls.push(...(await session.caller.atOnce(Math.min(left, LARGEST_WAVE))));
  }
  const size = Math.min(2 * contested + 10, LARGEST_WAVE);
  calls.push(...(await session.caller.atOnce(size)));
  const [passed, spanMs] = [countPassed(calls), spanOf(calls)];
  const seen = `${passed} of ${calls.length} calls, ${size} at once, passed in ${showTime(spanMs)}`;
  const evidence = `${seen}, against a limit of ${allowance.calls}`;
  if (passed > mostIn(spanMs, allowance)) return fail(evidence);
  if (passed === calls.length) return notTested(`${evidence}: too slow to exceed it`);
  return passed === 0 ? notTested(`${evidence}: the key had not recovered`) : pass(evidence);
}

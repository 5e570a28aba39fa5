import { describe, expect, test } from 'vitest';
import { PRESSED, passedAt, refusedAt, sendAt, times } from '../../../../test/support/pacing.js';
import { Ledger } from '../../ledger.js';
import { Link } from '../../link.js';
import { Concurrency } from './concurrency.js';
import { Dispute } from './dispute.js';
import { Fit } from './fit.js';
import { Inferred } from './inferred.js';
import { Noise } from './noise.js';
import { isOwnRefusal, Witnesses } from './witnesses.js';

describe('a hidden limit', () => {
  function open() {
    const gate = new Inferred(new Ledger(), new Link(), 30_000, { isTesting: false }, () => {});
    let number = 0;
    const call = (at, waitMs?, waitedMs = 60_000) => {
      const send = sendAt(at, { number, waitedMs: number++ === 0 ? 0 : waitedMs });
      const answer = waitMs === undefined ? passedAt(at + 1) : refusedAt(at + 1, waitMs);
      gate.sent(send);
      gate.answered(send, answer);
      if (waitMs !== undefined) gate.refused(send, answer, Infinity);
    };
    return { gate, call };
  }

  test('is a window if a run is followed by a long dry spell', () => {
    const { gate, call } = open();
    times(20, (index) => call(10 * index));
    call(200, 60_000);
    call(60_200);
    expect(gate.explain()).toEqual([{ source: 'inferred', unit: 'requests', limit: 20, windowMs: 60_000 }]);
  });

  test('is a rate of what passed between two short blocks', () => {
    const { gate, call } = open();
    times(20, (index) => call(index));
    call(20, 100);
    times(50, (index) => call(120 + 100 * index));
    call(5030, 100);
    call(5130);
    const [{ limit, windowMs }] = gate.explain();
    expect([limit, windowMs]).toEqual([expect.closeTo(10, 0), 1000]);
  });

  test('is not inferred from time in which no call waited', () => {
    const { gate, call } = open();
    times(20, (index) => call(900 * index, undefined, 0));
    call(18_000, 1000, 0);
    call(19_000, undefined, 0);
    expect(gate.explain()).toEqual([]);
  });

  test('without a stated wait is tried at ever longer round times', () => {
    const { gate, call } = open();
    times(20, (index) => call(index));
    let at = 20;
    const tries = times(4, () => {
      call(at, 0);
      at = gate.readyAt(PRESSED, at);
      return Math.floor(at / 1000);
    });
    expect(tries).toEqual([1, 3, 10, 30]);
  });
});

describe('a limit on calls in flight', () => {
  function capped() {
    const gate = new Concurrency(new Link());
    let number = 0;
    const send = () => {
      gate.sent(sendAt(0));
      return sendAt(0, { number: number++ });
    };
    const refuse = (call) => {
      gate.answered(call, refusedAt(0));
      const isExplained = gate.refused(refusedAt(0), !gate.isCapped);
      gate.release();
      return isExplained;
    };
    times(10, send);
    refuse(send());
    return { gate, send, refuse };
  }

  test('is suggested by a refusal, and confirmed by one just above it', () => {
    const { gate, send, refuse } = capped();
    expect([gate.explain()[0].limit, gate.readyAt(PRESSED, 0)]).toEqual([10, Infinity]);
    for (let round = 0; round < 24; round++) {
      gate.release();
      send();
    }
    expect(gate.readyAt(PRESSED, 0)).toBe(0);
    expect(refuse(send())).toBe(true);
  });

  test('is refuted by a refusal far below it', () => {
    const { gate, send, refuse } = capped();
    times(8, () => gate.release());
    expect([refuse(send()), gate.explain()]).toEqual([false, []]);
  });
});

describe('noise', () => {
  const judge = (numbers) => {
    const noise = new Noise();
    const verdicts = numbers.map((number) => {
      noise.advance(number, false);
      return noise.weigh({ needed: undefined, isWaitStated: false, isOverload: false });
    });
    return { isLimit: verdicts.at(-1), isPresent: noise.isPresent };
  };
  const everyFifth = times(20, (index) => 5 * index);

  test.each([
    ['two in a row', [100, 101], false, false],
    ['three in a row', [100, 101, 102], true, false],
    ['three far apart', [100, 200, 300], false, true],
    ['every fifth', everyFifth, false, true],
    ['every fifth, and then four in a row', [...everyFifth, 100, 101, 102, 103], false, true],
    ['every fifth, and then ten in a row', [...everyFifth, ...times(10, (index) => 100 + index)], true, true],
    ['every fifth, and three in a row much later', [...everyFifth, 500, 501, 502], true, false],
  ])('of refused calls, %s', (_, numbers, isLimit, isPresent) => {
    expect(judge(numbers)).toEqual({ isLimit, isPresent });
  });
});

describe('witnesses', () => {
  const refuse = (witnesses, send, passes, resumedAt) =>
    witnesses.refused(send, refusedAt(send.sentAt), passes, { resumedAt });

  test('a call that is refused again counts once, and another call counts too', () => {
    const witnesses = new Witnesses();
    const history = refuse(witnesses, sendAt(0), 10, -Infinity);
    expect(isOwnRefusal(refuse(witnesses, sendAt(1000, { history }), 0, -Infinity))).toBe(false);
    expect(witnesses.countAt(1000)).toBe(1);
    refuse(witnesses, sendAt(1001), 0, -Infinity);
    expect(witnesses.countAt(1001)).toBe(2);
  });

  test.each([
    ['with no block between', -Infinity, true],
    ['after a block', 400, false],
  ])('a refusal of a call that was overtaken %s', (_, resumedAt, isOwn) => {
    const witnesses = new Witnesses();
    const history = refuse(witnesses, sendAt(0), 10, -Infinity);
    witnesses.passed(sendAt(500));
    expect(isOwnRefusal(refuse(witnesses, sendAt(1000, { history }), 1, resumedAt))).toBe(isOwn);
  });

  test('a call that was first refused in a crowd is not blamed for being overtaken', () => {
    const witnesses = new Witnesses();
    const [history] = times(3, (at) => refuse(witnesses, sendAt(at), at === 0 ? 10 : 0, -Infinity));
    witnesses.passed(sendAt(500));
    expect(refuse(witnesses, sendAt(1000, { history }), 1, 400).overtaken).toBe(0);
  });
});

describe('a stated wait', () => {
  const dispute = () => new Dispute({ number: 10, sentAt: 1000 }, { at: 1100 }, 100);

  test('is disproved by one call that left well after the refused one, and passed', () => {
    expect(dispute().passed({ number: 11, sentAt: 1060 })).toBe(true);
  });

  test('is disproved only by the third call that may have overtaken it', () => {
    const close = dispute();
    expect([11, 12, 13].map((number) => close.passed({ number, sentAt: 1001 }))).toEqual([false, false, true]);
  });

  test('is not tried by calls from before it, or from after its answer', () => {
    expect(dispute().passed({ number: 9, sentAt: 990 })).toBe(false);
    expect(dispute().passed({ number: 11, sentAt: 1100 })).toBe(false);
  });
});

test.each([
  ['keep falling', [40, 20, 10, 5], true],
  ['settle', [40, 20, 20, 20], false],
])('estimates that %s', (_, counts, isPoor) => {
  const fit = new Fit();
  const lessons = counts.map((count) => ({ window: { count } }));
  for (let index = 1; index < lessons.length; index++) fit.review(lessons[index - 1], lessons[index], counts[index]);
  expect([fit.isPoor(false), fit.isPoor(true)]).toEqual([isPoor, false]);
});

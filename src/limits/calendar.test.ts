import fc from 'fast-check';
import { expect, test } from 'vitest';
import { calendar } from './calendar.js';

test.each([
  ['a UTC day', 'day', 'UTC', 1, '2028-05-01T10:00Z', '2028-05-02T00:00Z'],
  ['a day that has just begun', 'day', 'UTC', 1, '2028-05-01T00:00Z', '2028-05-02T00:00Z'],
  ['a day of 23 hours', 'day', 'Europe/Berlin', 1, '2028-03-26T00:00+01:00', '2028-03-27T00:00+02:00'],
  ['a day of 25 hours', 'day', 'Europe/Berlin', 1, '2028-10-29T00:00+02:00', '2028-10-30T00:00+01:00'],
  ['a day before a skipped midnight', 'day', 'America/Havana', 1, '2024-03-09T12:00-05:00', '2024-03-10T01:00-04:00'],
  ['a day before a doubled midnight', 'day', 'America/Havana', 1, '2024-11-02T12:00-04:00', '2024-11-03T00:00-04:00'],
  ['a day whose last hour repeats', 'day', 'America/Santiago', 1, '2024-04-06T12:00-03:00', '2024-04-07T00:00-04:00'],
  ['a week, from Sunday', 'week', 'Asia/Kathmandu', 1, '2028-05-07T23:00+05:45', '2028-05-08T00:00+05:45'],
  ['a week, from Monday', 'week', 'UTC', 1, '2028-05-08T00:00Z', '2028-05-15T00:00Z'],
  ['a billing month in February', 'month', 'UTC', 31, '2027-01-31T00:00Z', '2027-02-28T00:00Z'],
  ['a billing month after February', 'month', 'UTC', 31, '2028-02-29T00:00Z', '2028-03-31T00:00Z'],
  ['a billing month in December', 'month', 'UTC', 15, '2027-12-20T00:00Z', '2028-01-15T00:00Z'],
  ['a year', 'year', 'Pacific/Kiritimati', 1, '2027-12-31T12:00Z', '2029-01-01T00:00+14:00'],
])('finds the end of %s', (_name, period, timeZone, resetDay, time, end) => {
  expect(new Date(calendar(period, timeZone, resetDay)(Date.parse(time)))).toEqual(new Date(end));
});

test('a day ends exactly where the local date changes, in any zone', () => {
  const times = fc.integer({ min: Date.UTC(2020, 0), max: Date.UTC(2040, 0) });
  fc.assert(
    fc.property(fc.constantFrom(...Intl.supportedValuesOf('timeZone')), times, (timeZone, time) => {
      const { format } = new Intl.DateTimeFormat('en', { timeZone });
      const end = calendar('day', timeZone, 1)(time);
      expect(format(end - 1)).toBe(format(time));
      expect(format(end)).not.toBe(format(time));
    }),
  );
});

import { expect, it } from 'vitest';
import { rateLimit } from '../../adapters/web.js';

const [JSON_TYPE, FORM, MULTIPART] = [
  'application/json',
  'application/x-www-form-urlencoded',
  'multipart/form-data; boundary=b',
];
const part = (name, value) => `--b\r\nContent-Disposition: form-data; name="${name}"\r\n\r\n${value}\r\n--b--`;

/** The status of one request, and what it has cost ann. */
async function send(type, body) {
  const guard = rateLimit({ rules: [{ by: 'body:email', limit: '5/h' }] }, { address: () => '192.0.2.1' });
  const request = new Request('http://api.test', { method: 'POST', headers: { 'content-type': type }, body });
  const { status } = await guard.wrap(() => new Response())(request);
  return [status, (await guard.usage('ann'))[0].used];
}

it.each([
  [JSON_TYPE, '{"a":"&email=ann&"}'],
  [JSON_TYPE, '{"email":"decoy","a":"&e%6Dai%6c=%61nn&"}'],
  [JSON_TYPE, '["&EMAIL=decoy&email=ann&email=b&email=c&email=d&email=e&"]'],
  [JSON_TYPE, '["&email=b&email=c&email=d&email=e&email=ann&"]'],
  [JSON_TYPE, `["&email=ann${'+'.repeat(20_000)}&"]`],
  [MULTIPART, part('a', '&email=ann&')],
])('counts the account of %s that is read as a form (%#)', async (type, body) => {
  expect(await send(type, body)).toEqual([200, 1]);
});

it.each(['/next?a=1&email=ann&b=2', `/leave?a=1&email=bob ${'and a long letter '.repeat(1000)}`])(
  'serves and charges once a body that holds a link (%#)',
  async (link) => {
    expect(await send(JSON_TYPE, JSON.stringify({ email: 'ann', link }))).toEqual([200, 1]);
  },
);

it.each([
  [MULTIPART, part('\ufeffemail', 'ann')],
  [FORM, '\ufeff\ufeffemail=ann'],
  [FORM, `${'\ufeff'.repeat(20)}email=ann`],
])('refuses a field of %s behind a byte order mark (%#)', async (type, body) => {
  expect(await send(type, body)).toEqual([400, 0]);
});

import { figure } from './measure.mjs';

/** Each panel is one saved row: its suite, its measure, and what to call the subjects that are shown. */
const PANELS = [
  {
    title: 'One decision in memory, 10,000 keys',
    row: ['limiter', 'One decision, 10,000 keys'],
    subjects: {
      'sliding log': 'ratepact takeSync',
      'await take': 'ratepact await take',
      'rate-limiter-flexible': 'rate-limiter-flexible',
      'express-rate-limit': 'express-rate-limit',
      hitlimit: 'hitlimit',
    },
  },
  {
    title: 'On Redis, 10,000 keys',
    row: ['redis', '256 in flight, 10,000 keys'],
    subjects: {
      'ratepact log': 'ratepact',
      'rate-limiter-flexible': 'rate-limiter-flexible',
      'rate-limiter-flexible, pipelined': 'the same, pipelined',
    },
  },
  {
    title: 'Gateway',
    row: ['gateway', 'Gateway, allowed'],
    subjects: { ratepact: 'ratepact', fastify: 'Fastify and plug-ins', nginx: 'NGINX' },
  },
  {
    title: 'Lost, of 3,300 sent to strict APIs',
    row: ['pacing', 'lost, of 3,300'],
    subjects: { ratepact: 'ratepact', ky: 'ky', 'undici RetryAgent': 'undici RetryAgent', Bottleneck: 'Bottleneck' },
  },
];

const [WIDTH, HEIGHT, LABELS, LONGEST_BAR, ROW] = [440, 178, 140, 200, 24];
const STYLE = `text{font:13px system-ui,sans-serif;fill:#1f2430}.title{font-weight:600;font-size:14px}.unit{fill:#667085}
.page{fill:#fff}.ours{fill:#2f6fde}.peer{fill:#b4bcc9}
@media(prefers-color-scheme:dark){text{fill:#e6e9ef}.unit{fill:#98a2b3}.page{fill:#0d1117}.peer{fill:#566070}}`;

function panel({ title, row: [suite, measure], subjects }, index, results) {
  const { unit, better, values } = results[suite].rows.find((row) => row.measure === measure);
  const most = Math.max(...Object.keys(subjects).map((subject) => values[subject]));
  const bars = Object.entries(subjects).map(([subject, label], at) => {
    const [y, width] = [46 + at * ROW, Math.round((values[subject] / most) * LONGEST_BAR)];
    const kind = label.startsWith('ratepact') ? 'ours' : 'peer';
    return `<text y="${y + 13}">${label}</text><rect class="${kind}" x="${LABELS}" y="${y}" width="${width}" height="17" rx="2"/>
<text x="${LABELS + width + 6}" y="${y + 13}">${figure(values[subject])}</text>`;
  });
  return `<g transform="translate(${16 + (index % 2) * WIDTH} ${12 + (index >> 1) * HEIGHT})">
<text class="title" y="16">${title}</text><text class="unit" y="34">${unit}; ${better} is better</text>
${bars.join('\n')}</g>`;
}

export function drawChart(results) {
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${2 * WIDTH} ${2 * HEIGHT}" role="img">
<title>ratepact beside its peers</title><style>${STYLE}</style><rect class="page" width="100%" height="100%"/>
${PANELS.map((each, index) => panel(each, index, results)).join('\n')}
</svg>\n`;
}

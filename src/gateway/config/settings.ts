import { ConfigError, invalid } from '../../core/errors.js';
import { parseFlag } from '../../guard/policy/parse-rule.js';
import { parseServerSettings, type ServerSettings } from '../../server/config/settings.js';
import type { Certificate } from '../../server/listener.js';
import type { RawSettings } from './config-file.js';
import { parseTls } from './tls.js';

export interface Settings extends ServerSettings {
  /** Undefined when the gateway only decides. */
  upstream: URL | undefined;
  decide: boolean;
  preserveHost: boolean;
  /** Each is a path, or the PEM itself. */
  tls: Certificate | undefined;
  logRefusals: boolean;
}

/** Checks the settings of a file, with the flags taking precedence. Errors name whichever gave the value. */
export function parseSettings(file: RawSettings, flags: RawSettings = {}): Settings {
  const raw = { ...file, ...flags };
  const option = (key: keyof RawSettings): string => (key in flags ? `--${key}` : key);
  if (parseFlag(raw.decide, 'decide') && raw.upstream !== undefined && 'decide' in flags === 'upstream' in flags) {
    const message = `Use either ${option('upstream')} or ${option('decide')}: a gateway that decides forwards nothing.`;
    throw new ConfigError(message, { option: option('decide') });
  }
  const decide = raw.decide === true && flags.upstream === undefined;
  return {
    decide,
    upstream: decide || raw.upstream === undefined ? undefined : parseUpstream(raw.upstream, option('upstream')),
    ...parseServerSettings(file, flags, { listen: 8080, timeout: '60s' }),
    preserveHost: parseFlag(raw.preserveHost, 'preserveHost'),
    logRefusals: parseFlag(raw.logRefusals ?? true, 'logRefusals'),
    tls: raw.tls === undefined ? undefined : parseTls(raw.tls),
  };
}

function parseUpstream(value: unknown, option: string): URL {
  if (String(value).includes('@')) {
    throw new ConfigError(`Invalid ${option}: a URL with a user or a password is not supported.`, { option });
  }
  if (typeof value !== 'string' || !/^https?:\/\/[^?#]+$/i.test(value.trim()) || !URL.canParse(value)) {
    throw invalid(option, value, 'use an http or https URL without a query, such as "http://127.0.0.1:3000"');
  }
  return new URL(value);
}

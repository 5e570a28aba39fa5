import type { Charge } from '../resolve/charges.js';
import type { RequestRecord } from '../respond/record.js';

const warned = new WeakSet<object>();

/** Tells the owner, once for each rule, that whole answers are charged their reservation, which may be far too much. */
export function reportMissingUsage({ incoming, corrected }: RequestRecord, unsettled: readonly Charge[]): void {
  for (const { rule, call, claims } of unsettled) {
    if (!call?.answers || warned.has(rule) || claims.some((claim) => corrected.has(claim))) continue;
    warned.add(rule);
    const message =
      `Rule "${rule.name}" found no usage in an answer of the model ${JSON.stringify(call.model)}, and charged the whole ` +
      "reservation. Pass the provider's usage on, and let a validator keep the stream_options that the guard adds.";
    incoming.context.report('warn', { type: 'missing-usage', rule: rule.name }, message);
  }
}

/** Where a 202 names the URL to poll. The last two are Azure's. */
export const JOB_HEADERS: readonly string[] = ['location', 'operation-location', 'azure-asyncoperation'];

/** The headers that hold a URL which a caller may follow. */
export const LINKING_HEADERS: readonly string[] = ['link', 'content-location', ...JOB_HEADERS];

/** The path and query of one of Anthropic's batches, or of their list. */
export const MESSAGE_BATCH: RegExp = /\/messages\/batches(?:\/[\w-]+)?(?:\?|$)/;

/** A batch's `results_url`. Anthropic's SDKs follow it by themselves with their key, whatever their base URL is. */
export const BATCH_RESULTS: RegExp = /(?<![^"])https?:\/\/[^"\s]+\/messages\/batches\/[\w-]+\/results(?![^"])/g;

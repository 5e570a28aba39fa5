/** The first bytes of every stored value. The digit is the version of the format. */
export const FORMAT = 'rp1';

/** A state is the format, `at`, `total`, `carry`, the key's expiry, and the size of the rest, which follows. */
export const STATE = `'<c3ddddI4'`;
export const STATE_BYTES = 39;

/** An image costs from 85 to about 1,600 tokens, whatever its bytes. Audio and files are left for `usage` to settle. */
const ATTACHMENT_TOKENS = 1000;

/** The `type` of a part that is not text, and the members under which Gemini and Bedrock send one. */
const ATTACHMENT_TYPE =
  /^(?:(?:input_)?(?:image|audio|video|file)(?:_url)?|base64|url|computer_screenshot|image_generation_call)$/;
const ATTACHMENT_MEMBER = /^(?:inline_?[dD]ata|file_?[dD]ata|bytes)$/;
/** Signed or encrypted reasoning that is passed back. Its length says nothing about its tokens. */
const OPAQUE_MEMBER = /^(?:(?:thought_?)?[sS]ignature|encrypted_content)$/;

/** Tokens per hundred characters. Providers reckon with four characters to a token, which holds for English prose only. */
const LETTER_OR_SPACE = 25;
const DIGIT = 60;
const PUNCTUATION = 50;
/** Accented Latin, Greek, Cyrillic, Hebrew and Arabic, then the scripts of India and South-East Asia. */
const OTHER_LETTER = 45;
/** Chinese, Japanese and Korean, and each half of an emoji. */
const IDEOGRAPH = 90;
const FIRST_IDEOGRAPH = 0x2e80;

const ASCII_TOKENS = Uint8Array.from({ length: 128 }, (_, code) => {
  const character = String.fromCharCode(code);
  return /[a-z ]/i.test(character) ? LETTER_OR_SPACE : /\d/.test(character) ? DIGIT : PUNCTUATION;
});

/** Of a longer text, this many characters are looked at, evenly spread. It is prime, so as to miss any pattern. */
const SAMPLE = 509;

/** A parser or a middleware may leave objects that refer back to each other. Past this many, each is opened only once. */
const UNCHECKED_OBJECTS = 20_000;

/** About how many tokens the parts of a prompt come to: their text, their structure and their attachments. */
export function estimateTokens(parts: readonly unknown[]): number {
  let tokens = 0;
  let objects = 0;
  let opened: Set<object> | undefined;
  for (const pending = [...parts]; pending.length > 0; ) {
    const value = pending.pop();
    if (typeof value === 'object' && value !== null && ++objects > UNCHECKED_OBJECTS) {
      opened ??= new Set();
      if (opened.has(value)) continue;
      opened.add(value);
    }
    if (typeof value === 'string') tokens += tokensIn(value);
    else if (Array.isArray(value)) for (const item of value) pending.push(item);
    else if (typeof value === 'object' && value !== null) tokens += openMembers(value, pending);
    else if (value !== undefined) tokens++;
  }
  return Math.ceil(tokens);
}

/** Adds an object's values to `pending`, and gives the tokens of all that it does not add. */
function openMembers(part: { type?: unknown }, pending: unknown[]): number {
  if (typeof part.type === 'string' && ATTACHMENT_TYPE.test(part.type)) return ATTACHMENT_TOKENS;
  // A parser of forms may leave an uploaded file as bytes.
  if (ArrayBuffer.isView(part)) return ATTACHMENT_TOKENS;
  if (part.type === 'redacted_thinking') return 0;
  let tokens = 0;
  for (const name in part) {
    const value = (part as Record<string, unknown>)[name];
    if (ATTACHMENT_MEMBER.test(name)) tokens += ATTACHMENT_TOKENS;
    // Ollama's images are bare Base64.
    else if (name === 'images' && Array.isArray(value)) tokens += value.length * ATTACHMENT_TOKENS;
    else if (!OPAQUE_MEMBER.test(name)) pending.push(name, value);
  }
  return tokens;
}

function tokensIn(text: string): number {
  const count = Math.min(text.length, SAMPLE);
  const step = text.length / count || 0;
  let hundredths = 0;
  for (let index = 0; index < count; index++) {
    const code = text.charCodeAt((index * step) | 0);
    hundredths += code < 128 ? ASCII_TOKENS[code]! : code < FIRST_IDEOGRAPH ? OTHER_LETTER : IDEOGRAPH;
  }
  return (hundredths * step) / 100;
}

// Makes visible the characters that could hide or reorder the text around them.

// Emoji and several scripts need the two joiners, which do neither.
const UNSEEN = /((?![\n\t\u200c\u200d])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}])/u;

const codeOf = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

/** The runs of ordinary text, with `mark(code)` in place of each such character. */
export function reveal(text, mark) {
  return text.split(UNSEEN).map((piece, at) => (at % 2 ? mark(codeOf(piece)) : piece));
}

// PyTorch's seeded normal noise on the CPU, number for number, and NumPy's way of deriving seeds.
// xaidiff explains a classifier with edited pictures, which either a browser or xaidiff's Python
// package computes. With this file, one seed gives the same pictures in both, so a link to an
// explanation shows the same pictures wherever they are computed. This file follows
// `xaidiff/methods/noise.py`.
//
// The constants are those of the algorithms, and cannot be tuned.
const { imul } = Math;

const STATE_WORDS = 624;
const BLOCK = 16; // PyTorch draws this many normal numbers at a time

/**
 * Returns a generator of 32-bit words: MT19937 (Matsumoto and Nishimura, 1998).
 * @param {number} seed
 */
function mersenneTwister(seed) {
  const state = new Uint32Array(STATE_WORDS).fill(seed);
  for (let i = 1; i < STATE_WORDS; i++) {
    state[i] = imul(1812433253, state[i - 1] ^ (state[i - 1] >>> 30)) + i;
  }
  let at = 0;
  return () => {
    const next = (at + 1) % STATE_WORDS;
    const joined = (state[at] & 0x80000000) | (state[next] & 0x7fffffff);
    state[at] = state[(at + 397) % STATE_WORDS] ^ (joined >>> 1) ^ (joined & 1 ? 0x9908b0df : 0);
    let word = state[at];
    at = next;
    word ^= word >>> 11;
    word ^= (word << 7) & 0x9d2c5680;
    word ^= (word << 15) & 0xefc60000;
    return (word ^ (word >>> 18)) >>> 0;
  };
}

/**
 * Returns two normal numbers for two uniform ones.
 * @param {number} u
 * @param {number} v
 */
function boxMuller(u, v) {
  const radius = Math.sqrt(-2 * Math.log(1 - u));
  const angle = 2 * Math.PI * v;
  return [radius * Math.cos(angle), radius * Math.sin(angle)];
}

/**
 * Returns a function that draws as `torch.randn(count)` does from one seeded generator. If `count`
 * is below 16, PyTorch makes the numbers in pairs, from uniform doubles. Otherwise it makes them in
 * blocks of 16, from uniform floats.
 * @param {number} seed
 * @returns {(count: number) => Tensor}
 */
export function normals(seed) {
  const nextWord = mersenneTwister(seed);
  const uniformDouble = () => ((nextWord() & 0x1fffff) * 2 ** 32 + nextWord()) / 2 ** 53;
  const uniformFloat = () => (nextWord() & 0xffffff) / 2 ** 24;

  /** @type {number | null} */
  let spare = null;
  function nextOfPair() {
    if (spare !== null) {
      const second = spare;
      spare = null;
      return second;
    }
    const v = uniformDouble();
    const u = uniformDouble();
    const pair = boxMuller(u, v);
    spare = pair[1];
    return pair[0];
  }

  /** @param {Tensor} values */
  function fillInBlocks(values) {
    for (let i = 0; i < values.length; i++) values[i] = uniformFloat();
    const half = BLOCK / 2;
    for (let start = 0; start + BLOCK <= values.length; start += BLOCK) {
      for (let i = start; i < start + half; i++) {
        [values[i], values[i + half]] = boxMuller(values[i], values[i + half]);
      }
    }
  }

  return (count) => {
    if (count < BLOCK) return Float32Array.from({ length: count }, nextOfPair);
    const values = new Float32Array(count);
    fillInBlocks(values);
    if (count % BLOCK) fillInBlocks(values.subarray(count - BLOCK));
    return values;
  };
}

/** @param {number} word */
const xorShifted = (word) => word ^ (word >>> 16);

/**
 * Returns NumPy's `hashmix`, whose constant changes with every call.
 * @param {number} constant
 * @param {number} factor
 * @returns {(word: number) => number}
 */
function hasher(constant, factor) {
  return (word) => {
    const mixed = word ^ constant;
    constant = imul(constant, factor);
    return xorShifted(imul(mixed, constant));
  };
}

/**
 * Derives a new seed from `seed` and the number `stream`. Different streams give independent noise.
 * The new seed is the first 32 bits of NumPy's `SeedSequence((seed, stream))`, since PyTorch reads
 * no more of a seed.
 * @param {number} seed
 * @param {number} stream
 */
export function derivedSeed(seed, stream) {
  const isOneWord = seed < 2 ** 32;
  const entropy = isOneWord
    ? [seed, stream, 0, 0]
    : [seed % 2 ** 32, Math.floor(seed / 2 ** 32), stream, 0];
  const hash = hasher(0x43b0d7e5, 0x931e8875);
  const pool = entropy.map(hash);
  for (const from of pool.keys()) {
    for (const to of pool.keys()) {
      if (from === to) continue;
      pool[to] = xorShifted(imul(0xca01f9dd, pool[to]) - imul(0x4973f715, hash(pool[from])));
    }
  }
  return hasher(0x8b51f9dd, 0x58f38ded)(pool[0]) >>> 0;
}

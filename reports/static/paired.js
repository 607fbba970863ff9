// The browser's twin of bench/scoring/replicates.py.

const STEPS_PER_POINT = 500;
const NO_SCORE = 0xffff;
const MIN_REPLICATE_COUNT = 39;
const MAX_NON_FINITE_SHARE = 0.05;
const MIN_WIDTH = 1e-9;

function unpack(text, column) {
  const bytes = new DataView(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
  return Array.from({ length: bytes.byteLength / 6 }, (_, row) => {
    const steps = bytes.getUint16(6 * row + 2 * column, true);
    return steps === NO_SCORE ? NaN : steps / STEPS_PER_POINT;
  });
}

function mean(values) {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

// NumPy's method="weibull": the 1-based rank is share * (n + 1).
function percentile(sorted, share) {
  const index = Math.min(Math.max(share * (sorted.length + 1) - 1, 0), sorted.length - 1);
  const below = Math.floor(index);
  return sorted[below] + (index - below) * (sorted[Math.ceil(index)] - sorted[below]);
}

function pairedInterval(gain, base, other) {
  const differences = base.slice(0, other.length).map((value, index) => other[index] - value);
  const gains = differences.filter(Number.isFinite).sort((a, b) => a - b);
  const nonFiniteCount = differences.length - gains.length;
  if (gains.length < MIN_REPLICATE_COUNT || nonFiniteCount > MAX_NON_FINITE_SHARE * differences.length) return null;
  const [low, high] = [percentile(gains, 0.025), percentile(gains, 0.975)];
  if (high - low <= MIN_WIDTH) return null;
  const bias = mean(gains) - gain;
  return [Math.min(low - 2 * Math.max(bias, 0), gain), Math.max(high - 2 * Math.min(bias, 0), gain)];
}

function isConstantGain(base, other) {
  const differences = base.slice(0, other.length).map((value, index) => other[index] - value);
  return differences.length >= MIN_REPLICATE_COUNT && differences.every((difference) => difference > MIN_WIDTH);
}

// Scales from data values to pixels and colours.

const DOMAIN_PADDING_FRACTION = 0.05;
// RGB stops of increasing lightness, so that the order is legible with colour blindness.
const COLOUR_STOPS = [
  [104, 78, 196],
  [52, 134, 205],
  [44, 183, 152],
  [236, 190, 48],
];

export const COLOUR_SCALE_GRADIENT = `linear-gradient(to right, ${COLOUR_STOPS.map((stop) => `rgb(${stop})`)})`;

/** Return `[min, max]` of `values`, padded at both ends. */
export function computeDomain(values) {
  const [min, max] = [Math.min(...values), Math.max(...values)];
  const padding = (max - min || Math.abs(max) || 1) * DOMAIN_PADDING_FRACTION;
  return [min - padding, max + padding];
}

/** Return a function that maps the domain (first argument) linearly to the range (second argument). */
export function createLinearScale([domainMin, domainMax], [rangeStart, rangeEnd]) {
  return (value) => rangeStart + ((value - domainMin) / (domainMax - domainMin || 1)) * (rangeEnd - rangeStart);
}

/** Return round values within the domain `[min, max]`, dividing it into at most `maxIntervalCount` intervals. */
export function computeTicks([min, max], maxIntervalCount) {
  const minStep = (max - min) / maxIntervalCount;
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = [1, 2, 5, 10].find((factor) => factor * magnitude >= minStep) * magnitude;
  const firstMultiple = Math.ceil(min / step);
  const tickCount = Math.floor(max / step) - firstMultiple + 1;
  return Array.from({ length: tickCount }, (_, index) => (firstMultiple + index) * step);
}

/** Return the CSS colour at `fraction`, from 0 to 1, of the colour scale. */
export function interpolateColour(fraction) {
  const position = fraction * (COLOUR_STOPS.length - 1);
  const stopIndex = Math.min(Math.floor(position), COLOUR_STOPS.length - 2);
  const [start, end] = COLOUR_STOPS.slice(stopIndex);
  return `rgb(${start.map((value, channel) => Math.round(value + (end[channel] - value) * (position - stopIndex)))})`;
}

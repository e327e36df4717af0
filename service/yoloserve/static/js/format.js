// Formatting of numbers, anchors and query parameters.

export const formatDecimal = (value) => value.toFixed(2);

export const formatSize = ([width, height]) => `${Math.round(width)}×${Math.round(height)}`;

export const formatAnchor = ({ scale, cell, anchor }) =>
  `${scale} · cell ${cell.join(", ")} · anchor ${formatSize(anchor)}`;

export const formatParameters = (parameters) =>
  Object.entries(parameters)
    .map(([name, value]) => `${name}=${value}`)
    .join(", ");

// A report's headline figures. One that an earlier kpuforge stored lacks the newer fields.
import * as format from "../format.js";

export const LEVELS = {
  good: { tone: "good", word: "Good" },
  doubtful: { tone: "warn", word: "Doubtful" },
  bad: { tone: "bad", word: "Bad" },
  unmeasured: { tone: "unknown", word: "Unmeasured" },
};
// Such a report's figures are from a sample that set the ranges, so they earn no colour.
const NO_VERDICT = {
  level: "unmeasured",
  reason: "An earlier kpuforge made this report, and did not run the kmodel against your model. Compile again for a verdict.",
};

export const verdictOf = (report) => report.verdict ?? NO_VERDICT;
export const worstError = (report) => (report.accuracy.length ? Math.max(...report.accuracy.map((x) => x.error)) : null);
export const kpuLayers = (report) => report.layers.filter((layer) => layer.placement === "kpu").length;

const KPU_CYCLES_PER_MS = 800_000;
export const layerMs = (layer) => layer.cycles / KPU_CYCLES_PER_MS;

/** The sizes of open dimensions that the estimate is for, or "". */
export const estimatedAt = (report) => format.sizes(report.estimate.sizes ?? report.buckets.at(-1)?.sizes ?? {});
export const latency = (report) => [format.milliseconds(report.estimate.latency_ms), estimatedAt(report)].filter(Boolean).join(" at ") + (report.language_model ? " a token" : "");

// Each metric's name, and what it means.
const METRICS = {
  top1: ["Top-1 accuracy", "How often its first choice is the right class."],
  top5: ["Top-5 accuracy", "How often the right class is among its first five."],
  map50: ["mAP50", "How well it finds the labelled objects, roughly placed."],
  map50_95: ["mAP50-95", "How well it finds the labelled objects and places them exactly."],
  miou: ["Mean IoU", "How well its areas cover the labelled ones, class by class."],
  pixel_accuracy: ["Pixel accuracy", "The share of pixels that get the right class."],
  agreement: ["Agreement", "The share of answers that both give, weak guesses aside."],
};

function metric(name) {
  const [, subject, base] = name.match(/^(?:(\w+)_(?=map50))?(.*)$/s);
  const [title, meaning] = METRICS[base] ?? [base];
  return [subject ? `${title} (${subject})` : title, meaning];
}

export const metricName = (name) => metric(name)[0];
export const metricMeaning = (name) => metric(name)[1];

/** The one that people quote for the task: the strictest against labels, if there are any. */
export function leadingMetric({ metrics }) {
  return metrics.findLast(({ name }) => /(map50_95|top1|miou)$/.test(name)) ?? metrics[0];
}

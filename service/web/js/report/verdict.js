// The first thing said about a kmodel: whether to ship it, and then how accurate, how fast and how big it is.
import { Fix } from "../compose/submit.js";
import * as format from "../format.js";
import { html, useSome } from "../ui.js";
import { estimatedAt, kpuLayers, leadingMetric, LEVELS, metricName, verdictOf, worstError } from "./figures.js";

// A headline, and what it means.
const DECISIONS = {
  good: ["Good to ship", "The kmodel answers like your model."],
  warned: ["Accurate, but read this before you ship", "The kmodel answers like your model."],
  slow: ["Accurate, but too slow to ship", "The kmodel answers like your model, but does not use the chip's accelerator."],
  doubtful: ["Check before you ship", "The kmodel's answers may differ noticeably from your model's."],
  bad: ["Do not ship", "The kmodel's answers are far from your model's."],
  unmeasured: ["Not known whether it is right", "The kmodel was not tried on real inputs that were new to it."],
};

/** The verdict is of accuracy alone. Warnings and speed count too when deciding to ship. */
function decisionOf(report, warnings) {
  const { level } = verdictOf(report);
  if (level !== "good") return level;
  return report.target !== "cpu" && !report.quantisation && kpuLayers(report) === 0 ? "slow" : warnings.length ? "warned" : "good";
}

/** What the evaluation set showed, in a sentence. */
function evidence({ evaluation, language_model: language }) {
  if (language) return `It picks the same next token as yours ${format.share(language.agreement)} of the time.`;
  const metric = evaluation && leadingMetric(evaluation);
  if (!metric) return null;
  const [float, kmodel] = [metric.float, metric.kmodel].map(format.share);
  const on = `On ${format.counted(evaluation.samples, "evaluation sample")}`;
  if (metric.name !== "agreement") return `${on}, it scores ${kmodel} where yours scores ${float}.`;
  return evaluation.task === "other" ? null : `${on}, ${kmodel} of their answers are the same.`;
}

function NextStep({ job, report, decision }) {
  const { quantisation } = report;
  const again = (text) => html`<div><a class="button" href="#/again/${job.id}">${text}</a></div>`;
  if (["slow", "unmeasured"].includes(decision)) return again(report.verdict ? "Add samples and compile again" : "Compile again");
  if (["good", "warned"].includes(decision) || quantisation?.source !== "calibration") return null;
  if (quantisation.mixed_precision || report.language_model) return again("Change the samples or options");
  return html`<p>Giving the most sensitive layers more bits wins accuracy back, and costs some speed.</p>
    <${Fix} job=${job} fix=${{ target_cosine: 0.998 }}>Compile for more accuracy<//>`;
}

function Decision({ job, report }) {
  const { level, reason } = verdictOf(report);
  const warnings = report.warnings.filter((warning) => warning !== reason);
  const [shown, more] = useSome(warnings, 4);
  const decision = decisionOf(report, warnings);
  const [headline, meaning] = DECISIONS[decision];
  return html`<div class="decision ${level === "good" && decision !== "good" ? "warn" : LEVELS[level].tone}">
    <h2>${headline}</h2>
    <p class="lead">${meaning} ${evidence(report)}</p>
    <${NextStep} job=${job} report=${report} decision=${decision} />
    ${level !== "good" && html`<p class="why">Why: ${format.withOwnNames(reason)}</p>`}
    ${warnings.length > 0 && html`<ul aria-label="Warnings">${shown.map((warning) => html`<li>${format.withOwnNames(warning)}</li>`)}</ul>${more}`}
    ${report.preset && (job.options.preset ?? "auto") === "auto" && html`<p class="quiet">Preset “${report.preset.name}”, chosen automatically. ${report.preset.reason}</p>`}
    ${level === "good" && html`<p class="quiet">It has not run on a board. Try the board bundle on yours${report.frame ? ": it holds a camera demo and a check" : ""}.</p>`}
  </div>`;
}

function Tile({ label, value, note, tone }) {
  return html`<div class="tile ${tone}">
    <span class="label">${label}</span>
    <strong>${value}</strong>
    <span class="note">${note}</span>
  </div>`;
}

function accuracyNote(report) {
  const language = report.language_model;
  if (language) return `Perplexity ${language.float_perplexity.toFixed(1)} → ${language.perplexity.toFixed(1)}`;
  const metric = report.evaluation?.labelled && leadingMetric(report.evaluation);
  if (metric) return `${metricName(metric.name)} ${format.share(metric.float)} → ${format.share(metric.kmodel)}`;
  return verdictOf(report).level === "unmeasured" || !report.accuracy.length ? "No figure to go by" : `Outputs are off by ${format.percent(worstError(report))}`;
}

export function Verdict({ job, report }) {
  const { estimate, layers } = report;
  const onKpu = kpuLayers(report);
  const { tone, word } = LEVELS[verdictOf(report).level];
  const pace = estimatedAt(report) ? `At ${estimatedAt(report)}` : estimate.latency_ms > 0 && `Up to ${format.rate(1000 / estimate.latency_ms)} ${report.language_model ? "tokens" : "runs"} a second`;
  return html`<section class="stack" aria-label="Verdict">
    <${Decision} job=${job} report=${report} />
    <div class="tiles">
      <${Tile} label="Accuracy" value=${word} note=${accuracyNote(report)} tone=${tone} />
      <${Tile} label="Estimated latency" value=${format.milliseconds(estimate.latency_ms)} note=${pace} />
      <${Tile} label="Size" value=${format.bytes(report.kmodel_bytes)} note="Needs about ${format.bytes(estimate.peak_memory_bytes)} to run" />
      <${Tile}
        label="Layers on the accelerator"
        value="${format.whole(onKpu)} of ${format.whole(layers.length)}"
        note=${onKpu === layers.length ? "None is left to the CPU" : `${onKpu ? "The rest" : "They"} take ${format.milliseconds(estimate.cpu_ms)} on the CPU`}
      />
    </div>
  </section>`;
}

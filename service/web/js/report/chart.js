// A figure per layer, in execution order, drawn by Chart.js.
import "../../vendor/chart.js";
import * as format from "../format.js";
import { html, useEffect, useRef } from "../ui.js";

const darkMode = matchMedia("(prefers-color-scheme: dark)");

/** `series` is [{label, colour: a CSS variable, value: layer => number, type}]. */
export function LayerChart({ label, layers, series, show, onPick }) {
  const canvas = useRef();
  useEffect(() => {
    const colour = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(name);
    const ticks = { color: colour("--quiet"), maxTicksLimit: 7, maxRotation: 0 };
    const chart = new Chart(canvas.current, {
      type: "bar",
      data: {
        labels: layers.map((_, index) => index + 1),
        datasets: series.map((one) => ({
          type: one.type,
          label: one.label,
          data: layers.map(one.value),
          backgroundColor: colour(one.colour),
          borderColor: colour(one.colour),
          borderWidth: one.type === "line" ? 1.5 : 0,
          pointRadius: 0,
          spanGaps: true,
          grouped: false,
          categoryPercentage: 1,
          barPercentage: layers.length > 120 ? 1 : 0.8,
        })),
      },
      options: {
        animation: false,
        maintainAspectRatio: false,
        interaction: { mode: "index", intersect: false },
        onClick: (_, [bar]) => bar && onPick(layers[bar.index].name),
        scales: {
          x: { grid: { display: false }, ticks: { ...ticks, sampleSize: 10 } },
          y: { beginAtZero: true, grid: { color: colour("--line") }, ticks: { ...ticks, callback: show } },
        },
        plugins: {
          legend: { display: false },
          tooltip: {
            filter: (point) => point.raw != null,
            callbacks: {
              title: ([point]) => point && `${layers[point.dataIndex].op}  ${format.tail(format.ownName(layers[point.dataIndex].name), 60)}`,
              label: (point) => `${point.dataset.label}: ${show(point.raw)}`,
            },
          },
        },
      },
    });
    const repaint = () => chart.update();
    darkMode.addEventListener("change", repaint);
    return () => {
      darkMode.removeEventListener("change", repaint);
      chart.destroy();
    };
  }, [layers]);
  return html`<section class="card">
    <header>
      <h2>${label}</h2>
      <span class="legend">${series.map((one) => html`<span style=${{ "--key": `var(${one.colour})` }}>${one.label}</span>`)}</span>
    </header>
    <div class="chart"><canvas ref=${canvas} role="img" aria-label="${label}. The Layers tab has these figures as a table."></canvas></div>
  </section>`;
}

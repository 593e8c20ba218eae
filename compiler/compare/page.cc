#include "compiler/compare/page.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/text.h"

namespace hexane::compare {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #fff; --ink: #1c2430; --faint: #5d6877; --rule: #e2e6eb; --wash: #f5f7f9;
  --total: #1f63c6; --own: #17917b; --good: #1d8043; --warn: #b56500; --bad: #c92a2a }
@media (prefers-color-scheme: dark) { :root { --page: #14181e; --ink: #e4e8ee; --faint: #98a3b2; --rule: #2b333e;
  --wash: #1c222a; --total: #6aa7ff; --own: #3fc7ad; --good: #54c27f; --warn: #f0a23c; --bad: #ff7070 } }
body { max-width: 1180px; margin: 0 auto; padding: 24px; background: var(--page); color: var(--ink);
  font: 15px/1.5 system-ui, sans-serif }
h1, p, .name { overflow-wrap: anywhere }
h1 { font-size: 22px; margin: 0 } h2 { font-size: 17px; margin: 28px 0 6px } p { margin: 4px 0 } a { color: inherit }
.faint { color: var(--faint) } .line { color: var(--total) } .dots { color: var(--own) }
.none { --tone: var(--good) } .quantisation, .unknown { --tone: var(--warn) } .engine, .source { --tone: var(--bad) }
.verdict { margin-top: 18px; padding: 12px 16px; border-left: 5px solid var(--tone); background: var(--wash) }
.verdict b { color: var(--tone); font-size: 17px }
.wide { overflow-x: auto } @media (min-width: 960px) { .wide { overflow: visible } }
svg { display: block; width: 100%; min-width: 760px } svg text { fill: var(--faint); font-size: 13px }
svg line { stroke: var(--rule) } svg .limit { stroke: var(--faint); stroke-dasharray: 5 4 }
svg polyline { fill: none; stroke: var(--total); stroke-width: 1.8; stroke-linejoin: round }
svg circle { fill: var(--own) } svg .marked circle { fill: var(--tone) }
svg rect { fill: transparent } svg a:hover rect { fill: var(--faint); opacity: .25 }
svg .first line { stroke: var(--tone); stroke-width: 1.5 } svg .first text { fill: var(--tone); font-weight: 600 }
table { border-collapse: collapse; font-size: 13.5px; font-variant-numeric: tabular-nums } .layers { width: 100% }
th, td { padding: 3px 10px; border-bottom: 1px solid var(--rule); text-align: left; white-space: nowrap }
th { position: sticky; top: 0; background: var(--page); color: var(--faint) }
.name { white-space: normal; min-width: 180px } .number { text-align: right }
.bar { min-width: 96px; background: linear-gradient(var(--hue) 0 0) 0 / var(--size) 64% no-repeat }
.total { --hue: color-mix(in srgb, var(--total) 22%, transparent) }
.own { --hue: color-mix(in srgb, var(--own) 22%, transparent) }
tr { scroll-margin-top: 30vh } tr:hover { background: var(--wash) } tr:target { outline: 2px solid var(--total) }
tr.marked { background: color-mix(in srgb, var(--tone) 11%, transparent) } tr b { color: var(--tone) }
</style>
)";

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (std::string_view("<>&\"'").find(c) != std::string_view::npos) {
      result += formatted("&#{};", static_cast<int>(c));
    } else {
      result += static_cast<unsigned char>(c) < ' ' ? '?' : c;
    }
  }
  return result;
}

std::string classes_of(const LayerReport& layer) {
  return layer.blame == Blame::kNone ? "" : formatted("marked {}", name_of(layer.blame));
}

// The plot's axes. Layers that lose nothing would flatten the rest, so they are drawn at the top.
struct Axes {
  static constexpr double kLeft = 58;
  static constexpr double kRight = 1170;
  static constexpr double kTop = 28;
  static constexpr double kBottom = 350;

  explicit Axes(const Report& report) : layers(static_cast<double>(report.layers.size())), high(report.min_sqnr) {
    constexpr double kLossless = 100;
    constexpr double kLost = -20;
    double best_total = low;
    for (const LayerReport& layer : report.layers) {
      best_total = std::max(best_total, layer.accumulated.sqnr().value_or(0));
      for (const std::optional<double> value : {layer.accumulated.sqnr(), layer.own.sqnr()}) {
        if (value && *value < kLossless) high = std::max(high, *value);
        low = std::min(low, std::max(value.value_or(0), kLost));
      }
    }
    if (high == report.min_sqnr) high = std::max(high, best_total);
    low = std::floor(low / 10) * 10;
    high = std::ceil(std::clamp(high, 0.0, kExactSqnr) / 10 + 0.3) * 10;
  }

  double pitch() const { return (kRight - kLeft) / layers; }
  double x(size_t layer) const { return kLeft + (static_cast<double>(layer) + 0.5) * pitch(); }
  double share(double decibels) const { return std::clamp((decibels - low) / (high - low), 0.0, 1.0); }
  double y(double decibels) const { return kBottom - share(decibels) * (kBottom - kTop); }

  double layers;
  double low = 0;
  double high;
};

std::string grid_of(const Report& report, const Axes& axes) {
  const auto level = [&](double decibels, std::string_view style) {
    return formatted(R"(<line class="{0}" x1="{1}" x2="{2}" y1="{3:.1f}" y2="{3:.1f}"/>)", style, Axes::kLeft,
                     Axes::kRight, axes.y(decibels));
  };
  std::string svg;
  for (auto decibels = static_cast<int>(axes.low); decibels <= axes.high; decibels += 10) {
    svg += level(decibels, "") + formatted(R"(<text x="{}" y="{:.1f}" text-anchor="end">{} dB</text>)", Axes::kLeft - 8,
                                           axes.y(decibels) + 4, decibels);
  }
  size_t stride = 1;
  for (int i = 0; report.layers.size() > 16 * stride; ++i) stride = i % 3 == 1 ? stride * 5 / 2 : stride * 2;
  for (size_t i = 0; i < report.layers.size(); i += stride)
    svg += formatted(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", axes.x(i), Axes::kBottom + 20, i);
  return svg + level(report.min_sqnr, "limit");
}

std::string plot_of(const Report& report, const Axes& axes) {
  std::string line;
  std::string columns;
  for (size_t i = 0; i < report.layers.size(); ++i) {
    const LayerReport& layer = report.layers[i];
    if (const std::optional<double> total = layer.accumulated.sqnr())
      line += formatted("{:.1f},{:.1f} ", axes.x(i), axes.y(*total));
    columns +=
        formatted(R"(<a href="#layer{0}" class="{1}"><title>{0}: {2} ({3})&#10;accumulated {4}, alone {5}</title>)"
                  R"(<rect x="{6:.2f}" width="{7:.2f}" y="{8}" height="{9}"/>)",
                  i, classes_of(layer), escaped(layer.name), escaped(layer.type), layer.accumulated.text(),
                  layer.own.text(), axes.x(i) - axes.pitch() / 2, axes.pitch(), Axes::kTop, Axes::kBottom - Axes::kTop);
    if (const std::optional<double> own = layer.own.sqnr()) {
      columns += formatted(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{:.1f}"/>)", axes.x(i), axes.y(*own),
                           layer.blame != Blame::kNone ? 4.5 : std::clamp(axes.pitch() / 3, 1.8, 4.0));
    }
    columns += "</a>\n";
  }
  std::string marker;
  if (const std::optional<size_t> first = report.verdict.layer) {
    const double x = axes.x(*first);
    marker = formatted(R"(<g class="first {0}"><line x1="{1:.1f}" x2="{1:.1f}" y1="{2}" y2="{3}"/>)"
                       R"(<text x="{1:.1f}" y="16" text-anchor="{4}">{5}</text></g>)",
                       name_of(report.verdict.blame), x, Axes::kTop - 6, Axes::kBottom,
                       x < Axes::kRight / 2 ? "start" : "end", escaped(report.layers[*first].name));
  }
  return formatted(R"(<p class="faint"><span class="line">&#9473; Accumulated</span>: against the float model.
<span class="dots">&#9679; Alone</span>: against the float layer, given the inputs that the engine had.
Higher is better, and exact is at the top; the dashes are at {:g} dB. Click a layer for its row.</p>
<div class="wide"><svg viewBox="0 0 1180 380" role="img" aria-label="The SQNR of each layer">
{}{}<polyline points="{}"/>
{}</svg></div>
)",
                   report.min_sqnr, grid_of(report, axes), marker, line, columns);
}

std::string verdict_of(const Report& report) {
  const Verdict& verdict = report.verdict;
  std::string html =
      formatted(R"(<div class="verdict {}"><b>{}</b>)", name_of(verdict.blame), escaped(verdict.headline));
  for (const std::string& detail : verdict.details) html += formatted("<p>{}</p>", escaped(detail));
  if (verdict.layer) html += formatted(R"(<p><a href="#layer{0}">Go to layer {0}</a></p>)", *verdict.layer);
  return html + "</div>\n";
}

std::string outputs_of(const Report& report) {
  const bool has_graph =
      std::ranges::any_of(report.outputs, [](const auto& output) { return output.graph.has_value(); });
  std::string html = formatted(
      R"(<table><tr><th>Output<th>Shape<th class="number">Against float{})",
      has_graph ? R"(<th class="number">QDQ graph against float<th class="number">Against the QDQ graph)" : "");
  const auto add_row = [&](const std::string& name, const OutputReport& output) {
    html += formatted(R"(<tr><td class="name">{}<td>{}<td class="number">{})", escaped(name),
                      to_string(output.spec.shape), output.text());
    if (output.graph && output.engine)
      html += formatted(R"(<td class="number">{}<td class="number">{})", output.graph->text(), output.engine->text());
  };
  for (const OutputReport& output : report.outputs) {
    add_row(output.spec.name, output);
    for (const OutputReport& part : output.parts)
      add_row(formatted("{}, part {}", output.spec.name, part.spec.name), part);
  }
  return html + "</table>\n";
}

std::string table_of(const Report& report, const Axes& axes) {
  const auto bar = [&](const Accuracy& accuracy, std::string_view style) {
    return formatted(R"(<td class="number bar {}" style="--size: {:.0f}%">{})", style,
                     100 * axes.share(accuracy.sqnr().value_or(axes.low)), accuracy.text());
  };
  std::string html =
      R"(<div class="wide"><table class="layers"><tr><th class="number">#<th>Layer<th>Type<th>Shape<th>Widths)"
      R"(<th class="number">Accumulated<th class="number">Alone<th>Mostly from<th>Blame)";
  for (size_t i = 0; i < report.layers.size(); ++i) {
    const LayerReport& layer = report.layers[i];
    html += formatted(
        "\n"
        R"(<tr id="layer{0}" class="{1}"><td class="number faint">{0}<td class="name">{2}<td>{3}<td class="faint">{4}<td>{5}{6}{7})"
        R"(<td title="{8}">{9}<td title="{10}"><b>{11}</b>)",
        i, classes_of(layer), escaped(layer.name), escaped(layer.type), to_string(layer.output.shape), layer.widths,
        bar(layer.accumulated, "total"), bar(layer.own, "own"), escaped(layer.advice), layer.cause,
        escaped(layer.fault), layer.blame == Blame::kNone ? "" : name_of(layer.blame));
  }
  return html + "</table></div>\n";
}

}  // namespace

FileKind page_file() { return {"a page of Hexane's", kHead.substr(0, kHead.find("<style>"))}; }

std::string page_of(const Report& report) {
  const Axes axes(report);
  const std::string title = escaped(
      formatted("{} against {}", Path(report.package).filename().string(), Path(report.model).filename().string()));
  const std::string setting = formatted("{} engine on {}{}, method {}: {} over {}", report.engine, report.device,
                                        report.soc.empty() ? "" : " as " + report.soc, report.method,
                                        plural(report.layers.size(), "layer"), plural(report.samples, "input"));
  return formatted(R"({0}<title>{1}</title>
<h1>{1}</h1><p class="faint">{2}</p>
{3}<h2>SQNR by layer</h2>{4}<h2>Outputs</h2>{5}<h2>Layers</h2>{6}</html>
)",
                   kHead, title, escaped(setting), verdict_of(report), plot_of(report, axes), outputs_of(report),
                   table_of(report, axes));
}

}  // namespace hexane::compare

#include "api/page/page.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "api/page/markup.h"
#include "api/page/pictures.h"
#include "ir/print.h"
#include "runtime/binding.h"

namespace warploom {
namespace {

constexpr std::string_view style = R"(
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1400px; margin: 0 auto; padding: 8px 24px 40px; }
h1 { margin-bottom: 0; }
h2 { margin: 32px 0 8px; padding-bottom: 4px; border-bottom: 1px solid #d5dae1; font-size: 20px; }
h3 { margin: 16px 0 6px; font-size: 15px; }
pre, td:first-child { font: 12.5px/1.5 ui-monospace, "DejaVu Sans Mono", monospace; }
pre { margin: 0; padding: 12px; max-height: 480px; overflow: auto; background: #f5f7f9; border-radius: 6px; }
.summary { padding: 0; background: none; font: inherit; color: #4a5565; white-space: pre-wrap; }
.math { white-space: pre-wrap; }
.beside { display: grid; grid-template-columns: minmax(0, 2fr) minmax(0, 3fr); gap: 16px; }
@media (max-width: 800px) { .beside { grid-template-columns: minmax(0, 1fr); } }
summary { margin: 8px 0; color: #4a5565; cursor: pointer; }
table { border-collapse: collapse; }
td { padding: 3px 20px 3px 0; vertical-align: baseline; border-bottom: 1px solid #eceff3; }
td:first-child { white-space: pre-wrap; }
td:last-child { overflow-wrap: anywhere; }
.figures { display: flex; flex-wrap: wrap; gap: 12px 40px; align-items: start; }
figure { display: table; margin: 8px 0; min-width: 220px; }
figcaption { display: table-caption; caption-side: bottom; font-size: 13px; color: #4a5565; }
svg { max-width: calc(100vw - 64px); }
rect { stroke: #fff; }
text { font-size: 10px; fill: #1c2430; dominant-baseline: central; pointer-events: none; }
.rule { stroke: #e1e5ea; }
.roof { stroke: #1c2430; stroke-width: 2; fill: none; }
circle { fill: #d9480f; }
)";

/// The lines from the kernel's first to its closing brace, or printed IR where it has no text.
std::string math_of(const Kernel& kernel) {
  if (!kernel.span.file || kernel.span.line == 0) return print(kernel);
  std::string_view text = kernel.span.file->text;
  for (int line = 1; line < kernel.span.line; ++line) text.remove_prefix(text.find('\n') + 1);
  const std::size_t next_kernel = text.find("\nkernel ");
  if (next_kernel != std::string_view::npos) text = text.substr(0, text.rfind('}', next_kernel) + 1);
  return std::string(text);
}

std::string code_of(const Source& source) {
  const std::size_t kernels = source.text.rfind("\nnamespace wl {");
  return fmt::format("<pre>{}</pre><details><summary>The primitives that it calls</summary><pre>{}</pre></details>",
                     escape_html(source.text.substr(kernels + 1)), escape_html(source.text.substr(0, kernels)));
}

std::string table_of(const Table& table) {
  std::string html = fmt::format("<h3>{}</h3><table>", escape_html(table.title));
  for (const auto& row : table.rows) {
    html += "<tr>";
    for (const std::string& cell : row) html += cell.empty() ? "" : "<td>" + escape_html(cell) + "</td>";
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

}  // namespace

std::string to_html(const Pipeline& pipeline, const Explanation& explanation) {
  const std::string title = escape_html(title_of(explanation));
  const std::optional<Choice>& choice = explanation.choice;
  std::string body = fmt::format(
      R"(<h1>{}</h1><pre class="summary">{}</pre>
<div class="beside"><section><h2>The math</h2><pre class="math">{}</pre></section>
<section><h2>The code</h2>{}</section></div>
)",
      title, escape_html(fmt::format("{}", fmt::join(summary_of(explanation), "\n"))),
      escape_html(math_of(pipeline.kernel())),
      choice ? code_of(*pipeline.code(*choice).source) : "<p>The interpreter generates none.</p>");
  if (choice) {
    body += "<h2>Proofs and decisions</h2>\n";
    for (const Table& table : tables_of(explanation)) body += table_of(table);
    const Kernel tiles = pipeline.tiles(*choice);
    const Target& target = *choice->backend.target;
    body += tile_pictures(tiles, target, bind_placements(tiles, pipeline.kernel(), explanation.example.problem));
    body += roofline_picture(tiles, target, explanation.work);
  }
  return fmt::format(R"(<!doctype html>
<html lang="en">
<head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{}</title><style>{}</style></head>
<body>
{}</body>
</html>
)",
                     title, style, body);
}

}  // namespace warploom

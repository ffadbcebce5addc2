#include "api/page/markup.h"

#include <fmt/format.h>

namespace warploom {

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    switch (c) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '"': escaped += "&quot;"; break;
      default: escaped += c;
    }
  }
  return escaped;
}

std::string figure(std::string_view caption, double width, double height, std::string_view shapes) {
  return fmt::format(R"(<figure><svg role="img" aria-label="{0}" width="{1}" viewBox="-1 -1 {1} {2}">{3}</svg>)"
                     "<figcaption>{0}</figcaption></figure>\n",
                     escape_html(caption), width + 2, height + 2, shapes);
}

std::string svg_box(double x, double y, double width, double height, std::string_view fill, std::string_view tip) {
  return fmt::format(R"(<rect x="{:g}" y="{:g}" width="{:g}" height="{:g}" fill="{}">{}</rect>)", x, y, width, height,
                     fill, tip.empty() ? "" : "<title>" + escape_html(tip) + "</title>");
}

std::string svg_label(double x, double y, std::string_view text, std::string_view anchor) {
  return fmt::format(R"(<text x="{:g}" y="{:g}" text-anchor="{}">{}</text>)", x, y, anchor, escape_html(text));
}

std::string pale_colour(long number) { return fmt::format("hsl({} 65% 84%)", (210 + number * 137) % 360); }

}  // namespace warploom

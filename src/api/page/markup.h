#pragma once

#include <string>
#include <string_view>

namespace warploom {

/// Any text, safe inside an element or a quoted attribute.
std::string escape_html(std::string_view text);

/// A figure that holds a drawing of `width` by `height` pixels. `caption` is text, and `shapes` is SVG.
std::string figure(std::string_view caption, double width, double height, std::string_view shapes);

/// `tip` shows under the pointer.
std::string svg_box(double x, double y, double width, double height, std::string_view fill, std::string_view tip = {});
/// Centred on `y`; `anchor` is `start`, `middle` or `end`.
std::string svg_label(double x, double y, std::string_view text, std::string_view anchor = "middle");

/// A pale colour for each number; neighbours differ clearly.
std::string pale_colour(long number);

}  // namespace warploom

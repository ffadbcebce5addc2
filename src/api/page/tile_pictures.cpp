#include <fmt/format.h>

#include "api/page/markup.h"
#include "api/page/pictures.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

constexpr std::int64_t most_cells = 32;  ///< Along each side of a grid.
constexpr std::int64_t most_tiles_walked = 4096;

template <class Node, class Test>
const Node* first_of(const Block& block, Test test) {
  const Node* found = nullptr;
  visit(block, [&](const Stmt& stmt) {
    const auto* node = as<Node>(stmt);
    if (found == nullptr && node != nullptr && test(*node)) found = node;
  });
  return found;
}

/// The tile in shared memory that `operand` is a slice of, if there is one. It holds all the terms of a step.
Expr staged_tile(const Launch& launch, const Expr& operand) {
  const auto copy_into = [&](const Expr& tile) {
    return first_of<Copy>(launch.body, [&](const Copy& copy) { return copy.target.element->name == tile->name; });
  };
  const Copy* slice = copy_into(operand);
  const Copy* staging = slice != nullptr ? copy_into(slice->source.element) : nullptr;
  return staging != nullptr ? staging->target.element : operand;
}

/// The tile axes of a product: rows, columns and depth.
std::optional<std::array<Axis, 3>> axes_of(const Launch& launch, const Mma& mma) {
  std::array<Axis, 3> axes;
  for (const Axis& axis : launch.axes) {
    const bool in_a = mentions(mma.a, axis.name);
    const bool in_b = mentions(mma.b, axis.name);
    if (in_a || in_b) axes.at(!in_b ? 0 : !in_a ? 1 : 2) = axis;
  }
  return std::ranges::count(axes, "", &Axis::name) == 0 ? std::optional(axes) : std::nullopt;
}

std::string draw_tile(const Mma& mma, const std::array<Axis, 3>& axes) {
  const auto& [m, n, k] = axes;
  const double scale = 260.0 / static_cast<double>(std::max({m.extent, n.extent, k.extent}));
  const auto pixels = [&](const Axis& axis) { return std::max(scale * static_cast<double>(axis.extent), 72.0); };
  const double corner = pixels(k) + 8;
  const auto operand = [&](const Expr& tile, double x, double y, const Axis& down, const Axis& across) {
    const double middle = x + pixels(across) / 2;
    return svg_box(x, y, pixels(across), pixels(down), "#eceff3") +
           svg_label(middle, y + pixels(down) / 2 - 8, tile->name) +
           svg_label(middle, y + pixels(down) / 2 + 8, fmt::format("{} × {}", down.extent, across.extent));
  };
  std::string shapes = operand(mma.a, 0, corner, m, k) + operand(mma.b, corner, 0, k, n);
  const auto [rows, columns] = mma.warps;
  const double height = pixels(m) / rows;
  const double width = pixels(n) / columns;
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) {
      shapes +=
          svg_box(corner + column * width, corner + row * height, width, height, pale_colour(row * columns + column));
    }
  }
  return figure(fmt::format("One step adds {} terms to a tile of {} × {} sums, which {} × {} warps share.", k.extent,
                            m.extent, n.extent, rows, columns),
                corner + pixels(n), corner + pixels(m), shapes);
}

void bind_lets(const Block& block, Integers& values) {
  for (const Stmt& stmt : block) {
    const auto* let = as<Let>(stmt);
    if (const auto value = let != nullptr ? evaluate(let->value, values) : std::nullopt) values[let->name] = *value;
  }
}

/// The subscripts through which a tile axis first reaches global memory.
std::vector<Expr> subscripts_along(const Axis& axis, const Launch& launch,
                                   const std::map<std::string, Buffer>& buffers) {
  std::vector<Expr> found;
  visit_expressions(launch.body, [&](const Expr& expr) {
    if (!found.empty() || expr->op != Op::load || buffers.at(expr->name).space != Space::global) return;
    std::ranges::copy_if(expr->args, std::back_inserter(found),
                         [&](const Expr& arg) { return mentions(arg, axis.name); });
  });
  return found;
}

/// Where a tile starts: tile axes and inner loops count as 0.
std::vector<std::int64_t> origin_of(const std::vector<Expr>& subscripts, const Integers& values) {
  std::vector<std::int64_t> origin;
  origin.reserve(subscripts.size());
  for (const Expr& subscript : subscripts) {
    const Expr at_start = rewrite(subscript, [&](const Expr& node) {
      return node->op == Op::variable && !values.contains(node->name) ? constant(node->type, 0) : node;
    });
    origin.push_back(evaluate(at_start, values).value_or(0));
  }
  return origin;
}

/// The first iteration of the grid's loop that reaches each (row, column) of tiles.
std::map<std::array<std::int64_t, 2>, std::int64_t> walk_tiles(const For& loop,
                                                               const std::array<std::vector<Expr>, 2>& sides,
                                                               Integers values) {
  using Origin = std::vector<std::int64_t>;
  std::vector<std::array<Origin, 2>> visited;
  std::array<std::map<Origin, std::int64_t>, 2> ranks;
  const std::int64_t count = std::min(evaluate(loop.end, values).value_or(0), most_tiles_walked);
  for (std::int64_t item = 0; item < count; ++item) {
    values[loop.index->name] = item;
    bind_lets(loop.body, values);
    visited.push_back({origin_of(sides[0], values), origin_of(sides[1], values)});
    for (const std::size_t side : {0, 1}) ranks.at(side)[visited.back().at(side)];
  }
  for (auto& side : ranks) {
    std::int64_t rank = 0;
    for (auto& entry : side) entry.second = rank++;
  }
  std::map<std::array<std::int64_t, 2>, std::int64_t> first;
  for (std::int64_t item = 0; item < count; ++item) {
    first.try_emplace({ranks[0].at(visited[item][0]), ranks[1].at(visited[item][1])}, item);
  }
  return first;
}

std::string draw_order(const Kernel& tiles, const Launch& launch, const std::array<Axis, 3>& axes, const Target& target,
                       const Integers& values) {
  const auto* loop = first_of<For>(launch.body, [](const For& node) { return node.level == Level::grid_x; });
  if (loop == nullptr) return {};
  const auto buffers = buffers_of(tiles);
  const std::int64_t at_once = std::int64_t{target.multiprocessors} * std::max(launch.resident, 1);
  constexpr double width = 26;
  constexpr double height = 15;
  std::string shapes;
  std::array<std::int64_t, 2> extents = {};
  for (const auto& [cell, item] : walk_tiles(
           *loop, {subscripts_along(axes[0], launch, buffers), subscripts_along(axes[1], launch, buffers)}, values)) {
    if (cell[0] >= most_cells || cell[1] >= most_cells) continue;
    extents = {std::max(extents[0], cell[0] + 1), std::max(extents[1], cell[1] + 1)};
    const double x = width * static_cast<double>(cell[1]);
    const double y = height * static_cast<double>(cell[0]);
    shapes += svg_box(x, y, width, height, pale_colour(item / at_once)) +
              svg_label(x + width / 2, y + height / 2, std::to_string(item));
  }
  if (shapes.empty()) return {};
  return figure(fmt::format("The order in which blocks take the tiles of the result (the first {} × {} of them). "
                            "Each colour is a wave of {}.",
                            extents[0], extents[1], at_once),
                width * static_cast<double>(extents[1]), height * static_cast<double>(extents[0]), shapes);
}

/// Adds what each digit of `coordinate` selects to `places`.
void add_places(const std::vector<Digit>& digits, std::int64_t coordinate, std::map<Place, std::int64_t>& places) {
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
    places[digit->place] += coordinate % digit->size * digit->stride;
    coordinate /= digit->size;
  }
}

std::string draw_fragment(std::string_view role, const Layout& layout, std::int64_t rows, std::int64_t columns) {
  const auto has_lanes = [](const std::vector<Digit>& digits) {
    return std::ranges::count(digits, Place::lane, &Digit::place) > 0;
  };
  if (std::ranges::none_of(layout.dimensions, has_lanes)) return {};
  constexpr double side = 18;
  constexpr std::int64_t most = 16;
  std::string shapes;
  for (std::int64_t row = 0; row < std::min(rows, most); ++row) {
    for (std::int64_t column = 0; column < std::min(columns, most); ++column) {
      std::map<Place, std::int64_t> at;
      add_places(layout.dimensions.at(0), row, at);
      add_places(layout.dimensions.at(1), column, at);
      const double x = side * static_cast<double>(column);
      const double y = side * static_cast<double>(row);
      const std::string tip = fmt::format("({}, {}): lane {}, slot {}", row, column, at[Place::lane], at[Place::slot]);
      shapes += svg_box(x, y, side, side, pale_colour(at[Place::lane]), tip) +
                svg_label(x + side / 2, y + side / 2, std::to_string(at[Place::lane]));
    }
  }
  return figure(fmt::format("The lane that holds each element of {}, {} × {}{}.", role, rows, columns,
                            std::max(rows, columns) > most ? " (its top left corner)" : ""),
                side * static_cast<double>(std::min(columns, most)), side * static_cast<double>(std::min(rows, most)),
                shapes);
}

std::string draw_fragments(const Atom& atom) {
  std::string figures = draw_fragment("the accumulator", atom.c, atom.m, atom.n);
  if (!atom.reads_shared)
    figures += draw_fragment("A", atom.a, atom.m, atom.k) + draw_fragment("B", atom.b, atom.n, atom.k);
  const char* note = atom.opaque         ? "<p>A library owns these layouts.</p>"
                     : atom.reads_shared ? "<p>This instruction reads its operands from shared memory.</p>"
                                         : "";
  return fmt::format("<h3>Fragments of {}</h3>{}<div class=\"figures\">{}</div>\n", escape_html(atom.name), note,
                     figures);
}

}  // namespace

std::string tile_pictures(const Kernel& tiles, const Target& target, const Integers& values) {
  Integers known = values;
  bind_lets(tiles.body, known);
  std::string html;
  visit(tiles.body, [&](const Stmt& stmt) {
    const auto* launch = as<Launch>(stmt);
    const auto* mma = launch != nullptr ? first_of<Mma>(launch->body, [](const Mma&) { return true; }) : nullptr;
    if (mma == nullptr) return;
    Mma step = *mma;
    step.a = staged_tile(*launch, mma->a);
    step.b = staged_tile(*launch, mma->b);
    if (!axes_of(*launch, step)) step = *mma;
    const auto axes = axes_of(*launch, step);
    if (!axes) return;
    html += fmt::format("<h2>The tiles of {}</h2><div class=\"figures\">{}{}</div>\n", escape_html(launch->name),
                        draw_tile(step, *axes), draw_order(tiles, *launch, *axes, target, known));
    if (!mma->atom.empty()) html += draw_fragments(atom_named(target, mma->atom));
  });
  return html;
}

}  // namespace warploom

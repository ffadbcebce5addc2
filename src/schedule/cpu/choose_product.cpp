#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "analysis/graph/masked.h"
#include "common/facts.h"
#include "schedule/cpu/product.h"
#include "schedule/explain_places.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

/// The packed rows of `a` fill about a third of the first cache.
constexpr std::int64_t depth_bytes = 1024;
constexpr std::int64_t most_atoms_down = 48;
constexpr std::int64_t most_columns = 1024;
/// A factor is read in place if at most so many atoms use each of its elements.
constexpr std::int64_t most_uses_in_place = 4;
/// The processor fetches ahead for about so many steps at a time, if they are far apart.
constexpr std::int64_t most_streams = 32;
constexpr std::int64_t page_bytes = 4096;
constexpr std::int64_t least_products = 4096;
// Cycles for each element that is packed or stored, and for each use of the atom.
constexpr double in_place_cycles = 0.125;
constexpr double contiguous_cycles = 0.5;
constexpr double scattered_cycles = 2;
constexpr double atom_cycles = 40;

std::int64_t size_of(const std::vector<Index>& group, const Costs& costs) {
  std::int64_t size = 1;
  for (const Index& index : group) {
    const std::int64_t extent = std::max<std::int64_t>(estimate(index.extent, costs.values), 0);
    if (__builtin_mul_overflow(size, extent, &size)) return small_limit;
  }
  return size;
}

/// Puts last the index along which `expr` is cheapest to walk.
void sort_by_stride(std::vector<Index>& group, const Expr& expr, const Costs& costs) {
  std::ranges::sort(group, std::greater(), [&](const Index& index) {
    std::int64_t reach = 0;
    visit(expr, [&](const Expr& node) { reach += node->op == Op::load ? costs.stride(node, index.name) : 0; });
    const bool stays = reach == 0 || estimate(index.extent, costs.values) <= 1;
    return std::pair(stays ? std::numeric_limits<std::int64_t>::max() : reach, index.name);
  });
}

PackedProduct arranged(LoneProduct contraction, const Atom& atom, bool swapped, const Costs& costs) {
  if (swapped) {
    std::swap(contraction.rows, contraction.columns);
    for (Product& product : contraction.products) std::swap(product.a, product.b);
  }
  const auto& [sum, a, b] = contraction.products.front();
  const Expr target = contraction.results.back().target;
  sort_by_stride(contraction.rows, a, costs);
  sort_by_stride(contraction.columns, b, costs);
  sort_by_stride(contraction.depth, a, costs);
  const auto runs_along = [&](const Expr& expr, const std::vector<Index>& first, const std::vector<Index>& second) {
    return costs.along(expr, first.back().name) < costs.along(expr, second.back().name);
  };
  return {.contraction = contraction,
          .atom = &atom,
          .depth = depth_bytes / bytes_of(atom.operand),
          .a_along_depth = !runs_along(a, contraction.rows, contraction.depth),
          .b_along_depth = runs_along(b, contraction.depth, contraction.columns),
          .stores_along_rows = runs_along(target, contraction.rows, contraction.columns)};
}

/// Whether the atom can read a factor where it is: an array of its own type, with even strides along the fastest
/// indices.
bool is_plain(const Expr& factor, const Index& across, const PackedProduct& product, const Facts& facts) {
  return is_global_access(factor, facts) && factor->type == product.atom->operand &&
         !contains(factor, [](const Expr& node) { return node->op == Op::call; }) &&
         stride_along(factor, across.name, facts) && stride_along(factor, product.contraction.depth.back().name, facts);
}

/// Reads in place the factors that are used seldom.
PackedProduct with_factors_placed(PackedProduct product, const Costs& costs) {
  const LoneProduct& contraction = product.contraction;
  const Atom& atom = *product.atom;
  const Index& column = contraction.columns.back();
  product.a_in_place = size_of(contraction.columns, costs) <= most_uses_in_place * atom.n;
  product.b_in_place = size_of(contraction.rows, costs) <= most_uses_in_place * atom.m;
  for (const auto& [sum, a, b] : contraction.products) {
    product.a_in_place = product.a_in_place && is_plain(a, contraction.rows.back(), product, costs.facts);
    product.b_in_place = product.b_in_place && is_plain(b, column, product, costs.facts) &&
                         as_integer(simplify(stride_along(b, column.name, costs.facts))) == 1;
  }
  const auto has_far_steps = [&](const Expr& factor) {
    return costs.stride(factor, contraction.depth.back().name) * bytes_of(atom.operand) >= page_bytes;
  };
  const auto& [sum, a, b] = contraction.products.front();
  if ((product.a_in_place && has_far_steps(a)) || (product.b_in_place && has_far_steps(b)))
    product.depth = most_streams;
  return product;
}

/// Until the last thread finishes.
double cycles_of(const PackedProduct& product, const Costs& costs) {
  const LoneProduct& contraction = product.contraction;
  const Atom& atom = *product.atom;
  const std::int64_t all_rows = size_of(contraction.rows, costs);
  const std::int64_t all_columns = size_of(contraction.columns, costs);
  const std::int64_t down = std::max<std::int64_t>(divide_up(all_rows, product.rows), 1);
  const std::int64_t across = std::max<std::int64_t>(divide_up(all_columns, product.columns), 1);
  const auto rows = static_cast<double>(round_up(divide_up(all_rows, down), atom.m));
  const auto columns = static_cast<double>(round_up(divide_up(all_columns, across), atom.n));
  const std::int64_t depth = size_of(contraction.depth, costs);
  const auto moving = [](bool contiguous) { return contiguous ? contiguous_cycles : scattered_cycles; };
  const bool a_is_read_along_rows = product.a_in_place && product.a_along_depth;
  const double row = a_is_read_along_rows ? in_place_cycles : moving(product.a_along_depth || product.a_in_place);
  const double column = product.b_in_place ? in_place_cycles : moving(!product.b_along_depth);
  const double step = rows * columns / atom.products_per_cycle + rows * row + columns * column;
  const double uses = rows * columns / (atom.m * atom.n) * static_cast<double>(divide_up(depth, product.depth));
  const double tile =
      static_cast<double>(depth) * step + uses * atom_cycles + rows * columns * moving(!product.stores_along_rows);
  return tile * static_cast<double>(divide_up(size_of(contraction.batch, costs) * down * across, product.threads));
}

/// From the largest tile whose packed `b` fills half the second cache, down to one atom.
std::vector<PackedProduct> tilings_of(PackedProduct product, const Costs& costs, const Settings& settings) {
  const Atom& atom = *product.atom;
  if (const auto sides = sides_setting(settings, "tile", 3, "96x256x256"); !sides.empty()) {
    if (sides[0] % atom.m != 0 || sides[1] % atom.n != 0) return {};
    product.rows = sides[0];
    product.columns = sides[1];
    product.depth = sides[2];
    return {product};
  }
  const std::int64_t most_atoms_across =
      std::min(costs.facts.target->cache_bytes / 2 / (product.depth * bytes_of(atom.operand)), most_columns) / atom.n;
  const std::int64_t rows = size_of(product.contraction.rows, costs);
  const std::int64_t columns = size_of(product.contraction.columns, costs);
  std::vector<PackedProduct> tilings;
  for (std::int64_t down = most_atoms_down; down > 0; down /= 2) {
    for (std::int64_t across = most_atoms_across; across > 0; across /= 2) {
      // A tile that half its size would cover only wastes workspace.
      if ((down > 1 && down / 2 * atom.m >= rows) || (across > 1 && across / 2 * atom.n >= columns)) continue;
      product.rows = down * atom.m;
      product.columns = across * atom.n;
      tilings.push_back(product);
    }
  }
  return tilings;
}

std::string names_of(const std::vector<Index>& group) {
  std::vector<std::string> names;
  names.reserve(group.size());
  for (const Index& index : group) names.push_back(index.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

std::optional<PackedProduct> choose_packed_product(const Stmt& nest, const Costs& costs, const Team& team,
                                                   const Settings& settings) {
  std::optional<LoneProduct> found = lone_product_in(nest);
  std::vector<Expr> premises;
  // Without the sizes, only an index of constant extent is split, which needs no premises.
  if (found) split_divided_index(*found, {}, premises);
  if (!found || found->rounds || !found->pool.empty() || found->rows.empty() || found->columns.empty())
    return std::nullopt;
  pad_factors(*found, costs.facts.buffers, costs.facts.ranges, costs.facts.premises);
  const LoneProduct& contraction = *found;
  const std::vector<Atom>& atoms = costs.facts.target->atoms;
  const auto suits = [&](const Atom& each) {
    return std::ranges::all_of(contraction.products, [&](const Product& p) { return p.sum->type == each.accumulator; });
  };
  const auto atom = std::ranges::find_if(atoms, suits);
  const std::optional<std::string> strategy = word_setting(settings, "mma", {atoms.front().strategy, "none"});
  if (atom == atoms.end() || strategy == "none") return std::nullopt;

  const std::int64_t rows = size_of(contraction.rows, costs);
  const std::int64_t columns = size_of(contraction.columns, costs);
  const double products =
      static_cast<double>(rows) * static_cast<double>(columns) * static_cast<double>(size_of(contraction.depth, costs));
  const bool thin = std::min(rows, columns) < 2 || std::max(rows, columns) < atom->m / 2 || products < least_products;
  if (thin && !strategy && !settings.contains("tile")) return std::nullopt;

  std::optional<PackedProduct> best;
  const double work = products * static_cast<double>(size_of(contraction.batch, costs)) / 4;
  for (const Atom& each : atoms) {
    if (!suits(each)) continue;
    for (const bool swapped : {false, true}) {
      PackedProduct product = with_factors_placed(arranged(contraction, each, swapped, costs), costs);
      product.threads = team.is_worth(work) ? team.threads : 1;
      for (PackedProduct& tiling : tilings_of(product, costs, settings)) {
        if (!best || cycles_of(tiling, costs) < cycles_of(*best, costs)) best = std::move(tiling);
      }
    }
  }
  if (!best) {
    throw Error(fmt::format("tile={} cannot hold: make the rows a multiple of {}, and the columns of {}",
                            settings.at("tile"), atom->m, atom->n));
  }
  // Each thread has its own workspace, so there are not many more threads than tiles.
  const std::int64_t tiles = size_of(contraction.batch, costs) *
                             divide_up(size_of(best->contraction.rows, costs), best->rows) *
                             divide_up(size_of(best->contraction.columns, costs), best->columns);
  while (!team.stated && best->threads > 1 && best->threads / 2 >= tiles) best->threads /= 2;
  return best;
}

std::vector<Decision> decisions_of(const PackedProduct& product) {
  const Atom& atom = *product.atom;
  return {
      {"mma", atom.strategy,
       fmt::format("{} x {} sums of {} stay in vector registers", atom.m, atom.n, name_of(atom.accumulator))},
      {"tile", fmt::format("{}x{}x{}", product.rows, product.columns, product.depth),
       "the fewest cycles, counting packing and idle threads, among tiles whose packed columns fit the second cache"}};
}

std::vector<Decision> loops_of(const PackedProduct& product) {
  const LoneProduct& contraction = product.contraction;
  const bool shared = product.threads > 1;
  std::vector<Decision> lines;
  add_placed(lines, contraction.batch, shared ? "threads" : "in order", "a map over separate products");
  add_placed(lines, contraction.rows, shared ? "threads, registers" : "registers",
             "a map over the atom's rows, cut into tiles");
  add_placed(lines, contraction.columns, shared ? "threads, SIMD lanes" : "SIMD lanes",
             "a map over the atom's columns, cut into tiles");
  add_placed(lines, contraction.depth, "in order", "the product's sum, packed a slice at a time");
  return lines;
}

std::string describe(const PackedProduct& product) {
  const LoneProduct& contraction = product.contraction;
  return fmt::format(
      "tiles of rows ({}) and columns ({}), summed over ({}); rows are {} along {}, columns {} along {}, "
      "and results stored along {}",
      names_of(contraction.rows), names_of(contraction.columns), names_of(contraction.depth),
      product.a_in_place ? "read in place" : "packed",
      (product.a_along_depth ? contraction.depth : contraction.rows).back().name,
      product.b_in_place ? "read in place" : "packed",
      (product.b_along_depth ? contraction.depth : contraction.columns).back().name,
      (product.stores_along_rows ? contraction.rows : contraction.columns).back().name);
}

}  // namespace warploom

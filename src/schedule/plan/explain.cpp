#include "schedule/plan/explain.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/print.h"
#include "schedule/explain_places.h"

namespace warploom {
namespace {

constexpr const char* taken_in_rounds = "each range has tiles of its own, unless ranges overlap";

std::string counted(std::ptrdiff_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe_graph(const LaunchPlan& plan) {
  const std::vector<std::size_t> live = members_of(plan.tiling.live);
  const auto count = [&](const auto& test) {
    return std::ranges::count_if(live, [&](std::size_t at) { return test(plan.tiling.flow.values[at]); });
  };
  std::vector<std::string> parts;
  for (const auto& [kind, noun] :
       {std::pair(TileValue::Kind::product, "product"), std::pair(TileValue::Kind::reduction, "reduction"),
        std::pair(TileValue::Kind::state, "state")}) {
    if (const auto found = count([wanted = kind](const TileValue& value) { return value.kind == wanted; }))
      parts.push_back(counted(found, noun));
  }
  std::string text = fmt::format("{} in one launch", fmt::join(parts, ", "));
  if (const auto online = count([](const TileValue& value) { return value.online != Online::no; }))
    text += fmt::format(", {} of them online", online);
  if (shared_value(plan.tiling))
    text +=
        fmt::format(", one of them summed across blocks {}", plan.choice.adds_in_order ? "in turn" : "in any order");
  bool skips = false;
  visit(plan.nesting.steps,
        [&](const PlanStep& step) { skips = skips || (step.support && as_integer(masks_of(step)) != 1); });
  return text + (skips ? "; tiles that a mask removes are skipped" : "");
}

std::string describe_product(const TiledProduct& product, const ProductChoice& choice) {
  const TileForm& form = product.form;
  std::string text =
      fmt::format("{} x ({} x {} x {}) products of {}, by {}", size_of(form.batch), size_of(form.sides[0]),
                  size_of(form.sides[1]), size_of(form.depth), name_of(form.type), choice.tile.atom->name);
  for (std::size_t side = 0; side < 2; ++side) {
    const Fetch& fetch = choice.fetches.at(side);
    if (product.on_chip.at(side)) text += fetch.held ? ", fed from registers" : ", fed through shared memory";
    if (fetch.packed) text += fmt::format(", with {} repacked", form.operands[side].name);
  }
  return text;
}

std::string details_of(const Fetch& fetch) {
  return fmt::format(" {} {} {} {} {} {} {} {}", static_cast<int>(fetch.engine), fetch.packed, fetch.computed,
                     fetch.held, fetch.depth_inner, fetch.pitch_bytes, fetch.has_small_offsets, fetch.windows);
}

}  // namespace

std::array<std::size_t, 3> named_axes(const Tiling& tiling) {
  const TiledProduct& first = tiling.products[0];
  return {tiling.tasks[first.value].rows, tiling.tasks[first.value].columns, first.depth};
}

Settings settings_for(const Tiling& tiling, const PlanChoice& choice) {
  const auto [rows, columns, depth] = named_axes(tiling);
  const TileChoice& first = choice.products[0].tile;
  return {{"mma", first.atom->strategy},
          {"tile", fmt::format("{}x{}x{}", choice.tiles[rows], choice.tiles[columns], choice.tiles[depth])},
          {"warps", fmt::format("{}x{}", first.warps.at(first.swapped ? 1 : 0), first.warps.at(first.swapped ? 0 : 1))},
          {"producer", has_producer(choice) ? "on" : "off"},
          {"teams", std::to_string(choice.teams)},
          {"cluster", std::to_string(choice.cluster[0])},
          {"split_k", std::to_string(choice.split)}};
}

std::vector<Decision> explain(const LaunchPlan& plan) {
  const PlanChoice& choice = plan.choice;
  const Settings own = settings_for(plan.tiling, choice);
  std::vector<std::string> products;
  for (std::size_t at = 0; at < choice.products.size(); ++at)
    products.push_back(describe_product(plan.tiling.products[at], choice.products[at]));
  const auto decision = [&](const char* key, std::string reason) {
    return Decision{key, own.at(key), std::move(reason)};
  };
  return {
      {"sweep", "on", describe_graph(plan)},
      decision("mma", fmt::format("{}", fmt::join(products, "; "))),
      decision("tile", fmt::format("of the first product; the cost model expects {:.1f} us", choice.microseconds)),
      decision("warps", "along that tile's rows, and along its columns"),
      decision("producer",
               has_producer(choice) ? "a warp of its own fetches the operands" : "all warps fetch the operands"),
      decision("teams", choice.teams > 1 ? "they take tiles in turn, so an epilogue overlaps the next main loop"
                                         : "all warps work on one tile"),
      decision("cluster", choice.cluster[0] > 1 ? "its blocks fetch the operands that they share once"
                                                : "each block fetches its own operands"),
      decision("split_k", choice.split > 1 ? "too few tiles fill the chip, so blocks share the outermost loop"
                                           : "one block takes all of a tile's steps"),
      {"stages", std::to_string(choice.stages), "what shared memory holds"},
      {"overlap", choice.overlaps ? "on" : "off",
       "where products feed others, the later ones run beside the next step's arithmetic"},
  };
}

std::string details_of(const LaunchPlan& plan) {
  const PlanChoice& choice = plan.choice;
  std::string details = fmt::format("{} {} {} {} {} {} {} {}", plan.nesting.grid, plan.nesting.loops, plan.boxes,
                                    choice.warps, choice.buffers, choice.tile_stages, choice.rotates,
                                    plan.classes ? static_cast<int>(plan.classes->side) : -1);
  details += fmt::format(" {} {} {}", plan.nesting.loans.size(), choice.adds_in_order ? choice.batches_together : 0,
                         choice.inputs.size());
  const LaunchOptions& options = plan.options;
  details += fmt::format(" {} {} {} {} {} {}", options.band, options.groups, options.persistent, options.dependent,
                         options.vectors_early, options.matrices_early);
  for (const PlanAxis& axis : plan.tiling.axes) {
    for (const FormIndex& dim : axis.dims)
      details += fmt::format(" {}{} {} {}", dim.name, axis.is_tiled ? "" : "!", dim.pitch, dim.multiple);
  }
  const TileForm& first = plan.tiling.products[0].form;
  details += first.spreads_depth ? " spread" : "";
  for (const Expr& premise : first.premises) details += " " + print(premise);
  for (std::size_t at = 0; at < choice.products.size(); ++at) {
    const ProductChoice& product = choice.products[at];
    details += fmt::format(" {} {} {}", plan.tiling.products[at].value, product.tile.atom->name, product.tile.warps);
    details += has_whole_steps(plan, at) ? " whole" : "";
    for (const Fetch& fetch : product.fetches) details += details_of(fetch);
  }
  for (const StoreChoice& store : choice.stores) {
    for (const StoreMode mode : store.modes) details += fmt::format(" {} {}", store.chunk, static_cast<int>(mode));
  }
  return details;
}

std::vector<Decision> place_loops(const LoneProduct& product, const PlanChoice& choice) {
  std::vector<Decision> lines;
  if (!product.rounds) {
    add_placed(lines, product.batch, "grid", "a map over separate products");
  } else if (as_integer(product.batch[0].extent) != 1) {
    add_placed(lines, product.batch, "in order", taken_in_rounds);
  }
  add_placed(lines, product.rows, "grid, warp", "a map over the product's rows, cut into tiles");
  add_placed(lines, product.columns, "grid, warp", "a map over the product's columns, cut into tiles");
  add_placed(lines, product.pool, "matrix units", "a window that is pooled in registers");
  const std::string multiplier = choice.family->scalar ? "in order" : "matrix units";
  if (choice.split > 1 || choice.stream_k) {
    add_placed(lines, product.depth, "grid, " + multiplier, "the product's sum, cut into parts for several blocks");
  } else {
    add_placed(lines, product.depth, multiplier, "the product's sum, taken a tile at a time");
  }
  return lines;
}

std::vector<Decision> place_loops(const LaunchPlan& plan) {
  const Tiling& tiling = plan.tiling;
  const PlanStep* split = plan.choice.split > 1 ? splittable_loop(tiling, plan.nesting) : nullptr;
  std::vector<Decision> lines;
  for (std::size_t at = 0; at < tiling.axes.size(); ++at) {
    const PlanAxis& axis = tiling.axes[at];
    const auto is_a_side = [&](const TiledProduct& product) { return has(tiling.tasks[product.value].axes, at); };
    const bool is_summed = std::ranges::count(tiling.products, at, &TiledProduct::depth) > 0 &&
                           std::ranges::none_of(tiling.products, is_a_side);
    const std::string tiles =
        axis.is_tiled ? fmt::format("in tiles of {}", plan.choice.tiles[at]) : "a value at a time";
    std::string place = is_summed ? "matrix units" : "warp";
    std::string reason = "one tile covers it";
    if (is_rounds(tiling, at)) {
      std::tie(place, reason) = std::pair("in order", taken_in_rounds);
    } else if (has(plan.nesting.grid, at)) {
      std::tie(place, reason) = std::pair(axis.is_tiled ? "grid, warp" : "grid", "a map, shared out " + tiles);
    } else if (has(plan.nesting.loops, at)) {
      place = std::string(split != nullptr && split->item == at ? "grid, " : "") +
              (is_summed ? "matrix units" : "in order");
      reason = fmt::format("walked {}, and no step's tile reaches memory unless it is a result", tiles);
    }
    for (const std::size_t dim : members_of(axis.dim_set))
      lines.push_back(placed(tiling.flow.written_names[dim], place, reason));
  }
  return lines;
}

}  // namespace warploom

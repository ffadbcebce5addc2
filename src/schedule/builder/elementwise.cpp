#include <algorithm>

#include "analysis/access.h"
#include "analysis/graph/conditions.h"
#include "analysis/terms.h"
#include "common/facts.h"
#include "schedule/builder/builder.h"
#include "schedule/tile/traits.h"

namespace warploom {
namespace {

Expr replaced(const Expr& expr, const Held& held) {
  const auto found = std::ranges::find(held, expr, &Held::value_type::first);
  if (found != held.end()) return found->second;
  std::vector<Expr> args;
  for (const Expr& arg : expr->args) args.push_back(replaced(arg, held));
  return with_args(expr, std::move(args));
}

/// `j < i + 40` in 32 bits, which every dimension's value fits with room to spare.
Expr with_narrow_bound(const Expr& condition, const Flow& flow) {
  const std::optional<Linear> margin = margin_in(condition);
  const auto is_dim = [&](const Linear::Term& term) {
    return term.factor->op == Op::variable && std::abs(term.coefficient) == 1 && dims_in(term.factor, flow) != 0;
  };
  if (!margin || margin->terms.size() != 2 || !std::ranges::all_of(margin->terms, is_dim) ||
      margin->terms[0].coefficient == margin->terms[1].coefficient || std::abs(margin->constant / 2) >= small_limit / 4)
    return condition;
  const std::size_t greater = margin->terms[0].coefficient > 0 ? 0 : 1;
  return less(cast(Type::i32, margin->terms[1 - greater].factor),
              cast(Type::i32, margin->terms[greater].factor) + constant(Type::i32, margin->constant));
}

/// Comparing a dimension's value with another takes half the work once that is clamped to 32 bits.
Expr narrow_place(const Expr& match) {
  return cast(Type::i32, minimum(maximum(match->args[1], -1), 2 * small_limit - 1));
}

Expr with_narrow_tests(const Expr& expr, const Flow& flow) {
  return rewrite(expr, [&](const Expr& node) {
    return is_match(node, flow) ? equal(cast(Type::i32, node->args[0]), narrow_place(node))
                                : with_narrow_bound(node, flow);
  });
}

/// That the tile's points exist along each of the dimensions; absent if they always do.
Expr clip_along(const PlanBuilder& builder, Bits dims) {
  Group group;
  for (const std::size_t dim : members_of(dims)) group.push_back(builder.plan->tiling.flow.dims[dim]);
  return clip_of({&group}, builder.frame);
}

/// The element at the tile's points, or zero where it might not exist.
View view_of(const PlanBuilder& builder, const Expr& element, const TileSite& site) {
  if (site.stored != nullptr && std::ranges::count(epilogue_loads(*site.stored), element) > 0)
    return point_view(element, *site.stored, builder.frame, builder.facts.ranges);
  const Flow& flow = builder.plan->tiling.flow;
  const Expr padded = padded_in(flow, element, builder.facts);
  std::vector<Expr> tests = conjuncts(clip_along(builder, dims_in(element, flow)));
  if (padded != element) tests.push_back(in_frame(padded->args[0], builder.frame, builder.facts.ranges));
  return {in_frame(element, builder.frame, builder.facts.ranges), tests.empty() ? Expr() : all_of(tests)};
}

void hold_loads(PlanBuilder& builder, Block& block, const Expr& expr, const TileSite& site, Held& loads) {
  visit(expr, [&](const Expr& node) {
    const auto is_data = [](const Expr& subscript) { return has_load(subscript) || reads_value(subscript); };
    if (node->op != Op::load || std::ranges::any_of(node->args, is_data) ||
        std::ranges::count(loads, node, &Held::value_type::first) > 0)
      return;
    loads.emplace_back(node, hold_element(builder, block, node, site));
  });
}

/// What is left to gather, or may fault, does so only at points that exist.
Expr guarded_value(const PlanBuilder& builder, const Expr& expr, const TileSite& site, const Held& loads) {
  const Flow& flow = builder.plan->tiling.flow;
  const Expr guarded = rewrite(with_narrow_tests(expr, flow), [&](const Expr& node) {
    const bool is_gather = node->op == Op::load && std::ranges::count(loads, node, &Held::value_type::first) == 0;
    if (!is_gather && !(node->op == Op::call && may_fault(node) && !value_in(node))) return node;
    Expr inside = boolean(true);
    if (site.stored != nullptr && site.stored->stored) inside = site.stored->stored;
    for (const std::size_t axis : {site.rows, site.columns}) {
      if (axis == no_axis || (is_gather && !has(axes_in(node, builder.plan->tiling), axis))) continue;
      for (const FormIndex& dim : builder.plan->tiling.axes[axis].dims)
        inside = both(inside, less(variable(dim.name), dim.extent));
    }
    return select(inside, node, constant(node->type, 0));
  });
  return at_site(builder, guarded, site, loads);
}

/// Works out once for each row the costly parts that are the same all along it. The vendor's compiler would not, since
/// functions have branches.
void hold_row_parts(PlanBuilder& builder, Block& block, const Expr& expr, const TileSite& site) {
  constexpr int cost_of_a_function = 4;
  const Tiling& tiling = builder.plan->tiling;
  const bool is_held = std::ranges::count(builder.held, expr, &Held::value_type::first) > 0;
  // A gather is safe only at points that are stored, which may depend on the column.
  const bool is_clipped = site.stored != nullptr && site.stored->stored;
  if (site.columns == no_axis || is_held || is_clipped || expr->op == Op::load || cost_of(expr) < cost_of_a_function)
    return;
  const Bits moves = axes_in(expr, tiling);
  if (has(moves, site.columns) || !has(moves, site.rows) || expr->type != Type::f32 || may_fault(expr)) {
    for (const Expr& arg : expr->args) hold_row_parts(builder, block, arg, site);
    return;
  }
  const Expr vector = declare_registers(builder, block, "row_part", expr->type, {site.rows});
  assign_tile(builder, block, vector, expr, {.rows = site.rows, .stored = site.stored});
  builder.held.emplace_back(expr, vector);
}

/// The conditions that are linear in the tile's dimensions, of the expression's choices.
void add_masks(const PlanBuilder& builder, const Expr& expr, const Extremes& tile, std::vector<Expr>& masks) {
  const Tiling& tiling = builder.plan->tiling;
  visit(expr, [&](const Expr& node) {
    if (node->op != Op::select) return;
    for (const Expr& part : conjuncts(node->args[0])) {
      if (std::ranges::count(masks, part) == 0 &&
          (is_on_indices(part, tiling) ? !may_fault(part) : bounds_tiles(part, tiling)) &&
          is_linear_bound(part, tile, tiling, builder.facts.ranges)) {
        masks.push_back(part);
      }
    }
  });
}

Expr all_throughout(const PlanBuilder& builder, const std::vector<Expr>& masks, const Extremes& tile) {
  Expr inside = boolean(true);
  for (const Expr& mask : masks) inside = both(inside, holds_throughout(mask, tile, builder.facts.ranges));
  return simplify(inside, builder.facts.ranges);
}

}  // namespace

Expr in_chunk(const PlanBuilder& builder, const Expr& expr, const TileSite& site) {
  return site.chunk_axis ? substitute(expr, {{builder.tile_axes[site.columns]->name, site.column}}) : expr;
}

Block for_each_chunk(PlanBuilder& builder, TileSite site, int columns, int chunk,
                     const std::function<Block(const TileSite&)>& body) {
  if (site.columns == no_axis || chunk == builder.plan->choice.tiles[site.columns]) return body(site);
  site.chunk_axis = add_axis(builder, builder.names->fresh("column"), chunk);
  return repeat(builder, "chunk", columns / chunk, [&](const Expr& index) {
    site.column = index * chunk + site.chunk_axis;
    return body(site);
  });
}

Expr hold_element(PlanBuilder& builder, Block& block, const Expr& element, const TileSite& site) {
  const Tiling& tiling = builder.plan->tiling;
  const View whole = view_of(builder, element, site);
  View view = {in_chunk(builder, whole.element, site), in_chunk(builder, whole.where, site)};
  Bits moves = axes_in(element, tiling);
  // A tile that lies within one block of `keep[i // 128, j // 128]` reads one element.
  for (const std::size_t axis : {site.rows, site.columns}) {
    if (axis == no_axis || site.stored != nullptr || site.chunk_axis || !has(moves, axis) ||
        mentions(view.element, builder.tile_axes[axis]->name))
      continue;
    moves &= ~bit(axis);
    if (view.where) view.where = substitute(view.where, {{builder.tile_axes[axis]->name, 0}});
  }
  const auto is_along = [&](std::size_t axis) { return axis != no_axis && has(moves, axis); };
  const std::string stem = element->name + "_in";
  if (!is_along(site.rows) && !is_along(site.columns)) {
    const Expr value = view.where ? select(view.where, view.element, constant(element->type, 0)) : view.element;
    return cast(element->type, name_value(builder, block, stem, cast(wide(element->type), value)));
  }
  const TileSite own = {is_along(site.rows) ? site.rows : no_axis, is_along(site.columns) ? site.columns : no_axis,
                        site.chunk_axis};
  // The vendor's compiler moves no load past a barrier, so what each step would read again is read before the loop.
  const bool is_steady = !builder.open_loops.empty() &&
                         !has(axes_in(element, tiling), builder.open_loops.back().axis) && own.rows != no_axis &&
                         site.stored == nullptr && !site.chunk_axis;
  const Expr staged = stage_input(builder, element, own);
  Block& into = is_steady && !staged ? *builder.open_loops.back().before : block;
  Expr tile = declare_registers(builder, into, stem, element->type, own);
  into.push_back({Copy{{tile}, staged ? View{in_chunk(builder, staged, site)} : view}});
  return tile;
}

void place_axis(PlanBuilder& builder, std::size_t axis, const std::vector<Expr>& origins, bool may_overrun,
                int spacing) {
  const Group& dims = builder.plan->tiling.axes[axis].dims;
  const Boxes& boxes = builder.plan->boxes[axis];
  for (const FormIndex& dim : dims) builder.frame.clips.erase(dim.name);
  const Expr& own = builder.tile_axes[axis];
  place_group(builder.frame, dims, boxes, origins, own ? own * spacing : 0, may_overrun);
  for (std::size_t at = 0; at < dims.size() && !may_overrun; ++at) {
    // For these, the clip also says how long the axis is.
    const bool needs_clip = dims[at].merged || dims[at].shares_subscript || dims[at].pitch != 0;
    if (!needs_clip && range_of(dims[at].extent, builder.facts.ranges).multiple % boxes[at] == 0)
      builder.frame.clips.erase(dims[at].name);
  }
}

Extremes extremes_of(const PlanBuilder& builder) {
  Extremes tile = builder.data_bounds;
  for (const auto& [dim, place] : builder.frame.places) tile[dim] = {place.origin, place.origin + (place.box - 1)};
  return tile;
}

Expr with_uniform_lets(PlanBuilder& builder, const Expr& condition, Block& block) {
  const Tiling& tiling = builder.plan->tiling;
  for (const Expr& part : conjuncts(replaced(condition, builder.uniforms))) {
    const std::optional<Linear> margin = margin_in(part);
    for (const Linear::Term& term : margin ? margin->terms : std::vector<Linear::Term>()) {
      const auto is_placed = [&](std::size_t dim) { return builder.frame.places.contains(tiling.flow.dims[dim].name); };
      if (!has_load(term.factor) || (axes_in(term.factor, tiling) & tiled_axes(tiling)) != 0 ||
          !std::ranges::all_of(members_of(dims_in(term.factor, tiling.flow)), is_placed)) {
        continue;
      }
      const Expr value = over_tiles(term.factor, builder.frame, builder.facts.ranges, {});
      builder.uniforms.emplace_back(term.factor, name_value(builder, block, "bound", value));
    }
  }
  return replaced(condition, builder.uniforms);
}

Expr declare_registers(PlanBuilder& builder, Block& block, const std::string& stem, Type type, const TileSite& site) {
  std::vector<Expr> axes;
  if (site.rows != no_axis) axes.push_back(builder.tile_axes[site.rows]);
  if (site.columns != no_axis) axes.push_back(site.chunk_axis ? site.chunk_axis : builder.tile_axes[site.columns]);
  if (builder.plan->choice.products[0].tile.swapped) std::ranges::reverse(axes);
  return declare_tile(builder, block, stem, type, Space::registers, axes);
}

const Expr& tile_of(const PlanBuilder& builder, const Expr& stand_in) {
  return std::ranges::find(builder.held, stand_in, &Held::value_type::first)->second;
}

Expr at_site(const PlanBuilder& builder, const Expr& expr, const TileSite& site, const Held& more) {
  Held held = more;
  held.insert(held.end(), builder.held.begin(), builder.held.end());
  return in_chunk(builder, over_tiles(expr, builder.frame, builder.facts.ranges, held), site);
}

Expr within_axis(const PlanBuilder& builder, std::size_t axis, const Expr& term, const Expr& otherwise) {
  Expr exists = boolean(true);
  for (const FormIndex& dim : builder.plan->tiling.axes[axis].dims) {
    if (builder.frame.clips.contains(dim.name)) exists = both(exists, less(variable(dim.name), dim.extent));
  }
  return select(exists, term, otherwise);
}

void evaluate_tiles(PlanBuilder& builder, Block& block, const std::vector<Expr>& exprs, const TileSite& site,
                    const std::function<void(Block&, const std::vector<Expr>&)>& use) {
  const Extremes tile = extremes_of(builder);
  const std::size_t outer = builder.held.size();
  std::vector<Expr> on_edge;
  std::vector<Expr> masks;
  for (const Expr& expr : exprs) {
    on_edge.push_back(replaced(expr, builder.uniforms));
    add_masks(builder, on_edge.back(), tile, masks);
  }
  const Expr inside = all_throughout(builder, masks, tile);
  // Loads go ahead of the branch, and so ahead of the wait for a product. Only edges read a mask's data.
  const bool has_data = !tile_data_in(all_of(masks), builder.plan->tiling).empty();
  Held loads = site.stored != nullptr ? builder.early : Held();
  // An opaque fragment has no rows or columns to broadcast along, so memory is read element by element.
  const bool holds = !builder.plan->choice.family->opaque;
  for (const Expr& expr : holds ? on_edge : std::vector<Expr>()) {
    hold_loads(builder, block, has_data ? assuming(expr, masks) : expr, site, loads);
    hold_row_parts(builder, block, expr, site);
    visit(expr, [&](const Expr& node) { hold_place(builder, block, node, site); });
  }
  const auto version = [&](Block& into, const std::vector<Expr>& known) {
    std::vector<Expr> values;
    for (const Expr& expr : on_edge) {
      Held own = loads;
      // Choices within a load's subscripts are the same in both versions.
      const Expr plain = known.empty() ? expr : assuming(expr, known);
      if (holds) hold_loads(builder, into, plain, site, own);
      values.push_back(guarded_value(builder, plain, site, own));
    }
    use(into, values);
  };
  if (const auto known = as_integer(inside)) {
    version(block, *known != 0 ? masks : std::vector<Expr>());
  } else {
    If branch = {inside};
    version(branch.then, masks);
    branch.otherwise.push_back({Note{"A tile on the edge of a mask or of an array."}});
    version(branch.otherwise, {});
    if (branch.then.empty()) branch = {negation_of(inside), std::move(branch.otherwise)};
    block.push_back({std::move(branch)});
  }
  builder.held.resize(outer);
}

Expr hold_place(PlanBuilder& builder, Block& block, const Expr& condition, const TileSite& site) {
  const Tiling& tiling = builder.plan->tiling;
  if (site.columns == no_axis || !is_match(condition, tiling.flow)) return {};
  const Expr place = narrow_place(condition);
  if (site.stored != nullptr && site.stored->stored) return {};
  if (may_fault(place) || reads_value(place) || has(axes_in(place, tiling), site.columns)) return {};
  if (std::ranges::count(builder.held, place, &Held::value_type::first) > 0) return tile_of(builder, place);
  Expr vector = declare_registers(builder, block, "place", Type::i32, {site.rows});
  assign_tile(builder, block, vector, place, {site.rows});
  builder.held.emplace_back(place, vector);
  return vector;
}

void assign_tile(PlanBuilder& builder, Block& block, const Expr& target, const Expr& expr, const TileSite& site) {
  evaluate_tiles(builder, block, {expr}, site, [&](Block& into, const std::vector<Expr>& values) {
    if (values[0] != target) into.push_back({Map{{target}, values[0]}});
  });
}

Expr cuts_tile(const PlanBuilder& builder, const Expr& mask) {
  const Extremes extremes = extremes_of(builder);
  const Expr named = replaced(mask, builder.uniforms);
  std::vector<Expr> linear;
  add_masks(builder, select(named, constant(Type::i32, 1), constant(Type::i32, 0)), extremes, linear);
  const bool is_linear =
      std::ranges::all_of(conjuncts(named), [&](const Expr& part) { return std::ranges::count(linear, part) > 0; });
  return is_linear ? negation_of(all_throughout(builder, linear, extremes)) : boolean(true);
}

Block mask_shared_tile(PlanBuilder& builder, const Expr& tile, const Expr& mask) {
  const Expr fails = over_tiles(negation_of(replaced(mask, builder.uniforms)), builder.frame, builder.facts.ranges, {});
  return guarded(cuts_tile(builder, mask),
                 {{Note{"The mask's edge cuts through this tile."}}, {Map{{tile, fails}, constant(tile->type, 0)}}});
}

}  // namespace warploom

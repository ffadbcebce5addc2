#include <span>

#include "analysis/graph/masked.h"
#include "common/facts.h"
#include "common/loops.h"
#include "schedule/cpu/product.h"

namespace warploom {
namespace {

/// Some of the points of a group of indices, counted as one number.
struct Stretch {
  std::span<const Index> group;
  Expr begin;
  Expr end;
};

/// Builds a body from a point's distance to the start of its stretch.
using BodyAt = std::function<Block(const Expr& offset)>;

/// Where an atom finds a factor.
struct Operand {
  Expr first;
  Expr across;  ///< The stride from one row or column to the next.
  Expr along;   ///< The stride from one step to the next.
};

Stmt loop(const Expr& index, const Expr& begin, const Expr& end, const Expr& step, Block body,
          Level level = Level::none) {
  For result = loop_over(index, begin, end, step, std::move(body));
  result.level = level;
  if (level != Level::none) result.kind = LoopKind::map;
  return {std::move(result)};
}

class Builder {
 public:
  Builder(const PackedProduct& product, const Facts& facts, Names& names)
      : product_(product), math_(product.contraction), atom_(*product.atom), facts_(facts), names_(names) {}

  Block build(Block& host) {
    const Expr depth = size_of(math_.depth);
    Block body;
    const Tiling down = tiling("rows", size_of(math_.rows), product_.rows, atom_.m, body);
    const Tiling across = tiling("columns", size_of(math_.columns), product_.columns, atom_.n, body);
    host.push_back(declare(panels_, atom_.operand,
                           {product_.threads, product_.columns / atom_.n, product_.depth, atom_.n}, Space::global));
    host.push_back(declare(sums_, atom_.accumulator,
                           {product_.threads, std::ssize(math_.products), product_.rows / atom_.m,
                            product_.columns / atom_.n, atom_.m, atom_.n},
                           Space::global));

    const Expr task = fresh("tile");
    Block tile = decoded(math_.batch, udiv(task, down.count * across.count));
    const Stretch rows =
        stretch(math_.rows, "row", umod(udiv(task, across.count), down.count) * down.side, down.side, tile);
    const Stretch columns = stretch(math_.columns, "column", umod(task, across.count) * across.side, across.side, tile);
    for (std::size_t which = 0; which < math_.products.size(); ++which) {
      const Expr start = fresh("depth0");
      const Stretch slice = {math_.depth, start, fresh("depth1")};
      Block step = {let(slice.end, minimum(start + product_.depth, depth))};
      append(step, pack_columns(math_.products[which].b, columns, slice));
      append(step, multiply(which, rows, columns, slice));
      // An empty sum still makes one step, which sets it to zero.
      tile.push_back(loop(start, 0, maximum(depth, 1), product_.depth, std::move(step)));
    }
    if (math_.masks_terms && is_float(atom_.accumulator)) append(tile, recompute_spoilt_sums(rows, columns));
    append(tile, epilogue(rows, columns));
    const Stmt tiles =
        loop(task, worker_, size_of(math_.batch) * down.count * across.count, product_.threads, std::move(tile));
    body.push_back(loop(worker_, 0, product_.threads, 1, {tiles}, product_.threads > 1 ? Level::grid_x : Level::none));
    return body;
  }

 private:
  struct Tiling {
    Expr count;
    Expr side;
  };

  Expr fresh(const std::string& stem) { return variable(names_.fresh(stem)); }

  [[nodiscard]] Expr extent_of(const Index& index) const {
    return simplify(maximum(cast(Type::i64, index.extent), 0), facts_.ranges);
  }

  [[nodiscard]] Expr size_of(std::span<const Index> group) const {
    Expr size = constant(Type::i64, 1);
    for (const Index& index : group) size = size * extent_of(index);
    return size;
  }

  /// As few tiles as `most` allows, of about one size, and none of them empty.
  Tiling tiling(const std::string& stem, const Expr& size, std::int64_t most, int unit, Block& lets) {
    Tiling result = {fresh("tiles_of_" + stem), fresh("tile_" + stem)};
    const Expr even = ceil_div(size, maximum(ceil_div(size, most), 1));
    lets.push_back(let(result.side, maximum(ceil_div(even, unit), 1) * unit));
    lets.push_back(let(result.count, ceil_div(size, result.side)));
    return result;
  }

  Stretch stretch(std::span<const Index> group, const std::string& stem, const Expr& begin, const Expr& length,
                  Block& lets) {
    Stretch result = {group, fresh(stem + "0"), fresh(stem + "1")};
    append(lets, {let(result.begin, begin), let(result.end, minimum(result.begin + length, size_of(group)))});
    return result;
  }

  /// Defines the group's indices at one of its points.
  [[nodiscard]] Block decoded(std::span<const Index> group, const Expr& point) const {
    Block lets;
    for (std::size_t position = 0; position < group.size(); ++position) {
      const Expr above = udiv(point, size_of(group.subspan(position + 1)));
      lets.push_back(
          let(variable(group[position].name), position == 0 ? above : umod(above, extent_of(group[position]))));
    }
    return lets;
  }

  /// Loops over the stretch, with the group's last index innermost, so that no division is made there.
  Block over(const Stretch& points, Level level, const BodyAt& body_at) {
    const Expr last = variable(points.group.back().name);
    if (points.group.size() == 1) return {loop(last, points.begin, points.end, 1, body_at(last - points.begin), level)};
    const Expr length = simplify(maximum(extent_of(points.group.back()), 1), facts_.ranges);
    const Expr run = fresh("run");
    Block body = decoded(points.group.first(points.group.size() - 1), run);
    const Expr origin = run * length;
    body.push_back(loop(last, maximum(points.begin - origin, 0), minimum(points.end - origin, length), 1,
                        body_at(origin + last - points.begin), level));
    return {loop(run, udiv(points.begin, length), ceil_div(points.end, length), 1, std::move(body))};
  }

  /// Both stretches, with SIMD lanes along the second or, if `turned`, along the first.
  Block over(const Stretch& first, const Stretch& second, bool turned,
             const std::function<Block(const Expr&, const Expr&)>& body_at) {
    return over(turned ? second : first, Level::none, [&](const Expr& outer) {
      return over(turned ? first : second, Level::lane,
                  [&](const Expr& inner) { return turned ? body_at(inner, outer) : body_at(outer, inner); });
    });
  }

  /// Calls `body_of` for each part of `whole` that is `length` long, with the part's number.
  Block in_parts(const Stretch& whole, const std::string& stem, int length,
                 const std::function<Block(const Expr&, const Stretch&)>& body_of) {
    const Expr number = fresh(stem);
    Block body;
    const Stretch part = stretch(whole.group, stem + "_edge", whole.begin + number * length, length, body);
    append(body, body_of(number, part));
    return {loop(number, 0, ceil_div(whole.end - whole.begin, length), 1, std::move(body))};
  }

  /// Zeros what lies past the edge of a matrix. No result depends on it, but stray subnormal numbers are slow.
  Stmt zero_past(const Stretch& part, int length, const Stretch& slice,
                 const std::function<Expr(const Expr&, const Expr&)>& place) {
    const Expr spare = fresh("spare");
    const Expr step = fresh("step");
    return loop(spare, part.end - part.begin, length, 1,
                {loop(step, 0, slice.end - slice.begin, 1, {assign(place(spare, step), 0)})});
  }

  /// Whether the stretch keeps to one run of its group's last index.
  [[nodiscard]] Expr is_one_run(const Stretch& points) const {
    if (points.group.size() == 1) return boolean(true);
    const Expr length = maximum(extent_of(points.group.back()), 1);
    return equal(udiv(points.begin, length), udiv(points.end - 1, length));
  }

  /// Whether a factor that may be read in place has all that an atom reads, at even strides.
  [[nodiscard]] Expr is_whole(const Stretch& part, int length, const Stretch& slice) const {
    return all_of(
        {equal(part.end - part.begin, length), less(slice.begin, slice.end), is_one_run(part), is_one_run(slice)});
  }

  [[nodiscard]] Operand in_place(const Expr& factor, std::span<const Index> group, const Expr& point,
                                 const Stretch& slice) const {
    Substitution first;
    for (const Block& lets : {decoded(group, point), decoded(slice.group, slice.begin)}) {
      for (const Stmt& stmt : lets) first[as<Let>(stmt)->name] = as<Let>(stmt)->value;
    }
    return {substitute(factor, first), stride_along(factor, group.back().name, facts_),
            stride_along(factor, slice.group.back().name, facts_)};
  }

  Block pack_columns(const Expr& b, const Stretch& columns, const Stretch& slice) {
    Block result = {{Note{product_.b_in_place ? "Pack the panels of columns that cannot be read in place."
                                              : "Pack the columns, in panels as wide as the atom."}}};
    append(result, in_parts(columns, "panel", atom_.n, [&](const Expr& panel, const Stretch& part) {
             const auto place = [&](const Expr& column, const Expr& step) { return packed(panel, step, column); };
             Block body = over(slice, part, product_.b_along_depth, [&](const Expr& step, const Expr& column) -> Block {
               return {assign(place(column, step), b)};
             });
             body.push_back(zero_past(part, atom_.n, slice, place));
             return product_.b_in_place ? guarded(unary(Op::logical_not, is_whole(part, atom_.n, slice)), body) : body;
           }));
    return result;
  }

  /// Multiplies a band of rows by every panel.
  Block by_panels(std::size_t which, const Expr& band, const Operand& a, const Stretch& columns, const Stretch& slice) {
    const auto atom = [&](const Expr& panel, const Operand& b) {
      const Expr sums = address_of(sum(which, band, panel, 0, 0));
      const Expr steps = slice.end - slice.begin;
      const auto a_row = as_integer(a.across);
      if (a_row && *a_row >= 0 && as_integer(a.along) == 1 && as_integer(b.along) == atom_.n) {
        return effect("outer_products", {sums, address_of(a.first), address_of(b.first), steps, less(0, slice.begin)},
                      {atom_.m, atom_.n, *a_row});
      }
      return effect(
          "strided_outer_products",
          {sums, address_of(a.first), a.across, a.along, address_of(b.first), b.along, steps, less(0, slice.begin)},
          {atom_.m, atom_.n});
    };
    const auto from_panel = [&](const Expr& panel) { return atom(panel, {packed(panel, 0, 0), 1, atom_.n}); };
    if (!product_.b_in_place) {
      const Expr panel = fresh("panel");
      return {loop(panel, 0, ceil_div(columns.end - columns.begin, atom_.n), 1, {from_panel(panel)})};
    }
    return in_parts(columns, "panel", atom_.n, [&](const Expr& panel, const Stretch& part) -> Block {
      const Operand b = in_place(math_.products[which].b, part.group, part.begin, slice);
      return {{If{is_whole(part, atom_.n, slice), {atom(panel, b)}, {from_panel(panel)}}}};
    });
  }

  Block multiply(std::size_t which, const Stretch& rows, const Stretch& columns, const Stretch& slice) {
    const Expr& a = math_.products[which].a;
    Block result = {{Note{product_.a_in_place ? "Multiply an atom's rows by every panel, in place if they are whole."
                                              : "Pack an atom's rows, and multiply them by every panel."}}};
    append(
        result, in_parts(rows, "band", atom_.m, [&](const Expr& band, const Stretch& part) -> Block {
          const std::string name = names_.fresh("packed_rows");
          const auto place = [&](const Expr& row, const Expr& step) { return load(name, atom_.operand, {row, step}); };
          Block body = {declare(name, atom_.operand, {atom_.m, product_.depth})};
          append(body, over(part, slice, !product_.a_along_depth,
                            [&](const Expr& row, const Expr& step) -> Block { return {assign(place(row, step), a)}; }));
          body.push_back(zero_past(part, atom_.m, slice, place));
          append(body, by_panels(which, band, {place(0, 0), product_.depth, 1}, columns, slice));
          if (!product_.a_in_place) return body;
          return {{If{is_whole(part, atom_.m, slice),
                      by_panels(which, band, in_place(a, part.group, part.begin, slice), columns, slice),
                      std::move(body)}}};
        }));
    return result;
  }

  /// Sets `total` to a product's sum at one point, without the terms that a mask leaves out.
  [[nodiscard]] Block sum_plainly(const Product& product, const Expr& total) const {
    const Expr term = cast(total->type, product.a) * cast(total->type, product.b);
    std::vector<Expr> guards = guards_of_term(term);
    std::erase_if(guards, has_load);
    Block body = {{If{all_of(guards), {{Store{total, term, Op::add}}}}}};
    for (const Index& index : math_.depth) body = {loop(variable(index.name), 0, extent_of(index), 1, std::move(body))};
    body.insert(body.begin(), {Store{total, constant(total->type, 0)}});
    return body;
  }

  Block recompute_spoilt_sums(const Stretch& rows, const Stretch& columns) {
    Block result = {{Note{"A value behind the mask may have spoilt a sum, since 0 * NaN is NaN."}}};
    append(result, over(rows, Level::none, [&](const Expr& row) {
             return over(columns, Level::none, [&](const Expr& column) {
               Block body;
               for (std::size_t which = 0; which < math_.products.size(); ++which) {
                 const Expr total =
                     sum(which, udiv(row, atom_.m), udiv(column, atom_.n), umod(row, atom_.m), umod(column, atom_.n));
                 body.push_back({If{binary(Op::not_equal, total, total), sum_plainly(math_.products[which], total)}});
               }
               return body;
             });
           }));
    return result;
  }

  Block epilogue(const Stretch& rows, const Stretch& columns) {
    Block result = {{Note{"Finish the tile."}}};
    append(result, in_parts(rows, "band", atom_.m, [&](const Expr& band, const Stretch& some_rows) {
             return in_parts(columns, "panel", atom_.n, [&](const Expr& panel, const Stretch& some_columns) {
               return over(some_rows, some_columns, product_.stores_along_rows,
                           [&](const Expr& row, const Expr& column) {
                             Block body;
                             Substitution sums;
                             for (std::size_t which = 0; which < math_.products.size(); ++which) {
                               const Expr& own = math_.products[which].sum;
                               sums[own->name] = variable(names_.fresh("acc"), own->type);
                               body.push_back(let(sums[own->name], sum(which, band, panel, row, column)));
                             }
                             const Block results = substitute(stores(), sums);
                             append(body, math_.stored ? Block{{If{math_.stored, results}}} : results);
                             return body;
                           });
             });
           }));
    return result;
  }

  /// The epilogue reads all that it needs before it stores anything.
  Block stores() {
    if (math_.results.size() == 1) return {{math_.results[0]}};
    Block reads;
    const auto read_first = [&](const Expr& value) {
      const Expr name = variable(names_.fresh("value"), value->type);
      reads.push_back(let(name, value));
      return name;
    };
    Block writes;
    for (const Store& result : math_.results) writes.push_back({Store{result.target, read_first(result.value)}});
    append(reads, std::move(writes));
    return reads;
  }

  [[nodiscard]] Expr packed(const Expr& panel, const Expr& step, const Expr& column) const {
    return load(panels_, atom_.operand, {worker_, panel, step, column});
  }

  [[nodiscard]] Expr sum(std::size_t which, const Expr& band, const Expr& panel, const Expr& row,
                         const Expr& column) const {
    return load(sums_, atom_.accumulator, {worker_, static_cast<std::int64_t>(which), band, panel, row, column});
  }

  const PackedProduct& product_;
  const LoneProduct& math_;
  const Atom& atom_;
  const Facts& facts_;
  Names& names_;
  Expr worker_ = fresh("worker");
  std::string panels_ = names_.fresh("packed_columns");
  std::string sums_ = names_.fresh("sums");
};

}  // namespace

Block apply_packed_product(const PackedProduct& product, const Facts& facts, Names& names, Block& host) {
  return Builder(product, facts, names).build(host);
}

}  // namespace warploom

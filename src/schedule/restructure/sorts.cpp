#include "ir/sorts.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "schedule/restructure/passes.h"
#include "schedule/sort/sort.h"

namespace warploom {
namespace {

/// A top-k goes by the least keys of blocks if it leaves out at least so many places for each that it keeps,
constexpr std::int64_t least_selectivity = 16;
/// and if sorting all would take several launches, or has so many keys.
constexpr double fewest_keys_to_select = 1 << 20;

/// One more than the greatest subscript that the block reads on the sort's axis; absent if there is no telling.
class PlacesRead {
 public:
  PlacesRead(const Sort& sort, const Restructuring& context) : sort_(sort), context_(context) {}

  Expr limit = constant(Type::i64, 1);

  void add(const Stmt& stmt) {
    if (as<Store>(stmt) != nullptr && as<Store>(stmt)->target->name == sort_.target->name) limit = {};
    visit_loads(stmt, [&](const Expr& node) {
      if (node->name != sort_.target->name || !limit) return;
      const Expr last = upper_bound(node->args[sort_.axis], loops_, context_.facts.ranges);
      limit = last && context_.value_of(last) ? simplify(maximum(limit, last + 1), context_.facts.ranges) : Expr();
    });
    if (as<For>(stmt) != nullptr) loops_.push_back(as<For>(stmt));
    for (const Block* inner : blocks_of(stmt)) {
      for (const Stmt& child : *inner) add(child);
    }
    if (as<For>(stmt) != nullptr) loops_.pop_back();
  }

 private:
  const Sort& sort_;
  const Restructuring& context_;
  std::vector<const For*> loops_;
};

class SortShaper {
 public:
  SortShaper(const Stmt& nest, SortNest found, Restructuring& context)
      : span_(nest.span), maps_(std::move(found.maps)), context_(context) {}

  Block shape(const Sort& sort) {
    const std::int64_t extent = *context_.value_of(sort.extent);
    const std::int64_t limit = context_.value_of(sort.limit).value_or(extent);
    const bool is_large = extent > longest_block_sort ||
                          context_.iterations_of(maps_) * static_cast<double>(extent) >= fewest_keys_to_select;
    if (is_gpu(*context_.facts.target) && suits_selection(key_bits(sort.key, context_.facts.ranges), extent, limit))
      return select_in_registers(sort, limit);
    if (limit >= 1 && extent >= least_selectivity * limit && is_large) return select_least(sort, extent / limit);
    if (!is_gpu(*context_.facts.target) && extent > longest_counted_sort &&
        2 * context_.iterations_of(maps_) <= context_.cpu_threads() &&
        context_.is_worth_cpu_threads(static_cast<double>(extent))) {
      return sort_in_parts(sort);
    }
    if (!is_gpu(*context_.facts.target) && extent > longest_counted_sort)
      return {nest_of(sort_by_digits(sort, context_.facts.ranges, context_.names))};
    return {nest_for(sort)};
  }

 private:
  Stmt nest_of(Block body) const { return as_own_nest(maps_, std::move(body), span_, context_.names); }

  Stmt nest_for(const Sort& sort) const {
    return nest_of({sort_by_counting(sort, context_.names.fresh("place"), context_.names.fresh("other"), span_)});
  }

  /// Registers need a constant that bounds the places.
  Block select_in_registers(const Sort& sort, std::int64_t places) const {
    const auto most = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(places)));
    if (range_of(sort.limit, context_.facts.ranges).high <= most) return {nest_for(sort)};
    Sort few = sort;
    few.limit = minimum(sort.limit, most);
    return for_these_sizes(less_equal(sort.limit, most), {nest_for(few)}, {nest_for(sort)}, context_);
  }

  /// An element of new workspace that has a row for each sort.
  Expr add_rows(const std::string& stem, Type type, const Expr& length, const Expr& place, Block& host) const {
    std::vector<Expr> shape;
    std::vector<Expr> subscripts;
    for (const For* map : maps_) {
      shape.push_back(trip_count(*map, context_.facts.ranges));
      subscripts.push_back(binary(Op::floor_div, map->index - map->begin, map->step));
    }
    shape.push_back(length);
    subscripts.push_back(place);
    return load(context_.add_workspace(stem, type, shape, host), type, subscripts);
  }

  /// A radix sort in which each thread of a CPU counts and moves one part of the keys.
  Block sort_in_parts(const Sort& sort) {
    constexpr int digit_bits = 8;
    constexpr int digits = 1 << digit_bits;
    const int parts = context_.cpu_threads();
    const auto [bits, width] = key_bits(sort.key, context_.facts.ranges);
    const Expr& i = sort.index;
    const Expr pass = context_.fresh("pass");
    const Expr part = context_.fresh("part");
    const Expr digit = context_.fresh("digit");
    const Expr place = context_.fresh("place");
    Block host;
    const Expr keys = add_rows("keys", bits->type, sort.extent * 2, place, host);
    const Expr indices = add_rows("indices", Type::i64, sort.extent * 2, place, host);
    const Expr next = add_rows("places", Type::i64, parts * digits, part * digits + digit, host);
    const auto at = [&](const Expr& array, const Expr& side, const Expr& where) {
      return substitute(array, {{place->name, umod(side, 2) * sort.extent + where}});
    };
    const auto in_order = [](const Expr& index, const Expr& begin, const Expr& end, Block body) {
      For loop = loop_over(index, begin, end, 1, std::move(body));
      loop.kind = LoopKind::sequential;
      loop.reason = "it is part of a radix sort";
      return Stmt{std::move(loop)};
    };
    const auto over_part = [&](Block body) {
      const Expr shifted = binary(Op::shift_right, cast(Type::i64, at(keys, pass, i)), pass * digit_bits);
      body.insert(body.begin(), let(digit, binary(Op::bit_and, shifted, digits - 1)));
      return in_order(i, udiv(sort.extent * part, parts), udiv(sort.extent * (part + 1), parts), std::move(body));
    };
    const Expr zero = constant(Type::i64, 0);
    const Expr passes = constant(Type::i64, divide_up(width, digit_bits));
    const Expr sum = load(context_.names.fresh("sum"), Type::i64);
    const Expr old = context_.fresh("old");
    const Block count = {map_over(digit, digits, {assign(next, 0)}), over_part({assign(next, 1, Op::add)})};
    const Block add_up = {let(old, next), assign(next, sum), assign(sum, old, Op::add)};
    const Block move = {let(old, next), assign(next, old + 1), assign(at(keys, pass + 1, old), at(keys, pass, i)),
                        assign(at(indices, pass + 1, old), at(indices, pass, i))};
    host.push_back(
        nest_of({map_over(i, sort.extent, {assign(at(keys, zero, i), bits), assign(at(indices, zero, i), i)})}));
    host.push_back(in_order(pass, 0, passes,
                            {nest_of({map_over(part, parts, count)}),
                             nest_of({declare(sum->name, sum->type), assign(sum, 0),
                                      in_order(digit, 0, digits, {in_order(part, 0, parts, add_up)})}),
                             nest_of({map_over(part, parts, {over_part(move)})})}));
    const Expr value = substitute(sort.value, {{i->name, at(indices, passes, old)}});
    host.push_back(nest_of({map_over(old, sort.limit, {assign(sort.target_at(old), value)})}));
    return host;
  }

  /// The first K keys lie in the K blocks whose own least keys come first. So this finds each block's least key, picks
  /// those blocks, puts them back in their order to keep ties stable, and sorts their keys.
  Block select_least(const Sort& sort, std::int64_t selectivity) {
    const auto size = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(std::sqrt(selectivity))));
    Block host;
    const bool divides = *context_.value_of(sort.extent) % size == 0;
    if (divides) host.push_back(require_of_sizes(equal(binary(Op::floor_mod, sort.extent, size), 0)));
    const Expr number = ordered_integer(sort.key);
    const Expr greatest = identity_of(Op::min, number->type);
    const auto key_at = [&](const Expr& index) {
      return select(divides ? boolean(true) : less(index, sort.extent), substitute(number, {{sort.index->name, index}}),
                    greatest);
    };
    const Expr blocks = simplify(ceil_div(sort.extent, size), context_.facts.ranges);
    const Expr picked = simplify(minimum(sort.limit, blocks), context_.facts.ranges);
    const Expr i = context_.fresh("nth");
    const Expr least = add_rows("least_keys", number->type, blocks, i, host);
    const Expr by_key = add_rows("picked", Type::i32, picked, i, host);
    const Expr in_order = add_rows("picked_in_order", Type::i32, picked, i, host);

    const Expr own = load(context_.names.fresh("least"), number->type);
    const Expr member = context_.fresh("member");
    const Stmt reduce =
        across(Level::none, member, size, {assign(own, key_at(i * size + member), Op::min)}, LoopKind::reduction);
    host.push_back(nest_of(
        {map_over(i, blocks, {declare(own->name, own->type), assign(own, greatest), reduce, assign(least, own)})}));
    append(host, shape({i, blocks, least, by_key, maps_.size(), i, picked}));
    append(host, shape({i, picked, by_key, in_order, maps_.size(), by_key, picked}));
    const Expr index = cast(Type::i64, substitute(in_order, {{i->name, udiv(i, size)}})) * size + umod(i, size);
    append(host, shape({i, picked * size, key_at(index), sort.target, sort.axis,
                        substitute(sort.value, {{sort.index->name, index}}), sort.limit}));
    return host;
  }

  SourceSpan span_;
  std::vector<const For*> maps_;
  Restructuring& context_;
};

}  // namespace

Block shape_sorts(Block host, Restructuring& context) {
  const auto find = [&](const Block& block, std::size_t position, const std::vector<const For*>&) {
    const auto sort = match_sort(block[position]);
    return sort && context.value_of(sort->extent) ? std::optional(Stretch{position, position + 1}) : std::nullopt;
  };
  host = change_isolated(std::move(host), find, [](const Stmt& nest) { return Block{nest}; }, context);
  Block result;
  for (auto stmt = host.begin(); stmt != host.end(); ++stmt) {
    auto found = match_sort_nest(*stmt);
    const auto is_counted = [&](const For* map) { return context.is_counted(*map); };
    if (!found || !context.value_of(found->sort.extent) || !std::ranges::all_of(found->maps, is_counted)) {
      result.push_back(std::move(*stmt));
      continue;
    }
    Sort sort = found->sort;
    const auto decl = std::ranges::find(result, sort.target->name, name_defined_by);
    if (decl != result.end() && as<Decl>(*decl) != nullptr && !mentions(result, sort.target->name)) {
      PlacesRead read(sort, context);
      for (auto later = stmt + 1; later != host.end(); ++later) read.add(*later);
      if (read.limit && context.value_of(read.limit) < context.value_of(sort.limit)) {
        sort.limit = simplify(minimum(read.limit, sort.limit), context.facts.ranges);
        as<Decl>(*decl)->buffer.shape[sort.axis] = read.limit;
      }
    }
    append(result, SortShaper(*stmt, std::move(*found), context).shape(sort));
  }
  return result;
}

}  // namespace warploom

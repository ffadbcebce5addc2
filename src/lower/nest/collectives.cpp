#include "lower/nest/collectives.h"

#include <bit>

#include "common/loops.h"

namespace warploom {
namespace {

int fixed_count(const Geometry& geometry, Level level) {
  return is_grid(level) ? geometry.launch.cluster : static_cast<int>(geometry.count(level)->integer);
}

/// One step of a combination, for one element of a partial. `slots` is that element's row of shared memory.
using Step = std::function<Block(const Expr& element, Op op, const std::function<Expr(const Expr&)>& slots)>;

/// Runs steps over every element of some partials, each of which has a scratch buffer in shared memory.
class Combiner {
 public:
  Combiner(const std::vector<Partial>& partials, Names& names) : partials_(partials), names_(names) {}

  Block declare_scratch(std::int64_t slots) {
    Block decls;
    for (const Partial& partial : partials_) {
      std::vector<Expr> shape = partial.buffer.shape;
      shape.emplace_back(slots);
      scratch_[partial.buffer.name] = names_.fresh(partial.buffer.name + "_shared");
      decls.push_back(declare(scratch_[partial.buffer.name], partial.buffer.type, shape, Space::shared));
    }
    return decls;
  }

  Block each(const Step& step) {
    Block result;
    for (const Partial& partial : partials_) {
      append(result, for_each_element(partial.buffer, names_, [&](const Expr& element) {
               return step(element, partial.op, [&](const Expr& slot) {
                 std::vector<Expr> subscripts = element->args;
                 subscripts.push_back(slot);
                 return load(scratch_.at(element->name), element->type, subscripts);
               });
             }));
    }
    return result;
  }

  /// A butterfly over each aligned group of `width` lanes.
  Block shuffle(int width) {
    return each([&](const Expr& element, Op op, const auto&) {
      Block rounds;
      for (int mask = width / 2; mask > 0; mask /= 2) {
        const Expr sent = element->type == Type::boolean ? cast(Type::i32, element) : element;
        rounds.push_back(assign(element, call("shuffle_xor", sent->type, {sent, mask}), op));
      }
      return rounds;
    });
  }

 private:
  const std::vector<Partial>& partials_;
  Names& names_;
  std::map<std::string, std::string> scratch_;
};

/// Each warp posts one value; then each warp reads them all, one a lane, and shuffles.
Block combine_warps(Combiner& combiner, const Geometry& geometry) {
  const int warps = fixed_count(geometry, Level::warp);
  const int width = static_cast<int>(std::bit_ceil(static_cast<unsigned>(warps)));
  const Expr own = udiv(geometry.thread(), geometry.lanes);
  const Expr other = umod(geometry.id(Level::lane), width);
  Block result = combiner.declare_scratch(geometry.threads() / geometry.lanes);
  append(result,
         guarded(equal(geometry.id(Level::lane), 0), combiner.each([&](const Expr& element, Op, const auto& slots) {
           return Block{assign(slots(own), element)};
         })));
  result.push_back(effect("sync_block"));
  append(result, combiner.each([&](const Expr& element, Op op, const auto& slots) {
    const Expr posted = slots(own - geometry.id(Level::warp) + other);
    return Block{assign(element, select(less(other, warps), posted, identity_of(op, element->type)))};
  }));
  append(result, combiner.shuffle(width));
  return result;
}

/// Each block posts one value; then each warp reads them all, one a lane, and shuffles.
Block combine_cluster(Combiner& combiner, const Geometry& geometry) {
  const int blocks = geometry.launch.cluster;
  Block result = combiner.declare_scratch(1);
  append(result, guarded(equal(geometry.thread(), 0), combiner.each([&](const Expr& element, Op, const auto& slots) {
           return Block{assign(slots(0), element)};
         })));
  result.push_back(effect("sync_cluster"));
  append(result, combiner.each([&](const Expr& element, Op, const auto& slots) {
    return Block{effect("cluster_read", {address_of(element), address_of(slots(0)), umod(geometry.thread(), blocks)},
                        {bytes_of(element->type)})};
  }));
  append(result, combiner.shuffle(blocks));
  return result;
}

/// A halving tree, for any number of ids.
Block combine_by_tree(Combiner& combiner, Level level, const Geometry& geometry) {
  const std::array<int, 3>& block = geometry.launch.block;
  int stride = level == Level::warp ? geometry.lanes : 1;
  if (level == Level::block_y) stride = block[0];
  if (level == Level::block_z) stride = block[0] * block[1];
  const int count = fixed_count(geometry, level);
  const Expr id = geometry.id(level);
  const Expr own = geometry.thread();
  Block result = combiner.declare_scratch(geometry.threads());
  append(result,
         combiner.each([&](const Expr& element, Op, const auto& slots) { return Block{assign(slots(own), element)}; }));
  result.push_back(effect("sync_block"));
  for (int left = count; left > 1; left = (left + 1) / 2) {
    const int half = (left + 1) / 2;
    append(result, guarded(less(id, left - half), combiner.each([&](const Expr&, Op op, const auto& slots) {
             return Block{assign(slots(own), slots(own + half * stride), op)};
           })));
    result.push_back(effect("sync_block"));
  }
  append(result, combiner.each([&](const Expr& element, Op, const auto& slots) {
    return Block{assign(element, slots(own - id * stride))};
  }));
  return result;
}

}  // namespace

Block combine_across(Level level, const std::vector<Partial>& partials, const Geometry& geometry, bool per_lane,
                     bool repeated, Names& names) {
  if (partials.empty() || fixed_count(geometry, level) == 1) return {};
  Combiner combiner(partials, names);
  const char* whose = level == Level::lane ? "lanes" : level == Level::warp ? "warps" : "threads";
  Block result = {
      {Note{std::string("Combine the partial results of the ") + (is_grid(level) ? "cluster" : whose) + "."}}};
  if (level == Level::lane) {
    append(result, combiner.shuffle(fixed_count(geometry, level)));
    return result;
  }
  if (is_grid(level)) {
    append(result, combine_cluster(combiner, geometry));
  } else if (level == Level::warp && !per_lane) {
    append(result, combine_warps(combiner, geometry));
  } else {
    append(result, combine_by_tree(combiner, level, geometry));
  }
  if (repeated) result.push_back(effect(is_grid(level) ? "sync_cluster" : "sync_block"));
  return result;
}

Block lower_arrival(const Arrival& arrival, const Geometry& geometry, Names& names) {
  const Expr counted = call("count_arrival", Type::boolean, {arrival.counter, cast(Type::i32, arrival.count)});
  const Expr last = variable(names.fresh("is_last"), Type::boolean);
  return {{Note{"The last block to arrive finishes the work."}},
          effect("sync_block"),
          let(last, call("sync_block_any", Type::boolean, {both(equal(geometry.thread(), 0), counted)})),
          {If{last, arrival.body, {}}}};
}

}  // namespace warploom

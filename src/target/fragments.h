#pragma once

#include "target/target.h"

namespace warploom {

/// A 16x16x16 atom of a fragment library, whose layouts are not known. A thread holds `operand_slots` elements of each
/// operand and `accumulator_slots` of the accumulator.
inline Atom fragment_atom(const std::string& strategy, Type type, int operand_slots, int accumulator_slots,
                          double products_per_cycle) {
  const auto layout = [](int slots) { return Layout{{{{Place::opaque, 16, slots}}, {{Place::opaque, 16, slots}}}}; };
  return {.name = strategy + "_" + std::string(name_of(type)),
          .strategy = strategy,
          .m = 16,
          .n = 16,
          .k = 16,
          .operand = type,
          .accumulator = wide(type),
          .opaque = true,
          .a = layout(operand_slots),
          .b = layout(operand_slots),
          .c = layout(accumulator_slots),
          .products_per_cycle = products_per_cycle};
}

}  // namespace warploom

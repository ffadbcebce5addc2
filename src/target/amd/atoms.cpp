#include <fmt/format.h>

#include "ir/digits.h"
#include "target/amd/amd.h"

namespace warploom {
namespace {

/// In all of AMD's square instructions, neighbouring lanes hold an operand's rows and the accumulator's columns.
/// They differ in where an operand's `terms` and the accumulator's `rows` go.
Atom square_atom(std::string_view prefix, std::string strategy, Type type, int size, int k, Digits terms, Digits rows,
                 double rate) {
  const Digits across = {{Place::lane, size, 1}};
  const Layout operand = {{across, without_units(std::move(terms))}};
  return {.name = fmt::format("{0}_m{1}n{1}k{2}_{3}", prefix, size, k, name_of(type)),
          .strategy = std::move(strategy),
          .m = size,
          .n = size,
          .k = k,
          .operand = type,
          .accumulator = wide(type),
          .a = operand,
          .b = operand,
          .c = {{without_units(std::move(rows)), across}},
          .products_per_cycle = rate};
}

}  // namespace

Atom mfma_atom(Type type, int size, int per_lane, double rate) {
  const int groups = 64 / size;
  const int run = type == Type::f64 ? 1 : 4;  // Neighbouring rows that one lane holds.
  return square_atom(
      "mfma", "mfma", type, size, groups * per_lane, {{Place::lane, groups, size}, {Place::slot, per_lane, 1}},
      {{Place::slot, size / groups / run, run}, {Place::lane, groups, size}, {Place::slot, run, 1}}, rate);
}

/// Lanes 16 to 31 repeat the operands of lanes 0 to 15.
Atom rdna3_wmma_atom(Type type, double rate) {
  return square_atom("amd_wmma", "amd_wmma", type, 16, 16, {{Place::slot, 16, 1}},
                     {{Place::slot, 8, 1}, {Place::lane, 2, 16}}, rate);
}

Atom rdna4_wmma_atom(Type type, double rate) {
  const int run = 8 / bytes_of(type);  // The two halves of a wave take eight bytes of terms in turn.
  return square_atom("amd_wmma_gfx12", "amd_wmma", type, 16, 16,
                     {{Place::slot, 8 / run, run}, {Place::lane, 2, 16}, {Place::slot, run, 1}},
                     {{Place::lane, 2, 16}, {Place::slot, 8, 1}}, rate);
}

}  // namespace warploom

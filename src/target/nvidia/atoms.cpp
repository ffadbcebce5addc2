#include <fmt/format.h>

#include "ir/digits.h"
#include "target/nvidia/nvidia.h"

namespace warploom {
namespace {

/// Eight rows go to groups of four lanes; a lane holds pairs of neighbouring columns.
Layout accumulator_layout(int warps, int rows, int columns) {
  const int halves = rows / warps / 8;
  return {{without_units({{Place::warp, warps, 1}, {Place::slot, halves, 2}, {Place::lane, 8, 4}}),
           without_units({{Place::slot, columns / 8, 2 * halves}, {Place::lane, 4, 1}, {Place::slot, 2, 1}})}};
}

/// Likewise for an operand, of which a lane holds whole registers along k.
Layout operand_layout(int warps, int rows, int depth, Type type) {
  const int packed = std::max(1, 4 / bytes_of(type));
  const int halves = rows / warps / 8;
  return {{without_units({{Place::warp, warps, 1}, {Place::slot, halves, packed}, {Place::lane, 8, 4}}),
           without_units(
               {{Place::slot, depth / packed / 4, packed * halves}, {Place::lane, 4, 1}, {Place::slot, packed, 1}})}};
}

/// Ada and Hopper keep only 13 bits of the fraction of a sum of 8-bit floats.
int promotion_period(Type type) { return bytes_of(type) == 1 && is_float(type) ? 128 : 0; }

}  // namespace

Atom mma_sync_atom(Type type, int m, int k, double rate) {
  return {.name = fmt::format("mma_sync_m{}n8k{}_{}", m, k, name_of(type)),
          .strategy = "mma_sync",
          .m = m,
          .n = 8,
          .k = k,
          .operand = type,
          .accumulator = wide(type),
          .promote_every = promotion_period(type),
          .a = operand_layout(1, m, k, type),
          .b = operand_layout(1, 8, k, type),
          .c = accumulator_layout(1, m, 8),
          .products_per_cycle = rate};
}

std::vector<Atom> wgmma_atoms(double rate) {
  std::vector<Atom> atoms;
  for (const Type type : {Type::f16, Type::bf16, Type::tf32, Type::f8e4m3, Type::f8e5m2, Type::i8}) {
    const int bytes = bytes_of(type);
    const int k = 32 / bytes;
    for (int n = 8; n <= 256; n += type == Type::i8 && n >= 32 ? 16 : 8) {
      atoms.push_back({.name = fmt::format("wgmma_m64n{}k{}_{}", n, k, name_of(type)),
                       .strategy = "wgmma",
                       .m = 64,
                       .n = n,
                       .k = k,
                       .operand = type,
                       .accumulator = wide(type),
                       .warps = 4,
                       .reads_shared = true,
                       .any_order = bytes == 2,
                       .promote_every = promotion_period(type),
                       .a = operand_layout(4, 64, k, type),
                       .c = accumulator_layout(4, 64, n),
                       .products_per_cycle = rate * 2 / bytes});
    }
  }
  return atoms;
}

}  // namespace warploom

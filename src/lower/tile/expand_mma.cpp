#include <fmt/format.h>

#include "lower/tile/expand.h"
#include "lower/tile/layouts.h"
#include "lower/tile/strategies.h"

namespace warploom {

Expr fragment_of(const Expr& tile, const Layout& atom, const Expr& index) {
  return address(tile->name, tile->type, {index * slots_of(atom)});
}

Block for_each_atom(TileLaunch& tiles, const Mma& mma, const std::function<Block(const AtomPosition&)>& issue) {
  const Atom& atom = atom_named(*tiles.target, mma.atom);
  const MmaRepeats repeats = repeats_of(tiles, mma);
  return unrolled(tiles, "kk", repeats.k, [&](const Expr& k) {
    return unrolled(tiles, "i", repeats.m, [&](const Expr& m) {
      return unrolled(tiles, "j", repeats.n, [&](const Expr& n) {
        return issue({m, n, k, fragment_of(mma.accumulator, atom.c, m * repeats.n + n),
                      fragment_of(mma.a, atom.a, m * repeats.k + k), fragment_of(mma.b, atom.b, n * repeats.k + k)});
      });
    });
  });
}

Block expand_mma(TileLaunch& tiles, const Mma& mma) {
  const Atom& atom = atom_named(*tiles.target, mma.atom);
  if (atom.reads_shared) return multiply_by_descriptors(tiles, mma);
  const auto in_registers = [&](const Expr& operand) { return buffer_of(tiles, operand).space == Space::registers; };
  if (!in_registers(mma.a) || !in_registers(mma.b) || mma.accumulate) {
    throw Error(fmt::format("{} takes its operands from registers, and always accumulates", atom.name));
  }
  if (atom.opaque) return multiply_fragments(tiles, mma);
  if (atom.scalar) return multiply_elements(tiles, mma);
  return for_each_atom(
      tiles, mma, [&](const AtomPosition& at) -> Block { return {effect(atom.name, {at.accumulator, at.a, at.b})}; });
}

Block multiply_elements(TileLaunch& tiles, const Mma& mma) {
  const auto element = [](const Expr& first, const Expr& slot) {
    return load(first->name, first->type, {first->args[0] + slot});
  };
  const Atom& atom = atom_named(*tiles.target, mma.atom);
  const std::int64_t run = slots_of(atom.a) / atom.k;
  return unrolled(tiles, "t", atom.k, [&](const Expr& term) {
    return for_each_atom(tiles, mma, [&](const AtomPosition& at) {
      return unrolled(tiles, "e", run * run, [&](const Expr& slot) -> Block {
        const Expr sum = element(at.accumulator, slot);
        return {{Store{sum, fused_multiply_add(element(at.a, term * run + udiv(slot, run)),
                                               element(at.b, term * run + umod(slot, run)), sum)}}};
      });
    });
  });
}

}  // namespace warploom

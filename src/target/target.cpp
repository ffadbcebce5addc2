#include "target/target.h"

#include <fmt/format.h>

#include "ir/error.h"
#include "target/amd/amd.h"
#include "target/cpu/cpu.h"
#include "target/nvidia/nvidia.h"

namespace warploom {
namespace {

/// A lane holds 16 bytes of rows and of columns, for two terms.
Atom scalar_atom(Type type, const Target& target) {
  const int across = target.lanes / 8;
  const int run = 16 / bytes_of(type);
  const Digit down = {Place::lane, 8, across};
  const Digit along = {Place::lane, across, 1};
  const Digit neighbours = {Place::slot, run, 1};
  const Digit terms = {Place::slot, 2, run};
  return {.name = fmt::format("fma_{}", name_of(type)),
          .strategy = "fma",
          .m = 8 * run,
          .n = across * run,
          .k = 2,
          .operand = type,
          .accumulator = type,
          .scalar = true,
          .a = {{{down, neighbours}, {terms}}},
          .b = {{{along, neighbours}, {terms}}},
          .c = {{{down, {Place::slot, run, run}}, {along, neighbours}}},
          .products_per_cycle = type == Type::f32   ? target.f32_per_cycle
                                : type == Type::f64 ? target.f64_per_cycle
                                                    : 55.0};
}

/// Plain multiply-adds serve the wide types for which a GPU has no matrix instruction.
std::vector<Target> with_scalar_atoms(std::vector<Target> all) {
  for (Target& target : all) {
    for (const Type type : {Type::f32, Type::f64, Type::i32}) {
      if (is_gpu(target)) target.atoms.push_back(scalar_atom(type, target));
    }
  }
  return all;
}

}  // namespace

const std::vector<Target>& targets() {
  static const std::vector<Target> all = [] {
    std::vector<Target> rows = {host_cpu()};
    for (Target& chip : nvidia_chips()) rows.push_back(std::move(chip));
    for (Target& chip : amd_chips()) rows.push_back(std::move(chip));
    return with_scalar_atoms(std::move(rows));
  }();
  return all;
}

const Target& target_named(const std::string& name) {
  std::string names;
  for (const Target& target : targets()) {
    if (target.name == name) return target;
    names += ", " + target.name;
  }
  throw Error(fmt::format("there is no target '{}'; choose from auto, interpreter{}", name, names));
}

const Atom& atom_named(const Target& target, const std::string& name) {
  for (const Atom& atom : target.atoms) {
    if (atom.name == name) return atom;
  }
  throw Error(fmt::format("{} has no matrix instruction '{}'", target.name, name));
}

}  // namespace warploom

#include "target/target.h"

#include <fmt/format.h>

#include "ir/error.h"
#include "target/amd/amd.h"
#include "target/cpu/cpu.h"
#include "target/nvidia/nvidia.h"

namespace warploom {
namespace {

/// Plain multiply-adds serve the wide types for which a GPU has no matrix instruction. A lane takes 16 bytes along k.
std::vector<Target> with_scalar_atoms(std::vector<Target> all) {
  for (Target& target : all) {
    if (!is_gpu(target)) continue;
    const int across = target.lanes / 8;
    const std::vector<Digit> rows = {{Place::lane, 8, across}};
    const std::vector<Digit> columns = {{Place::lane, across, 1}};
    for (const Type type : {Type::f32, Type::f64, Type::i32}) {
      const int k = 16 / bytes_of(type);
      target.atoms.push_back({.name = fmt::format("fma_{}", name_of(type)),
                              .strategy = "fma",
                              .m = 8,
                              .n = across,
                              .k = k,
                              .operand = type,
                              .accumulator = type,
                              .any_order = false,
                              .scalar = true,
                              .a = {{rows, {{Place::slot, k, 1}}}},
                              .b = {{columns, {{Place::slot, k, 1}}}},
                              .c = {{rows, columns}},
                              .products_per_cycle = type == Type::f32 ? 110.0 : 55.0});
    }
  }
  return all;
}

}  // namespace

const std::vector<Target>& targets() {
  static const std::vector<Target> all = [] {
    std::vector<Target> rows = {host_cpu(), ampere(), hopper()};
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

#include "target/target.h"

#include <fmt/format.h>

#include "ir/error.h"
#include "target/amd/amd.h"
#include "target/cpu/cpu.h"
#include "target/nvidia/nvidia.h"

namespace warploom {

const std::vector<Target>& targets() {
  static const std::vector<Target> all = [] {
    std::vector<Target> rows = {host_cpu(), ampere(), hopper()};
    for (Target& chip : amd_chips()) rows.push_back(std::move(chip));
    return rows;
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

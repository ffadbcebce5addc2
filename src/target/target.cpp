#include "target/target.h"

#include <fmt/format.h>

#include <thread>

#include "ir/error.h"
#include "target/amd/amd.h"
#include "target/nvidia/nvidia.h"

namespace warploom {
namespace {

Target cpu() {
  return {.name = "cpu",
          .description = "C++ with OpenMP, built by the system compiler",
          .multiprocessors = static_cast<int>(std::max(1U, std::thread::hardware_concurrency()))};
}

}  // namespace

const std::vector<Target>& targets() {
  static const std::vector<Target> all = [] {
    std::vector<Target> rows = {cpu(), ampere(), hopper()};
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

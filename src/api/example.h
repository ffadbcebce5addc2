#pragma once

#include <vector>

#include "api/program.h"

namespace warploom {

/// How large the sizes that nobody gave may be.
struct DefaultSize {
  std::int64_t largest = 1024;
  std::int64_t elements = std::int64_t{1} << 24U;  ///< The size is halved until no array has more.
};

/// Dense arrays of the `given` sizes. The other sizes all take one default, and the other integer scalars 1.
Example assume_sizes(const Kernel& kernel, const Integers& given, DefaultSize limits = {});

/// Host arguments together with their memory.
struct HostArguments {
  std::vector<Argument> arguments;
  std::vector<Array> storage;

  void set(std::size_t parameter, const Array& array);
};

/// Fills the empty arguments as `problem` lays them out: inputs with seeded random data, results with NaN or a pattern.
void fill_missing(const Kernel& kernel, const Problem& problem, std::uint64_t seed, HostArguments& call);

/// `call` with its own copy of each written array, laid out in the same way.
HostArguments with_written_copied(const Kernel& kernel, HostArguments call);

}  // namespace warploom

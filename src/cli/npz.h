#pragma once

#include <istream>

#include "cli/array_file.h"

namespace warploom::cli {

/// The arrays that `numpy.savez` or `numpy.savez_compressed` wrote. Throws an `Error` that names the cause.
Catalogue parse_npz(const std::shared_ptr<std::istream>& file);

}  // namespace warploom::cli

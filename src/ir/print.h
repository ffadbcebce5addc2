#pragma once

#include "ir/kernel.h"

namespace warploom {

/// Text that the parser reads back to the same program.
std::string print(const Kernel& kernel);
std::string print(const Block& block);
std::string print(const Expr& expr);
std::string print(const Layout& layout);

}  // namespace warploom

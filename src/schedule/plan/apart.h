#pragma once

#include "common/problem.h"

namespace warploom {

/// Whether the statement sums products inside enough loops to be a matrix product.
bool may_hold_product(const Stmt& stmt);
/// How many such sums the statements have.
std::size_t count_products(const Block& block);

/// About what one nest takes as a launch of its own, from its bytes and operations.
double microseconds_alone(const Stmt& nest, const Facts& facts, const Integers& values);

}  // namespace warploom

#pragma once

#include "analysis/contraction.h"

namespace warploom {

/// What some nests leave in an array, as one expression of memory as it was before them.
struct Formula {
  std::vector<Index> indices;  ///< The store runs over these.
  Expr target;
  Expr value;
};

// Two kinds of call stand in a formula, and nowhere else.

/// `fold(term, index, extent)`: a reduction over `0..extent`. No other index has this one's name.
bool is_fold(const Expr& node);
inline Op operator_of(const Expr& fold) { return static_cast<Op>(fold->constants[0]); }
/// `score(indices...)`: a product of the leading contraction, at its batch, row and column indices in that order.
bool is_score(const Expr& node);
inline std::size_t product_of(const Expr& score) { return static_cast<std::size_t>(score->constants[0]); }

/// The batch, row and column indices.
std::vector<Index> points_of(const Contraction& contraction);

/// Runs `leading` and then `nests` on symbols, and returns a formula for each array that they write, other than the
/// `temporaries`. Empty if a loop is neither a map nor a reduction over a fixed range, or an array that they write is
/// read in a way that cannot be followed.
std::vector<Formula> formulas_of(const Contraction& leading, const Block& nests,
                                 const std::map<std::string, Buffer>& buffers,
                                 const std::set<std::string>& temporaries);

}  // namespace warploom

#pragma once

#include "gradient/definitions.h"
#include "gradient/terms.h"

namespace warploom::gradient {

/// One block of a gradient while it is written.
class StepWriter {
 public:
  /// `forward` is the block that is being reversed. `own` are its arrays, or null if all are.
  StepWriter(Symbols& symbols, const Steps& forward, const NameSet* own);

  void add(Step step);
  /// Declares an array that lives as long as the block.
  std::string new_local(const std::string& stem, Type type, const std::vector<Expr>& shape);

  /// An element of a new array that holds the value wherever the guards hold, reduced over `summed` if `combine` is
  /// given. An equal array that is still valid is used again.
  Expr stored(const std::string& stem, const Expr& value, const Guards& guards, const std::vector<Index>& indices,
              const std::vector<Index>& summed = {}, std::optional<Op> combine = {});

  /// The term summed over some of its indices. Factors that are the same throughout stay outside the sum, and those of
  /// a matrix product become two matrices. Unless `is_final`, a guard says where conditions left any term at all.
  Term summed(const std::string& stem, Term term, const std::vector<Index>& indices, std::vector<Index> over,
              bool is_final);

  /// See `with_log_sums`.
  Term normalised(Term term, const std::vector<Index>& indices);

  Definitions definitions;
  Steps steps;
  NameSet locals;
  SourceSpan span;  ///< Of the forward step at hand.

 private:
  Expr as_matrices(const Term& term, const Guards& guards, const std::vector<Index>& indices,
                   const std::vector<Index>& over);
  Expr as_matrix(Term side, Type type, const Guards& guards, const std::vector<Index>& indices);
  Symbols& symbols_;
  std::vector<std::pair<Expr, std::string>> known_;  ///< Each array's definition with its indices numbered.
};

}  // namespace warploom::gradient

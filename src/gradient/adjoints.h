#pragma once

#include "gradient/sums.h"

namespace warploom::gradient {

/// The gradient of each array at one point of the reverse pass. It stays a list of formulas for as long as it can, and
/// goes to memory only for a scatter, for a loop, or before something that it reads is overwritten.
class Adjoints {
 public:
  /// The gradient of one of `plain` is never asked where conditions left it out.
  Adjoints(Symbols& symbols, NameSet plain) : symbols_(symbols), plain_(std::move(plain)) {}

  /// Each term is a function of the array's own axes.
  void add(const std::string& array, Term term);
  /// Adds the term at each point of the indices to an element that may be data.
  void scatter(const Expr& element, const Term& term, const std::vector<Index>& indices, StepWriter& writer,
               StepWriter& home);
  /// Empty if it is zero.
  std::vector<Term> terms_at(const Expr& element, const std::vector<Index>& indices);
  /// Takes the terms that are not in memory.
  std::vector<Term> take_formulas(const std::string& array);
  /// The whole gradient becomes zero, at no cost.
  void clear(const std::string& array);
  /// Zeroes the elements that the step writes. The gradient must be in memory.
  void clear_elements(const Step& step, StepWriter& writer);

  /// Puts all of the gradient in memory. If none was there, `home` is the block that zeroes it, or else `writer` sets
  /// it.
  void store(const std::string& array, StepWriter& writer, StepWriter& home);
  /// Gives arrays to the terms that read one of these, which are about to change.
  void before_write(const NameSet& arrays, StepWriter& writer);
  /// The same term, reading none of `arrays`.
  Term detached(Term term, const NameSet& arrays, const std::vector<Index>& indices, StepWriter& writer);
  /// The arrays that hold the gradient in memory, if it has any yet.
  [[nodiscard]] NameSet memory_of(const std::string& array) const;
  /// Ends the array's life.
  void forget(const std::string& array) { adjoints_.erase(array); }

 private:
  struct Adjoint {
    std::vector<Term> terms;
    std::string memory;
    std::string reached;  ///< Beside `memory`, 1 where any term was added. Empty for a plain array.
    bool is_stored = false;
  };

  Adjoint& with_memory(const std::string& array);
  void set_memory(const std::string& array, const std::vector<Term>& terms, StepWriter& writer);
  void update(const Adjoint& adjoint, Step step, int reached, StepWriter& writer);

  Symbols& symbols_;
  NameSet plain_;
  std::map<std::string, Adjoint> adjoints_;
};

}  // namespace warploom::gradient

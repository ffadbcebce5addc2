#pragma once

#include <map>
#include <set>
#include <utility>

#include "frontend/language/intervals.h"
#include "frontend/language/numbers.h"

namespace warploom::frontend {

/// What a name in the user's text stands for.
struct Symbol {
  enum class Role : std::uint8_t { size, index, input, let, writable };
  Role role = Role::let;
  Value value;    ///< Of a size, an index or a scalar.
  Buffer buffer;  ///< Of anything that is in memory, scalars included.
  /// The subscripts that each axis takes. The first is stored at 0: a `let` array need not start there.
  std::vector<Interval> axes;
  std::set<std::size_t> ragged;  ///< Axes of a `let` whose stated range varies; `axes` holds a box around it.
  bool complex = false;          ///< The buffer has one more axis than `axes`, for the two parts.

  Element element() const { return {buffer.type, complex}; }
  /// The element at these offsets from the start of each axis.
  Value at(std::vector<Expr> offsets) const;
};

/// A whole array, or a scalar in memory. A complex one gets its last axis here.
Symbol symbol_in_memory(Symbol::Role role, std::string name, Element element, std::vector<Expr> shape, Space space);

/// The names in force at a point of a kernel, and the IR's names for them, which shadow nothing.
/// Arrays and scalars are looked up apart, so `b[b, k]` may use the index `b` on the array `b`.
class Scope {
 public:
  using Table = std::map<std::string, std::vector<Symbol>>;
  /// The names of one kernel or function.
  struct Frame {
    Table scalars;
    Table arrays;
    std::vector<std::vector<Symbol>*> defined;
  };

  const Symbol* find_scalar(const std::string& name) const { return find(frame_.scalars, name); }
  const Symbol* find_array(const std::string& name) const { return find(frame_.arrays, name); }
  /// Every name in force.
  std::vector<std::string> names() const;

  void define(const std::string& name, const Symbol& symbol);
  /// `close(open())` forgets what was defined in between.
  std::size_t open() const { return frame_.defined.size(); }
  void close(std::size_t mark);
  /// Hides every name for the length of a call, until `leave` is given what this returns.
  Frame enter() { return std::exchange(frame_, {}); }
  void leave(Frame caller) { frame_ = std::move(caller); }

  /// A name that nothing else in the kernel has.
  std::string unique_name(const std::string& stem);
  /// A name that only the indices of other, disjoint loops may share.
  std::string index_name(const std::string& stem);

 private:
  static const Symbol* find(const Table& table, const std::string& name);

  Frame frame_;
  std::set<std::string> unique_;
  std::set<std::string> indices_;
  std::set<std::string> live_indices_;
  std::map<std::string, int> last_suffix_;
};

/// "did you mean 'x'?" if a candidate is a slip of the finger away from `name`, else `otherwise`.
std::string suggestion(const std::string& name, const std::vector<std::string>& candidates, std::string otherwise);

}  // namespace warploom::frontend

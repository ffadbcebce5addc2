#pragma once

#include "analysis/graph/conditions.h"
#include "analysis/terms.h"
#include "ir/traverse.h"

namespace warploom::gradient {

// The form in which a kernel is differentiated: index statements, and the loops that must run in order around them.
// Every index runs over a box, and a range that varies is a guard.

struct Guard {
  enum class Kind : std::uint8_t {
    condition,    ///< The user's. What it leaves out adds exactly zero to a gradient, even if it is NaN.
    reached,      ///< It fails where conditions left out every term of a sum, which is then zero.
    edge,         ///< It keeps a solved index inside its box.
    range,        ///< It becomes a loop's bound again where it can.
    exact_range,  ///< A bound from data. It replaces the box's own, so that a bad one is still reported.
    segment,      ///< Such a bound, of ranges of rows that do not overlap.
  };
  Expr test;
  Kind kind = Kind::condition;
  std::string owner;  ///< Of a segment's bound: the array that has the segment of each row.

  [[nodiscard]] bool is_exact() const { return kind == Kind::exact_range || kind == Kind::segment; }

  [[nodiscard]] bool is_range() const { return kind == Kind::range || is_exact(); }
  [[nodiscard]] bool leaves_out() const { return kind == Kind::condition || kind == Kind::reached; }
};
/// In order: an earlier one may be what makes a later one safe to evaluate.
using Guards = std::vector<Guard>;

struct Step;
using Steps = std::vector<Step>;
using NameSet = std::set<std::string>;

struct Step {
  enum class Kind : std::uint8_t {
    /// Sets a whole array; with `combine`, to a reduction. No element is read afterwards at which one of the leading
    /// guards fails, which are those before the first that has a reduced index.
    define,
    /// Changes some elements. No two points meet at an element, except to update it by `combine`.
    update,
    /// Runs `body` for each value of `counter`.
    loop,
    /// Runs `verbatim` at each point. It writes no floats, as a sort does not.
    verbatim,
  };
  Kind kind = Kind::define;
  std::vector<Index> indices;
  Guards guards;
  Expr target;
  Expr value;
  std::optional<Op> combine;
  SourceSpan span;

  Index counter;    ///< Its extent may depend on outer counters and on data.
  Expr most_trips;  ///< Depends only on sizes. Absent if there is no telling.
  bool backwards = false;
  Steps body;
  NameSet locals;  ///< The arrays that live for one iteration.

  Block verbatim;
};

/// What all the steps of one kernel share.
struct Symbols {
  explicit Symbols(const Kernel& kernel);

  /// Declares an array with a new name, and returns that.
  std::string new_array(const std::string& stem, Type type, const std::vector<Expr>& shape);
  Index new_index(const std::string& stem, const Expr& extent);
  /// An index for each axis of the array, the same at every call.
  const std::vector<Index>& axes_of(const std::string& array);
  /// The array at `axes_of` it.
  Expr element_of(const std::string& array);
  /// Whether it depends only on sizes and on numbers that are passed by value.
  [[nodiscard]] bool is_uniform(const Expr& expr) const;

  std::map<std::string, Buffer> arrays;  ///< A number that is passed by value counts as an array with no axes.
  std::map<std::string, std::vector<std::string>> axis_names;
  NameSet uniform;
  Premises premises;      ///< Of the sizes, and of the counters of the loops around the step at hand.
  Block checks;           ///< Of the sizes.
  Block reports;          ///< Statements that only test the arguments' elements, and report faults.
  Block overlap_reports;  ///< More of those, which only a gradient needs.
  std::vector<std::string> faults;
  std::string fault_flag;
  Names names;

 private:
  std::map<std::string, std::vector<Index>> axes_;
  int indices_ = 0;
};

/// A statement that reports a new fault.
Stmt report_of(const std::string& message, const SourceSpan& span, Symbols& symbols);

/// Adds what a loop says of its counter to the premises, for its own lifetime.
class InsideLoop {
 public:
  InsideLoop(Symbols& symbols, const Step& loop);
  ~InsideLoop() { premises_.resize(outer_); }
  InsideLoop(const InsideLoop&) = delete;
  InsideLoop& operator=(const InsideLoop&) = delete;

 private:
  Premises& premises_;
  std::size_t outer_;
};

using ExprRule = std::function<Expr(const Expr&)>;
/// Applies the rule to each whole expression that the step reads, at any depth. A target's subscripts are among those.
void map_reads(Step& step, const ExprRule& rule);
void visit_reads(const Step& step, const std::function<void(const Expr&)>& visitor);
/// Visits the steps that are no loops, at any depth.
void visit_statements(const Steps& steps, const std::function<void(const Step&)>& visitor);
/// Updating an element is not reading it. A loop's locals are left out.
NameSet reads_of(const Step& step);
NameSet writes_of(const Step& step);
NameSet writes_of(const Steps& steps);
void rename_array(Step& step, const std::string& from, const std::string& to);
Steps without_writes(Steps steps, const NameSet& arrays);

Expr test_of(const Guards& guards);
/// A guard for each conjunct of the test that is not there yet.
void add_guards(Guards& guards, const Expr& test, Guard::Kind kind);
void add_guard(Guards& guards, const Guard& guard);
/// That some segment holds the row.
inline Expr is_owned(const std::string& owner, const Expr& row) { return less_equal(0, load(owner, Type::i32, {row})); }
/// The guards without the bounds of the segments among `summed`. Each row is in just one, so they leave out no row.
Guards without_segments(Guards guards, const std::vector<Index>& summed);
/// Without those that always hold. Empty if they never do.
std::optional<Guards> needed_guards(const Guards& guards, const std::vector<Index>& indices, const Symbols& symbols);
/// Whether the value can be computed at every point where the guards hold, with no access out of bounds.
bool is_safe(const Expr& value, const Guards& guards, const std::vector<Index>& indices, const Symbols& symbols);
/// Whether a sum that is not empty is sure to have a term under its `inner` guards, wherever its `outer` ones hold.
bool has_term_throughout(const Guards& outer, const Guards& inner, const std::vector<Index>& kept,
                         const std::vector<Index>& over, const Symbols& symbols);
Premises premises_over(const std::vector<Index>& indices, const Symbols& symbols);

std::vector<Index> indices_in(const Expr& expr, const std::vector<Index>& indices);
std::vector<Index> indices_not_in(const Expr& expr, const std::vector<Index>& indices);
/// The indices in the order of the subscripts of an element in the expression that has them all, if there is one.
std::vector<Index> in_memory_order(const Expr& expr, const std::vector<Index>& all);
std::vector<Expr> extents_of(const std::vector<Index>& indices);
/// One expression that mentions all that these do.
Expr bundle(const std::vector<Expr>& parts);
bool same_extent(const Expr& a, const Expr& b);
/// The `G` of a size `H // G` that splits `0..H` into that many groups; else absent.
Expr groups_in(const Expr& extent, const Expr& size);
/// Whether the subscripts are distinct indices that each span their axis.
bool covers_array(const Expr& element, const std::vector<Index>& indices, const Symbols& symbols);
/// How many of a definition's guards are leading ones.
std::size_t leading_guards(const Step& step);
/// Whether the step sums products of two factors that each have an index of the target to themselves.
bool is_matrix_product(const Step& step);
/// The narrow type that such a product's factors have, or `none`.
Type operand_type(const Step& step);

}  // namespace warploom::gradient

#pragma once

#include "analysis/graph/graph.h"
#include "schedule/tile/form.h"

namespace warploom {

// A graph as one launch sees it. Each node is bound to the launch's dimensions at every place where it is read, so two
// readers share a value if they want the same tile of it.

/// A set of dimensions, axes or values, as a bit for each.
using Bits = std::uint64_t;
inline Bits bit(std::size_t at) { return Bits{1} << at; }
inline bool has(Bits set, std::size_t at) { return (set & bit(at)) != 0; }
std::vector<std::size_t> members_of(Bits set);

/// How a reduction keeps up with a running maximum or minimum that its terms read.
enum class Online : std::uint8_t {
  no,
  rescaled,   ///< Each term has the running extreme's weight as a factor, so the sum is rescaled when that moves.
  restarted,  ///< Only terms that tie with the running extreme count, so it starts again when that moves.
};

/// A tile that is built up in registers.
struct TileValue {
  enum class Kind : std::uint8_t { reduction, product, state };
  Kind kind = Kind::reduction;
  Expr total;  ///< Stands for the finished value in other expressions.
  Bits dims = 0;
  Bits over = 0;
  Op op = Op::add;
  Expr term;     ///< With its masks. For a state, the next one.
  Expr initial;  ///< Absent if it starts as the operator's identity.

  std::array<Expr, 2> factors;  ///< Of a product, each zero where a mask on it fails.
  /// A mask could be applied to one factor only, so NaN or infinity behind it in the other makes the sum NaN.
  bool may_leak = false;

  bool is_shared = false;  ///< Blocks that share out its terms each add their own part to an output.

  Expr epilogue;  ///< If present, what the finished product's tile is replaced by, in terms of `total`.

  Expr running;  ///< Stands for a state before the current step.

  Online online = Online::no;
  std::size_t extreme = 0;  ///< The running extreme of an online reduction.
  /// If a sum is rescaled by this extreme: stands for `decay` of how far `term` falls short of it.
  Expr weight;
  Expr decay;  ///< An exponential of `shortfall_variable` times a rate.
  Expr sign;   ///< If present, the rate is this number times a positive one, and may be negative.
};
Expr shortfall_variable(Type type);

/// A graph's result in terms of the launch's dimensions and values.
struct FlowOutput {
  Store store;
  Expr where;  ///< Elsewhere, the store puts back what was there.
  Bits dims = 0;
  std::map<std::string, Expr> point;  ///< The dimension of each index of the graph's result.
};

/// A dimension that each block walks in order, storing only a range of its tile's rows or columns for each value.
struct Rounds {
  std::size_t dim = 0;
  DataRange range;
};

/// Every load is padded where it has to be, so any expression may be evaluated at any point of the dimensions.
struct Flow {
  Group dims;
  std::vector<std::string> written_names;  ///< By dimension: the loop in the program that it came from.
  Ranges ranges;                           ///< Of sizes.
  std::vector<TileValue> values;
  std::vector<FlowOutput> outputs;  ///< In the order of the graph's results.
  std::optional<Rounds> rounds;
};

/// Empty if the graph is too large, or a dimension is empty or too long for tiles.
std::optional<Flow> bind_graph(const Graph& graph, const Facts& facts, const Integers& values, Names names);

/// The value that an expression stands for, if it is a `total`, a `weight` or a `running` state.
std::optional<std::size_t> value_in(const Expr& expr);
bool reads_value(const Expr& expr);
Bits dims_in(const Expr& expr, const Flow& flow);
/// The element, or zero where it lies outside its array.
Expr padded_in(const Flow& flow, const Expr& element, const Facts& facts);
/// Whether the condition is that a dimension equals something else, as in `v == label[t]`.
bool is_match(const Expr& condition, const Flow& flow);
/// A new stand-in for value number `at`, which varies along `dims`.
Expr stand_in(const char* role, Type type, std::size_t at, Bits dims, const Flow& flow);

void replace_everywhere(Flow& flow, const Expr& from, const Expr& to);
/// Where all readers of a product first do the same to it, such as adding a bias, makes that its `epilogue`.
void share_epilogues(Flow& flow);

/// Adds a reduction, as a product if it is one, and returns the value's `total`.
Expr add_value(Flow& flow, TileValue value);

}  // namespace warploom

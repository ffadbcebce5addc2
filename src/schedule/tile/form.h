#pragma once

#include "analysis/graph/lone_product.h"
#include "common/problem.h"

namespace warploom {

/// An index of a product, or several that nest densely in every array and so count as one.
struct FormIndex {
  std::string name;
  Expr extent;
  std::int64_t size = 1;  ///< The extent in this call.
  bool merged = false;    ///< As a subscript, it runs past the end of its array's axis into the next ones.
  /// If not 0, it counts a second index in its quotient by this, and a padded first one in the remainder.
  std::int64_t pitch = 0;
  /// If not 0, this divides the extent. A box that divides it needs no clip, and is preferred.
  std::int64_t multiple = 0;
  /// Results depend on all its values, so each tile holds them all. Such indices come last in their side.
  bool is_pooled = false;
  bool shares_subscript = false;  ///< Some access adds another index to it, as in `x[32 * g + c]`.
};
/// Innermost first.
using Group = std::vector<FormIndex>;

/// A factor of one or more products.
struct Operand {
  std::string name;
  std::size_t side = 0;  ///< 0 if it has the rows, 1 the columns.
  Expr factor;
  View source;      ///< Absent unless the factor only reads memory, at subscripts that are no data.
  Expr raw;         ///< Of a factor that is computed: its one load that changes from term to term and along its side.
  int packing = 1;  ///< Neighbouring terms that come from one element of `raw`.
  int side_packing = 1;  ///< And neighbours along the side that do.
};

struct FormProduct {
  Expr sum;
  std::array<std::size_t, 2> operands = {};  ///< One for each side.
  Expr scale;  ///< If present, multiplies each term. It changes only between blocks of the innermost depth index.
};

/// A product as the tiler wants it. The first result is contiguous along the columns if along either side.
struct TileForm {
  Group batch;
  std::array<Group, 2> sides;
  Group depth;
  std::vector<Operand> operands;
  std::vector<FormProduct> products;
  std::vector<Store> results;
  Type type = Type::none;           ///< Of every factor.
  std::optional<DataRange> rounds;  ///< As in `LoneProduct`.
  Expr stored;                      ///< Results are stored only at the points where this holds; absent if at all.
  std::vector<Expr> premises;       ///< What the form assumes of the sizes, for the host to check.
  bool masks_terms = false;         ///< As in `LoneProduct`.
  bool has_windows = false;         ///< An index of the depth shares a subscript with one of a side.
  bool spreads_depth = false;  ///< A step is a box over several indices, and tiles are contiguous along their sides.
};

/// Empty unless it has rows and columns, and every group's size is known to be positive and to fit an `i32`.
std::optional<TileForm> form_of(LoneProduct lone, const Facts& facts, const Integers& values);

/// The form whose one operand is the plain read of `operand.raw`, with a term for each element of it.
TileForm staged_form(const TileForm& form, const Operand& operand);

/// Appends the indices to `group`. Returns false unless each size is known to be positive, and all fit an `i32`.
bool read_group(const std::vector<Index>& indices, const Facts& facts, const Integers& values, Group& group);
/// The position of the form's operand for `factor`, which is added if it is new.
std::size_t add_operand(TileForm& form, const Expr& factor, std::size_t side);
/// Sees through `x[...] if inside else 0`, and through `tf32(x[...])`, which is rounded on its way to the matrix unit.
View source_of(const Expr& factor);

/// Finds the load that a computed operand can be worked out from, once its tile is in shared memory.
void find_raw(const TileForm& form, Operand& operand);

/// The load that the operand is staged from; absent if it has none.
Expr stored_element(const Operand& operand);

/// Whether a computed factor is zero wherever its raw load is.
bool only_converts(const Operand& operand);

/// If so, each element must be stored from the thread that reads it in the next round.
bool reads_earlier_rounds(const TileForm& form);
bool has_scale(const TileForm& form);
std::int64_t size_of(const Group& group);
/// The points that one result depends on.
std::int64_t pool_of(const Group& side);
std::int64_t pool_of(const TileForm& form);
Group without_pool(Group side);
bool mentions(const Expr& expr, const Group& group);
/// The index that is the array's contiguous subscript in this access, or an empty string.
std::string contiguous_index(const Expr& element, const TileForm& form, const Facts& facts);

}  // namespace warploom

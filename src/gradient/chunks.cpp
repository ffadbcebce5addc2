#include "gradient/chunks.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/graph/nodes.h"
#include "analysis/loop_forms.h"
#include "gradient/kernels.h"
#include "gradient/prune.h"

namespace warploom::gradient {
namespace {

constexpr double elements_in_chunk = 1 << 28;
/// An array is large from so many times the elements of a chunk, and of all the arguments.
constexpr double least_chunks = 2;
constexpr double least_excess = 2;
/// A product of less depth can be computed again on chip.
constexpr std::int64_t least_depth = 512;
/// Each chunk reads and writes all of the sums over rows, which its own work must hide.
constexpr std::int64_t least_rows = 1024;
constexpr std::int64_t rows_in_tile = 256;

double count_of(const std::vector<Expr>& extents, const Integers& sizes) {
  double count = 1;
  for (const Expr& extent : extents) count *= static_cast<double>(evaluate(extent, sizes).value_or(0));
  return count;
}

/// The elements from which an array is large.
double large_from(const Kernel& kernel, const Integers& sizes) {
  double arguments = 0;
  for (const Parameter& parameter : kernel.parameters) arguments += count_of(parameter.buffer.shape, sizes);
  return std::max(least_chunks * elements_in_chunk, least_excess * arguments);
}

/// A quick test, since it runs for each new shape: whether a large array is filled by a nest with a long inner loop.
bool has_large_product(const Kernel& kernel, const Integers& sizes) {
  const double limit = large_from(kernel, sizes);
  NameSet large;
  return std::ranges::any_of(kernel.body, [&](const Stmt& stmt) {
    if (const auto* decl = as<Decl>(stmt); decl != nullptr && count_of(decl->buffer.shape, sizes) >= limit)
      large.insert(decl->buffer.name);
    if (large.empty() || !meet(effects_of(stmt).writes, large)) return false;
    return any_loop(perfect_nest(stmt).empty() ? Block() : perfect_nest(stmt).back()->body,
                    [&](const For& loop) { return count_of({loop.end}, sizes) >= least_depth; });
  });
}

class Chunker {
 public:
  Chunker(const Kernel& kernel, const Integers& sizes) : kernel_(kernel), symbols_(kernel_.symbols), sizes_(sizes) {
    for (const Buffer& result : kernel_.results)
      kernel_.steps.push_back(kernel_.copy_of(kernel_.finals.at(result.name), result));
    for (const Parameter& parameter : kernel.parameters) signature_.insert(parameter.buffer.name);
    steps_ = without_copies(kernel_.steps, signature_, symbols_);
    const double limit = large_from(kernel, sizes);
    for (const std::string& array : writes_of(steps_)) {
      if (count_of(symbols_.arrays.at(array).shape, sizes) >= limit) large_.insert(array);
    }
  }

  std::int64_t rows() {
    if (!find_rows()) return 0;
    const double all = count_of({extent_}, sizes_);
    const double chunks = std::ceil(count_of(symbols_.arrays.at(product_).shape, sizes_) / elements_in_chunk);
    const std::int64_t rows =
        std::max(round_up(static_cast<std::int64_t>(std::ceil(all / chunks)), rows_in_tile), least_rows);
    return static_cast<double>(rows) < all ? rows : 0;
  }

  Kernel chunked(std::int64_t rows) {
    find_rows();
    rows_ = constant(Type::i64, rows);
    loop_ = {.kind = Step::Kind::loop,
             .span = span_,
             .counter = symbols_.new_index("chunk", maximum(binary(Op::floor_div, extent_ + (rows - 1), rows), 1))};
    Steps before;
    Steps after;
    NameSet read_after = signature_;
    for (std::size_t at = 0; at < steps_.size(); ++at) {
      if (row_indices_.contains(at)) continue;
      (follows_[at] ? after : before).push_back(steps_[at]);
      read_after.merge(reads_of(steps_[at]));
    }
    for (const auto& [at, row] : row_indices_)
      add_to_loop(steps_[at], row, read_after.contains(steps_[at].target->name));
    before.push_back(std::move(loop_));
    before.insert(before.end(), after.begin(), after.end());
    return kernel_.kernel_of(kernel_.source.name, {}, kernel_.results, std::move(before));
  }

 private:
  /// Finds the steps that the loop must hold, and the index of each that runs over the rows.
  bool find_rows() {
    const auto is_first = [&](const Step& step) { return step.target && large_.contains(step.target->name); };
    const auto first = std::ranges::find_if(steps_, is_first);
    if (first == steps_.end() || !is_matrix_product(*first) || writes_of(steps_).size() != steps_.size() ||
        count_of(extents_of(indices_not_in(first->target, first->indices)), sizes_) < least_depth) {
      return false;
    }
    product_ = first->target->name;
    span_ = first->span;
    const std::vector<bool> inside = steps_inside();
    std::vector<std::size_t> axes(first->target->args.size());
    std::iota(axes.begin(), axes.end(), 0);
    // The columns come last, and the longest of the other axes is tried first.
    const std::vector<Expr>& shape = symbols_.arrays.at(product_).shape;
    std::stable_sort(axes.begin(), axes.end() - 1, [&](std::size_t a, std::size_t b) {
      return count_of({shape[a]}, sizes_) > count_of({shape[b]}, sizes_);
    });
    return std::ranges::any_of(axes, [&](std::size_t axis) { return follow_axis(axis, inside); });
  }

  /// Those that touch a large array, and those on a way from one of these to another.
  std::vector<bool> steps_inside() {
    const auto touches = [&](const Step& step) {
      return meet(reads_of(step), large_) || meet(writes_of(step), large_);
    };
    NameSet later;
    for (const Step& step : steps_) {
      follows_.push_back(touches(step) || meet(reads_of(step), later));
      if (follows_.back()) later.merge(writes_of(step));
    }
    std::vector<bool> inside(steps_.size());
    NameSet needed;
    for (std::size_t at = steps_.size(); at-- > 0;) {
      inside[at] = touches(steps_[at]) || (follows_[at] && meet(writes_of(steps_[at]), needed));
      if (inside[at]) needed.merge(reads_of(steps_[at]));
    }
    return inside;
  }

  bool follow_axis(std::size_t axis, const std::vector<bool>& inside) {
    axes_ = {{product_, axis}};
    extent_ = symbols_.arrays.at(product_).shape[axis];
    row_indices_.clear();
    NameSet totals;
    bool sums_product = false;
    for (std::size_t at = 0; at < steps_.size(); ++at) {
      if (!inside[at]) continue;
      const Step& step = steps_[at];
      if (step.kind != Step::Kind::define || !covers_array(step.target, step.indices, symbols_) ||
          meet(reads_of(step), totals))
        return false;
      std::vector<Expr> rows;
      if (step.target->name == product_) rows.push_back(step.target->args[axis]);
      visit_reads(step, [&](const Expr& part) {
        if (part->op == Op::load && axes_.contains(part->name)) rows.push_back(part->args[axes_.at(part->name)]);
      });
      const auto row = std::ranges::find(step.indices, rows.empty() ? "" : rows[0]->name, &Index::name);
      if (row == step.indices.end() || !same_extent(row->extent, extent_) ||
          std::ranges::count(rows, rows[0]) != std::ssize(rows))
        return false;
      row_indices_[at] = *row;
      if (mentions(step.target, row->name)) {
        axes_[step.target->name] = std::ranges::find(step.target->args, rows[0]) - step.target->args.begin();
        continue;
      }
      if (step.combine != Op::add || leading_guards(step) > 0 || large_.contains(step.target->name)) return false;
      totals.insert(step.target->name);
      sums_product = sums_product || is_matrix_product(step);
    }
    return sums_product;
  }

  /// The element in an array that holds one chunk of the rows along that axis.
  Expr in_chunk(const Expr& element, std::size_t axis) {
    const auto [entry, is_new] = chunks_.try_emplace({element->name, axis});
    if (is_new) {
      std::vector<Expr> shape = symbols_.arrays.at(element->name).shape;
      shape[axis] = rows_;
      entry->second = *loop_.locals.insert(symbols_.new_array(element->name + "_chunk", element->type, shape)).first;
      if (!axes_.contains(element->name)) add_copy(element->name, axis, entry->second, true);
    }
    return load(entry->second, element->type, element->args);
  }

  [[nodiscard]] Expr whole_row(const Expr& row) const { return variable(loop_.counter.name) * rows_ + row; }

  /// Between an array and its chunk. The rows past the array's end are zeros.
  void add_copy(const std::string& array, std::size_t axis, const std::string& chunk, bool is_inwards) {
    const Expr part = symbols_.element_of(chunk);
    std::vector<Expr> subscripts = part->args;
    subscripts[axis] = whole_row(subscripts[axis]);
    const Expr whole = load(array, part->type, subscripts);
    const Expr exists = less(subscripts[axis], extent_);
    const std::vector<Index>& indices = symbols_.axes_of(chunk);
    loop_.body.push_back(
        is_inwards
            ? Step{Step::Kind::define, indices, {}, part, select(exists, whole, constant(part->type, 0)), {}, span_}
            : Step{Step::Kind::update, indices, {{exists, Guard::Kind::edge}}, whole, part, {}, span_});
  }

  /// In terms of the chunk. `strays` is set if it may not be evaluated in the rows past the end.
  Expr chunk_formula(const Expr& expr, const Expr& row, bool& strays) {
    if (expr == row) return whole_row(row);
    const auto axis = static_cast<std::size_t>(std::ranges::find(expr->args, row) - expr->args.begin());
    const bool is_by_row = expr->op == Op::load && axis < expr->args.size() &&
                           same_extent(symbols_.arrays.at(expr->name).shape[axis], extent_) &&
                           (!axes_.contains(expr->name) || axes_.at(expr->name) == axis);
    std::vector<Expr> args;
    for (std::size_t at = 0; at < expr->args.size(); ++at) {
      args.push_back(is_by_row && at == axis ? row : chunk_formula(expr->args[at], row, strays));
      strays = strays || (expr->op == Op::load && !(is_by_row && at == axis) && mentions(expr->args[at], row->name));
    }
    return is_by_row ? in_chunk(with_args(expr, std::move(args)), axis) : with_args(expr, std::move(args));
  }

  void add_to_loop(Step step, const Index& index, bool is_read_after) {
    const Expr row = variable(index.name);
    const Expr whole = step.target;
    bool strays = false;
    step.value = chunk_formula(step.value, row, strays);
    for (Guard& guard : step.guards)
      guard = {chunk_formula(guard.test, row, strays), guard.is_range() ? Guard::Kind::edge : guard.kind};
    std::ranges::find(step.indices, index.name, &Index::name)->extent = rows_;
    const bool is_total = !axes_.contains(whole->name);
    if (strays || is_total) step.guards.insert(step.guards.begin(), {less(whole_row(row), extent_), Guard::Kind::edge});
    if (!is_total) {
      step.target = in_chunk(whole, axes_.at(whole->name));
      loop_.body.push_back(step);
      if (is_read_after) add_copy(whole->name, axes_.at(whole->name), step.target->name, false);
      return;
    }
    const std::string part =
        symbols_.new_array(whole->name + "_part", whole->type, symbols_.arrays.at(whole->name).shape);
    loop_.locals.insert(part);
    step.target = load(part, whole->type, whole->args);
    const Expr so_far = select(less(0, variable(loop_.counter.name)), whole, constant(whole->type, 0));
    const Step total = {Step::Kind::update, indices_in(whole, step.indices), {}, whole, so_far + step.target, {},
                        step.span};
    loop_.body.insert(loop_.body.end(), {step, total});
  }

  SteppedKernel kernel_;
  Symbols& symbols_;
  const Integers& sizes_;
  Steps steps_;
  NameSet signature_;
  NameSet large_;
  std::string product_;  ///< The first of the large arrays.
  SourceSpan span_;
  Expr extent_;                               ///< Of the rows.
  std::vector<bool> follows_;                 ///< Whether each step depends on a large array.
  std::map<std::size_t, Index> row_indices_;  ///< Of the steps in the loop, by position.
  std::map<std::string, std::size_t> axes_;   ///< The rows' axis in each array that the loop computes by rows.
  Expr rows_;
  Step loop_;
  std::map<std::pair<std::string, std::size_t>, std::string> chunks_;
};

}  // namespace
}  // namespace warploom::gradient

namespace warploom {

std::int64_t rows_in_chunk(const Kernel& kernel, const Integers& sizes) {
  if (!gradient::has_large_product(kernel, sizes) || std::ranges::any_of(kernel.body, has_binding) ||
      std::ranges::count(kernel.parameters, Passing::inout, &Parameter::passing) > 0) {
    return 0;
  }
  try {
    return gradient::Chunker(kernel, sizes).rows();
  } catch (const Error&) {  // It has no form in steps, and runs as it is.
    return 0;
  }
}

Kernel in_chunks(const Kernel& kernel, const Integers& sizes, std::int64_t rows) {
  Kernel result = gradient::Chunker(kernel, sizes).chunked(rows);
  result.parameters = kernel.parameters;
  result.span = kernel.span;
  return result;
}

}  // namespace warploom

#pragma once

#include <deque>
#include <limits>

#include "ir/evaluate.h"
#include "ir/kernel.h"
#include "runtime/tensor.h"
#include "sim/error_bounds.h"
#include "sim/long_sum.h"

namespace warploom::sim {

/// What memory holds before it is written, so that a read of it shows.
inline constexpr Value unwritten = {std::numeric_limits<double>::quiet_NaN(), 0x5A};

/// The elements of one buffer. An offset is the sum of each subscript times its stride.
class Memory {
 public:
  virtual ~Memory() = default;
  virtual Value load(std::int64_t offset) = 0;
  virtual void store(std::int64_t offset, Value value) = 0;

  Extents shape;
  Extents strides;
};

/// A host tensor's elements.
std::unique_ptr<Memory> memory_of(const Tensor& tensor);

/// With `f64`, what the program carries in `f32` is not rounded. Casts to narrower types still are. Each value then has
/// a `Bound`.
enum class Precision : std::uint8_t { declared, f64 };

/// Turns statements into functions that run them, so that each name is looked up once.
class Machine {
 public:
  using Action = std::function<void()>;
  using Formula = std::function<Value()>;

  /// Binds the sizes and the scalar parameters.
  Machine(const Kernel& kernel, std::span<const Argument> arguments, const Integers& sizes, Precision precision,
          Liberties liberties = {});

  /// For the statements prepared from now on, `name` is this memory.
  void bind(const std::string& name, Memory& memory) { buffers_[name] = &memory; }
  /// Prepares `loop` to run only the iteration whose index is then in `index`, if it has such an iteration.
  void pin(const For& loop, const std::int64_t& index) { pins_[&loop] = &index; }

  /// The statement and the machine must outlive the result.
  Action prepare(const Stmt& stmt);
  Action prepare(const Block& block);
  /// Evaluates a declaration's shape when called.
  std::function<Extents()> prepare_shape(const Buffer& buffer, const SourceSpan& span);

  /// How many stores have run.
  std::int64_t stores() const { return stores_; }

 private:
  Value& define(const std::string& name);
  Formula prepare(const Expr& expr, const SourceSpan& span);
  std::vector<Formula> prepare(const std::vector<Expr>& list, const SourceSpan& span);
  Formula prepare_operator(const Expr& expr, std::vector<Formula> operands);
  Formula prepare_bounded(const Expr& expr, std::vector<Formula> operands);
  std::function<std::int64_t()> prepare_offset(const Expr& element, const SourceSpan& span);
  Action prepare_declaration(const Buffer& buffer, const SourceSpan& span);
  Action prepare_store(const Store& store, const SourceSpan& span);
  Action prepare_loop(const For& loop, const SourceSpan& span);
  /// A loop, and what keeps the sums over it from drifting.
  Action prepare_sums(const Stmt& loop);
  Type carried(Type type) const { return precision_ == Precision::f64 && type == Type::f32 ? Type::f64 : type; }

  const Kernel& kernel_;
  Precision precision_;
  Liberties liberties_;
  std::map<std::string, Value*> variables_;
  std::map<std::string, Memory*> buffers_;
  std::map<const For*, const std::int64_t*> pins_;
  std::map<std::string, std::shared_ptr<LongSum>> sums_;  ///< Of the loops around the statement being prepared.
  std::deque<Value> values_;
  std::int64_t stores_ = 0;
};

}  // namespace warploom::sim

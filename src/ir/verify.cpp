#include "ir/verify.h"

#include <fmt/format.h>

#include <bit>
#include <set>

#include "ir/convergence.h"
#include "ir/environment.h"
#include "ir/names.h"
#include "ir/print.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

constexpr std::int64_t most_threads = 1024;

void require(bool holds, std::string_view message) {
  if (!holds) throw Environment::Fault(std::string(message));
}

void require(bool holds, const Buffer& buffer, std::string_view message) {
  if (!holds) throw Environment::Fault(fmt::format("'{}' {}", buffer.name, message));
}

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel), names_(kernel.stage) {}

  void run() {
    try {
      check_signature();
      check(kernel_.body);
    } catch (const Environment::Fault& fault) {
      const SourceSpan& span = current_ != nullptr ? current_->span : kernel_.span;
      if (!location(span).empty()) throw Error(span, fault.what());
      throw Error(fmt::format("kernel '{}' is not valid at the {} stage: {}{}", kernel_.name, spelling(kernel_.stage),
                              fault.what(), whereabouts()));
    }
  }

 private:
  std::string whereabouts() const {
    if (current_ == nullptr) return "";
    const std::string text = print(Block{*current_});
    return "\n  " + text.substr(0, text.find('\n'));
  }

  void check_signature() {
    check_name(kernel_.name);
    if (!kernel_.target.empty()) check_name(kernel_.target);
    require(kernel_.stage == Stage::loops || !kernel_.target.empty(), "a scheduled kernel must name its target");
    for (const std::string& size : kernel_.sizes) names_.declare_variable(size, Type::i64);
    bool in_results = false;
    for (const auto& [buffer, passing, span, complex] : kernel_.parameters) {
      require(!in_results || passing == Passing::out, buffer, "comes after a result");
      require(buffer.space == Space::global, buffer, "is a parameter, and so must be global");
      in_results = passing == Passing::out;
      if (passing != Passing::value) continue;
      require(buffer.shape.empty() && buffer.type >= Type::boolean, buffer, "is passed by value, so must be a scalar");
      names_.declare_variable(buffer.name, buffer.type);
    }
    for (const auto& [buffer, passing, span, complex] : kernel_.parameters) {
      if (passing == Passing::value) continue;
      for (const Expr& stride : buffer.strides) declare_unknowns(stride);
      check_shape(buffer);
      names_.declare_buffer(buffer, passing != Passing::in);
    }
  }

  void declare_unknowns(const Expr& stride) {
    if (!stride) return;
    if (stride->op == Op::variable && !names_.declares(stride->name)) names_.declare_variable(stride->name, Type::i64);
    for (const Expr& part : stride->args) declare_unknowns(part);
  }

  void check_shape(const Buffer& buffer) const {
    for (const Expr& extent : buffer.shape) names_.check_index(extent, "an extent");
    for (const Expr& stride : buffer.strides) names_.check_index(stride, "a stride");
    require(buffer.strides.empty() || buffer.strides.size() == buffer.shape.size(), buffer,
            "needs a stride for each axis");
    require(buffer.alignment == 0 || std::has_single_bit(static_cast<unsigned>(buffer.alignment)), buffer,
            "must be aligned to a power of two");
    require(buffer.offset == -1 || (buffer.offset >= 0 && buffer.space == Space::shared), buffer,
            "can only have an offset into shared memory");
    require(buffer.layout == Layout() || kernel_.stage != Stage::loops, buffer, "cannot have a layout in loops");
    for (const std::vector<Digit>& dimension : buffer.layout.dimensions) {
      for (const Digit& digit : dimension) require(digit.size > 0 && digit.stride >= 0, buffer, "has an empty digit");
    }
  }

  void check(const Block& block) {
    const std::size_t outer = names_.mark();
    for (const Stmt& stmt : block) {
      current_ = &stmt;
      std::visit([&](const auto& node) { check(node); }, stmt.node);
    }
    names_.close(outer);
  }

  /// Outside a launch, the only primitives are the report of a fault and the end of a `while`.
  void check_primitives() const {
    if (launch_ != nullptr) return;
    for (const Expr* expr : expressions_of(*current_)) {
      visit(*expr, [](const Expr& part) {
        if (part->op != Op::call || part->name == "report_fault" || part->name == "endless" || part->name == "seldom")
          return;
        throw Environment::Fault(fmt::format("@{} can only be called inside a launch", part->name));
      });
    }
  }

  void check(const Decl& decl) {
    const Buffer& buffer = decl.buffer;
    check_shape(buffer);
    check_primitives();
    const bool on_chip = buffer.space == Space::shared || buffer.space == Space::registers;
    require(on_chip || launch_ == nullptr, buffer, "is in device memory, and so must be declared outside the launch");
    require(buffer.space != Space::shared || launch_ != nullptr, buffer, "is shared, and so belongs inside a launch");
    require(on_chip || buffer.space == Space::global || buffer.type == Type::i32, buffer, "must hold i32");
    if (kernel_.stage == Stage::threads && launch_ != nullptr && buffer.space == Space::registers) {
      require(buffer.shape.size() <= 1, buffer, "is in registers, and so can have one axis at most in threads");
    }
    names_.declare_buffer(buffer, true);
  }

  void check(const Let& let) {
    names_.check_value(let.value);
    check_primitives();
    names_.declare_variable(let.name, let.value->type);
  }

  void check_assignment(const Expr& target, const Expr& value, const std::optional<Op>& combine) const {
    names_.check_element(target, Op::load, true);
    names_.check_value(value);
    if (value->type != target->type) names_.check_value(value, target->type, "a value for '" + target->name + "'");
    if (!combine) return;
    require(combine == Op::add || combine == Op::mul || combine == Op::min || combine == Op::max,
            "a store combines by add, mul, min or max");
    if (applies_to(*combine, target->type)) return;
    throw Environment::Fault(fmt::format("{} cannot combine into '{}', which holds {}", name_of(*combine), target->name,
                                         name_of(target->type)));
  }

  void check(const Store& store) const {
    check_assignment(store.target, store.value, store.combine);
    check_primitives();
  }

  void check(const If& branch) {
    names_.check_value(branch.condition, Type::boolean, "a condition");
    check_primitives();
    check(branch.then);
    check(branch.otherwise);
  }

  void check(const For& loop) {
    require(loop.index && loop.index->op == Op::variable, "a loop's index must be a variable");
    const Type type = loop.index->type;
    require(type == Type::i32 || type == Type::i64, "a loop's index must be i32 or i64");
    for (const Expr& bound : {loop.begin, loop.end, loop.step}) names_.check_value(bound, type, "a bound of this loop");
    check_primitives();
    require(as_integer(loop.step) != 0, "a loop's step cannot be 0");
    require(loop.width >= 0 && (loop.width == 0 || loop.level != Level::none), "a width must be positive, on a level");
    if (loop.level != Level::none) {
      require(kernel_.stage == Stage::loops || launch_ != nullptr, "a bound loop belongs inside a launch");
      require(levels_.insert(loop.level).second,
              fmt::format("@{} is already bound by an enclosing loop", spelling(loop.level)));
    }
    const std::size_t outer = names_.mark();
    names_.declare_variable(loop.index->name, type);
    check(loop.body);
    names_.close(outer);
    levels_.erase(loop.level);
  }

  void check(const Check& guard) const {
    require(launch_ == nullptr, "a check runs on the host, outside any launch");
    names_.check_value(guard.condition, Type::boolean, "a condition");
    check_primitives();
  }

  static void check(const Note& /*note*/) {}

  void check(const Launch& launch) {
    require(kernel_.stage != Stage::loops, "the loops stage has no launches");
    require(launch_ == nullptr, "a launch cannot be inside another");
    check_name(launch.name);
    for (const Expr& blocks : launch.grid) names_.check_index(blocks, "a grid's size");
    check_primitives();
    std::int64_t threads = 1;
    for (const int extent : launch.block) {
      threads *= extent;
      require(extent > 0 && threads <= most_threads, fmt::format("a block has 1 to {} threads", most_threads));
    }
    require(launch.cluster > 0 && launch.teams > 0, "a launch's cluster and teams must be positive");
    require(launch.shared_bytes >= 0 && launch.resident >= 0, "a launch's shared and resident cannot be negative");
    require(kernel_.stage == Stage::tiles || launch.axes.empty(), "only the tiles stage has axes");
    const std::size_t outer = names_.mark();
    for (const Axis& axis : launch.axes) {
      require(axis.extent > 0, "an axis must have a positive extent");
      names_.declare_variable(axis.name, Type::i32);
    }
    launch_ = &launch;
    check(launch.body);
    launch_ = nullptr;
    names_.close(outer);
    verify_convergence(launch);
  }

  void check(const Call& effect) const {
    names_.check_call(effect.call);
    check_primitives();
  }

  void check(const TensorMap& map) {
    require(kernel_.stage != Stage::loops, "the loops stage has no tensor maps");
    require(launch_ == nullptr, "a tensor map is made on the host, outside any launch");
    const Buffer& buffer = names_.check_element(map.base, Op::address);
    require(buffer.space == Space::global, buffer, "must be global to have a tensor map");
    require(!map.dimensions.empty() && map.dimensions.size() <= 5, "a tensor map has 1 to 5 dimensions");
    for (const TensorMap::Dimension& dimension : map.dimensions) {
      names_.check_index(dimension.extent, "an extent");
      names_.check_index(dimension.stride, "a stride");
      require(dimension.step > 0 && dimension.step <= 8, "a tensor map's step is 1 to 8");
      require(dimension.box > 0 && dimension.box <= 256 / dimension.step, "a box's side spans 1 to 256 elements");
    }
    check_primitives();
    require(std::set{0, 32, 64, 128}.contains(map.swizzle_bytes), "a tensor map's swizzle is 32, 64 or 128 bytes");
    names_.declare_variable(map.name, Type::tensor_map);
  }

  void require_tiles(std::string_view statement) const {
    if (kernel_.stage == Stage::tiles && launch_ != nullptr) return;
    throw Environment::Fault(fmt::format("'{}' belongs inside a launch of the tiles stage", statement));
  }

  void check_clip(const View& view) const {
    if (view.where) names_.check_value(view.where, Type::boolean, "a clip");
  }

  void check(const Copy& copy) const {
    require_tiles("copy");
    const Buffer& target = names_.check_element(copy.target.element, Op::load, true);
    const Buffer& source = names_.check_element(copy.source.element, Op::load);
    const auto stored_as = [](Type type) { return type == Type::tf32 ? Type::f32 : type; };
    require(stored_as(target.type) == stored_as(source.type), "a copy cannot convert; use a map");
    check_clip(copy.target);
    check_clip(copy.source);
    require(copy.depth > 0 && copy.multicast > 0, "a copy's depth and multicast must be positive");
    require(copy.prefetch >= 0, "a copy's prefetch cannot be negative");
    if (!copy.barrier) return;
    const Buffer& barrier = names_.check_element(copy.barrier, Op::address, true);
    require(barrier.space == Space::shared && barrier.type == Type::i64, barrier, "must be a shared i64, as a barrier");
  }

  void check(const Map& map) const {
    require_tiles(map.combine ? "reduce" : "map");
    check_assignment(map.target.element, map.value, map.combine);
    check_clip(map.target);
  }

  void check(const Mma& mma) const {
    require_tiles("mma");
    names_.check_element(mma.accumulator, Op::load, true);
    names_.check_element(mma.a, Op::load);
    names_.check_element(mma.b, Op::load);
    if (!mma.atom.empty()) check_name(mma.atom);
    require(mma.warps[0] > 0 && mma.warps[1] > 0, "an mma needs a warp at least");
    if (mma.accumulate) names_.check_value(mma.accumulate, Type::boolean, "'accumulate'");
  }

  void check(const Arrival& arrival) {
    require_tiles("arrival");
    const Buffer& counter = names_.check_element(arrival.counter, Op::address, true);
    require(counter.space == Space::counters, counter, "must be declared as counters");
    names_.check_index(arrival.count, "an arrival's count");
    check(arrival.body);
  }

  void check(const Role& role) {
    require_tiles("role");
    require(0 <= role.begin && role.begin < role.end && role.end <= most_threads, "a role needs some of the threads");
    require(role.registers >= 0, "a role's registers cannot be negative");
    check(role.body);
  }

  const Kernel& kernel_;
  Environment names_;
  const Stmt* current_ = nullptr;
  const Launch* launch_ = nullptr;
  std::set<Level> levels_;
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).run(); }

}  // namespace warploom

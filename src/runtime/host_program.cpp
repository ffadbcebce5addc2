#include "runtime/host_program.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <set>

#include "ir/exits.h"
#include "ir/interrupt.h"
#include "ir/print.h"
#include "ir/traverse.h"
#include "runtime/binding.h"
#include "runtime/lifetimes.h"

namespace warploom {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::int64_t scratch_alignment = 256;

/// Places each buffer in the first gap that holds it.
class Arena {
 public:
  std::int64_t take(const Buffer* buffer, std::int64_t bytes) {
    std::int64_t begin = 0;
    auto next = live_.begin();
    for (; next != live_.end() && next->begin < begin + bytes; ++next) begin = next->end;
    live_.insert(next, {buffer, begin, begin + round_up(bytes, scratch_alignment)});
    most_ = std::max(most_, begin + round_up(bytes, scratch_alignment));
    return begin;
  }

  void give_back(const Buffer* buffer) {
    std::erase_if(live_, [&](const Part& part) { return part.buffer == buffer; });
  }

  std::size_t most() const { return most_; }

 private:
  struct Part {
    const Buffer* buffer;
    std::int64_t begin;
    std::int64_t end;
  };
  std::vector<Part> live_;  ///< In order of address.
  std::int64_t most_ = 0;
};

class HostInterpreter {
 public:
  HostInterpreter(const Kernel& kernel, const Source& source, Integers values, const std::function<void(Step)>& launch,
                  const std::function<bool(Address)>& read_flag)
      : kernel_(kernel), source_(source), values_(std::move(values)), launch_(launch), read_flag_(read_flag) {
    visit(kernel.body, [&](const Stmt& stmt) {
      if (const auto* node = as<Launch>(stmt)) launch_numbers_.emplace(node, launch_numbers_.size());
    });
    for (std::size_t index = 0; index < kernel.parameters.size(); ++index) {
      const Parameter& parameter = kernel.parameters[index];
      if (parameter.passing != Passing::value) {
        named_[parameter.buffer.name] = PlannedArray{{index}, view_of(parameter.buffer)};
      } else if (is_float(parameter.buffer.type)) {
        named_[parameter.buffer.name] = FloatParameter{index, parameter.buffer.type};
      }
    }
  }

  ScratchBytes run() {
    run(kernel_.body);
    return {workspace_.most(), counters_.most(), reads_device_};
  }

 private:
  void run(const Block& block) {
    const auto [uses, is_new] = scratch_uses_.try_emplace(&block);
    if (is_new) uses->second = scratch_uses(block);
    for (std::size_t at = 0; at < block.size(); ++at) {
      span_ = &block[at].span;
      for (const Buffer* buffer : uses->second[at].begins) place(*buffer);
      run(block[at]);
      for (const Buffer* buffer : uses->second[at].ends) arena_of(*buffer).give_back(buffer);
    }
  }

  void run(const Stmt& stmt) {
    match(
        stmt, [&](const Decl& decl) { declare(decl.buffer); },
        [&](const Let& let) { define(let.name, value_of(let.value)); },
        [&](const If& branch) { run(value_of(branch.condition) != 0 ? branch.then : branch.otherwise); },
        [&](const For& loop) { repeat(loop); }, [&](const Check& check) { enforce(check); }, [](const Note&) {},
        [&](const TensorMap& map) { named_[map.name] = plan_map(map); }, [&](const Launch& node) { start(node); },
        [&](const auto&) { throw Error(stmt.span, "this statement can run only inside a launch"); });
  }

  std::int64_t value_of(const Expr& expr) const {
    if (const auto value = evaluate(expr, values_)) return *value;
    throw Error(*span_, fmt::format("the host cannot compute {}", print(expr)),
                "outside a launch there is only integer arithmetic on sizes and scalars");
  }

  void define(const std::string& name, std::int64_t value) {
    values_[name] = value;
    named_.erase(name);
  }

  void enforce(const Check& check) const {
    if (value_of(check.condition) != 0) return;
    std::set<std::string> facts;
    visit(check.condition, [&](const Expr& node) {
      if (node->op == Op::variable) facts.insert(fmt::format("{} = {}", node->name, value_of(node)));
    });
    // A message may start with its place, so that printed and exported code keep it.
    std::string message = check.message;
    if (const std::string place = location(*span_) + ": "; message.starts_with(place)) message.erase(0, place.size());
    throw Error(*span_, facts.empty() ? message : fmt::format("{} ({})", message, fmt::join(facts, ", ")));
  }

  void repeat(const For& loop) {
    const std::int64_t end = value_of(counted_end(loop));
    const std::int64_t step = value_of(loop.step);
    if (step == 0) throw Error(*span_, "this loop's step is 0");
    const If* test = exit_test_of(loop);
    const bool runs_once = test != nullptr && !read_flag_ && (is_endless(loop) || !has_varying_scratch(loop));
    for (std::int64_t index = value_of(loop.begin); step > 0 ? index < end : index > end;) {
      check_interrupt();
      define(loop.index->name, index);
      if (test != nullptr && !is_raised(test->condition)) break;
      run(test != nullptr ? test->then : loop.body);
      if (runs_once || __builtin_add_overflow(index, step, &index)) break;
    }
  }

  bool is_raised(const Expr& flag) {
    if (flag->op != Op::load || !flag->args.empty()) return value_of(flag) != 0;
    reads_device_ = true;
    return !read_flag_ || read_flag_(std::get<PlannedArray>(named_.at(flag->name)).address);
  }

  bool has_varying_scratch(const For& loop) {
    values_.erase(loop.index->name);
    bool varies = false;
    visit(loop.body, [&](const Stmt& stmt) {
      if (const auto* let = as<Let>(stmt)) values_.erase(let->name);
      if (const auto* decl = as<Decl>(stmt)) {
        for (const Expr& extent : decl->buffer.shape) varies = varies || !evaluate(extent, values_);
      }
    });
    return varies;
  }

  std::shared_ptr<const Tensor> view_of(const Buffer& buffer) const {
    Tensor view = {.type = buffer.type, .shape = shape_of(buffer, values_)};
    for (const Expr& stride : strides_of(buffer)) view.strides.push_back(value_of(stride));
    return std::make_shared<const Tensor>(view);
  }

  /// Other scratch memory gets its place at its first use.
  void declare(const Buffer& buffer) {
    if (buffer.space != Space::faults) return;
    named_[buffer.name] = PlannedArray{{base_of(kernel_, Scratch::faults)}, view_of(buffer)};
  }

  Arena& arena_of(const Buffer& buffer) { return buffer.space == Space::counters ? counters_ : workspace_; }

  void place(const Buffer& buffer) {
    const auto view = view_of(buffer);
    const ByteRange bytes = footprint_of(*view);
    const Scratch kind = buffer.space == Space::counters ? Scratch::counters : Scratch::workspace;
    const std::int64_t lowest = arena_of(buffer).take(&buffer, bytes.end - bytes.begin);
    named_[buffer.name] = PlannedArray{{base_of(kernel_, kind), lowest - bytes.begin}, view};
  }

  std::shared_ptr<PlannedMap> plan_map(const TensorMap& map) const {
    const auto& array = std::get<PlannedArray>(named_.at(map.base->name));
    const int bytes = bytes_of(map.base->type);
    auto planned = std::make_shared<PlannedMap>();
    planned->array = array;
    planned->address = array.address;
    const std::vector<Expr>& subscripts = map.base->args;
    for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
      const std::int64_t stride = subscripts.size() == array.view->strides.size() ? array.view->strides[axis] : 1;
      planned->address.offset += value_of(subscripts[axis]) * stride * bytes;
    }
    TensorMapShape& shape = planned->shape;
    shape = {.type = map.rounds_to_tf32 ? Type::tf32 : map.base->type, .swizzle_bytes = map.swizzle_bytes};
    for (const TensorMap::Dimension& dimension : map.dimensions) {
      const std::size_t axis = shape.rank++;
      const std::int64_t extent = std::max<std::int64_t>(value_of(dimension.extent), 0);
      shape.extents.at(axis) = extent;
      // An axis of one element may have any stride, but the encoder wants a multiple of 16 there too.
      shape.byte_strides.at(axis) = axis > 0 && extent <= 1 ? 16 : value_of(dimension.stride) * bytes;
      shape.box.at(axis) = static_cast<std::uint32_t>(dimension.box * dimension.step);
      shape.steps.at(axis) = static_cast<std::uint32_t>(dimension.step);
    }
    return planned;
  }

  void start(const Launch& node) {
    Step step = {.launch = launch_numbers_.at(&node),
                 .shape = {.cluster = static_cast<std::uint32_t>(node.cluster),
                           .shared_bytes = static_cast<std::uint32_t>(node.shared_bytes),
                           .dependent = node.dependent}};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const std::int64_t blocks = value_of(node.grid.at(axis));
      if (blocks <= 0) return;
      if (blocks > std::numeric_limits<std::int32_t>::max()) {
        throw Error(*span_, fmt::format("{} would need {} blocks, which is too many", node.name, blocks));
      }
      step.shape.grid.at(axis) = static_cast<std::uint32_t>(blocks);
      step.shape.block.at(axis) = node.block.at(axis);
    }
    for (const LaunchArgument& argument : source_.launches.at(step.launch).arguments) {
      const auto found = named_.find(argument.name);
      if (argument.type == Type::tensor_map) ++step.map_count;
      step.arguments.push_back(found != named_.end() ? found->second
                                                     : PlannedArgument(value_of(variable(argument.name))));
    }
    launch_(std::move(step));
  }

  const Kernel& kernel_;
  const Source& source_;
  Integers values_;
  const std::function<void(Step)>& launch_;
  const std::function<bool(Address)>& read_flag_;
  bool reads_device_ = false;
  std::map<const Launch*, std::size_t> launch_numbers_;
  std::map<std::string, PlannedArgument> named_;  ///< Everything but integers.
  std::map<const Block*, std::vector<ScratchUse>> scratch_uses_;
  Arena workspace_;
  Arena counters_;
  const SourceSpan* span_ = &kernel_.span;
};

}  // namespace

ScratchBytes run_host_program(const Kernel& threads, const Source& source, Integers values,
                              const std::function<void(Step)>& launch, const std::function<bool(Address)>& read_flag) {
  return HostInterpreter(threads, source, std::move(values), launch, read_flag).run();
}

}  // namespace warploom

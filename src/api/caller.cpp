#include "api/caller.h"

#include <fmt/format.h>

#include <set>

#include "ir/simplify.h"
#include "ir/traverse.h"
#include "runtime/binding.h"
#include "runtime/fork.h"
#include "runtime/staging.h"
#include "runtime/tuned.h"
#include "sim/interpreter.h"

namespace warploom {

struct Caller::Route {
  /// One array parameter. A result that the caller left out has no address yet.
  struct Slot {
    std::size_t parameter = 0;
    ByteRange footprint;
    bool written = false;
    std::optional<Tensor> missing;
  };

  Location location;
  Integers sizes;
  std::vector<Slot> slots;
  Device* device = nullptr;  ///< Null for the interpreter.
  std::optional<Plan> plan;  ///< Empty also for host arrays that must first go to the device.
  std::int32_t* fault_flag = nullptr;
  bool may_be_long = true;
};

namespace {

/// A program that sees endless different sizes starts again after so many; its compiled code stays.
constexpr std::size_t most_routes = 4096;

class Waiting {
 public:
  Waiting(Allocator* allocator, bool may_be_long) : allocator_(allocator) {
    if (allocator_ != nullptr) allocator_->begin_wait(may_be_long);
  }
  ~Waiting() {
    if (allocator_ != nullptr) allocator_->end_wait();
  }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;

 private:
  Allocator* allocator_;
};

/// At most so many statements run, as far as the sizes tell.
double most_statements_run(const Block& block, Ranges& ranges) {
  double count = 0;
  for (const Stmt& stmt : block) {
    double trips = 1;
    if (const auto* loop = as<For>(stmt)) {
      const Range index = ranges[loop->index->name] = range_of(*loop, ranges);
      trips = std::max(static_cast<double>(index.high) - static_cast<double>(index.low) + 1, 1.0);
    }
    if (const auto* let = as<Let>(stmt)) ranges[let->name] = {};
    ++count;
    for (const Block* inner : blocks_of(stmt)) count += trips * most_statements_run(*inner, ranges);
  }
  return count;
}

/// Whether a call is sure to end within a moment, even on the interpreter.
bool is_brief(const Kernel& kernel, const Integers& sizes) {
  constexpr double most_statements = 1 << 21;
  Ranges ranges;
  for (const auto& [name, value] : sizes) ranges[name] = {value, value};
  return kernel.stage == Stage::loops && most_statements_run(kernel.body, ranges) <= most_statements;
}

bool is_aligned(const void* address) { return reinterpret_cast<std::uintptr_t>(address) % 16 == 0; }

/// Everything about a call but its addresses, its data, and the values of float scalars that their types hold.
void write_key(const Kernel& kernel, std::span<const Argument> arguments, const Integers* sizes, const Device* device,
               std::vector<std::int64_t>& key) {
  key.assign({tuned_generation(), reinterpret_cast<std::intptr_t>(device), std::ssize(arguments)});
  for (std::size_t index = 0; index < std::min(arguments.size(), kernel.parameters.size()); ++index) {
    const Argument& argument = arguments[index];
    const Type type = kernel.parameters[index].buffer.type;
    key.push_back(static_cast<std::int64_t>(argument.index()));
    if (const auto* tensor = std::get_if<Tensor>(&argument)) {
      key.insert(
          key.end(),
          {static_cast<std::int64_t>(tensor->type), reinterpret_cast<std::intptr_t>(tensor->data) % 16,
           static_cast<std::int64_t>(tensor->location.platform), tensor->location.ordinal, std::ssize(tensor->shape)});
      key.insert(key.end(), tensor->shape.begin(), tensor->shape.end());
      key.insert(key.end(), tensor->strides.begin(), tensor->strides.end());
    } else if (const auto* integer = std::get_if<std::int64_t>(&argument)) {
      key.push_back(is_float(type) ? std::int64_t{overflows(type, static_cast<double>(*integer))} : *integer);
    } else if (const auto* real = std::get_if<double>(&argument)) {
      key.push_back(std::int64_t{is_float(type) && overflows(type, *real)});
    }
  }
  if (sizes == nullptr) return;
  for (const auto& [name, value] : *sizes) {
    key.insert(key.end(), {value, std::ssize(name)});
    key.insert(key.end(), name.begin(), name.end());
  }
}

template <class Slot>
void refuse_overlap(const Kernel& kernel, const std::vector<Slot>& slots, std::span<const Argument> arguments) {
  for (const Slot& written : slots) {
    if (!written.written || written.missing) continue;
    const auto& a = std::get<Tensor>(arguments[written.parameter]);
    for (const Slot& other : slots) {
      if (&other == &written || other.missing) continue;
      const auto& b = std::get<Tensor>(arguments[other.parameter]);
      const std::int64_t gap = reinterpret_cast<std::intptr_t>(b.data) - reinterpret_cast<std::intptr_t>(a.data);
      const bool apart =
          gap + other.footprint.begin >= written.footprint.end || gap + other.footprint.end <= written.footprint.begin;
      if (apart || !may_overlap(a, b)) continue;
      throw OverlapError(fmt::format("'{}' is written, and overlaps '{}'; pass a copy of one",
                                     kernel.parameters[written.parameter].buffer.name,
                                     kernel.parameters[other.parameter].buffer.name));
    }
  }
}

std::string describe_fault(const Kernel& threads, std::int32_t code) {
  return code > 0 && code <= std::ssize(threads.faults) ? threads.faults[code - 1] : "an index is out of range";
}

void queue(const Plan& plan, std::span<const Argument> arguments, std::int32_t* fault_flag, Stream stream,
           Allocator* allocator) {
  Device& device = *plan.executable().device;
  const std::size_t bytes = plan.workspace_bytes();
  void* lent = bytes > 0 && allocator != nullptr ? allocator->allocate_workspace(bytes, device.location()) : nullptr;
  const StreamMemory own(device, lent == nullptr ? bytes : 0, stream);
  plan.run(arguments, lent != nullptr ? lent : own.data(), fault_flag, stream);
}

}  // namespace

void run_and_wait(const Plan& plan, std::span<const Argument> arguments, Stream stream) {
  const Executable& executable = plan.executable();
  std::int32_t* flag = thread_fault_flag(*executable.device);
  take_fault(flag);  // A call that threw may have left one.
  queue(plan, arguments, flag, stream, nullptr);
  executable.device->synchronise(stream);
  if (const std::int32_t code = take_fault(flag)) throw Error(describe_fault(*executable.threads, code));
}

std::size_t Caller::KeyHash::operator()(const Key& key) const {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(key.data()), key.size() * sizeof key[0]});
}

void Caller::call(std::span<Argument> arguments, const CallOptions& options) {
  std::shared_ptr<const Route> route = find_route(arguments, options);
  if (route->device != nullptr) {
    Device* device = route->device->for_stream(options.stream);
    if (device == nullptr) {
      throw Error(fmt::format("this call runs on {}, but its stream belongs to another GPU",
                              describe(route->device->location())));
    }
    if (device != route->device) route = find_route(arguments, options, device);
  }
  refuse_overlap(pipeline_.kernel(), route->slots, arguments);
  if (route->fault_flag != nullptr) raise_earlier_faults();

  bool aligned = true;
  for (const Route::Slot& slot : route->slots) {
    if (!slot.missing) continue;
    if (options.allocator == nullptr) {
      throw Error(fmt::format("result '{}' needs an array", pipeline_.kernel().parameters[slot.parameter].buffer.name));
    }
    void* data = options.allocator->allocate_result(slot.parameter, *slot.missing);
    arguments[slot.parameter].emplace<Tensor>(*slot.missing).data = data;
    aligned = aligned && is_aligned(data);
  }
  if (!aligned) {
    call(arguments, options);  // The route counted on aligned results.
  } else if (route->location.platform != Platform::host) {
    queue(*route->plan, arguments, route->fault_flag, options.stream, options.allocator);
  } else {
    const Waiting waiting(options.allocator, route->may_be_long);
    if (route->device == nullptr) {
      interpret(pipeline_.kernel(), arguments, route->sizes);
    } else if (route->plan) {
      run_and_wait(*route->plan, arguments, options.stream);
    } else {
      run_staged(*route, arguments, options);
    }
  }
}

void Caller::run_staged(const Route& route, std::span<Argument> arguments, const CallOptions& options) {
  Staging staging(*route.device, pipeline_.kernel(), arguments, options.stream, Staging::Layouts::packed);
  const auto on_device = find_route(staging.arguments(), {.sizes = options.sizes}, route.device);
  run_and_wait(*on_device->plan, staging.arguments(), options.stream);
  staging.copy_out(arguments);
}

std::shared_ptr<const Caller::Route> Caller::find_route(std::span<const Argument> arguments, const CallOptions& options,
                                                        Device* device) {
  // The emulator's machine can be changed between calls.
  if (pipeline_.options().emulate) return make_route(arguments, options, device);

  thread_local Key key;
  write_key(pipeline_.kernel(), arguments, options.sizes, device, key);
  {
    const Lock lock(mutex_);
    if (const auto found = routes_.find(key); found != routes_.end()) return found->second;
  }
  Key kept = key;
  std::shared_ptr<const Route> route = make_route(arguments, options, device);
  const Lock lock(mutex_);
  if (routes_.size() >= most_routes) routes_.clear();
  routes_.emplace(std::move(kept), route);
  return route;
}

std::shared_ptr<const Caller::Route> Caller::make_route(std::span<const Argument> arguments, const CallOptions& options,
                                                        Device* device) {
  const Kernel& kernel = pipeline_.kernel();
  const Waiting waiting(options.allocator, true);
  const DelayForks delay;
  auto route = std::make_shared<Route>();
  route->sizes = bind_sizes(kernel, arguments, options.sizes != nullptr ? *options.sizes : Integers());
  route->location = location_of(kernel, arguments);
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const Parameter& parameter = kernel.parameters[index];
    if (parameter.passing == Passing::value) continue;
    Route::Slot& slot = route->slots.emplace_back(Route::Slot{index, {}, parameter.passing != Passing::in});
    if (const auto* tensor = std::get_if<Tensor>(&arguments[index])) {
      slot.footprint = footprint_of(*tensor);
      if (slot.written && may_overlap_itself(*tensor)) {
        throw OverlapError(
            fmt::format("'{}' is written, and its elements overlap one another; pass a copy", parameter.buffer.name));
      }
    } else {
      const Extents shape = shape_of(parameter.buffer, route->sizes);
      slot.missing = {nullptr, parameter.buffer.type, shape, dense_strides(shape), route->location};
    }
  }

  route->may_be_long = pipeline_.options().emulate || !is_brief(kernel, route->sizes);
  Backend backend = pipeline_.backend(route->location, Purpose::run);
  if (device != nullptr) backend.device = device;
  route->device = backend.device;
  if (backend.device == nullptr || backend.device->location() != route->location) return route;
  const Problem problem = problem_of(kernel, arguments, route->sizes);
  const Choice choice = pipeline_.choose(backend, problem);
  route->plan.emplace(pipeline_.plan(choice, problem));
  slow_calls_.inspect(pipeline_, choice, problem);
  if (route->location.platform != Platform::host) route->fault_flag = watch(route->plan->executable());
  return route;
}

std::int32_t* Caller::watch(const Executable& executable) {
  if (executable.threads->faults.empty()) return nullptr;
  const Lock lock(mutex_);
  std::int32_t*& flag = fault_flags_[{executable.device, executable.threads.get()}];
  if (flag == nullptr) flag = new_fault_flag(*executable.device);
  return flag;
}

void Caller::raise_earlier_faults() {
  const Lock lock(mutex_);
  for (const auto& [owner, flag] : fault_flags_) {
    if (const std::int32_t code = take_fault(flag)) {
      throw Error(fmt::format("in an earlier call of {}: {}", owner.second->name, describe_fault(*owner.second, code)));
    }
  }
}

void Caller::check(Stream stream) {
  std::set<Device*> gpus;
  {
    const Lock lock(mutex_);
    for (const auto& [owner, flag] : fault_flags_) gpus.insert(&owner.first->primary());
  }
  for (Device* gpu : gpus) {
    Device* device = gpu->for_stream(stream);
    if (device != nullptr && device->identify(stream).capture != 0) break;  // Waiting would spoil the capture.
    if (device != nullptr) device->synchronise(stream);
    // One stream says nothing of the work on another GPU.
    if (device == nullptr || gpus.size() > 1) gpu->synchronise_all();
  }
  raise_earlier_faults();
}

}  // namespace warploom

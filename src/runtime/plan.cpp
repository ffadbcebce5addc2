#include "runtime/plan.h"

#include "ir/number.h"
#include "runtime/fork.h"
#include "runtime/scratch.h"
#include "runtime/small_buffer.h"

namespace warploom {
namespace {

constexpr std::size_t most_recorded_steps = 4096;
constexpr std::size_t usual_arguments = 48;
constexpr std::size_t usual_maps = 8;

void point(Device& device, PlannedMap& map, void* address, EncodedTensorMap& result) {
  // An empty array cannot be described, and no copy reads one.
  if (std::count(map.shape.extents.begin(), map.shape.extents.begin() + map.shape.rank, 0) > 0) {
    result = {};
    return;
  }
  // A map starts at its rows' first aligned element, and keeps at least one.
  const auto bytes_to_skip = [](const void* start) { return (0 - reinterpret_cast<std::uintptr_t>(start)) % 16; };
  const std::size_t skipped = bytes_to_skip(address);
  void* aligned = static_cast<std::byte*>(address) + skipped;
  const Lock lock(map.mutex);
  if (!map.encoded || skipped != bytes_to_skip(map.encoded_address)) {
    TensorMapShape shape = map.shape;
    shape.extents[0] -= std::min<std::uint64_t>(skipped / bytes_of(shape.type), shape.extents[0] - 1);
    map.encoded = device.encode_tensor_map(shape, aligned);
  } else if (map.encoded_address != address) {
    device.repoint_tensor_map(*map.encoded, aligned);
  }
  map.encoded_address = address;
  result = *map.encoded;
}

void write_float(const Argument& argument, Type type, void* to) {
  if (const auto* integer = std::get_if<std::int64_t>(&argument)) {
    write_integer(type, to, *integer);
  } else {
    write_real(type, to, std::get<double>(argument));
  }
}

std::vector<Tensor> arrays_of(const Step& step, std::byte* const* bases) {
  std::vector<Tensor> arrays(step.arguments.size());
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    const auto* map = std::get_if<std::shared_ptr<PlannedMap>>(&step.arguments[index]);
    if (const auto* array = map != nullptr ? &(*map)->array : std::get_if<PlannedArray>(&step.arguments[index])) {
      arrays[index] = *array->view;
      arrays[index].data = bases[array->address.base] + array->address.offset;
    }
  }
  return arrays;
}

}  // namespace

Plan::Plan(Executable executable, Integers values) : executable_(std::move(executable)), values_(std::move(values)) {
  scratch_ = run_host_program(*executable_.threads, *executable_.source, values_, [&](Step step) {
    recorded_ = recorded_ && steps_.size() < most_recorded_steps;
    if (recorded_) steps_.push_back(std::move(step));
  });
  recorded_ = recorded_ && !scratch_.reads_device;
  if (!recorded_) steps_ = std::vector<Step>();
}

void Plan::run(std::span<const Argument> arguments, void* workspace, std::int32_t* fault_flag, Stream stream) const {
  const Kernel& kernel = *executable_.threads;
  Device& device = *executable_.device;
  if (scratch_.reads_device && device.identify(stream).capture != 0) {
    throw Error(kernel.name + " has a loop that waits for the device, so it cannot be captured in a graph");
  }
  SmallBuffer<std::byte*, usual_arguments> bases(base_of(kernel, Scratch::faults) + 1);
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (const auto* tensor = std::get_if<Tensor>(&arguments[index]))
      bases[index] = static_cast<std::byte*>(tensor->data);
  }
  void* counters = scratch_.counters == 0 ? nullptr : arrival_counters(device, stream, scratch_.counters);
  bases[base_of(kernel, Scratch::workspace)] = static_cast<std::byte*>(workspace);
  bases[base_of(kernel, Scratch::counters)] = static_cast<std::byte*>(counters);
  bases[base_of(kernel, Scratch::faults)] = reinterpret_cast<std::byte*>(fault_flag);

  try {
    for (const Step& step : steps_) launch(step, arguments, bases.data(), stream);
    if (recorded_) return;
    const auto read_flag = [&](Address address) {
      std::uint8_t flag = 0;
      device.copy(&flag, bases[address.base] + address.offset, sizeof flag, stream);
      return flag != 0;
    };
    run_host_program(
        kernel, *executable_.source, values_, [&](const Step& step) { launch(step, arguments, bases.data(), stream); },
        read_flag);
  } catch (...) {
    if (counters != nullptr) abandon_arrival_counters(device, stream);
    throw;
  }
}

void Plan::launch(const Step& step, std::span<const Argument> arguments, std::byte* const* bases, Stream stream) const {
  union Word {
    std::int64_t bits;
    void* pointer;
  };
  const std::size_t count = step.arguments.size();
  SmallBuffer<Word, usual_arguments> words(count);
  SmallBuffer<void*, usual_arguments> addresses(count);
  SmallBuffer<EncodedTensorMap, usual_maps> maps(step.map_count);
  EncodedTensorMap* next_map = maps.data();

  for (std::size_t index = 0; index < count; ++index) {
    const PlannedArgument& argument = step.arguments[index];
    addresses[index] = &words[index];
    if (const auto* integer = std::get_if<std::int64_t>(&argument)) {
      words[index].bits = *integer;
    } else if (const auto* array = std::get_if<PlannedArray>(&argument)) {
      words[index].pointer = bases[array->address.base] + array->address.offset;
    } else if (const auto* scalar = std::get_if<FloatParameter>(&argument)) {
      write_float(arguments[scalar->parameter], scalar->type, &words[index]);
    } else {
      PlannedMap& map = *std::get<std::shared_ptr<PlannedMap>>(argument);
      point(*executable_.device, map, bases[map.address.base] + map.address.offset, *next_map);
      addresses[index] = next_map++;
    }
  }

  LaunchShape shape = step.shape;
  const std::vector<Tensor> arrays =
      executable_.module->checks_bounds() ? arrays_of(step, bases) : std::vector<Tensor>();
  shape.arrays = arrays;
  executable_.module->launch(step.launch, shape, addresses.data(), stream);
}

}  // namespace warploom

#include "runtime/staging.h"

namespace warploom {
namespace {

std::byte* lowest_byte(const Tensor& tensor) {
  return static_cast<std::byte*>(tensor.data) + footprint_of(tensor).begin;
}

std::size_t span_bytes(const Tensor& tensor) {
  const ByteRange footprint = footprint_of(tensor);
  return footprint.end - footprint.begin;
}

bool has_gaps(const Tensor& tensor) { return span_bytes(tensor) > byte_count(tensor.type, tensor.shape); }

/// The lowest address at or above `memory` where the tensor fits, with these low four bits.
void* place(void* memory, const Tensor& tensor, std::uintptr_t low_bits) {
  return static_cast<std::byte*>(memory) + round_up(-footprint_of(tensor).begin, 16) + low_bits % 16;
}

constexpr std::size_t placement_slack = 32;

}  // namespace

Staging::Staging(Device& device, const Kernel& kernel, std::span<const Argument> host, Stream stream, Layouts layouts)
    : device_(device), kernel_(kernel), stream_(stream), arguments_(host.begin(), host.end()) {
  for (std::size_t index = 0; index < arguments_.size(); ++index) {
    auto* tensor = std::get_if<Tensor>(&arguments_[index]);
    if (tensor == nullptr) continue;
    const Array packed = layouts == Layouts::packed && has_gaps(*tensor) ? copy_of(*tensor) : Array{*tensor};
    const Tensor& source = packed.tensor;
    void* memory = memory_.emplace_back(device, span_bytes(source) + placement_slack, stream).data();
    *tensor = source;
    tensor->location = device.location();
    tensor->data = place(memory, source, layouts == Layouts::exact ? reinterpret_cast<std::uintptr_t>(source.data) : 0);
    if (kernel.parameters[index].passing != Passing::out && span_bytes(source) > 0) {
      device.copy(lowest_byte(*tensor), lowest_byte(source), span_bytes(source), stream);
    }
  }
}

void Staging::restore(std::span<const Argument> host) {
  for (std::size_t index = 0; index < arguments_.size(); ++index) {
    if (!is_written(kernel_.parameters[index])) continue;
    const auto& from = std::get<Tensor>(host[index]);
    const auto& to = std::get<Tensor>(arguments_[index]);
    if (span_bytes(from) > 0) device_.copy(lowest_byte(to), lowest_byte(from), span_bytes(from), stream_);
  }
}

void Staging::copy_out(std::span<const Argument> host) const {
  device_.synchronise(stream_);
  for (std::size_t index = 0; index < arguments_.size(); ++index) {
    if (!is_written(kernel_.parameters[index])) continue;
    const auto& from = std::get<Tensor>(arguments_[index]);
    const auto& to = std::get<Tensor>(host[index]);
    if (span_bytes(from) == 0) continue;
    const bool direct = from.strides == to.strides && !has_gaps(to);
    const Array landing = direct ? Array{to} : make_strided_array(from.type, from.shape, from.strides);
    device_.copy(lowest_byte(landing.tensor), lowest_byte(from), span_bytes(from), stream_);
    if (!direct) copy_elements(to, landing.tensor);
  }
}

Array make_strided_array(Type type, const Extents& shape, const Extents& strides, int alignment) {
  Tensor tensor = {.type = type, .shape = shape, .strides = strides};
  const Array bytes = make_array(Type::u8, {static_cast<std::int64_t>(span_bytes(tensor) + placement_slack)});
  tensor.data = place(bytes.tensor.data, tensor, alignment);
  return {tensor, bytes.storage};
}

}  // namespace warploom

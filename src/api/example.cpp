#include "api/example.h"

#include <cstring>
#include <random>

#include "ir/number.h"
#include "runtime/binding.h"
#include "runtime/staging.h"

namespace warploom {
namespace {

bool is_integer_scalar(const Parameter& parameter) {
  return parameter.passing == Passing::value && !is_float(parameter.buffer.type);
}

double most_elements(const Kernel& kernel, const Integers& sizes) {
  double most = 0;
  for (const Parameter& parameter : kernel.parameters) {
    double elements = 1;
    for (const Expr& extent : parameter.buffer.shape)
      elements *= static_cast<double>(evaluate(extent, sizes).value_or(1));
    most = std::max(most, elements);
  }
  return most;
}

/// Floats lie in -1..1. Wide integers lie in 0..4, since they are often indices.
void fill_random(const Tensor& tensor, std::mt19937_64& random) {
  // Converting is slow, so elements are drawn from a table of values that are converted already.
  constexpr std::size_t table_size = 1 << 14;
  const std::size_t bytes = bytes_of(tensor.type);
  std::vector<std::byte> table(table_size * bytes);
  for (std::size_t row = 0; row < table_size; ++row) {
    const std::uint64_t bits = random();
    if (is_float(tensor.type)) {
      write_real(tensor.type, &table[row * bytes], static_cast<double>(bits >> 11U) * 0x1p-52 - 1);
    } else {
      const std::uint64_t choices = tensor.type == Type::boolean ? 2 : bytes == 1 ? 256 : 4;
      write_integer(tensor.type, &table[row * bytes], static_cast<std::int64_t>(bits % choices));
    }
  }
  for_each_element(tensor,
                   [&](std::byte* element) { std::memcpy(element, &table[random() % table_size * bytes], bytes); });
}

/// All bits set: NaN in every float type.
void fill_unwritten(const Tensor& tensor) {
  const ByteRange footprint = footprint_of(tensor);
  std::memset(static_cast<std::byte*>(tensor.data) + footprint.begin, tensor.type == Type::boolean ? 1 : 0xFF,
              footprint.end - footprint.begin);
}

}  // namespace

Example assume_sizes(const Kernel& kernel, const Integers& given, DefaultSize limits) {
  check_size_names(kernel, given);
  Example example;
  for (std::int64_t size = limits.largest;; size /= 2) {
    example = {.problem = {.sizes = given}};
    const auto assume = [&](const std::string& name, std::int64_t value) {
      if (example.problem.sizes.emplace(name, value).second) example.assumed[name] = value;
    };
    for (const std::string& name : kernel.sizes) assume(name, size);
    for (const Parameter& parameter : kernel.parameters) {
      if (is_integer_scalar(parameter)) assume(parameter.buffer.name, 1);
    }
    if (size <= 4 || most_elements(kernel, example.problem.sizes) <= static_cast<double>(limits.elements)) break;
  }
  for (const Parameter& parameter : kernel.parameters) shape_of(parameter.buffer, example.problem.sizes);
  return example;
}

void HostArguments::set(std::size_t parameter, const Array& array) {
  arguments.at(parameter) = array.tensor;
  storage.push_back(array);
}

void fill_missing(const Kernel& kernel, const Problem& problem, std::uint64_t seed, HostArguments& call) {
  call.arguments.resize(kernel.parameters.size());
  for (std::size_t index = 0; index < kernel.parameters.size(); ++index) {
    if (!std::holds_alternative<std::monostate>(call.arguments[index])) continue;
    const Parameter& parameter = kernel.parameters[index];
    const Buffer& buffer = parameter.buffer;
    std::mt19937_64 random(seed * 1000 + index);
    if (is_integer_scalar(parameter)) {
      call.arguments[index] = problem.sizes.at(buffer.name);
    } else if (parameter.passing == Passing::value) {
      call.arguments[index] = 0.5 + static_cast<double>(random() % 1024) / 1024;
    } else {
      const Extents shape = shape_of(buffer, problem.sizes);
      const auto placed = problem.arrays.find(buffer.name);
      const Array array = placed == problem.arrays.end()
                              ? make_array(buffer.type, shape)
                              : make_strided_array(buffer.type, shape, Extents(placed->second.strides),
                                                   placed->second.address_alignment);
      if (parameter.passing == Passing::out) {
        fill_unwritten(array.tensor);
      } else {
        fill_random(array.tensor, random);
      }
      call.set(index, array);
    }
  }
}

HostArguments with_written_copied(const Kernel& kernel, HostArguments call) {
  for (std::size_t index = 0; index < kernel.parameters.size(); ++index) {
    if (!is_written(kernel.parameters[index])) continue;
    const auto& tensor = std::get<Tensor>(call.arguments[index]);
    const auto low_bits = static_cast<int>(reinterpret_cast<std::uintptr_t>(tensor.data) % 16);
    const Array copy = make_strided_array(tensor.type, tensor.shape, tensor.strides, low_bits);
    copy_elements(copy.tensor, tensor);
    call.set(index, copy);
  }
  return call;
}

}  // namespace warploom

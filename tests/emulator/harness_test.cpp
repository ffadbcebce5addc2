#include "emulator/harness.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <random>
#include <set>
#include <sstream>

#include "ir/number.h"
#include "ir/primitives.h"

namespace warploom {
namespace {

std::vector<std::string> primitives_in(std::string text) {
  std::ranges::replace_if(text, [](char c) { return std::isalnum(c) == 0 && c != '_'; }, ' ');
  std::set<std::string> names;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (find_primitive(word) != nullptr) names.insert(word);
  }
  return {names.begin(), names.end()};
}

Source source_of(const HandKernel& kernel) {
  LaunchSignature signature{"test"};
  std::string parameters;
  for (const auto& [name, array] : {std::pair("a", kernel.a), std::pair("b", kernel.b), std::pair("c", kernel.c)}) {
    const bool written = *name == 'c';
    signature.arguments.push_back({name, array.tensor.type, true, written});
    parameters += fmt::format(", {}{}* {}", written ? "" : "const ", name_of(array.tensor.type), name);
  }
  for (std::size_t i = 0; i < kernel.maps.size(); ++i) {
    signature.arguments.push_back({"m" + signature.arguments[i].name, Type::tensor_map});
    parameters += ", const __grid_constant__ TensorMap " + signature.arguments.back().name;
  }
  return {
      fmt::format("namespace wl {{ extern \"C\" __global__ void test({}) {{ const i32 t = thread_index<0>();{}\n}}}}",
                  parameters.substr(2), kernel.body),
      {signature},
      primitives_in(kernel.body)};
}

}  // namespace

void HandKernel::run() const {
  std::vector<Tensor> arrays = {a.tensor, b.tensor, c.tensor};
  std::vector<EncodedTensorMap> encoded;
  for (std::size_t i = 0; i < maps.size(); ++i) {
    encoded.push_back(emulator_device().encode_tensor_map(maps[i], arrays[i].data));
    arrays.push_back(arrays[i]);
  }
  std::vector<void*> arguments(3);
  for (std::size_t i = 0; i < 3; ++i) arguments[i] = static_cast<void*>(&arrays[i].data);
  for (EncodedTensorMap& map : encoded) arguments.push_back(&map);
  LaunchShape checked = shape;
  checked.arrays = arrays;
  emulator_device().load(source_of(*this), {}, target_named(target))->launch(0, checked, arguments.data(), nullptr);
}

std::string HandKernel::report() const {
  try {
    run();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

HandKernel HandKernel::with(const std::string& right, const std::string& wrong) const {
  HandKernel changed = *this;
  changed.body.replace(body.find(right), right.size(), wrong);
  return changed;
}

Array small_integers(Type type, std::int64_t rows, std::int64_t columns, unsigned seed) {
  Array array = make_array(type, {rows, columns});
  std::minstd_rand random(seed);
  for_each_element(array.tensor, [&](std::byte* element) {
    const int value = static_cast<int>(random() % 7) - 3;
    is_float(type) ? write_real(type, element, value) : write_integer(type, element, value);
  });
  return array;
}

std::vector<double> product_of(const Array& a, const Array& b, bool transposed) {
  const std::int64_t rows = a.tensor.shape[transposed ? 1 : 0];
  const std::int64_t columns = b.tensor.shape[transposed ? 1 : 0];
  const std::int64_t depth = a.tensor.shape[transposed ? 0 : 1];
  const std::vector<double> x = values_of(a);
  const std::vector<double> y = values_of(b);
  std::vector<double> sums(rows * columns);
  for (std::int64_t i = 0; i < rows * columns * depth; ++i) {
    const std::int64_t m = i / depth / columns;
    const std::int64_t n = i / depth % columns;
    const std::int64_t k = i % depth;
    sums[i / depth] += transposed ? x[k * rows + m] * y[k * columns + n] : x[m * depth + k] * y[n * depth + k];
  }
  return sums;
}

TensorMapShape map_of(const Array& matrix, std::uint32_t box_rows, std::uint32_t box_columns, int swizzle_bytes) {
  const Tensor& tensor = matrix.tensor;
  const std::uint64_t element = bytes_of(tensor.type);
  return {.type = tensor.type,
          .rank = 2,
          .extents = {static_cast<std::uint64_t>(tensor.shape[1]), static_cast<std::uint64_t>(tensor.shape[0])},
          .byte_strides = {element, tensor.strides[0] * element},
          .box = {box_columns, box_rows},
          .steps = {1, 1},
          .swizzle_bytes = swizzle_bytes};
}

TEST(Emulator, RunsEveryThreadOfEveryBlock) {
  const HandKernel kernel{
      .body = "atomic_add(&c[block_index<1>() * 4 + thread_index<1>()], f32(t + block_count<0>()));",
      .shape = {.grid = {3, 2, 1}, .block = {5, 4, 2}},
      .c = make_array(Type::f32, {8})};
  kernel.run();
  EXPECT_THAT(values_of(kernel.c), testing::Each(3 * 2 * (10 + 5 * 3)));
}

}  // namespace warploom

#pragma once

#include <gmock/gmock.h>

#include <string>
#include <utility>
#include <vector>

#include "sim/emulator/emulator.h"
#include "support/values.h"

namespace warploom {

/// A hand-written kernel over `const T* a, const T* b, Sum* c`, and tensor maps `ma`, `mb` and `mc` if it has any.
struct HandKernel {
  std::string body;
  std::string target = "sm_90";
  LaunchShape shape = {.block = {64, 1, 1}, .shared_bytes = 4096};
  Array a = make_array(Type::f32, {64});
  Array b = make_array(Type::f32, {64});
  Array c = make_array(Type::f32, {64});
  std::vector<TensorMapShape> maps;

  void run() const;
  /// What the emulator says, or an empty string.
  std::string report() const;
  /// The same kernel with `right`, which it must hold, replaced.
  HandKernel with(const std::string& right, const std::string& wrong) const;
};

/// A matrix of seeded whole numbers from -3 to 3.
Array small_integers(Type type, std::int64_t rows, std::int64_t columns, unsigned seed);
/// `a[m, k] * b[n, k]`, or `a[k, m] * b[k, n]` if both are transposed.
std::vector<double> product_of(const Array& a, const Array& b, bool transposed = false);
TensorMapShape map_of(const Array& matrix, std::uint32_t box_rows, std::uint32_t box_columns, int swizzle_bytes);

/// A report of this fault that quotes this text.
inline auto reports(const std::string& fault, const std::string& text) {
  return testing::AllOf(testing::StartsWith("emulator: " + fault + " in "), testing::HasSubstr(text));
}

}  // namespace warploom

#include "target/cpu/cpu.h"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>

namespace warploom {
namespace {

struct VectorUnit {
  int bytes = 16;
  int registers = 16;
};

VectorUnit vector_unit() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f")) return {64, 32};
  if (__builtin_cpu_supports("avx")) return {32, 16};
#elif defined(__aarch64__)
  return {16, 32};
#endif
  return {};
}

/// A column of scalars times a row of two vectors. The sums take three quarters of the registers, which leaves enough
/// for the operands and is enough to hide the latency of two multiply-add units.
Atom outer_product(Type type, const VectorUnit& unit) {
  const int rows = unit.registers * 3 / 8;
  const int columns = 2 * unit.bytes / bytes_of(type);
  return {.name = fmt::format("outer_product_m{}n{}k1_{}", rows, columns, name_of(type)),
          .strategy = "outer_product",
          .m = rows,
          .n = columns,
          .k = 1,
          .operand = type,
          .accumulator = type,
          .products_per_cycle = static_cast<double>(is_float(type) ? columns : columns / 2)};
}

/// Those that this process may run on.
int processors() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? std::max(CPU_COUNT(&allowed), 1) : 1;
}

}  // namespace

Target host_cpu() {
  const VectorUnit unit = vector_unit();
  constexpr long least_cache_bytes = 256L << 10;
  return {.name = "cpu",
          .description = "C++ with OpenMP, built by the system compiler",
          .vector_bytes = unit.bytes,
          .multiprocessors = processors(),
          .cache_bytes = std::max(sysconf(_SC_LEVEL2_CACHE_SIZE), least_cache_bytes),
          .atoms = {outer_product(Type::f32, unit), outer_product(Type::f64, unit), outer_product(Type::i32, unit)}};
}

}  // namespace warploom

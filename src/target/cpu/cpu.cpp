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

/// A column of scalars times a row of vectors.
Atom outer_product(Type type, int rows, int vectors, const VectorUnit& unit) {
  const int lanes = unit.bytes / bytes_of(type);
  return {
      .name = fmt::format("outer_product_m{}n{}k1_{}", rows, vectors * lanes, name_of(type)),
      .strategy = "outer_product",
      .m = rows,
      .n = vectors * lanes,
      .k = 1,
      .operand = type,
      .accumulator = type,
      // Fewer sums, and fewer uses of each load, leave the multiply-add units waiting now and then.
      .products_per_cycle = (is_float(type) ? 2 : 1) * lanes * (rows * vectors * 4 >= unit.registers * 3 ? 1 : 0.9)};
}

/// A type's first atom has sums in three quarters of the registers, which leaves enough for the operands. The others
/// waste less on a thin product. Eight sums are the fewest that hide the latency of two multiply-add units.
std::vector<Atom> atoms_of(const VectorUnit& unit) {
  std::vector<Atom> atoms;
  for (const Type type : {Type::f32, Type::f64, Type::i32}) {
    atoms.push_back(outer_product(type, unit.registers * 3 / 8, 2, unit));
    atoms.push_back(outer_product(type, unit.registers / 4, 2, unit));
    atoms.push_back(outer_product(type, 8, 1, unit));
  }
  return atoms;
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
          .atoms = atoms_of(unit)};
}

}  // namespace warploom

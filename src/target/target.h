#pragma once

#include <string>
#include <vector>

#include "ir/layout.h"
#include "ir/type.h"
#include "target/tile_costs.h"

namespace warploom {

enum class Dialect : std::uint8_t { cpp, cuda, hip };

/// One matrix instruction: `accumulator[m, n] += a[m, k] * b[n, k]`.
struct Atom {
  std::string name;      ///< Unique on its target. Where layouts are known, also the primitive's name.
  std::string strategy;  ///< As `--set mma=` spells it.
  int m = 0;
  int n = 0;
  int k = 0;
  Type operand = Type::none;
  Type accumulator = Type::none;
  int warps = 1;                  ///< That issue it together.
  bool reads_shared = false;      ///< Its operands stay in shared memory, and it completes asynchronously.
  bool any_order = true;          ///< False if `k` must be the contiguous axis of both operands.
  bool opaque = false;            ///< A library owns the layouts: each dimension below is one `Place::opaque` digit.
  bool scalar = false;            ///< No instruction: each lane sums the products of its own row and its own column.
  int promote_every = 0;          ///< If not 0, its sums lose bits: add them to a true accumulator after so many terms.
  Layout a;                       ///< (m, k)
  Layout b;                       ///< (n, k)
  Layout c;                       ///< (m, n)
  double products_per_cycle = 0;  ///< Multiply-adds that one multiprocessor sustains.
};

/// All that passes may ask about a machine.
struct Target {
  std::string name;
  std::string description;
  Dialect dialect = Dialect::cpp;
  std::string architecture;  ///< As the vendor's compiler spells it, such as `sm_90a`.

  int lanes = 1;
  int max_block_threads = 1;
  int resident_threads = 1;                ///< On one multiprocessor.
  int register_file = 0;                   ///< 4-byte registers of one multiprocessor.
  int thread_registers = 0;                ///< The most that one thread may have.
  std::int64_t shared_bytes = 0;           ///< For one block; 0 where there is no scratchpad.
  std::int64_t resident_shared_bytes = 0;  ///< For all blocks of a multiprocessor.
  int banks = 32;
  int bank_bytes = 4;

  int vector_bytes = 16;         ///< The widest load or store of one thread.
  bool async_copy = false;       ///< cp.async
  bool bulk_copy = false;        ///< TMA, transaction barriers and roles
  bool matrix_load = false;      ///< ldmatrix
  bool matrix_store = false;     ///< stmatrix
  bool pair_arithmetic = false;  ///< One instruction multiplies and adds two 16-bit floats.
  bool dependent_launch = false;
  int max_cluster = 1;

  int oldest_capability = 0;  ///< Of the NVIDIA chips that have all the instructions in use: 80 for `sm_80`.

  // For cost models. A runtime overrides the counts, sizes and bandwidths with the device's own.
  int multiprocessors = 1;
  int dies = 1;  ///< Consecutive blocks are dealt to different dies, each with its own cache.
  int band = 8;  ///< Tile rows that blocks walk together.
  std::int64_t cache_bytes = 0;
  double cycles_per_us = 0;
  double memory_bytes_per_us = 0;
  /// The cost model was fitted to timings at this bandwidth. Told of a higher one, it picks slower schedules.
  bool is_measured = false;
  double cache_bytes_per_us = 0;
  int memory_bus_bits = 0;    ///< Of the AMD card that the row describes.
  double f64_per_cycle = 55;  ///< Plain multiply-adds that one multiprocessor sustains.
  double f32_per_cycle = 110;
  TileCosts costs;

  std::vector<Atom> atoms;  ///< The first strategy that has an atom for a type is that type's default.
};

/// Every target that code is generated for; `auto` and `interpreter` are not among them.
const std::vector<Target>& targets();
/// Throws an `Error` that lists the names, if there is no such target.
const Target& target_named(const std::string& name);
const Atom& atom_named(const Target& target, const std::string& name);

inline bool is_gpu(const Target& target) { return target.dialect != Dialect::cpp; }

}  // namespace warploom

// Only the rates of sm_90 were measured. The others are those that NVIDIA publishes for the first card in each row's
// description, with sums in f32.

#include "target/fragments.h"
#include "target/nvidia/nvidia.h"

namespace warploom {
namespace {

/// The instructions that every chip has from Ampere on, then `more`. `rate` is for 16-bit operands.
void add_warp_atoms(Target& target, double rate, double i8_rate, const std::vector<Atom>& more) {
  std::vector<Atom>& atoms = target.atoms;
  atoms.insert(atoms.end(), {mma_sync_atom(Type::f16, 16, 16, rate), mma_sync_atom(Type::bf16, 16, 16, rate),
                             mma_sync_atom(Type::tf32, 16, 8, rate / 2), mma_sync_atom(Type::i8, 16, 32, i8_rate)});
  atoms.insert(atoms.end(), more.begin(), more.end());
  atoms.push_back(fragment_atom("wmma", Type::f16, 16, 8, rate));
  atoms.push_back(fragment_atom("wmma", Type::bf16, 8, 8, rate));
}

std::vector<Atom> f8_atoms(double rate) {
  return {mma_sync_atom(Type::f8e4m3, 16, 32, rate), mma_sync_atom(Type::f8e5m2, 16, 32, rate)};
}

Target turing() {
  return {.name = "sm_75",
          .description = "NVIDIA T4 and RTX 20: mma.sync for f16 and i8, ldmatrix",
          .dialect = Dialect::cuda,
          .architecture = "sm_75",
          .lanes = 32,
          .max_block_threads = 1024,
          .resident_threads = 1024,
          .register_file = 65536,
          .thread_registers = 255,
          .shared_bytes = 64 << 10,
          .resident_shared_bytes = 64 << 10,
          .matrix_load = true,
          .oldest_capability = 75,
          .multiprocessors = 40,
          .cache_bytes = 4 << 20,
          .cycles_per_us = 1300,
          .memory_bytes_per_us = 0.27e6,
          .cache_bytes_per_us = 1.3e6,
          .f64_per_cycle = 2,
          .f32_per_cycle = 55,
          .atoms = {mma_sync_atom(Type::f16, 16, 8, 512), mma_sync_atom(Type::i8, 8, 16, 1024),
                    fragment_atom("wmma", Type::f16, 16, 8, 512)}};
}

/// What the rows from Ampere on share.
Target with_async_copies(const std::string& name, const std::string& description, int shared_kib) {
  Target target = turing();
  target.name = target.architecture = name;
  target.description = description;
  target.resident_threads = 2048;
  // The driver keeps 1 KiB for each block.
  target.shared_bytes = (shared_kib - 1) << 10;
  target.resident_shared_bytes = shared_kib << 10;
  target.async_copy = target.pair_arithmetic = true;
  target.oldest_capability = 80;
  target.f64_per_cycle = 55;
  target.f32_per_cycle = 110;
  target.atoms.clear();
  return target;
}

/// What the rows from Hopper on share. Moving registers to the consumers takes the architecture that ends in `a`.
Target with_bulk_copies(const std::string& name, const std::string& description, int shared_kib) {
  Target target = with_async_copies(name, description, shared_kib);
  target.architecture += "a";
  target.bulk_copy = target.matrix_store = target.dependent_launch = true;
  target.oldest_capability = 90;
  target.band = 16;
  return target;
}

/// A graphics card has fewer threads, and hardly any `f64`.
Target as_graphics_card(Target target) {
  target.resident_threads = 1536;
  target.f64_per_cycle = 2;
  return target;
}

Target a100() {
  Target target = with_async_copies("sm_80", "NVIDIA A100: mma.sync, ldmatrix, cp.async", 164);
  target.multiprocessors = 108;
  target.cache_bytes = 40 << 20;
  target.cycles_per_us = 1410;
  target.memory_bytes_per_us = 1.7e6;
  target.cache_bytes_per_us = 7e6;
  add_warp_atoms(target, 1024, 2048, {mma_sync_atom(Type::f64, 8, 4, 64)});
  return target;
}

Target rtx_3090() {
  Target target =
      as_graphics_card(with_async_copies("sm_86", "NVIDIA RTX 3090, RTX 30 and A10: sm_80 in less memory", 100));
  target.multiprocessors = 82;
  target.cache_bytes = 6 << 20;
  target.cycles_per_us = 1700;
  target.memory_bytes_per_us = 0.84e6;
  target.cache_bytes_per_us = 2.5e6;
  add_warp_atoms(target, 256, 1024, {});
  return target;
}

Target rtx_4090() {
  Target target =
      as_graphics_card(with_async_copies("sm_89", "NVIDIA RTX 4090, RTX 40, L4 and L40: sm_86 with f8", 100));
  target.oldest_capability = 89;
  target.multiprocessors = 128;
  target.cache_bytes = 72 << 20;
  target.cycles_per_us = 2520;
  target.memory_bytes_per_us = 0.9e6;
  target.cache_bytes_per_us = 5e6;
  add_warp_atoms(target, 256, 1024, f8_atoms(512));
  return target;
}

Target h100() {
  Target target = with_bulk_copies("sm_90", "NVIDIA H100 and H200: wgmma, TMA, clusters", 228);
  target.max_cluster = 8;
  target.is_measured = true;
  target.multiprocessors = 132;
  target.cache_bytes = 50 << 20;
  target.cycles_per_us = 1640;
  target.memory_bytes_per_us = 3e6;
  target.cache_bytes_per_us = 13.8e6;
  target.atoms = wgmma_atoms(2048);
  add_warp_atoms(target, 1300, 2600, {mma_sync_atom(Type::f64, 16, 8, 128)});
  return target;
}

/// NVIDIA publishes only the rate of `tcgen05`, so `mma.sync` is given the one that it has on the A100. This chip has
/// no `mma.sync` of its own for 8-bit floats, and widens them to `f16` as the planner does.
Target b200() {
  Target target = with_bulk_copies("sm_100", "NVIDIA B200 and B300: mma.sync fed by TMA, without tcgen05", 228);
  target.multiprocessors = 148;
  target.cache_bytes = 126 << 20;
  target.cycles_per_us = 1800;
  target.memory_bytes_per_us = 6.9e6;
  target.cache_bytes_per_us = 16e6;
  add_warp_atoms(target, 1024, 2048, {mma_sync_atom(Type::f64, 8, 4, 64)});
  return target;
}

Target rtx_5090() {
  Target target =
      as_graphics_card(with_bulk_copies("sm_120", "NVIDIA RTX 5090 and RTX 50: mma.sync fed by TMA, with f8", 100));
  target.multiprocessors = 170;
  target.cache_bytes = 96 << 20;
  target.cycles_per_us = 2410;
  target.memory_bytes_per_us = 1.6e6;
  target.cache_bytes_per_us = 7e6;
  add_warp_atoms(target, 256, 1024, f8_atoms(512));
  return target;
}

}  // namespace

std::vector<Target> nvidia_chips() { return {turing(), a100(), rtx_3090(), rtx_4090(), h100(), b200(), rtx_5090()}; }

}  // namespace warploom

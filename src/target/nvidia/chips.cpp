#include "target/fragments.h"
#include "target/nvidia/nvidia.h"

namespace warploom {
namespace {

void add_warp_atoms(Target& target, double rate, bool hopper_shapes) {
  for (Atom& atom : mma_sync_atoms(rate, hopper_shapes)) target.atoms.push_back(std::move(atom));
  target.atoms.push_back(fragment_atom("wmma", Type::f16, 16, 8, rate));
  target.atoms.push_back(fragment_atom("wmma", Type::bf16, 8, 8, rate));
}

}  // namespace

Target ampere() {
  Target target = {.name = "sm_80",
                   .description = "NVIDIA A100 and later: mma.sync, ldmatrix, cp.async",
                   .dialect = Dialect::cuda,
                   .architecture = "sm_80",
                   .lanes = 32,
                   .max_block_threads = 1024,
                   .resident_threads = 2048,
                   .register_file = 65536,
                   .thread_registers = 255,
                   .shared_bytes = 163 << 10,
                   .resident_shared_bytes = 164 << 10,
                   .async_copy = true,
                   .matrix_load = true,
                   .pair_arithmetic = true,
                   .multiprocessors = 108,
                   .cache_bytes = 40 << 20,
                   .cycles_per_us = 1410,
                   .memory_bytes_per_us = 1.7e6,
                   .cache_bytes_per_us = 7e6};
  add_warp_atoms(target, 1024, false);
  return target;
}

Target hopper() {
  Target target = ampere();
  target.name = "sm_90";
  target.description = "NVIDIA H100 and H200: wgmma, TMA, clusters";
  target.architecture = "sm_90a";
  target.shared_bytes = 227 << 10;
  target.resident_shared_bytes = 228 << 10;
  target.bulk_copy = true;
  target.matrix_store = true;
  target.dependent_launch = true;
  target.max_cluster = 8;
  target.multiprocessors = 132;
  target.band = 16;
  target.cache_bytes = 50 << 20;
  target.cycles_per_us = 1640;
  target.memory_bytes_per_us = 3e6;
  target.cache_bytes_per_us = 13.8e6;
  target.atoms = wgmma_atoms(2048);
  add_warp_atoms(target, 1300, true);
  return target;
}

}  // namespace warploom

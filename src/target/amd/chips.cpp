// Sizes and rates are those that AMD publishes for each chip. None was measured.

#include "target/amd/amd.h"
#include "target/fragments.h"

namespace warploom {
namespace {

void add_rocwmma_atoms(Target& target, double rate) {
  const int slots = 16 * 16 / target.lanes;
  for (const Type type : {Type::f16, Type::bf16}) {
    target.atoms.push_back(fragment_atom("rocwmma", type, slots, slots, rate));
  }
}

/// No f8 atoms: those of gfx942 read AMD's own encodings, not the OCP ones that the language has.
void set_cdna_atoms(Target& target, double rate, int i8_per_lane) {
  target.atoms.clear();
  for (const int size : {16, 32}) {
    target.atoms.push_back(mfma_atom(Type::f16, size, 4, rate));
    target.atoms.push_back(mfma_atom(Type::bf16, size, 4, rate));
    target.atoms.push_back(mfma_atom(Type::i8, size, i8_per_lane, rate * i8_per_lane / 4));
    target.atoms.push_back(mfma_atom(Type::f32, size, 1, 128));
  }
  target.atoms.push_back(mfma_atom(Type::f64, 16, 1, 128));
  add_rocwmma_atoms(target, rate);
}

Target gfx90a() {
  Target target = {.name = "gfx90a",
                   .description = "AMD MI210 and MI250: MFMA, 64 lanes",
                   .dialect = Dialect::hip,
                   .architecture = "gfx90a",
                   .lanes = 64,
                   .max_block_threads = 1024,
                   .resident_threads = 2048,
                   .register_file = 131072,
                   .thread_registers = 512,  // Half of them can only hold accumulators and operands.
                   .shared_bytes = 64 << 10,
                   .resident_shared_bytes = 64 << 10,
                   .multiprocessors = 104,
                   .cache_bytes = 8 << 20,
                   .cycles_per_us = 1700,
                   .memory_bytes_per_us = 1.4e6,
                   .cache_bytes_per_us = 3.5e6};
  set_cdna_atoms(target, 512, 4);
  return target;
}

Target gfx942() {
  Target target = gfx90a();
  target.name = target.architecture = "gfx942";
  target.description = "AMD MI300 and MI325: MFMA, 64 lanes";
  target.multiprocessors = 304;
  target.dies = 8;
  target.band = 4;
  target.cache_bytes = 32 << 20;
  target.cycles_per_us = 2100;
  target.memory_bytes_per_us = 4.3e6;
  target.cache_bytes_per_us = 17e6;
  set_cdna_atoms(target, 1024, 8);
  return target;
}

Target gfx950() {
  Target target = gfx942();
  target.name = target.architecture = "gfx950";
  target.description = "AMD MI350 and MI355: the MFMA instructions of gfx942, 64 lanes";
  target.shared_bytes = target.resident_shared_bytes = 160 << 10;
  target.banks = 64;
  target.multiprocessors = 256;
  target.cycles_per_us = 2200;
  target.memory_bytes_per_us = 6.4e6;
  return target;
}

/// What RDNA 3 and 4 share. A multiprocessor is a workgroup processor: two compute units, four SIMD units.
Target rdna(const std::string& name, const std::string& description) {
  return {.name = name,
          .description = description,
          .dialect = Dialect::hip,
          .architecture = name,
          .lanes = 32,
          .max_block_threads = 1024,
          .resident_threads = 2048,
          .register_file = 196608,
          .thread_registers = 216,  // Of 256: addresses take two each, and clang keeps many of them.
          .shared_bytes = 64 << 10,
          .resident_shared_bytes = 128 << 10,
          .cycles_per_us = 2500,
          .cache_bytes_per_us = 3e6};
}

Target gfx1100() {
  Target target = rdna("gfx1100", "AMD Radeon RX 7900: WMMA, 32 lanes");
  target.multiprocessors = 48;
  target.cache_bytes = 6 << 20;
  target.memory_bytes_per_us = 0.85e6;
  for (const Type type : {Type::f16, Type::bf16, Type::i8}) target.atoms.push_back(rdna3_wmma_atom(type, 512));
  add_rocwmma_atoms(target, 512);
  return target;
}

Target gfx1201() {
  Target target = rdna("gfx1201", "AMD Radeon RX 9070: WMMA, 32 lanes");
  target.multiprocessors = 32;
  target.cache_bytes = 8 << 20;
  target.memory_bytes_per_us = 0.58e6;
  for (const Type type : {Type::f16, Type::bf16, Type::i8, Type::f8e4m3, Type::f8e5m2}) {
    target.atoms.push_back(rdna4_wmma_atom(type, 2048.0 / bytes_of(type)));
  }
  add_rocwmma_atoms(target, 1024);
  return target;
}

}  // namespace

std::vector<Target> amd_chips() { return {gfx90a(), gfx942(), gfx950(), gfx1100(), gfx1201()}; }

}  // namespace warploom

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "target/target.h"

namespace warploom::emulator {

// These layouts are written from the vendors' manuals and share nothing with the compiler's atom tables, so that one
// mistake cannot hide in both.

/// Where a matrix lies in the registers of the threads that issue an instruction.
struct Fragment {
  int slots = 0;               ///< Elements in each thread.
  std::vector<int> positions;  ///< For each thread's each slot, the element's place in the row-major matrix.
};

/// `c[m, n] += a[m, k] * b[k, n]`
struct Instruction {
  std::string name;
  int m = 0;
  int n = 0;
  int k = 0;
  Type operand = Type::none;
  bool unsigned_zero = false;  ///< gfx942's own 8-bit floats.
  Fragment a;
  Fragment b;
  Fragment c;
};

/// Throws an `Error` if the target has no such instruction.
Instruction instruction_named(const std::string& name, const Target& target);

/// A fragment whose element in `slot` of `thread` is at `position(thread, slot)`.
template <class Position>
Fragment make_fragment(int threads, int slots, Position position) {
  Fragment fragment{slots};
  for (int i = 0; i < threads * slots; ++i) fragment.positions.push_back(position(i / slots, i % slots));
  return fragment;
}

int accumulator_bytes(const Instruction& instruction);

/// Dense matrices, as the bytes of their elements.
struct Matrices {
  std::vector<std::byte> a;
  std::vector<std::byte> b;
  std::vector<std::byte> c;
};

/// Collects a matrix from each thread's registers. False if two copies of one element differ.
bool collect(std::vector<std::byte>& matrix, std::size_t elements, const Fragment& fragment, int element_bytes,
             std::span<const void* const> registers);
void distribute(const std::vector<std::byte>& matrix, const Fragment& fragment, int element_bytes,
                std::span<void* const> registers);
void multiply(const Instruction& instruction, Matrices& matrices);

}  // namespace warploom::emulator

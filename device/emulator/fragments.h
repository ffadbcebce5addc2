// A stand-in for nvcuda::wmma and rocWMMA, under the real bodies of the fragment primitives. The emulator picks the
// layouts by its seed, so code that assumes one fails.
#pragma once

#include "primitives.h"

namespace warploom::emulator::fragments {

// clang-format off
struct matrix_a { static constexpr Operand operand = Operand::a; };
struct matrix_b { static constexpr Operand operand = Operand::b; };
struct accumulator { static constexpr Operand operand = Operand::accumulator; };
struct row_major {};
struct col_major {};
// clang-format on
enum layout_t { mem_row_major, mem_col_major };

template <class T>
inline constexpr const char* type_name = __is_same(T, wl::f16)    ? "f16"
                                         : __is_same(T, wl::bf16) ? "bf16"
                                         : __is_same(T, wl::i8)   ? "i8"
                                         : __is_same(T, wl::i32)  ? "i32"
                                         : __is_same(T, wl::f32)  ? "f32"
                                                                  : nullptr;

template <class Role, int M, int N, int K, class T, class Layout = void>
struct fragment {
  static_assert(M == 16 && N == 16 && K == 16 && type_name<T> != nullptr);
  static constexpr bool column_major = __is_same(Layout, col_major);
  // NVIDIA's half-precision operands hold each element twice.
  static constexpr int num_elements = 256 / WL_LANES * (WL_NVIDIA && __is_same(T, wl::f16) ? 2 : 1);
  T x[num_elements];
};

template <class Role, class T, class Layout>
WL_PRIMITIVE void load_matrix_sync(fragment<Role, 16, 16, 16, T, Layout>& f, const T* memory, unsigned leading) {
  static_assert(Role::operand != Operand::accumulator);
  WL_EMULATE.move_fragment(Role::operand, type_name<T>, f.x, f.num_elements, const_cast<T*>(memory), leading,
                           f.column_major, Use::read);
}

template <class T>
WL_PRIMITIVE void load_matrix_sync(fragment<accumulator, 16, 16, 16, T>& f, const T* memory, unsigned leading,
                                   layout_t layout) {
  WL_EMULATE.move_fragment(Operand::accumulator, type_name<T>, f.x, f.num_elements, const_cast<T*>(memory), leading,
                           layout == mem_col_major, Use::read);
}

template <class T>
WL_PRIMITIVE void store_matrix_sync(T* memory, const fragment<accumulator, 16, 16, 16, T>& f, unsigned leading,
                                    layout_t layout) {
  WL_EMULATE.move_fragment(Operand::accumulator, type_name<T>, const_cast<T*>(f.x), f.num_elements, memory, leading,
                           layout == mem_col_major, Use::write);
}

template <class Sum, class T, class LayoutA, class LayoutB>
WL_PRIMITIVE void mma_sync(fragment<accumulator, 16, 16, 16, Sum>& d,
                           const fragment<matrix_a, 16, 16, 16, T, LayoutA>& a,
                           const fragment<matrix_b, 16, 16, 16, T, LayoutB>& b,
                           const fragment<accumulator, 16, 16, 16, Sum>& c) {
  static_assert(sizeof(Sum) == 4 && __is_same(Sum, wl::i32) == __is_same(T, wl::i8));
  d = c;
  WL_EMULATE.fragment_mma(type_name<T>, d.x, a.x, b.x, a.num_elements, a.column_major, b.column_major);
}

}  // namespace warploom::emulator::fragments

#if WL_NVIDIA
using __half = wl::f16;
using __nv_bfloat16 = wl::bf16;
namespace nvcuda {
namespace wmma = warploom::emulator::fragments;
}
#else
namespace rocwmma {
using namespace warploom::emulator::fragments;
using float16_t = wl::f16;
using bfloat16_t = wl::bf16;
}  // namespace rocwmma
#endif

namespace wl {

WL_PRIMITIVE void memcpy(void* to, const void* from, unsigned long bytes) { __builtin_memcpy(to, from, bytes); }

#if WL_NVIDIA
#include "../cuda/fragments.cuh"
#else
#include "../hip/fragments.h"
#endif
#include "../gpu/fragments.h"

}  // namespace wl

// Fragments of nvcuda::wmma.

//@ wmma Element
#include <mma.h>
namespace wmma = nvcuda::wmma;
// clang-format off
template <class T> struct Element { using type = T; };
template <> struct Element<f16> { using type = __half; };
template <> struct Element<bf16> { using type = __nv_bfloat16; };
// clang-format on

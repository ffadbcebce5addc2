// Fragments of rocWMMA.

//@ wmma Element
#include <rocwmma/rocwmma.hpp>
namespace wmma = rocwmma;
// clang-format off
template <class T> struct Element { using type = T; };
template <> struct Element<f16> { using type = rocwmma::float16_t; };
template <> struct Element<bf16> { using type = rocwmma::bfloat16_t; };
// clang-format on

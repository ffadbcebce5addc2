// Matrix instructions: d += a * b, with the registers laid out as src/target/amd/atoms.cpp says.

//@ packed
template <class Packed>
WL_INLINE Packed packed(const void* registers) {
  Packed value;
  __builtin_memcpy(&value, registers, sizeof value);
  return value;
}

//@ unpack
template <class Packed>
WL_INLINE void unpack(void* registers, Packed value) {
  __builtin_memcpy(registers, &value, sizeof value);
}

//@ mfma_m16n16k16_f16
WL_INLINE void mfma_m16n16k16_f16(f32* d, const f16* a, const f16* b) {
  const auto x = packed<Vector<_Float16, 4>>(a), y = packed<Vector<_Float16, 4>>(b);
  const auto sum = packed<Vector<f32, 4>>(d);
  unpack(d, __builtin_amdgcn_mfma_f32_16x16x16f16(x, y, sum, 0, 0, 0));
}

//@ mfma_m16n16k16_bf16
WL_INLINE void mfma_m16n16k16_bf16(f32* d, const bf16* a, const bf16* b) {
  const auto x = packed<Vector<short, 4>>(a), y = packed<Vector<short, 4>>(b);
  const auto sum = packed<Vector<f32, 4>>(d);
  unpack(d, __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(x, y, sum, 0, 0, 0));
}

//@ mfma_m16n16k16_i8
WL_INLINE void mfma_m16n16k16_i8(i32* d, const i8* a, const i8* b) {
  const auto x = packed<i32>(a), y = packed<i32>(b);
  const auto sum = packed<Vector<i32, 4>>(d);
  unpack(d, __builtin_amdgcn_mfma_i32_16x16x16i8(x, y, sum, 0, 0, 0));
}

//@ mfma_m16n16k32_i8
WL_INLINE void mfma_m16n16k32_i8(i32* d, const i8* a, const i8* b) {
  const auto x = packed<long>(a), y = packed<long>(b);
  const auto sum = packed<Vector<i32, 4>>(d);
  unpack(d, __builtin_amdgcn_mfma_i32_16x16x32_i8(x, y, sum, 0, 0, 0));
}

//@ mfma_m16n16k4_f32
WL_INLINE void mfma_m16n16k4_f32(f32* d, const f32* a, const f32* b) {
  const auto x = packed<f32>(a), y = packed<f32>(b);
  const auto sum = packed<Vector<f32, 4>>(d);
  unpack(d, __builtin_amdgcn_mfma_f32_16x16x4f32(x, y, sum, 0, 0, 0));
}

//@ mfma_m32n32k8_f16
WL_INLINE void mfma_m32n32k8_f16(f32* d, const f16* a, const f16* b) {
  const auto x = packed<Vector<_Float16, 4>>(a), y = packed<Vector<_Float16, 4>>(b);
  const auto sum = packed<Vector<f32, 16>>(d);
  unpack(d, __builtin_amdgcn_mfma_f32_32x32x8f16(x, y, sum, 0, 0, 0));
}

//@ mfma_m32n32k8_bf16
WL_INLINE void mfma_m32n32k8_bf16(f32* d, const bf16* a, const bf16* b) {
  const auto x = packed<Vector<short, 4>>(a), y = packed<Vector<short, 4>>(b);
  const auto sum = packed<Vector<f32, 16>>(d);
  unpack(d, __builtin_amdgcn_mfma_f32_32x32x8bf16_1k(x, y, sum, 0, 0, 0));
}

//@ mfma_m32n32k8_i8
WL_INLINE void mfma_m32n32k8_i8(i32* d, const i8* a, const i8* b) {
  const auto x = packed<i32>(a), y = packed<i32>(b);
  const auto sum = packed<Vector<i32, 16>>(d);
  unpack(d, __builtin_amdgcn_mfma_i32_32x32x8i8(x, y, sum, 0, 0, 0));
}

//@ mfma_m32n32k16_i8
WL_INLINE void mfma_m32n32k16_i8(i32* d, const i8* a, const i8* b) {
  const auto x = packed<long>(a), y = packed<long>(b);
  const auto sum = packed<Vector<i32, 16>>(d);
  unpack(d, __builtin_amdgcn_mfma_i32_32x32x16_i8(x, y, sum, 0, 0, 0));
}

//@ mfma_m32n32k2_f32
WL_INLINE void mfma_m32n32k2_f32(f32* d, const f32* a, const f32* b) {
  const auto x = packed<f32>(a), y = packed<f32>(b);
  const auto sum = packed<Vector<f32, 16>>(d);
  unpack(d, __builtin_amdgcn_mfma_f32_32x32x2f32(x, y, sum, 0, 0, 0));
}

//@ mfma_m16n16k4_f64
WL_INLINE void mfma_m16n16k4_f64(f64* d, const f64* a, const f64* b) {
  const auto x = packed<f64>(a), y = packed<f64>(b);
  const auto sum = packed<Vector<f64, 4>>(d);
  unpack(d, __builtin_amdgcn_mfma_f64_16x16x4f64(x, y, sum, 0, 0, 0));
}

//@ amd_wmma_m16n16k16_f16
WL_INLINE void amd_wmma_m16n16k16_f16(f32* d, const f16* a, const f16* b) {
  const auto x = packed<Vector<_Float16, 16>>(a), y = packed<Vector<_Float16, 16>>(b);
  const auto sum = packed<Vector<f32, 8>>(d);
  unpack(d, __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(x, y, sum));
}

//@ amd_wmma_m16n16k16_bf16
WL_INLINE void amd_wmma_m16n16k16_bf16(f32* d, const bf16* a, const bf16* b) {
  const auto x = packed<Vector<short, 16>>(a), y = packed<Vector<short, 16>>(b);
  const auto sum = packed<Vector<f32, 8>>(d);
  unpack(d, __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(x, y, sum));
}

//@ amd_wmma_m16n16k16_i8
WL_INLINE void amd_wmma_m16n16k16_i8(i32* d, const i8* a, const i8* b) {
  const auto x = packed<Vector<i32, 4>>(a), y = packed<Vector<i32, 4>>(b);
  const auto sum = packed<Vector<i32, 8>>(d);
  unpack(d, __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, x, true, y, sum, false));
}

//@ amd_wmma_gfx12_m16n16k16_f16
WL_INLINE void amd_wmma_gfx12_m16n16k16_f16(f32* d, const f16* a, const f16* b) {
  const auto x = packed<Vector<_Float16, 8>>(a), y = packed<Vector<_Float16, 8>>(b);
  const auto sum = packed<Vector<f32, 8>>(d);
  unpack(d, __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(x, y, sum));
}

//@ amd_wmma_gfx12_m16n16k16_bf16
WL_INLINE void amd_wmma_gfx12_m16n16k16_bf16(f32* d, const bf16* a, const bf16* b) {
  const auto x = packed<Vector<short, 8>>(a), y = packed<Vector<short, 8>>(b);
  const auto sum = packed<Vector<f32, 8>>(d);
  unpack(d, __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(x, y, sum));
}

//@ amd_wmma_gfx12_m16n16k16_i8
WL_INLINE void amd_wmma_gfx12_m16n16k16_i8(i32* d, const i8* a, const i8* b) {
  const auto x = packed<Vector<i32, 2>>(a), y = packed<Vector<i32, 2>>(b);
  const auto sum = packed<Vector<i32, 8>>(d);
  unpack(d, __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, x, true, y, sum, false));
}

//@ amd_wmma_gfx12_m16n16k16_f8e4m3
WL_INLINE void amd_wmma_gfx12_m16n16k16_f8e4m3(f32* d, const f8e4m3* a, const f8e4m3* b) {
  const auto x = packed<Vector<i32, 2>>(a), y = packed<Vector<i32, 2>>(b);
  const auto sum = packed<Vector<f32, 8>>(d);
  unpack(d, __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(x, y, sum));
}

//@ amd_wmma_gfx12_m16n16k16_f8e5m2
WL_INLINE void amd_wmma_gfx12_m16n16k16_f8e5m2(f32* d, const f8e5m2* a, const f8e5m2* b) {
  const auto x = packed<Vector<i32, 2>>(a), y = packed<Vector<i32, 2>>(b);
  const auto sum = packed<Vector<f32, 8>>(d);
  unpack(d, __builtin_amdgcn_wmma_f32_16x16x16_bf8_bf8_w32_gfx12(x, y, sum));
}

#include "ir/primitives.h"

#include <array>

namespace warploom {
namespace {

// clang-format off
constexpr auto primitives = std::to_array<Primitive>({
    // Every GPU. Indices are i32, and the constant is the axis: 0, 1 or 2.
    {"thread_index", "", 1, Scope::thread, true},
    {"block_index", "", 1, Scope::thread, true},
    {"block_count", "", 1, Scope::thread, true},
    {"warp_uniform", "v", 0, Scope::warp},      // lane 0's i32, which the compiler then knows is uniform
    {"shuffle_xor", "vv", 0, Scope::warp},      // (value of a wide type, lane mask)
    {"shuffle_from", "vv", 0, Scope::warp},     // (value of a wide type, lane)
    {"sync_warp", "", 0, Scope::warp},
    {"sync_block", "", 0, Scope::block},
    {"sync_block_any", "v", 0, Scope::block},   // whether any thread passed true
    {"atomic_add", "wv"},
    {"atomic_mul", "wv"},
    {"atomic_min", "wv"},
    {"atomic_max", "wv"},
    {"count_arrival", "wv"},                    // (counter, count): release, add one, acquire; true for the last, who resets it
    {"take_ticket", "wv"},                      // (counter, count): i32 0, 1, ... in order of asking; the last resets it
    {"raise_flag", "w"},                        // sets an i32 to 1, and releases what the block wrote before its last barrier
    {"wait_for_flag", "w"},                     // until a block that started earlier has raised it; acquires
    {"rank_among_equal", "v", 1, Scope::warp},  // <bits>(i32): lower lanes with this value + 256 * all lanes with it
    {"misalignment", "r", 1, Scope::thread, true},  // <bytes>(element): its address % bytes, as i32; it need not exist
    {"corrected_quotient", "vv", 0, Scope::thread, true},  // f32 (a, b): by an approximate reciprocal, but exact where a / b is
    {"rsqrt_of_normal", "v", 0, Scope::thread, true},      // rsqrt of an f32 that is not subnormal
    // Every target.
    {"copy_bytes", "wr", 1},                    // <bytes>(to, from), both aligned to that power of two
    {"zero_bytes", "w", 1},
    {"philox_near", "vvv", 1, Scope::thread, true},  // <4 divides base>(seed, base, offset): philox(seed, base + offset)
    {"ordered_bits", "v", 0, Scope::thread, true},  // an f32 or f64 as an integer that sorts alike, with NaN last
    {"convert_pair", "wvv"},                    // (to, low, high): two f32 to neighbouring f16 or bf16, aligned as a pair
    {"report_fault", "wv"},                     // (faults, code): stores the code and returns i32 0
    {"seldom", "v", 0, Scope::thread, true},    // a condition that usual data never meets, which estimates take as false
    {"endless", "*", 0, Scope::thread, true},   // i64: see ir/exits.h
    // CPU. <rows, columns, a's row stride>(sums[rows, columns], a[rows, steps], b[steps, columns], steps, accumulate)
    {"outer_products", "wrrvv", 3},
    // <rows, columns>(sums, a, a's strides along rows and steps, b, b's stride along steps, steps, accumulate)
    {"strided_outer_products", "wrvvrvvv", 2},
    // NVIDIA.
    {"widen_fields", "wvvvvvv", 1},             // <bits>(to, then a word, shift and addend for each of a pair): as in `Decoding`
    {"widen_bytes", "wrvv"},                    // (to, registers, low, high): as widen_pair, for two elements of an array of whole words
    {"widen_pair", "wvv"},                      // (to, low, high): two 8-bit floats to a pair of f16 or bf16
    {"scale_pair", "wvv"},                      // (pair, low, high): multiplies it by two numbers of its own type
    {"sync_group", "vv", 0, Scope::group},      // (barrier 1 to 15, threads)
    {"arrive_group", "vv", 0, Scope::group},    // the same, without waiting
    {"sync_warpgroup_any", "v", 0, Scope::warpgroup}, // in Tiles only: lowering finds it a barrier
    {"sync_group_any", "vvv", 0, Scope::group}, // (barrier, threads, flag)
    {"copy_async", "wrv", 1},                   // <bytes>(shared, global, valid bytes): the rest is zeroed, not read
    {"copy_async_commit", ""},
    {"copy_async_wait", "", 1},                 // <groups that may stay pending>
    {"load_matrices", "wr", 2, Scope::warp},    // ldmatrix <count, transposed>(registers, this lane's row)
    {"store_matrices", "wr", 2, Scope::warp},   // stmatrix <count, transposed>(this lane's row, registers)
    {"mma_sync_", "wrr", 0, Scope::warp},       // mma_sync_m16n8k16_bf16(accumulator, a, b), all registers
    // Hopper. A barrier is an i64 in shared memory. Coordinates are i32, innermost first.
    {"barrier_init", "wv"},                     // (barrier, count)
    {"barrier_init_fence", ""},
    {"barrier_expect", "wv"},                   // (barrier, bytes): arrives too
    {"barrier_arrive", "w"},
    {"barrier_arrive_at", "wv"},                // (barrier, rank of a block in the cluster)
    {"barrier_wait", "wv"},                     // (barrier, parity)
    {"copy_async_part", "wrvv", 2},             // <bytes, through L1>(shared, global, begin, end): undefined before, zero after
    {"barrier_arrive_after_copies", "w"},       // once this thread's asynchronous copies so far have landed
    {"bulk_load", "wtw*"},                      // (shared, map, barrier, coordinates...)
    {"bulk_multicast", "wtwv*"},                // (shared, map, barrier, mask of ranks, coordinates...)
    {"bulk_load_once", "wtw*"},                 // the same two, for lines that should leave the cache first
    {"bulk_multicast_once", "wtwv*"},
    {"bulk_prefetch", "t*"},                    // (map, coordinates...): into the cache alone, so it may precede any wait
    {"bulk_store", "tr*"},                      // (map, shared, coordinates...)
    {"bulk_add", "tr*"},                        // the same, adding `f32` to what is there
    {"await_progress", "wwv"},                  // (own flag, distance, least): the flag so far back, once it is that large; skips blocks that have ended
    {"end_progress", "wv"},                     // (own flag, distance or 0): later blocks need not wait for this one
    {"publish_progress", "wv", 1},              // <bulk groups that may still be unfinished>(flag, value): releases the others
    {"bulk_commit", ""},
    {"bulk_wait_read", "", 1},                  // <groups that may still be reading shared memory>
    {"prefetch_tensor_map", "t"},
    {"fence_async_proxy", ""},
    {"matrix_descriptor", "r", 3, Scope::thread, true},  // <leading bytes, stride bytes, swizzle bytes>(shared): i64
    {"wgmma_fence", "", 0, Scope::warpgroup},
    {"wgmma_commit", "", 0, Scope::warpgroup},
    {"wgmma_wait", "", 1, Scope::warpgroup},
    {"wgmma_rs_", "wrvv", 1, Scope::warpgroup}, // wgmma_rs_m64n64k16_bf16<b transposed>(accumulator, a, descriptor, accumulate)
    {"wgmma_", "wvvv", 2, Scope::warpgroup},    // wgmma_m64n64k16_bf16<a, b transposed>(accumulator, 2 descriptors, accumulate)
    {"pin_registers", "w", 1},                  // <4-byte registers>: keeps their uses on this side of a wait or fence
    {"claim_registers", "w", 1},                // <f32 registers>: as pin_registers, for those whose contents are not needed
    {"grow_registers", "", 1, Scope::warpgroup},
    {"shrink_registers", "", 1, Scope::warpgroup},
    {"sync_cluster", "", 0, Scope::cluster},
    {"meet_cluster", "", 0, Scope::cluster},    // orders nothing but what barrier_init_fence covers
    {"cluster_read", "wrv", 1},                 // <bytes>(registers, shared, rank)
    {"wait_for_previous_kernel", ""},
    {"release_next_kernel", ""},
    // AMD.
    {"sync_shared", "", 0, Scope::block},       // sync_block, but it orders shared memory alone
    {"copy_or_zero", "wrv", 1},                 // <bytes>(to, global, valid): zeros unless valid, without a branch
    // NAME_m16n16k16_bf16(accumulator, a, b), all registers.
    {"mfma_", "wrr", 0, Scope::warp},
    {"amd_wmma_", "wrr", 0, Scope::warp},
    // Fragment libraries (nvcuda::wmma, rocwmma) at 16x16x16, typed by their addresses. Register arrays hold a
    // fragment's elements in the library's order; `leading` is the stride in elements.
    {"is_aligned", "r", 1, Scope::thread, true},           // <bytes>(address)
    {"fragment_load_a", "wrv", 1, Scope::warp},            // <column-major>(registers, memory, leading)
    {"fragment_load_b", "wrv", 1, Scope::warp},
    {"fragment_load_accumulator", "wrv", 1, Scope::warp},
    {"fragment_store_accumulator", "wrv", 1, Scope::warp}, // <column-major>(memory, registers, leading)
    {"fragment_mma", "wrr", 2, Scope::warp},               // <a column-major, b column-major>(accumulator, a, b)
});
// clang-format on

}  // namespace

const Primitive* find_primitive(std::string_view name) {
  for (const Primitive& primitive : primitives) {
    if (primitive.name.ends_with('_') ? name.starts_with(primitive.name) : name == primitive.name) return &primitive;
  }
  return nullptr;
}

bool writes_through(std::string_view primitive, std::size_t argument) {
  const Primitive* found = find_primitive(primitive);
  return found == nullptr || argument >= found->arguments.size() || found->arguments[argument] != 'r';
}

}  // namespace warploom

#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

/// A libcuda.so.1 that runs no kernel. It is written against NVIDIA's own header, refuses what the documentation
/// forbids, and records the rest. Its device is an H100 with host memory.
namespace stand_in {

struct MapRecord {
  void* address = nullptr;
  bool is_bf16 = false;
  bool swizzles_128_bytes = false;
  bool promotes_256_bytes = false;
  std::array<std::uint64_t, 2> extents = {};
  std::uint64_t byte_stride = 0;
  std::array<std::uint32_t, 2> box = {};
};

struct Context {
  int device = 0;
  std::uint64_t id = 0;
};

struct LaunchRecord {
  std::array<unsigned, 3> grid = {};
  std::array<unsigned, 3> block = {};
  unsigned shared_bytes = 0;
  unsigned cluster = 1;
  bool dependent = false;
  void* stream = nullptr;
  Context* context = nullptr;
  std::vector<std::string> arguments;  ///< The bytes of each.
};

struct State {
  std::vector<std::size_t> argument_bytes;  ///< Set by the test: what each launch should record.
  std::vector<LaunchRecord> launches;
  std::map<void*, std::uint64_t> captures;    ///< The streams that are being captured, in the strictest mode.
  std::map<void*, int> waits;                 ///< Synchronisations, by stream.
  std::map<void*, std::uint64_t> stream_ids;  ///< For a handle that a new stream has taken. Others are their own id.
  std::map<void*, Context*> owners;           ///< Streams of any other context than the first GPU's primary one.
  std::map<int, int> device_waits;            ///< Synchronisations of a whole context, by GPU.
  std::string ptx_target;                     ///< The `.target` line of the last module, or empty for a cubin.
  int encodings = 0;
  int live_allocations = 0;  ///< From the stream-ordered allocator.
  int frees = 0;             ///< That are not stream-ordered.
  bool out_of_memory = false;
  int major = 9;  ///< This and the next are read when a device is first opened.
  bool pools = true;
};

State& state();
Context& primary_context(int device);
/// Null makes none current.
void make_current(Context* context);
/// Whether a context is current on this thread.
bool has_context();

}  // namespace stand_in

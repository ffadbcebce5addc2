#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

// What the launcher at the end of this file is made of. A function that can fail returns a message, else null.
namespace {
namespace host {

struct Shape {
  int64_t grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  bool dependent;

  bool empty() const { return grid[0] <= 0 || grid[1] <= 0 || grid[2] <= 0; }
};

// The bytes from an array's lowest element to the end of its highest.
struct Span {
  intptr_t begin, end;

  bool empty() const { return begin == end; }
  bool overlaps(Span other) const { return !empty() && !other.empty() && begin < other.end && other.begin < end; }
};

struct Axis {
  int64_t extent, stride;
};

[[maybe_unused]] Span span(const void* data, int64_t element_bytes, std::initializer_list<Axis> axes) {
  Span bytes = {intptr_t(data), intptr_t(data) + element_bytes};
  for (Axis axis : axes) {
    if (axis.extent <= 0) return {0, 0};
    (axis.stride < 0 ? bytes.begin : bytes.end) += (axis.extent - 1) * axis.stride * element_bytes;
  }
  return bytes;
}

[[maybe_unused]] bool aligned(const void* data, uintptr_t bytes) {
  return data != nullptr && uintptr_t(data) % bytes == 0;
}

[[maybe_unused]] void* advance(const void* data, int64_t bytes) { return (void*)(intptr_t(data) + bytes); }

// Places each array in the first gap of the caller's scratch memory that holds it.
struct Arena {
  struct Part {
    int array;
    size_t begin, end;
  };
  void* data = nullptr;
  size_t most = 0;
  std::vector<Part> live = {};
};

[[maybe_unused]] void* take(Arena& arena, int array, Span span) {
  const size_t bytes = size_t(span.end - span.begin + 255) / 256 * 256;
  size_t begin = 0;
  auto next = arena.live.begin();
  for (; next != arena.live.end() && next->begin < begin + bytes; ++next) begin = next->end;
  arena.live.insert(next, {array, begin, begin + bytes});
  arena.most = std::max(arena.most, begin + bytes);
  return advance(arena.data, int64_t(begin) - span.begin);
}

[[maybe_unused]] void give_back(Arena& arena, int array) {
  const auto is_its = [&](Arena::Part part) { return part.array == array; };
  arena.live.erase(std::find_if(arena.live.begin(), arena.live.end(), is_its));
}

[[maybe_unused]] int64_t floor_div(int64_t a, int64_t b) {
  return b == 0 ? 0 : b == -1 ? int64_t(0 - uint64_t(a)) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
[[maybe_unused]] int64_t floor_mod(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a - floor_div(a, b) * b; }
[[maybe_unused]] int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
[[maybe_unused]] int64_t max(int64_t a, int64_t b) { return a < b ? b : a; }
[[maybe_unused]] int64_t abs(int64_t a) { return a < 0 ? -a : a; }

}  // namespace host
}  // namespace

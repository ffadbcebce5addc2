#pragma once

#include <cstdint>
#include <string_view>

namespace warploom {

/// The threads that must reach a primitive together.
enum class Scope : std::uint8_t { thread, warp, warpgroup, group, block, cluster };

/// What passes and the verifier know about a device primitive. The bodies are in `device/`.
struct Primitive {
  std::string_view name;  ///< A name that ends in `_` stands for a family, such as `wgmma_m64n256k16_bf16`.
  /// A letter an argument: `r` an address that is read, `w` one that may be written, `v` a value, `t` a tensor map.
  /// A final `*` allows any more values.
  std::string_view arguments;
  int constants = 0;
  Scope scope = Scope::thread;
  bool pure = false;  ///< Its result depends only on its arguments and on which thread calls it.
};

/// Null if there is none of that name.
const Primitive* find_primitive(std::string_view name);
bool writes_through(std::string_view primitive, std::size_t argument);

}  // namespace warploom

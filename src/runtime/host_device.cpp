#include <fmt/format.h>
#include <pthread.h>

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "runtime/device.h"
#include "runtime/fork.h"

namespace warploom {

void* HostDevice::allocate(std::size_t bytes, Stream /*stream*/) {
  void* memory = nullptr;
  if (posix_memalign(&memory, 256, bytes) != 0)
    throw Error(fmt::format("out of memory: {} more bytes are needed", bytes));
  return memory;
}

void HostDevice::release(void* memory, Stream /*stream*/) noexcept { std::free(memory); }

void* HostDevice::allocate_zeroed(std::size_t bytes) {
  return std::memset(HostDevice::allocate(bytes, nullptr), 0, bytes);
}

void HostDevice::copy(void* to, const void* from, std::size_t bytes, Stream /*stream*/) {
  std::memcpy(to, from, bytes);
}

EncodedTensorMap HostDevice::encode_tensor_map(const TensorMapShape& /*shape*/, void* /*address*/) {
  throw Error(name() + " has no tensor maps");
}

void HostDevice::repoint_tensor_map(EncodedTensorMap& /*map*/, void* /*address*/) {
  throw Error(name() + " has no tensor maps");
}

StreamIdentity HostDevice::identify(Stream /*stream*/) {
  // A forked child may give a thread the identity of one that the fork left in the middle of a launch.
  return {.stream = static_cast<std::uint64_t>(pthread_self()), .fork = fork_generation()};
}

double HostDevice::time_us(const std::function<void(Stream)>& work) {
  const auto start = std::chrono::steady_clock::now();
  work(nullptr);
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace warploom

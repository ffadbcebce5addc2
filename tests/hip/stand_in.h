#pragma once

#include <array>
#include <functional>
#include <limits>
#include <map>
#include <string>

/// What a test sets and reads in the stand-in for HIP's runtime.
struct StandIn {
  struct Launch {
    std::string symbol;
    std::array<unsigned, 3> grid;
    std::array<unsigned, 3> block;
    unsigned shared_bytes;
    void* stream;
    void** arguments;
    int device;
  };

  std::function<void(const Launch&)> run;  ///< Device memory can be touched only while this, or a copy, runs.
  std::map<void*, std::size_t> sizes;      ///< Of the allocations, by address.
  std::size_t largest_allocation = std::numeric_limits<std::size_t>::max();
  void* capturing = nullptr;    ///< A stream that is recording a graph.
  std::map<void*, int> owners;  ///< The device of each stream that is not the current one's.
  std::map<int, int> waits;     ///< Synchronisations of a whole device.
  int current_device = 0;
  int allocations = 0;  ///< Stream-ordered ones that are not yet freed.
  int handles = 0;      ///< Streams and events that are not yet destroyed.
};

/// Device 0 is a gfx942, device 1 a gfx1100, and device 2 a chip that has no target.
extern "C" StandIn* stand_in();

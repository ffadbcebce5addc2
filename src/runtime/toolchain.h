#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "target/target.h"

namespace warploom {

// Source text to machine code. None of these needs a device; all go through the cache, may run on many threads at
// once, and throw an `Error` that holds the compiler's messages or names the missing tool.

enum class Artifact : std::uint8_t { binary, assembly };

/// A cubin or PTX, from NVRTC.
std::string compile_cuda(const std::string& source, const Target& target, Artifact artifact);
/// A code object or its assembly.
std::string compile_hip(const std::string& source, const Target& target, Artifact artifact);
/// A shared library or its assembly, for this very CPU.
std::string compile_cpu(const std::string& source, Artifact artifact);

/// Runs the system's C++ compiler (`$WARPLOOM_CXX`, else `c++`) on `source` with `flags`, and returns what it wrote.
/// `depends_on` is any other text that affects the result, such as that of included headers.
std::string compile_for_host(const std::string& source, const std::vector<std::string>& flags,
                             const std::string& depends_on = {});

/// What `use` gives for the first of `tools` that it succeeds with, so that an old tool never hides a capable one. If
/// it fails with all, throws the first one's `Error`.
std::string with_first_able(const std::vector<std::filesystem::path>& tools,
                            const std::function<std::string(const std::filesystem::path&)>& use);

/// Tells one build of a tool from another without running it: its real path, size and time of change.
std::string file_identity(const std::filesystem::path& tool);
/// `-DWARPLOOM_WATCHDOG=1` if the environment asks for bounded waits. Every GPU compilation takes these.
std::vector<std::string> environment_defines();

}  // namespace warploom

#pragma once

#include "cli/request.h"

namespace warploom::cli {

// Each returns the exit status, and throws an `Error` for bad input or a `UsageError` for bad usage.

int run_command(const Request& request);
int compile_command(const Request& request);
int explain_command(const Request& request);
int bench_command(const Request& request);
int tune_command(const Request& request);
int targets_command(const Request& request);
int cache_command(const Request& request);

}  // namespace warploom::cli

#pragma once

#include "emit/emit.h"
#include "emit/identifiers.h"
#include "emit/writer.h"
#include "ir/kernel.h"

namespace warploom {

/// The C++ names that the printed host program uses beside the kernel's own.
struct HostNames {
  Identifiers identifiers;
  std::string workspace;  ///< A `host::Arena`, as is `counters`.
  std::string counters;
  std::string fault;
  std::string stream;
  std::string dry;  ///< True while it only checks and counts.
  std::string error;
};

HostNames host_names(const Kernel& original, const Kernel& threads);

/// An integer or boolean expression, computed in 64 bits.
std::string host_expression(const Expr& expr, const HostNames& names);
/// `host::span(data, 2, {{M, K}, {K, 1}})`
std::string host_span(const Buffer& buffer, const std::string& data, const HostNames& names);
/// A string literal of any bytes.
std::string string_literal(std::string_view text);
/// Returns `message` from the function unless `condition` holds.
void write_requirement(const std::string& condition, std::string_view message, Writer& out);

/// Prints what `run_host_program` interprets, over the helpers of device/launcher/.
void write_host_program(const Kernel& threads, const Source& source, const HostNames& names, Writer& out);

}  // namespace warploom

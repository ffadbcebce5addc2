// libFuzzer's entry to each reader of outside input; $WARPLOOM_READER picks one. A reader may throw `Error`, and
// nothing else. What it accepts must be written back and read again.

#include <cstdlib>

#include "cli/npy.h"
#include "cli/safetensors.h"
#include "frontend/einsum.h"
#include "frontend/parse.h"
#include "ir/json.h"
#include "ir/print.h"

namespace warploom {
namespace {

/// An `Error` here is a finding, so it must not look like a refusal.
template <class Action>
void must_succeed(Action action) noexcept {
  action();
}

void read_kernels(const std::string& text) {
  for (const Kernel& kernel : parse(text)) {
    must_succeed([&] { from_json(to_json(kernel)); });
    print(kernel);
  }
}

void read_einsum(const std::string& text) {
  const std::vector<EinsumOperand> operands(count_einsum_operands(text));
  parse(einsum_source(text, operands));
}

void read_npy(const std::string& file) {
  const cli::StoredArray stored = cli::parse_npy(file);
  for (const Type type : {Type::bf16, Type::f64, Type::i32}) {
    const Array array = cli::convert(stored, type);
    must_succeed([&] { cli::parse_npy(cli::to_npy(array.tensor)); });
  }
}

void read_safetensors(const std::string& file) {
  for (const auto& [name, stored] : cli::parse_safetensors(file)) {
    const Array array = cli::convert(stored, Type::f32);
    must_succeed([&] { cli::parse_safetensors(cli::to_safetensors({{"x", array.tensor}})); });
  }
}

const std::map<std::string, void (*)(const std::string&)> readers = {
    {"language", read_kernels}, {"ir", read_kernels}, {"json", read_kernels},
    {"einsum", read_einsum},    {"npy", read_npy},    {"safetensors", read_safetensors}};

}  // namespace
}  // namespace warploom

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const auto read = warploom::readers.at(std::getenv("WARPLOOM_READER"));
  try {
    read({data, size});
  } catch (const warploom::Error&) {
    return 0;
  }
  return 0;
}

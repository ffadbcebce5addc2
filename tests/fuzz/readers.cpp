// libFuzzer's entry to each reader of outside input; $WARPLOOM_READER picks one. A reader may throw `Error`, and
// nothing else. What it accepts must be written back and read again.

#include <cstdlib>
#include <sstream>

#include "cli/npy.h"
#include "cli/npz.h"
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

template <cli::Catalogue (*open)(const std::shared_ptr<std::istream>&)>
void read_arrays(const std::string& file) {
  for (const auto& [name, read] : open(std::make_shared<std::istringstream>(file))) {
    const Array array = read(Type::f32);
    must_succeed([&] {
      const std::string saved = cli::to_safetensors({{"x", array.tensor}});
      cli::parse_safetensors(std::make_shared<std::istringstream>(saved)).at("x")(Type::f32);
    });
  }
}

void read_index(const std::string& text) { cli::parse_safetensors_index(text); }

const std::map<std::string, void (*)(const std::string&)> readers = {
    {"language", read_kernels},
    {"ir", read_kernels},
    {"json", read_kernels},
    {"einsum", read_einsum},
    {"npy", read_npy},
    {"npz", read_arrays<cli::parse_npz>},
    {"safetensors", read_arrays<cli::parse_safetensors>},
    {"index", read_index}};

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

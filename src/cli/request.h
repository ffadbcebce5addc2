#pragma once

#include <stdexcept>

#include "api/program.h"

namespace warploom::cli {

/// The command line itself is wrong: exit status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The command line, as typed.
struct Request {
  std::string file;
  std::string einsum;
  std::string dtype;
  std::string kernel;
  std::vector<std::string> gradients;  ///< Each differentiates the kernel once more.
  bool with_results = false;
  std::string pass;
  std::string target = "auto";
  std::vector<std::string> sizes;
  std::vector<std::string> strides;
  std::vector<std::string> settings;
  bool untuned = false;

  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::uint64_t seed = 0;
  bool check = false;
  bool emulate = false;
  bool counts = false;

  std::string emit = "source";
  std::string stage;
  std::string output;
  std::string html;
  std::size_t candidates = 48;
  bool clear = false;
  bool clear_tuned = false;
};

struct Assignment {
  std::string name;
  std::string value;
};

/// Splits `NAME=VALUE`. `flag` is for the message.
Assignment parse_assignment(const std::string& text, const std::string& flag);
std::optional<std::int64_t> parse_integer(const std::string& text);
std::optional<double> parse_real(const std::string& text);

Program load_program(const Request& request);
Integers given_sizes(const Request& request);
/// Throws an `Error` that lists the parameters, if there is none of that name.
std::size_t parameter_index(const Kernel& kernel, const std::string& name);
/// Adds what `--strides` says.
Example with_strides(const Request& request, const Kernel& kernel, Example example);
/// Tells the user, on standard error, what was chosen for them.
void announce(const Request& request, const Program& program, const Example& example);

}  // namespace warploom::cli

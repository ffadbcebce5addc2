#include "frontend/parse.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "frontend/language/elaborate.h"
#include "frontend/language/generics.h"
#include "frontend/language/numbers.h"
#include "frontend/language/signature.h"
#include "frontend/language/syntax.h"
#include "frontend/printed/reader.h"
#include "ir/json.h"
#include "ir/verify.h"

namespace warploom {
namespace {

bool is_json(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && text[first] == '{';
}

std::string instance_hint(const frontend::ast::Function& kernel) {
  std::vector<std::string> example(kernel.type_parameters.size(), "f32");
  if (kernel.has_ellipsis) example.emplace_back("1");
  return fmt::format("name it as '{}<{}>'{}", kernel.name, fmt::join(example, ", "),
                     kernel.has_ellipsis ? ", where the number counts the axes in '...'" : "");
}

[[noreturn]] void refuse_generic(const frontend::ast::Function& kernel) {
  GenericKernelError::Signature signature = {kernel.name, kernel.type_parameters, {}, kernel.span.file};
  for (const auto* group : {&kernel.parameters, &kernel.results}) {
    for (const frontend::ast::Declaration& declared : *group) {
      const bool is_open = frontend::has_ellipsis(declared);
      signature.parameters.push_back({declared.name, declared.type, declared.shape.size() - (is_open ? 1 : 0), is_open,
                                      frontend::passing_of(declared, group == &kernel.results)});
    }
  }
  throw GenericKernelError(Error(kernel.span, fmt::format("'{}' is generic", kernel.name), instance_hint(kernel)),
                           std::move(signature));
}

frontend::Instance instance_named(const frontend::ast::Function& kernel, std::string arguments) {
  const auto refuse = [&] {
    return Error(fmt::format("this is no instance of {}\n  hint: {}", kernel.name, instance_hint(kernel)));
  };
  if (!arguments.ends_with('>')) throw refuse();
  std::ranges::replace(arguments, ',', ' ');
  std::istringstream words(arguments.substr(1, arguments.size() - 2));
  frontend::Instance instance;
  for (const std::string& parameter : kernel.type_parameters) {
    if (!(words >> instance.types[parameter]) || !frontend::is_storable(instance.types[parameter])) throw refuse();
  }
  if (kernel.has_ellipsis && (!(words >> instance.axes) || instance.axes > limits::rank)) throw refuse();
  if (std::string rest; words >> rest) throw refuse();
  return instance;
}

frontend::Cursor cursor_over(const std::string& text, const std::string& path) {
  return frontend::Cursor(std::make_shared<const SourceFile>(SourceFile{path, text}));
}

/// A file whose syntax has been read, as far as each definition allows.
class KernelFile {
 public:
  KernelFile(const std::string& text, const std::string& path) {
    if (is_json(text)) {
      Kernel kernel = from_json(text, path);
      names_.push_back(kernel.name);
      printed_.emplace(names_.back(), std::move(kernel));
      return;
    }
    frontend::Cursor cursor = cursor_over(text, path);
    do {
      read_definition(cursor);
      cursor.skip_newlines();
    } while (!cursor.at(frontend::Token::Kind::end));
  }

  std::vector<Kernel> all() {
    if (!faults_.empty()) throw faults_[0];
    std::vector<Kernel> kernels;
    for (const std::string& name : names_) {
      if (printed_.contains(name) || !is_generic(definitions_.kernels.at(name)))
        kernels.push_back(build(name, std::nullopt));
    }
    return kernels;
  }

  Kernel select(const std::string& wanted) {
    const std::size_t opening = wanted.find('<');
    std::string name = wanted.substr(0, opening);
    if (name.empty()) name = only_entry();
    if (definitions_.faulty.contains(name)) throw definitions_.faulty.at(name);
    if (std::ranges::count(names_, name) == 0) {
      if (!faults_.empty()) throw faults_[0];
      throw Error(fmt::format("there is no kernel {}; name one of {}", name, fmt::join(names_, ", ")));
    }
    return build(name, opening == std::string::npos ? std::nullopt : std::optional(wanted.substr(opening)));
  }

 private:
  void read_definition(frontend::Cursor& cursor) {
    constexpr std::size_t most_faults = 100;
    if (cursor.at("ir")) {
      Kernel kernel = frontend::read_printed_kernel(cursor);
      claim(kernel.name, kernel.span, "kernel");
      verify(kernel);
      names_.push_back(kernel.name);
      printed_.emplace(names_.back(), std::move(kernel));
      return;
    }
    const std::size_t start = cursor.position();
    const bool is_kernel = cursor.at("kernel");
    const bool is_constant = cursor.at("const");
    const bool is_formula = is_constant || cursor.at("fn");
    const std::string name(is_kernel || is_formula ? cursor.peek(1).text : "");
    try {
      if (is_formula) {
        frontend::ast::Formula formula = frontend::read_formula(cursor);
        claim(name, formula.span, is_constant ? "constant" : "function");
        (is_constant ? definitions_.constants : definitions_.functions).emplace(name, std::move(formula));
      } else {
        frontend::ast::Function function = frontend::read_function(cursor);
        claim(name, function.span, "kernel");
        definitions_.kernels.emplace(name, std::move(function));
        names_.push_back(name);
      }
    } catch (const Error& error) {
      faults_.push_back(error);
      if (faults_.size() == most_faults) throw faults_[0];
      definitions_.faulty.emplace(name, error);
      definitions_.constants.erase(name);
      definitions_.functions.erase(name);
      if (is_kernel) definitions_.kernels.try_emplace(name);
      cursor.skip_to_definition(start);
    }
  }

  void claim(const std::string& name, const SourceSpan& span, const char* kind) {
    const auto [entry, is_new] = kinds_.emplace(name, kind);
    if (!is_new)
      throw Error(span, fmt::format("there is already a {} named '{}'", entry->second, name), "rename one of them");
  }

  std::string only_entry() const {
    if (!faults_.empty()) throw faults_[0];
    if (names_.empty()) throw Error("there is no kernel here; one starts `kernel NAME(...) { ... }`");
    std::set<std::string> called;
    for (const auto& [name, kernel] : definitions_.kernels) {
      std::ranges::copy_if(kernel.called, std::inserter(called, called.end()),
                           [&](const std::string& callee) { return callee != kernel.name; });
    }
    std::vector<std::string> entries = names_;
    std::erase_if(entries, [&](const std::string& name) { return called.contains(name); });
    if (entries.size() == 1) return entries[0];
    throw Error(fmt::format("there are several kernels; name one of {}", fmt::join(names_, ", ")));
  }

  /// `arguments` is the `<...>` after the name.
  Kernel build(const std::string& name, const std::optional<std::string>& arguments) {
    const auto found = definitions_.kernels.find(name);
    const bool is_open = found != definitions_.kernels.end() && is_generic(found->second);
    if (arguments && !is_open) throw Error(fmt::format("{} is not generic, so its name takes no '<...>'", name));
    if (found == definitions_.kernels.end()) return std::move(printed_.at(name));
    const frontend::ast::Function& written = found->second;
    if (is_open && !arguments) refuse_generic(written);
    Kernel kernel =
        is_open ? frontend::elaborate(frontend::instantiate(written, instance_named(written, *arguments), definitions_),
                                      definitions_, nodes_)
                : frontend::elaborate(written, definitions_, nodes_);
    verify(kernel);
    return kernel;
  }

  std::vector<std::string> names_;  ///< Of the kernels, in order.
  frontend::ast::Definitions definitions_;
  std::map<std::string, Kernel> printed_;
  std::map<std::string, const char*> kinds_;
  std::vector<Error> faults_;
  std::size_t nodes_ = 0;
};

}  // namespace

std::vector<Kernel> parse(const std::string& text, const std::string& path) { return KernelFile(text, path).all(); }

Kernel parse_kernel(const std::string& text, const std::string& path, const std::string& name) {
  return KernelFile(text, path).select(name);
}

Block parse_block(const std::string& text, Stage stage) {
  frontend::Cursor cursor = cursor_over(text, "<text>");
  return frontend::read_printed_block(cursor, stage);
}

}  // namespace warploom

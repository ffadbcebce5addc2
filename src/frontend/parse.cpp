#include "frontend/parse.h"

#include <fmt/format.h>

#include <set>

#include "frontend/language/elaborate.h"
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

frontend::Cursor cursor_over(const std::string& text, const std::string& path) {
  return frontend::Cursor(std::make_shared<const SourceFile>(SourceFile{path, text}));
}

}  // namespace

std::vector<Kernel> parse(const std::string& text, const std::string& path) {
  if (is_json(text)) return {from_json(text, path)};
  frontend::Cursor cursor = cursor_over(text, path);
  std::vector<Kernel> kernels;
  std::set<std::string> names;
  std::size_t nodes = 0;
  do {
    kernels.push_back(cursor.at("ir") ? frontend::read_printed_kernel(cursor)
                                      : frontend::elaborate(frontend::read_function(cursor), nodes));
    const Kernel& kernel = kernels.back();
    if (!names.insert(kernel.name).second) {
      throw Error(kernel.span, fmt::format("there is already a kernel named '{}'", kernel.name), "rename one of them");
    }
    verify(kernel);
    cursor.skip_newlines();
  } while (!cursor.at(frontend::Token::Kind::end));
  return kernels;
}

Block parse_block(const std::string& text, Stage stage) {
  frontend::Cursor cursor = cursor_over(text, "<text>");
  return frontend::read_printed_block(cursor, stage);
}

}  // namespace warploom

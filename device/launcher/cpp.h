namespace {
namespace host {

[[maybe_unused]] const char* launch(void (*kernel)(void**), Shape shape, std::initializer_list<const void*> arguments,
                                    void*) {
  if (!shape.empty()) kernel((void**)arguments.begin());
  return nullptr;
}

}  // namespace host
}  // namespace

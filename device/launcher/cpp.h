namespace {
namespace host {

[[maybe_unused]] const char* launch(void (*kernel)(void**, const volatile int*), Shape shape,
                                    std::initializer_list<const void*> arguments, void*) {
  const int interrupted = 0;
  if (!shape.empty()) kernel((void**)arguments.begin(), &interrupted);
  return nullptr;
}

}  // namespace host
}  // namespace

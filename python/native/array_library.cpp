#include "array_library.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "api/dlpack.h"
#include "ir/error.h"

namespace warploom::python {

/// DLPack 1.2's `DLPackExchangeAPI`, which the installed header may predate. Its functions return 0, or raise.
struct ArrayLibrary::Exchange {
  std::uint32_t major;
  std::uint32_t minor;
  std::array<void*, 4> unused;
  int (*view)(void* array, DLTensor* out);
  int (*current_stream)(DLDeviceType device, std::int32_t ordinal, void** out);
};

namespace {

/// DLPack 1.0's `DLManagedTensorVersioned`. Only the version may be read if it is of another major one.
struct VersionedTensor {
  std::uint32_t major;
  std::uint32_t minor;
  std::array<void*, 2> unused;
  std::uint64_t flags;
  DLTensor tensor;
};

constexpr std::uint64_t read_only_or_copied = 3;

/// A capsule is never renamed, so it still frees its tensor.
Tensor from_capsule(PyObject* capsule, bool written) {
  if (PyCapsule_IsValid(capsule, "dltensor_versioned") == 0) {
    return from_dlpack(in_capsule<const DLManagedTensor>(capsule, "dltensor").dl_tensor);
  }
  const auto* managed = static_cast<const VersionedTensor*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
  if (managed->major != 1) throw Error(fmt::format("DLPack {} is not supported", managed->major));
  if (written && (managed->flags & read_only_or_copied) != 0) {
    throw Error("the kernel writes to an array that is read-only, or that its library exports as a copy");
  }
  return from_dlpack(managed->tensor);
}

/// The interpreter's lock guards it. It is never destroyed: Python may be gone by then.
struct Registry {
  std::deque<std::pair<PyObject*, ArrayLibrary>> libraries;
  std::vector<std::pair<Object, ArrayLibrary*>> types;
};

Registry& registry() {
  static auto* instance = new Registry;
  return *instance;
}

Object libraries_member(const char* name) {
  return attribute(Object(PyImport_ImportModule("warploom._libraries")).get(), name);
}

ArrayLibrary& registered(Object adapter) {
  for (auto& [known, library] : registry().libraries) {
    if (known == adapter.get()) return library;
  }
  PyObject* key = adapter.get();
  ArrayLibrary library(std::move(adapter));
  return registry().libraries.emplace_back(key, std::move(library)).second;
}

/// Reads a `View` of `_libraries.py`.
Tensor described(PyObject* view) {
  const auto field = [&](Py_ssize_t index) { return item(view, index); };
  return {
      .data = as_address(field(0).get()),
      .type = type_named(as_string(field(1).get())).value(),
      .shape = as_extents(field(2).get()),
      .strides = as_extents(field(3).get()),
      .location = {static_cast<Platform>(as_integer(field(4).get())), static_cast<int>(as_integer(field(5).get()))}};
}

}  // namespace

ArrayLibrary* ArrayLibrary::of(PyTypeObject* type) {
  auto* key = reinterpret_cast<PyObject*>(type);
  for (const auto& [known, library] : registry().types) {
    if (known.get() == key) return library;
  }
  Object adapter = call(libraries_member("library_of"), key);
  if (adapter.is_none()) return nullptr;
  ArrayLibrary* library = &registered(std::move(adapter));
  registry().types.emplace_back(Object::borrowed(key), library);
  return library;
}

ArrayLibrary& ArrayLibrary::fallback() { return registered(call(libraries_member("fallback"))); }

ArrayLibrary::ArrayLibrary(Object adapter)
    : adapter_(std::move(adapter)),
      export_(attribute(adapter_.get(), "export")),
      is_lazy_(attribute(adapter_.get(), "is_lazy")),
      storage_(attribute(adapter_.get(), "storage")),
      before_write_(attribute(adapter_.get(), "before_write")),
      stream_(attribute(adapter_.get(), "stream")),
      has_streams_(as_bool(attribute(adapter_.get(), "has_streams").get())) {
  const Object capsule = attribute(adapter_.get(), "exchange");
  if (capsule.is_none()) return;
  const auto& table = in_capsule<const Exchange>(capsule.get(), "dlpack_exchange_api");
  if (table.major == 1 && table.view != nullptr) exchange_ = &table;
}

Tensor ArrayLibrary::exchanged(PyObject* array) const {
  DLTensor tensor;
  if (exchange_->view(array, &tensor) != 0) throw Raised{};
  return from_dlpack(tensor);
}

std::optional<Tensor> ArrayLibrary::exchanged_if_plain(PyObject* array) const {
  static PyObject* const data_ptr = PyUnicode_InternFromString("data_ptr");
  static PyObject* const nbytes = PyUnicode_InternFromString("nbytes");
  try {
    if (as_bool(call(is_lazy_, array).get())) return std::nullopt;
    const Object storage = call(storage_, array);
    const auto ask = [&](PyObject* method) {
      return as_integer(Object(PyObject_CallMethodObjArgs(storage.get(), method, nullptr)).get());
    };
    Tensor tensor = exchanged(array);
    // A slice of a tensor without memory has its offset for an address, so the address alone proves nothing.
    const std::int64_t start = ask(data_ptr);
    const std::int64_t end = reinterpret_cast<std::intptr_t>(tensor.data) + footprint_of(tensor).end;
    if (start == 0 || end > start + ask(nbytes)) return std::nullopt;
    return tensor;
  } catch (const Raised&) {
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw;
    PyErr_Clear();  // `export` names the cause.
    return std::nullopt;
  }
}

Tensor ArrayLibrary::view(PyObject* array, Object& owner, bool written) const {
  if (exchange_ != nullptr) {
    if (std::optional<Tensor> tensor = exchanged_if_plain(array)) return *tensor;
  }
  owner = call(export_, array);
  return PyTuple_Check(owner.get()) ? described(owner.get()) : from_capsule(owner.get(), written);
}

std::pair<Object, void*> ArrayLibrary::allocate(const Tensor& prototype) {
  Object& dtype = dtypes_.at(static_cast<std::size_t>(prototype.type));
  if (dtype.get() == nullptr)
    dtype = call(attribute(adapter_.get(), "dtype"), to_python(name_of(prototype.type)).get());

  const Location location = prototype.location;
  auto found = std::find_if(allocators_.begin(), allocators_.end(), [&](const auto& a) { return a.first == location; });
  if (found == allocators_.end()) {
    Object allocator = call(attribute(adapter_.get(), "allocator"),
                            to_python(static_cast<int>(location.platform)).get(), to_python(location.ordinal).get());
    found = allocators_.emplace(allocators_.end(), location, std::move(allocator));
  }
  Object array = call(found->second, to_tuple(prototype.shape).get(), to_tuple(prototype.strides).get(), dtype.get());

  Object owner;
  // A new array is never lazy, and asking would take longer than all the rest.
  const Tensor made = exchange_ != nullptr ? exchanged(array.get()) : view(array.get(), owner, true);
  if (bytes_of(made.type) != bytes_of(prototype.type) || made.shape != prototype.shape || made.location != location ||
      (made.data == nullptr && element_count(made.shape) != 0)) {
    raise(PyExc_TypeError,
          fmt::format("asked for {} on {}, {} made {} on {}", describe(prototype.type, prototype.shape),
                      describe(location), name(), describe(made.type, made.shape), describe(made.location)));
  }
  return {std::move(array), made.data};
}

Stream ArrayLibrary::stream(Location location) const {
  if (location.platform == Platform::host || !has_streams_) return nullptr;
  if (exchange_ == nullptr) return as_address(call(stream_, to_python(location.ordinal).get()).get());
  Stream result = nullptr;
  if (exchange_->current_stream(dlpack_device(location).device_type, location.ordinal, &result) != 0) throw Raised{};
  return result;
}

}  // namespace warploom::python

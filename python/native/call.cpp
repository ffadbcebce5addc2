#include "call.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/error.h"

namespace warploom::python {
namespace {

std::string type_name(PyObject* object) { return as_string(Object(PyType_GetName(Py_TYPE(object))).get()); }

std::size_t input_count(const Kernel& kernel) {
  return static_cast<std::size_t>(std::count_if(kernel.parameters.begin(), kernel.parameters.end(),
                                                [](const Parameter& p) { return p.passing != Passing::out; }));
}

Argument as_number(const Parameter& parameter, PyObject* object) {
  if (parameter.buffer.type == Type::boolean && PyNumber_Check(object) != 0) return std::int64_t{as_bool(object)};
  if (parameter.buffer.type == Type::u64 && PyIndex_Check(object) != 0) {
    const std::uint64_t value = PyLong_AsUnsignedLongLong(Object(PyNumber_Index(object)).get());
    if (PyErr_Occurred() == nullptr) return static_cast<std::int64_t>(value);
    PyErr_Clear();
    throw Error(fmt::format("'{}' is of type u64, which cannot hold {}", parameter.buffer.name,
                            as_string(Object(PyObject_Str(object)).get())));
  }
  if (!is_float(parameter.buffer.type) && PyIndex_Check(object) != 0) return as_integer(object);
  const double value = PyFloat_AsDouble(object);
  if (value == -1 && PyErr_Occurred() != nullptr) {
    raise(PyExc_TypeError, fmt::format("'{}' must be a number, not {}", parameter.buffer.name, type_name(object)));
  }
  return value;
}

[[noreturn]] void wrong_count(const Kernel& kernel, std::size_t expected, Py_ssize_t given) {
  std::string names;
  for (std::size_t i = 0; i < expected; ++i) names += (i == 0 ? "" : ", ") + kernel.parameters[i].buffer.name;
  raise(PyExc_TypeError, fmt::format("{}({}) takes {} argument{}, not {}", kernel.name, names, expected,
                                     expected == 1 ? "" : "s", given));
}

}  // namespace

Call::Call(const Kernel& kernel, PyObject* inputs, PyObject* out)
    : kernel_(kernel), arguments_(kernel.parameters.size()), held_(kernel.parameters.size()) {
  const std::size_t count = input_count(kernel);
  if (PyTuple_Size(inputs) != static_cast<Py_ssize_t>(count)) wrong_count(kernel, count, PyTuple_Size(inputs));
  for (std::size_t i = 0; i < count; ++i) {
    PyObject* input = PyTuple_GetItem(inputs, static_cast<Py_ssize_t>(i));
    if (kernel.parameters[i].passing == Passing::value) {
      arguments_[i] = as_number(kernel.parameters[i], input);
    } else {
      bind_array(i, input);
    }
  }
  if (out != Py_None) bind_results(count, out);
  if (library_ == nullptr) library_ = &ArrayLibrary::fallback();
}

void Call::bind_array(std::size_t parameter, PyObject* array) {
  const std::string& name = kernel_.parameters[parameter].buffer.name;
  ArrayLibrary* library = ArrayLibrary::of(Py_TYPE(array));
  if (library == nullptr) raise(PyExc_TypeError, fmt::format("'{}' must be an array, not {}", name, type_name(array)));

  Held& held = held_[parameter];
  held.array = Object::borrowed(array);
  held.library = library;
  const bool written = kernel_.parameters[parameter].passing != Passing::in;
  const Tensor& tensor = arguments_[parameter].emplace<Tensor>(library->view(array, held.owner, written));
  if (tensor.data == nullptr && element_count(tensor.shape) != 0) {
    throw Error(fmt::format("'{}' is a {} with no memory of its own", name, type_name(array)));
  }
  if (library_ == nullptr) {
    library_ = library;
    location_ = tensor.location;
  } else if (library != library_ && tensor.location == location_ && location_.platform != Platform::host) {
    throw Error(fmt::format("'{}' belongs to {} and an earlier array to {}, and each has its own stream", name,
                            library->name(), library_->name()));
  }
}

void Call::bind_results(std::size_t first, PyObject* out) {
  const Object given =
      PyTuple_Check(out) || PyList_Check(out) ? Object(PySequence_Tuple(out)) : tuple_of(Object::borrowed(out));
  const auto count = static_cast<std::size_t>(PyTuple_Size(given.get()));
  if (first + count != arguments_.size()) {
    raise(PyExc_TypeError, fmt::format("out= needs one array for each result of {}: {}, not {}", kernel_.name,
                                       arguments_.size() - first, count));
  }
  for (std::size_t i = 0; i < count; ++i) {
    PyObject* array = PyTuple_GetItem(given.get(), static_cast<Py_ssize_t>(i));
    if (array != Py_None) bind_array(first + i, array);
  }
}

Object Call::run(const Program& program, const Integers& sizes) {
  for (std::size_t i = 0; i < held_.size(); ++i) {
    if (held_[i].library != nullptr && kernel_.parameters[i].passing != Passing::in) {
      held_[i].library->before_write(held_[i].array.get());
    }
  }
  program.call(arguments_, {.stream = library_->stream(location_), .allocator = this, .sizes = &sizes});
  if (!library_->has_streams() && location_.platform != Platform::host) {
    Device& device =
        location_.platform == Platform::cuda ? cuda_device(location_.ordinal) : hip_device(location_.ordinal);
    unlocked([&] {
      device.for_stream(nullptr)->synchronise(nullptr);
      program.check();
    });
  }
  if (const std::string warning = program.take_warning(); !warning.empty()) {
    const Object category = attribute(Object(PyImport_ImportModule("warploom._errors")).get(), "PerformanceWarning");
    if (PyErr_WarnEx(category.get(), warning.c_str(), 2) != 0) throw Raised();
  }
  const auto results = std::span(held_).subspan(input_count(kernel_));
  if (results.empty()) return none();
  if (results.size() == 1) return std::move(results[0].array);
  return to_tuple(results, [](const Held& held) { return Object::borrowed(held.array.get()); });
}

void Call::begin_wait(bool may_be_long) {
  if (may_be_long) ctrl_c_.emplace();
  thread_ = PyEval_SaveThread();
}

void Call::end_wait() noexcept {
  PyEval_RestoreThread(thread_);
  ctrl_c_.reset();
}

void* Call::allocate_result(std::size_t parameter, const Tensor& result) {
  auto [array, address] = library_->allocate(result);
  held_[parameter].array = std::move(array);
  return address;
}

void* Call::allocate_workspace(std::size_t bytes, Location location) {
  if (location != location_ || location.platform == Platform::host || !library_->has_streams()) return nullptr;
  auto [array, address] = library_->allocate(
      {.type = Type::u8, .shape = {static_cast<std::int64_t>(bytes)}, .strides = {1}, .location = location});
  workspace_.push_back(std::move(array));
  return address;
}

}  // namespace warploom::python

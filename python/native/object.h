#pragma once

#include <Python.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "runtime/tensor.h"

namespace warploom::python {

/// Thrown when a Python exception is already set.
struct Raised {};

[[noreturn]] inline void raise(PyObject* type, const std::string& message) {
  PyErr_SetString(type, message.c_str());
  throw Raised{};
}

/// Owns one reference.
class Object {
 public:
  Object() = default;
  /// Takes over what a call to the C API returned; null means that the call raised.
  explicit Object(PyObject* owned) : pointer_(owned) {
    if (owned == nullptr) throw Raised{};
  }
  static Object borrowed(PyObject* object) { return Object(Py_XNewRef(object)); }
  Object(Object&& other) noexcept : pointer_(other.release()) {}
  Object& operator=(Object&& other) noexcept {
    std::swap(pointer_, other.pointer_);
    return *this;
  }
  ~Object() { Py_XDECREF(pointer_); }

  PyObject* get() const { return pointer_; }
  PyObject* release() { return std::exchange(pointer_, nullptr); }
  bool is_none() const { return pointer_ == Py_None; }

 private:
  PyObject* pointer_ = nullptr;
};

inline Object none() { return Object::borrowed(Py_None); }
inline Object attribute(PyObject* object, const char* name) { return Object(PyObject_GetAttrString(object, name)); }
inline Object item(PyObject* sequence, Py_ssize_t index) { return Object(PySequence_GetItem(sequence, index)); }

template <class... Arguments>
Object call(const Object& function, Arguments... arguments) {
  return Object(PyObject_CallFunctionObjArgs(function.get(), arguments..., nullptr));
}

inline std::int64_t as_integer(PyObject* object) {
  const std::int64_t value = PyLong_AsLongLong(object);
  if (value == -1 && PyErr_Occurred() != nullptr) throw Raised{};
  return value;
}

inline double as_double(PyObject* object) {
  const double value = PyFloat_AsDouble(object);
  if (value == -1 && PyErr_Occurred() != nullptr) throw Raised{};
  return value;
}

inline void* as_address(PyObject* object) {
  void* value = PyLong_AsVoidPtr(object);
  if (value == nullptr && PyErr_Occurred() != nullptr) throw Raised{};
  return value;
}

inline bool as_bool(PyObject* object) {
  const int value = PyObject_IsTrue(object);
  if (value < 0) throw Raised{};
  return value != 0;
}

inline std::string as_string(PyObject* object) {
  if (!PyUnicode_Check(object)) {
    PyErr_Format(PyExc_TypeError, "expected a string, not %.80R", object);
    throw Raised{};
  }
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object, &size);
  if (text == nullptr) throw Raised{};
  return {text, static_cast<std::size_t>(size)};
}

inline std::string as_path(PyObject* object) {
  PyObject* converted = nullptr;
  if (PyUnicode_FSConverter(object, static_cast<void*>(&converted)) == 0) throw Raised{};
  return PyBytes_AsString(Object(converted).get());
}

inline Extents as_extents(PyObject* tuple) {
  Extents extents;
  for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); ++i) extents.push_back(as_integer(PyTuple_GetItem(tuple, i)));
  return extents;
}

/// A mapping with text keys, or `None` for an empty one.
template <class Convert>
auto as_map(PyObject* mapping, Convert convert) {
  std::map<std::string, decltype(convert(mapping))> result;
  if (mapping == Py_None) return result;
  const Object items(PyMapping_Items(mapping));
  for (Py_ssize_t i = 0; i < PyList_Size(items.get()); ++i) {
    const Object pair = item(items.get(), i);
    result[as_string(item(pair.get(), 0).get())] = convert(item(pair.get(), 1).get());
  }
  return result;
}

inline Object to_python(std::int64_t value) { return Object(PyLong_FromLongLong(value)); }
inline Object to_python(std::string_view text) {
  return Object(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

template <class Range, class Convert>
Object to_tuple(const Range& range, Convert convert) {
  Object tuple(PyTuple_New(static_cast<Py_ssize_t>(range.size())));
  Py_ssize_t index = 0;
  for (const auto& element : range) PyTuple_SetItem(tuple.get(), index++, convert(element).release());
  return tuple;
}

template <class Range>
Object to_tuple(const Range& range) {
  return to_tuple(range, [](const auto& element) { return to_python(element); });
}

/// `name` must outlive the capsule.
template <class Value>
Object to_capsule(std::unique_ptr<Value> value, const char* name) {
  const auto destroy = [](PyObject* capsule) {
    delete static_cast<Value*>(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
  };
  Object capsule(PyCapsule_New(value.get(), name, destroy));
  std::ignore = value.release();
  return capsule;
}

template <class Value>
Value& in_capsule(PyObject* capsule, const char* name) {
  auto* value = static_cast<Value*>(PyCapsule_GetPointer(capsule, name));
  if (value == nullptr) throw Raised{};
  return *value;
}

template <class... Objects>
Object tuple_of(const Objects&... objects) {
  return Object(PyTuple_Pack(sizeof...(objects), objects.get()...));
}

/// Runs `work`, which must not touch Python, while other threads hold the interpreter's lock.
template <class Work>
auto unlocked(Work work) {
  struct Relock {
    PyThreadState* state;
    ~Relock() { PyEval_RestoreThread(state); }
  };
  const Relock relock{PyEval_SaveThread()};
  return work();
}

/// Takes the lock back for a while, inside `unlocked`.
class Locked {
 public:
  Locked() = default;
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = PyGILState_Ensure();
};

}  // namespace warploom::python

#pragma once

#include <array>
#include <optional>
#include <vector>

#include "object.h"
#include "runtime/device.h"

namespace warploom::python {

/// NumPy, PyTorch or one of their kin: a `Library` of `warploom/_libraries.py`, with its members looked up once.
class ArrayLibrary {
 public:
  /// The library whose arrays have this type, or null if it is no array.
  static ArrayLibrary* of(PyTypeObject* type);
  /// The one that makes the results of a call that has no arrays.
  static ArrayLibrary& fallback();

  explicit ArrayLibrary(Object adapter);

  /// The memory stays valid while `owner` lives.
  Tensor view(PyObject* array, Object& owner, bool written) const;
  /// Raises if `array` must not be written.
  void before_write(PyObject* array) const { call(before_write_, array); }
  /// A new dense array like `prototype`, and its address.
  std::pair<Object, void*> allocate(const Tensor& prototype);
  /// The stream that the library's own work on this device would go to.
  Stream stream(Location location) const;

  /// False if it has no stream to share: a call then waits for its own work.
  bool has_streams() const { return has_streams_; }
  std::string name() const { return as_string(attribute(adapter_.get(), "name").get()); }

 private:
  struct Exchange;

  Tensor exchanged(PyObject* array) const;
  /// Empty unless the array's values lie, as they are, within its storage.
  std::optional<Tensor> exchanged_if_plain(PyObject* array) const;

  Object adapter_;
  Object export_;
  Object is_lazy_;
  Object storage_;
  Object before_write_;
  Object stream_;
  bool has_streams_;
  const Exchange* exchange_ = nullptr;
  std::array<Object, static_cast<std::size_t>(Type::f64) + 1> dtypes_;
  std::vector<std::pair<Location, Object>> allocators_;
};

}  // namespace warploom::python

#include <warploom/warploom.h>

#include <iostream>
#include <stdexcept>
#include <vector>

namespace {

DLTensor view(std::vector<float>& values, std::vector<std::int64_t>& shape) {
  return {values.data(), {kDLCPU, 0}, static_cast<int>(shape.size()), {kDLFloat, 32, 1}, shape.data(), nullptr, 0};
}

}  // namespace

int main() {
  const auto product = warploom::Function::einsum("mk,k->m", "f32");

  std::vector<float> w = {1, 2, 3, 4, 5, 6};
  std::vector<float> x = {1, 0, 1};
  std::vector<std::int64_t> w_shape = {2, 3};
  std::vector<std::int64_t> x_shape = {3};
  std::vector<std::int64_t> y_shape = product.result_shapes({view(w, w_shape), view(x, x_shape)})[0];
  std::vector<float> y(y_shape[0]);

  product({view(w, w_shape), view(x, x_shape), view(y, y_shape)});
  std::cout << y[0] << ' ' << y[1] << '\n';

  try {
    product({view(w, w_shape), view(y, y_shape), view(x, x_shape)});
  } catch (const std::runtime_error& error) {
    std::cout << error.what() << '\n';
  }
}

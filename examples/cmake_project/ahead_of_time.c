#include <stdio.h>

#include "affine.h"

int main(void) {
  _Alignas(16) const float w[2 * 3] = {1, 2, 3, 4, 5, 6};
  _Alignas(16) const float x[3] = {1, 0, 1};
  _Alignas(16) float y[2];

  const char* error = affine_launch(w, x, 0.5F, y, /*M=*/2, /*K=*/3, /*scratch=*/NULL, /*stream=*/NULL);
  if (error != NULL) {
    fprintf(stderr, "%s\n", error);
    return 1;
  }
  printf("%g %g\n", y[0], y[1]);
  return 0;
}

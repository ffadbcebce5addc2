// Everything that generated code may call and that plain C++ can say. `cpu/`, `cuda/` and `hip/` add the primitives
// and replace some of these sections. The emulator includes this file whole.
//
// A line `//@ name...` starts the section that defines those names. A generated source holds the sections whose names
// it mentions, and those that they mention in turn.
#pragma once

#include "activations.h"
#include "arithmetic.h"
#include "math.h"
#include "numbers.h"
#include "random.h"

// Compiled once for each instruction set, with NAME and LANES given by build.py.
#include "denoise/denoise.h"
#include "echo/canceller.h"
#include "layers.h"
#include "level.h"

#define DEFINE_PATH(name) const Path name##_path = {#name, LANES, denoise, cancel, level, elu, project};
#define EXPANDED(macro, argument) macro(argument)

EXPANDED(DEFINE_PATH, NAME)

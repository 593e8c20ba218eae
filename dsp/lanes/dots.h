// What attention and the two-stage head need besides Words, which each device has in its own form.
#pragma once

#ifdef __HVX__
#include "dsp/hvx/dots.h"
#else
#include "dsp/twin/dots.h"
#endif
